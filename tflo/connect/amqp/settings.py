"""The settings of a graph and of its nodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypedDict

from tflo.connect.amqp.errors import Failure
from tflo.durations import Duration
from tflo.service.errors import TopologyError
from tflo.service.signals import seconds

Url = str | Callable[[], str] | None
_LONGEST_DELAY = 30 * 86_400


def check_count(count: object, name: str, most: int) -> None:
    """Raise ValueError unless it is an int from 1 to `most`."""
    if type(count) is not int or not 1 <= count <= most:
        raise ValueError(f"{name} must be an int from 1 to {most:,}, but is {count!r}.")


def check_name(name: object, what: str) -> None:
    """Raise TopologyError unless both the broker and its client take this name."""
    if not (
        isinstance(name, str)
        and 0 < len(name) <= 127
        and all(c.isascii() and (c.isalnum() or c in "-_.:@#,/ ") for c in name)
        and not name.startswith("amq.")
    ):
        raise TopologyError(
            f"{what} must be 1 to 127 letters, digits, spaces or any of -_.:@#,/ and cannot start "
            f"with 'amq.', but is {name!r}."
        )


def delay(duration: Duration, name: str) -> float:
    """The seconds for which the broker is to hold a message."""
    if (length := seconds(duration, name)) > _LONGEST_DELAY:
        raise ValueError(f"{name} must be at most 30 days, but is {duration!r}.")
    return length


class NodeOptions(TypedDict, total=False):
    """What any node but a start may be given."""

    name: str
    """By default, that of its function."""
    queue: str
    """The queue that it reads. By default, its name."""
    type: Any
    """That of the queue's messages. By default, as the function's parameter is annotated."""
    retry_interval: Duration
    max_attempts: int
    prefetch: int
    concurrency: int


@dataclass(frozen=True)
class Pace:
    """How a node takes its messages."""

    retry_interval: Duration
    max_attempts: int
    prefetch: int | None
    concurrency: int

    def __post_init__(self) -> None:
        delay(self.retry_interval, "retry_interval")
        check_count(self.max_attempts, "max_attempts", 1_000_000)
        check_count(self.concurrency, "concurrency", 10_000)
        if self.prefetch is not None:
            check_count(self.prefetch, "prefetch", 65_535)


@dataclass(frozen=True)
class Settings:
    """What holds for a whole graph. `WorkGraph` describes each field."""

    url: Url = field(repr=False)
    store: Any = field(repr=False)
    accept_failure: Callable[[Failure], Any] | None
    main_init: Callable[[], Any] | None
    work_exchange: str
    retry_exchange: str
    retry_queue_prefix: str
    retry_queue_suffix: str
    init_input_queue: bool
    init_output_queue: bool
    max_bytes: int

    def __post_init__(self) -> None:
        check_name(self.work_exchange, "work_exchange")
        check_name(self.retry_exchange, "retry_exchange")
        check_count(self.max_bytes, "max_bytes", 1 << 29)
        if self.work_exchange == self.retry_exchange:
            raise TopologyError("work_exchange and retry_exchange must differ.")
        for name in ("accept_failure", "main_init"):
            if (hook := getattr(self, name)) is not None and not callable(hook):
                raise TypeError(f"{name} must be a function, but is {hook!r}.")
