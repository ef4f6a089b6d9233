"""One of the plain functions of a kernel: what it returns, and the code that calls it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from numba.core.errors import NumbaError
from numba.extending import typeof_impl

from tflo.absent import Absent
from tflo.compiler import return_types
from tflo.compiler.return_types import Returns, Truth
from tflo.compiler.site import Site
from tflo.engine.payloads import PayloadTypeError
from tflo.engine.values import from_result
from tflo.native.jit import float_attributes, identity_of, native
from tflo.plan.node import CONDITION, NUMBER, Kind


@typeof_impl.register(Absent)  # type: ignore[untyped-decorator]
def _refuse_captured_absent(member: Absent, context: object) -> NoReturn:
    raise TypeError(f"Write {member!r} in the function itself. It cannot read it from a variable.")


class KernelFunction:
    """A kernel's step function, its timer callback or its answer to a peek."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"An operator is made from a plain function, but got {function!r}.")
        self.source = function
        self.compiled: Any = native(function)
        self.signature = inspect.signature(function, eval_str=True)
        self.names = list(self.signature.parameters)
        self.float_fields: set[str] = set()

    def returns(self, argument_types: Mapping[str, Any]) -> Returns:
        """What the function returns. A user's function is compiled to find out."""
        annotation = self.signature.return_annotation
        if identity_of(self.source):
            return return_types.declared(annotation)
        try:
            signature = tuple(argument_types[name] for name in self.names)
            self.compiled.compile(signature)
            kind, optional = return_types.inferred(
                self.compiled.overloads[signature].signature.return_type
            )
            self.float_fields = float_attributes(self.compiled, signature)
        except PayloadTypeError:
            raise
        except (NumbaError, TypeError, RuntimeError) as error:  # The last is from LLVM.
            raise TypeError(f"{self.source.__name__} cannot be compiled: {error}") from None
        return CONDITION if kind is NUMBER and annotation in (bool, Truth) else kind, optional

    def call(self, site: Site, values: Mapping[str, str]) -> str:
        """The code that calls the function, given the code for each argument."""
        return f"{site.use(self.compiled)}({', '.join(values[name] for name in self.names)})"


def as_value(site: Site, code: str, kind: Kind) -> str:
    """The code that converts a kernel's result, or a field of it, to the loop's own form."""
    if kind.is_int:
        return f"{code} + 0"
    from_enum = kind.choices and kind is not CONDITION
    return f"{site.use(return_types.index_of if from_enum else from_result)}({code})"
