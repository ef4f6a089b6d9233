"""Compiles generated source. Equal source is compiled once."""

import sys
import threading
import types

from tflo.absent import Absent
from tflo.compiler import codegen
from tflo.compiler.layout import Layout
from tflo.compiler.site import Draft
from tflo.engine.state import LATE, NEVER, Core, Worker
from tflo.engine.timers import Alarm
from tflo.native import memory
from tflo.native.cache import digest
from tflo.native.jit import Routine, identity_of
from tflo.plan.node import Parameter
from tflo.plan.plan import Plan
from tflo.plan.triggers import Pass

_NAMES = {
    "Absent": Absent,
    "Alarm": Alarm,
    "Core": Core,
    "Worker": Worker,
    "LATE": LATE,
    "NEVER": NEVER,
}
_routines: dict[object, Routine] = {}
_compiling = threading.Lock()


def compile_pass(plan: Plan, layout: Layout, kind: Pass) -> tuple[int, list[Parameter]]:
    """The address of one of a plan's functions, and the parameters that it reads."""
    text, draft = codegen.write(plan, layout, kind)
    key = text, layout.block, *draft.functions
    if key not in _routines:
        with _compiling:
            if key not in _routines:
                _routines[key] = _compile(text, draft)
    return _routines[key].address, draft.parameters


def _compile(text: str, draft: Draft) -> Routine:
    identities = [identity_of(function) for function in draft.functions]
    stored, block = all(identities), draft.layout.block
    # numba confuses functions that share a name, so the module's name stands for its content.
    name = digest(text, block._numba_, identities, None if stored else len(_routines))
    module = types.ModuleType(f"tflo.generated_{name}")
    names = {name: value for name, value in vars(memory).items() if not name.startswith("_")}
    names |= {name: function for function, name in draft.functions.items()}
    vars(module).update(names, **_NAMES, Block=block)
    sys.modules[module.__name__] = module
    exec(compile(text, f"<{module.__name__}>", "exec"), vars(module))
    return Routine(getattr(module, draft.kind.value), stored)
