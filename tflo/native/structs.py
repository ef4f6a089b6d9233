"""Named fields over raw memory, for Python and for compiled code alike.

    class Peak(Struct):
        height: float = -math.inf
        seen: int

In Python an instance is a ctypes structure. In compiled code it is a pointer with the same
attributes, and `pointer[i]` is the i-th struct of an array. Every scalar takes one 8-byte word.
A struct's public methods are for compiled code.
"""

# mypy: allow-untyped-decorators

import ctypes
import functools
import inspect
import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, get_args, get_origin

from llvmlite import ir
from numba import extending
from numba.core import errors, imputils, types
from numba.core.typing import templates

from tflo.native.cache import digest

WORD = 8
_BYTES = ir.IntType(8).as_pointer()
_INT = ir.IntType(64)


class _ObjectType(types.Opaque):  # type: ignore[misc]
    """A Python object that compiled code only passes along."""


OBJECT = _ObjectType("object")
extending.register_model(_ObjectType)(extending.models.OpaqueModel)
extending.unbox(_ObjectType)(lambda kind, instance, c: extending.NativeValue(instance))
extending.box(_ObjectType)(lambda kind, value, c: value)
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, object: OBJECT}


class StructType(types.Type):  # type: ignore[misc]
    """The numba type of a pointer to a struct. `fields` holds each one's offset and type."""

    def __init__(self, name: str, fields: dict[str, tuple[int, Any]], size: int) -> None:
        self.fields = fields
        self.size = size
        super().__init__(f"{name}_{digest(fields)[:10]}")

    def words(self) -> Any:
        """The LLVM type as which the struct is copied: a double or an int for each word.

        A float that was copied as an int would stay in an integer register, and a loop would move
        it out and back for each row.
        """
        words = []
        for _, field in self.fields.values():
            if isinstance(field, StructType):
                words += field.words().elements
            elif isinstance(field, types.UniTuple):
                words += [ir.DoubleType()] * len(field)
            else:
                words.append(ir.DoubleType() if field == types.float64 else _INT)
        return ir.LiteralStructType(words)


class _ClassType(StructType):
    """A pointer to a struct that has methods."""


_methods: dict[str, dict[StructType, Any]] = {}


def _add_method(owner: StructType, name: str, function: Any) -> None:
    if name not in _methods:  # numba takes one definition of a name.
        options = {"_nrt": False, "forceinline": True}
        overload = extending.overload_method(_ClassType, name, jit_options=options, strict=False)

        def choose(kind: Any, *args: Any, **keywords: Any) -> Any:
            chosen = _methods[name].get(kind)
            parameters = list(inspect.signature(chosen).parameters.values())[1:] if chosen else []
            for parameter, given in zip(parameters, args, strict=False):
                if parameter.annotation is int and isinstance(given, types.Float):
                    raise errors.TypingError(
                        f"{parameter.name} of {name} must be an int: a float would lose digits."
                    )
            return chosen

        choose.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        overload(choose)
    _methods.setdefault(name, {})[owner] = function


def numba_type(annotation: Any) -> Any:
    """The compiled type of a field or argument."""
    if get_origin(annotation) is tuple:
        return types.UniTuple(types.float64, len(get_args(annotation)))
    return _SCALARS.get(annotation) or annotation._numba_


def _ctypes_type(annotation: Any) -> Any:
    if get_origin(annotation) is tuple:
        return ctypes.c_double * len(get_args(annotation))
    if annotation in _SCALARS:
        return ctypes.c_double if annotation is float else ctypes.c_int64
    return annotation


if TYPE_CHECKING:
    from _ctypes import _PyCStructType
else:
    _PyCStructType = type(ctypes.Structure)


