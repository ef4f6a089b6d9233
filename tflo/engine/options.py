"""The options of a graph, and what to do with late records."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, TypedDict

Getter: TypeAlias = str | Callable[[Any], Any]
Key: TypeAlias = Getter | Sequence[str]
_MOST_DEFAULT_THREADS = 8


@dataclass(frozen=True, repr=False)
class OutOfOrderPolicy:
    """What happens to a record that is late."""

    name: str

    Error: ClassVar["OutOfOrderPolicy"]
    """Raise `OutOfOrderError`, and leave the graph as it was."""
    Drop: ClassVar["OutOfOrderPolicy"]
    """Count the record, give it to `on_late`, and answer `Absent.Late`."""

    def __repr__(self) -> str:
        return f"OutOfOrderPolicy.{self.name}"


OutOfOrderPolicy.Error = OutOfOrderPolicy("Error")
OutOfOrderPolicy.Drop = OutOfOrderPolicy("Drop")


class RunOptions(TypedDict, total=False):
    """The options of `tflo.compile` other than the key and the policy."""

    on_late: Callable[[Any], object] | None
    threads: int | None


class GraphOptions(RunOptions, total=False):
    """The options of `tflo.compile`."""

    key: Key | None
    policy: OutOfOrderPolicy


@dataclass(frozen=True, kw_only=True)
class Options:
    """A graph's options, checked."""

    key: Key | None = None
    policy: OutOfOrderPolicy = OutOfOrderPolicy.Error
    on_late: Callable[[Any], object] | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.policy, OutOfOrderPolicy):
            raise TypeError(f"policy must be an OutOfOrderPolicy, but is {self.policy!r}.")
        if self.on_late is not None and not callable(self.on_late):
            raise TypeError(f"on_late must be a function of a record, but is {self.on_late!r}.")
        if self.threads is not None and (type(self.threads) is not int or self.threads < 1):
            raise ValueError(f"threads must be an int of at least 1, but is {self.threads!r}.")

    @property
    def lanes(self) -> int:
        """How many threads may share the keys."""
        if self.key is None:
            return 1
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(self.threads or min(cores or 1, _MOST_DEFAULT_THREADS), 64)
