"""Writes the folder of an exported graph: its module, the wrapper, and their declarations."""

import contextlib
import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

from tflo.atomic_write import USUAL, draft_of, publish
from tflo.errors import ExportError
from tflo.export import declarations, entries, linker, object_file, runtime
from tflo.export.manifest import Manifest
from tflo.export.pattern_template import builder_entries, template
from tflo.plan.plan import Plan
from tflo.serialization import codec
from tflo_cep.match_decoder import is_only_released
from tflo_cep.matcher.rules import complete_rules

_STACK = 1 << 20
_MODULES = tuple(
    f"{name}.mjs" for name in ("columns", "machine", "msgpack", "records", "snapshot", "values")
)


def _source(name: str) -> bytes:
    return resources.files("tflo.export").joinpath("js", name).read_bytes()


def _module(manifest: Manifest, more: dict[str, Any]) -> bytes:
    exports = [
        *entries.EXPORTS,
        *[is_only_released.function] * any(op.pattern.emitter for op in manifest.patterns),
    ]
    exports += [complete_rules.function] * bool(more)
    # Addresses differ between two machines, so this shows that just the pointers have been moved.
    twin = Manifest(manifest.machine.plan)
    if twin.image.data != manifest.image.data:
        raise ExportError("An operator of this graph holds memory that cannot be exported.")
    code, data_size = linker.link(manifest.image, exports)
    pages = (data_size + _STACK) // runtime.PAGE + 1
    sizes = {"pages": pages, "routines": len(manifest.image.routines)}
    return code + object_file.custom_section("tflo", codec.pack(manifest.entries | sizes | more))


def _write(folder: Path, name: str, files: dict[str, bytes], types: str) -> None:
    package = {
        "name": re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "graph",
        "version": "1.0.0",
        "type": "module",
        "main": "index.mjs",
        "types": "index.d.ts",
        "exports": {
            ".": {"types": "./index.d.ts", "default": "./index.mjs"},
            "./graph.wasm": "./graph.wasm",
        },
        "tflo": "This folder is written by tflo export.",
    }
    files |= {module: _source(module) for module in _MODULES}
    files["index.d.ts"] = _source("common.d.ts") + types.encode()
    files["index.d.mts"] = b'export * from "./index.js";\n'
    files["package.json"] = json.dumps(package, indent=2).encode() + b"\n"
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        drafts = {
            folder / file: stack.enter_context(draft_of(folder / file, USUAL)) for file in files
        }
        for path, draft in drafts.items():
            draft.write_bytes(files[path.name])
        publish(drafts)


def _check_folder(folder: Path) -> None:
    """Refuse to write over the files of another project."""
    own = folder / "package.json"
    if own.is_file() and b'"tflo": "This folder' in own.read_bytes():
        return
    for name in ("package.json", "index.mjs", "index.d.ts", "graph.mjs", *_MODULES):
        if (folder / name).exists():
            raise ExportError(
                f"{folder / name} exists, and is not from an earlier export. Choose another folder."
            )


def export_graph(plan: Plan, folder: Path, name: str, supplies_functions: bool = False) -> None:
    """Export a graph. It may call Python functions only if JavaScript will supply them."""
    _check_folder(folder)
    manifest = Manifest(plan)
    if (names := manifest.entries["functions"]) and not supplies_functions:
        raise ExportError(
            f"The graph calls Python, which WebAssembly cannot: {', '.join(names)}. Write each as "
            "an expression or with jit=True, or export with --js-functions and give load() a "
            "JavaScript function of each name."
        )
    files = {"graph.wasm": _module(manifest, {}), "index.mjs": _source("graph.mjs")}
    _write(folder, name, files, declarations.of_graph(manifest.entries))


def export_patterns(folder: Path) -> None:
    """Export the matcher, with a builder for patterns whose conditions are closures."""
    _check_folder(folder)
    manifest = Manifest(template())
    files = {"graph.wasm": _module(manifest, {"builder": builder_entries(manifest)})}
    files |= {"index.mjs": _source("pattern.mjs"), "graph.mjs": _source("graph.mjs")}
    _write(folder, "tflo-patterns", files, _source("pattern.d.ts").decode())
