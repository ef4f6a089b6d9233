"""Runs a command in a process that compiles for WebAssembly, as an export needs."""

import os
import subprocess
import sys

from tflo.native.host import IS_WASM, TARGET_VARIABLE


def compiles_for_wasm() -> bool:
    """Whether this process can export a graph. Such a process cannot run one."""
    return IS_WASM


def environment() -> dict[str, str]:
    """The environment of such a process."""
    inherited = {name: value for name, value in os.environ.items() if name != "TFLO_CHECK_MEMORY"}
    return inherited | {TARGET_VARIABLE: "wasm", "NUMBA_OPT": "0"}


def run_tflo(arguments: list[str]) -> int:
    """Run `tflo` with some arguments in such a process, and give its exit status."""
    command = [sys.executable, "-P", "-m", "tflo", *arguments]
    return subprocess.run(command, env=environment(), check=False).returncode
