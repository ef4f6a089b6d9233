"""The settings of a graph and of its nodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypedDict

from tflo.connect.amqp.errors import Failure
from tflo.durations import Duration
from tflo.service.errors import TopologyError, check_count
from tflo.service.signals import seconds

Url = str | Callable[[], str] | None
_LONGEST_DELAY = 30 * 86_400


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
    """The options that every node but a start takes."""

    name: str
    """The node's name. By default, the name of its function."""
    queue: str
    """The queue that it reads. By default, its name."""
    type: Any
    """The type of the queue's messages. By default, the annotation of the function's parameter."""
    retry_interval: Duration
    max_attempts: int
    prefetch: int
    concurrency: int


@dataclass(frozen=True)
class ConsumerOptions:
    """How many messages a node takes at once, and how it retries them."""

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
    """The settings of a whole work graph. `WorkGraph` describes each field."""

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