class _StructClass(_PyCStructType):
    def __init__(self, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        cls: Any = self
        annotations = inspect.get_annotations(cls)
        if bases == (ctypes.Structure,):
            return
        cls._annotations_ = annotations
        cls._initial_ = {field: namespace[field] for field in annotations if field in namespace}
        cls._fields_ = [(field, _ctypes_type(kind)) for field, kind in annotations.items()]
        fields = {f: (getattr(cls, f).offset, numba_type(kind)) for f, kind in annotations.items()}
        methods = {n: f for n, f in namespace.items() if inspect.isfunction(f) and n[0] != "_"}
        cls._numba_ = (_ClassType if methods else StructType)(name, fields, ctypes.sizeof(cls))
        for method, function in methods.items():
            _add_method(cls._numba_, method, function)


class Struct(ctypes.Structure, metaclass=_StructClass):
    """The base class of structs, whose fields are ints, floats, bools, float tuples or structs."""

    _annotations_: ClassVar[dict[str, Any]]
    _initial_: ClassVar[dict[str, Any]]
    _numba_: ClassVar[StructType]

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> Self: ...
        def __setitem__(self, index: int, other: Self) -> None: ...

    def __index__(self) -> int:
        return ctypes.addressof(self)


S = TypeVar("S", bound=Struct)
_defined: dict[object, type[Struct]] = {}


def define(
    name: str, fields: Mapping[str, Any], initial: Mapping[str, Any] | None = None
) -> type[Struct]:
    """Make a struct class at run time. Equal definitions give the same class."""
    key = name, *fields.items(), repr(initial)
    if key not in _defined:
        namespace = {"__annotations__": dict(fields), **(initial or {})}
        kind: Any = _StructClass(name, (Struct,), namespace)
        _defined.setdefault(key, kind)
    return _defined[key]


def new(kind: type[S]) -> S:
    """An instance that holds its fields' initial values."""
    return kind.from_buffer_copy(_prototype(kind))


@functools.cache
def _prototype(kind: type[Struct]) -> bytes:
    inner = {name: new(part) for name, part in nested(kind)}
    return memoryview(kind(**kind._initial_, **inner)).tobytes()


@functools.cache
def offsets_of(part: type[Struct], whole: type[Struct]) -> tuple[int, ...]:
    """The byte offset of each `part` that is nested in `whole`, at any depth."""
    if whole is part:
        return (0,)
    return tuple(
        getattr(whole, name).offset + offset
        for name, inner in nested(whole)
        for offset in offsets_of(part, inner)
    )


def nested(kind: type[Struct]) -> Iterator[tuple[str, type[Struct]]]:
    """The fields that are structs themselves."""
    for name, annotation in kind._annotations_.items():
        if hasattr(annotation, "_numba_"):
            yield name, annotation


@extending.typeof_impl.register(_StructClass)
def _type_of_class(kind: Any, context: Any) -> Any:
    return types.TypeRef(kind._numba_)


@extending.register_model(_ClassType)
@extending.register_model(StructType)
class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _BYTES)


@extending.unbox(StructType)
def _unbox(kind: Any, instance: Any, c: Any) -> Any:
    address = c.unbox(types.int64, instance)
    return extending.NativeValue(c.builder.inttoptr(address.value, _BYTES), address.is_error)


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        return kind.fields[name][1] if name in kind.fields else None


def _field(context: Any, builder: Any, kind: StructType, base: Any, name: str) -> tuple[Any, Any]:
    offset, field = kind.fields[name]
    label = f"{kind}.{name}"  # An export finds the loads and stores of a field by this name.
    pointer = builder.gep(base, [_INT(offset)], inbounds=True, name=label)
    if not isinstance(field, StructType):
        stored = _INT if field is types.boolean else context.get_value_type(field)
        pointer = builder.bitcast(pointer, stored.as_pointer(), label)
    return pointer, field


@imputils.lower_getattr_generic(StructType)
def _get(context: Any, builder: Any, kind: StructType, base: Any, name: str) -> Any:
    pointer, field = _field(context, builder, kind, base, name)
    if isinstance(field, StructType):
        return pointer
    value = builder.load(pointer)
    return builder.icmp_signed("!=", value, _INT(0)) if field is types.boolean else value


@imputils.lower_setattr_generic(StructType)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    pointer, field = _field(context, builder, signature.args[0], args[0], name)
    value = context.cast(builder, args[1], signature.args[1], field)
    if isinstance(field, StructType):
        _copy(builder, field, pointer, value)
    else:
        builder.store(builder.zext(value, _INT) if field is types.boolean else value, pointer)


def _copy(builder: Any, kind: StructType, target: Any, source: Any) -> None:
    words = kind.words().as_pointer()
    builder.store(builder.load(builder.bitcast(source, words)), builder.bitcast(target, words))


@templates.infer_global(operator.getitem)
class _GetItem(templates.AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, keywords: Any) -> Any:
        return args[0](args[0], types.int64) if isinstance(args[0], StructType) else None


@templates.infer_global(operator.setitem)
class _SetItem(templates.AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, keywords: Any) -> Any:
        kind = args[0]
        return types.none(kind, types.int64, kind) if isinstance(kind, StructType) else None


@imputils.lower_builtin(operator.getitem, StructType, types.int64)
def _item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [builder.mul(args[1], _INT(signature.args[0].size))])


@imputils.lower_builtin(operator.setitem, StructType, types.int64, StructType)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    _copy(builder, signature.args[0], _item(context, builder, signature, args), args[2])
    return context.get_dummy_value()
