"""Runs a command in a process that compiles for WebAssembly, as an export needs."""

import os
import subprocess
import sys

import numba
from llvmlite import binding

from tflo.errors import ExportError
from tflo.native.host import IS_WASM, TARGET_VARIABLE

_OLDEST_LLVM = 20
"""That of numba 0.62. The one before has typed pointers, and writes its IR in another form."""


def compiles_for_wasm() -> bool:
    """Whether this process can export a graph. Such a process cannot run one."""
    return IS_WASM


def environment() -> dict[str, str]:
    """The environment of such a process."""
    inherited = {name: value for name, value in os.environ.items() if name != "TFLO_CHECK_MEMORY"}
    return inherited | {TARGET_VARIABLE: "wasm", "NUMBA_OPT": "0"}


def run_tflo(arguments: list[str]) -> int:
    """Run `tflo` with some arguments in such a process, and give its exit status."""
    if binding.llvm_version_info[0] < _OLDEST_LLVM:
        raise ExportError(
            f"An export needs numba 0.62 or later, and this is numba {numba.__version__}. "
            'Run pip install --upgrade "numba>=0.62".'
        )
    command = [sys.executable, "-P", "-m", "tflo", *arguments]
    return subprocess.run(command, env=environment(), check=False).returncode
