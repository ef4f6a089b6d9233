"""Calls compiled stages by their addresses. All have the same arguments."""

from tflo.engine.state import Core, Worker
from tflo.native.jit import native
from tflo.native.memory import call, ints


@native
def call_each(table: int, core: Core, worker: Worker, a: int, b: int) -> None:
    """Call the stages of a table, which has their count and then each one's code and parameters."""
    for index in range(ints(table)[0]):
        call(ints(table)[1 + 2 * index], (core, worker, ints(table)[2 + 2 * index], a, b))
