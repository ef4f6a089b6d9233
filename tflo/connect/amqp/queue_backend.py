"""A queue as the backend of `stream_accumulator(type="amqp", topic=queue)`."""

import asyncio
import uuid
from typing import Any

from aiormq.abc import DeliveredMessage

from tflo.connect.amqp.broker_link import BrokerLink
from tflo.connect.amqp.messages import digest
from tflo.connect.amqp.settings import Url, check_count
from tflo.reactor.api.backends import Message

_BATCH = 64
_MARK = 8


def _marks(position: Any) -> set[bytes]:
    marks = position[1] if position else b""
    return {marks[at : at + _MARK] for at in range(0, len(marks), _MARK)}


class QueueStream:
    """Messages are acknowledged once the reactor has made them durable.

    A queue has no offsets. A position is a unique name, and a mark for each message of its
    batch so far, by which those that were saved but not acknowledged are known when the broker
    delivers them again.
    """

    def __init__(self, topic: str, group: str, url: Url = None, prefetch: int = 256) -> None:
        check_count(prefetch, "prefetch", 65_535)
        self._queue, self._prefetch, self._link = topic, prefetch, BrokerLink(url)
        self._arrived: asyncio.Queue[DeliveredMessage] = asyncio.Queue()
        self._last: DeliveredMessage | None = None

    def earliest(self, *positions: Any) -> Any:
        """The marks that all the readers have."""
        return ["", b"".join(set.intersection(*map(_marks, positions)))]

    def latest(self, *positions: Any) -> Any:
        """No two deliveries have one position, so every reader gets each."""
        return positions[-1]

    async def open(self, position: Any) -> None:
        """The queue must exist."""
        self._saved, self._session = _marks(position), uuid.uuid4().hex[:16]
        await self._link.open()
        await self._link.consume(self._queue, self._prefetch, self._arrived.put)

    async def read(self) -> list[Message]:
        """What has arrived, which is nothing if it had all been saved before."""
        batch: list[DeliveredMessage] = []
        while not batch:
            try:
                async with asyncio.timeout(1):
                    batch.append(await self._arrived.get())
            except TimeoutError:
                await self._link.check_consumers()
        while len(batch) < _BATCH and not self._arrived.empty():
            batch.append(self._arrived.get_nowait())
        self._last, messages, marks = batch[-1], [], b""
        for delivery in batch:
            if name := delivery.header.properties.message_id:
                mark = bytes.fromhex(digest(name, delivery.body))[:_MARK]
                marks += mark
                if delivery.redelivered and mark in self._saved:
                    self._saved.remove(mark)
                    continue
            messages.append(
                Message(delivery.body, [f"{self._session}{delivery.delivery_tag}", marks])
            )
        return messages

    async def commit(self, position: Any) -> None:
        """Acknowledge all that has been read."""
        last, self._last = self._last, None
        if last:
            await self._link.ack(last, multiple=True)

    async def close(self) -> None:
        """Disconnect."""
        await self._link.close()
