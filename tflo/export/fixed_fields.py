"""Makes constants of the fields that never change in an exported graph, such as its options.

The engine reads its options from structs, so that one compiled copy serves every graph. A module
has one graph, and with these constants LLVM drops the code for all that the graph does not use.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from llvmlite import binding

from tflo.adapters.records.guarded_step import Guard
from tflo.adapters.records.record_reader import Port
from tflo.adapters.records.row_writer import RowMaker
from tflo.engine.state import Batch, Changes, Core, Worker
from tflo.export.image import Image
from tflo.native.arena import Arena
from tflo.native.structs import WORD, Struct, nested, offsets_of
from tflo_cep.bound_pattern import MaskTables
from tflo_cep.matcher.state import Computation, PatternShape

_OF_PATTERNS = (MaskTables, PatternShape, Computation)
_NEVER_COPIED = (Core, Worker, Changes, Arena, Port, RowMaker, Guard, *_OF_PATTERNS)
_KINDS = (*_NEVER_COPIED, Batch)
"""Each instance of these is in the image or is a copy of one that is. Compiled code that reads a
field of one by name also writes it by name."""

_FIELD = r"%(?P<field>(?P<kind>\w+)\.\w+)(?:\.\d+)?"
"""`structs` names a pointer to a field after the struct and the field."""
_LOAD = re.compile(rf"(?P<value>%\S+) = load i64, ptr {_FIELD},.*")
_STORE = re.compile(rf"store i64 (?P<value>\S+), ptr {_FIELD},.*")
_POINTER = re.compile(rf"({_FIELD}) = getelementptr inbounds i8, ptr \S+, i64 (?P<offset>\d+)")
_EXPECT = re.compile(r"call i1 @llvm\.expect\.i1\(i1 (\S+), i1 \w+\)")


def _instances(image: Image) -> dict[type[Struct], list[int]]:
    """The addresses of all instances of each kind."""
    found: dict[type[Struct], list[int]] = defaultdict(list)
    for address, whole in image.structs():
        for kind in _KINDS:
            found[kind] += (address + offset for offset in offsets_of(kind, whole))
    return found


def _candidates(image: Image) -> Iterator[tuple[str, int]]:
    """The fields that start the same in all instances, and that the wrapper does not write."""
    for kind, addresses in _instances(image).items():
        for name in kind._annotations_.keys() - dict(nested(kind)):
            places = (address + getattr(kind, name).offset for address in addresses)
            words = {bytes(image.data[place : place + WORD]) for place in places}
            if len(words) == 1 and (kind, name) not in image.shared_fields:
                yield f"{kind._numba_}.{name}", int.from_bytes(words.pop(), "little", signed=True)


def _unchanged(text: str, fields: dict[str, int], passes: binding.PassBuilder) -> dict[str, int]:
    """Those of some fields to which no code that can run gives another value.

    In a copy of the code, one variable stands for the field of all instances. LLVM's
    interprocedural constant propagation deletes the variables that it proves to be constant.
    """

    def load(found: re.Match[str]) -> str:
        is_candidate = found["field"] in fields
        return f"{found['value']} = load i64, ptr @{found['field']}" if is_candidate else found[0]

    def store(found: re.Match[str]) -> str:
        is_candidate = found["field"] in fields
        return f"store i64 {found['value']}, ptr @{found['field']}" if is_candidate else found[0]

    text = _EXPECT.sub(r"or i1 \1, false", _STORE.sub(store, _LOAD.sub(load, text)))
    text += "".join(f"@{name} = internal global i64 {value}\n" for name, value in fields.items())
    module, manager = binding.parse_assembly(text), binding.ModulePassManager()
    manager.add_global_dead_code_eliminate_pass()
    manager.add_sroa_pass()
    manager.add_ipsccp_pass()
    manager.run(module, passes)
    changing = {variable.name for variable in module.global_variables}
    return {name: value for name, value in fields.items() if name not in changing}


def with_fixed_fields(text: str, image: Image, passes: binding.PassBuilder) -> str:
    """IR with constants for the fixed fields, and for the address of a kind's only instance."""
    fixed = _unchanged(text, dict(sorted(_candidates(image))), passes)
    only = {
        str(kind._numba_): addresses[0]
        for kind, addresses in _instances(image).items()
        if len(addresses) == 1 and kind in _NEVER_COPIED
    }

    def load(found: re.Match[str]) -> str:
        value = fixed.get(found["field"])
        return found[0] if value is None else f"{found['value']} = add i64 0, {value}"

    def pointer(found: re.Match[str]) -> str:
        if found["kind"] not in only:
            return found[0]
        return f"{found[1]} = inttoptr i32 {only[found['kind']] + int(found['offset'])} to ptr"

    text = _STORE.sub(lambda found: "" if found["field"] in fixed else found[0], text)
    return _POINTER.sub(pointer, _LOAD.sub(load, text))
