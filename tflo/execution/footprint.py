"""Measures the memory that a machine's state takes."""

from tflo.engine.dictionaries import Dictionary
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.native.arena import Arena


def bytes_of_state(machine: Machine) -> int:
    """The bytes of the keys' blocks and windows, the dictionaries, the timers and the buffer.

    Free pieces of an arena count, since they are kept for reuse. Python objects do not.
    """
    return sum(map(_bytes_of_scope, machine.keyspaces))


def _bytes_of_scope(keyspace: Keyspace) -> int:
    core = keyspace.core
    arenas = sum(_bytes_cut(worker.arena) for worker in (core.worker, *keyspace.other_workers))
    tables = _bytes_of_dictionary(core.keys) + _bytes_of_dictionary(core.labels)
    vectors = core.places.capacity + core.buffered.rows.capacity
    return core.blocks.count * core.block_size + arenas + tables + vectors


def _bytes_cut(arena: Arena) -> int:
    """An arena's chunks, less the end of the newest, which has not been touched."""
    return arena.size - (arena.end - arena.position)


def _bytes_of_dictionary(table: Dictionary) -> int:
    return table.buckets.capacity + table.entries.capacity + _bytes_cut(table.arena)
