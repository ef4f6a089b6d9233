"""A work graph's nodes, and the queues that each one has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tflo.connect.amqp.messages import MessageType
from tflo.connect.amqp.settings import ConsumerOptions, Settings


@dataclass(eq=False, repr=False)
class Node:
    """A node of a work graph. Pass it as the source of another node."""

    kind: str
    name: str
    inputs: tuple["Node", ...]
    queue: str
    """The queue that it reads. A start has none."""
    type: MessageType
    consumer: ConsumerOptions
    function: Callable[..., Any] | None = None
    outputs: list["Node"] = field(default_factory=list)
    # Only a poll or an aggregate has these. Durations are in seconds.
    interval: float = 0
    timeout: float = 0
    remember: float = 0
    key: Callable[[Any], Any] | None = None
    complete: Callable[[list[Any]], bool] | None = None

    @property
    def has_workers(self) -> bool:
        """Whether workers read its queue."""
        return self.function is not None or self.kind == "fan_out"

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}>"


class Queues(NamedTuple):
    """The names of a node's queues. A name is empty if the node has no such queue."""

    work: str
    retry: str = ""
    waiting: str = ""
    """Holds a poll's messages between polls, since only a queue's oldest message can expire."""
    suspect: str = ""
    """Holds the messages that may have killed a worker."""
    parked: str = ""

    @classmethod
    def of(cls, node: Node, settings: Settings) -> "Queues":
        """The names of this node's queues."""
        work = node.queue
        if not node.has_workers:
            return cls(work)
        retry = f"{settings.retry_queue_prefix}{work}{settings.retry_queue_suffix}"
        waiting = f"{work}.waiting" if node.kind == "poll" else ""
        return cls(work, retry, waiting, f"{work}.suspect", f"{work}.parked")


def is_foreign(node: Node, settings: Settings) -> bool:
    """Whether another program, and not `init`, declares the node's queue."""
    is_input = any(source.kind == "start" for source in node.inputs)
    return (is_input and not settings.init_input_queue) or (
        node.kind == "terminate" and not settings.init_output_queue
    )
