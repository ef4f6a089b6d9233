"""Runs some of a work graph's nodes in this process, and reconnects when the broker is lost."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence

from aiormq.abc import DeliveredMessage

from tflo.connect.amqp.broker_link import BrokerLink
from tflo.connect.amqp.errors import AmqpError, Disconnected
from tflo.connect.amqp.handlers import Handler, Stopping, log
from tflo.connect.amqp.messages import Envelope
from tflo.connect.amqp.queues import verify
from tflo.connect.amqp.settings import Settings
from tflo.service.signals import Signal, back_off, cancel

_PATROL_SECONDS = 1.0


class Session:
    """The work done over one connection.

    When a worker dies, the broker redelivers all of its messages, and nothing tells which one was
    the cause. So a message that is redelivered twice goes to its node's suspect queue. From there
    it is run while nothing else runs in the process.
    """

    def __init__(self, link: BrokerLink, handlers: Sequence[Handler]) -> None:
        self._link, self._handlers = link, handlers
        self._busy, self._is_reserved = 0, False
        self._changed, self._alarm = Signal(), asyncio.Event()
        self._error: Exception | None = None
        self._is_stopping = False

    async def run(self) -> None:
        """Handle messages until `stop` has taken effect, or raise if the connection fails."""
        link = self._link
        link.channel.closing.add_done_callback(lambda _: self._wake())
        for handler in self._handlers:
            prefetch = handler.consumer.prefetch or max(16, 2 * handler.consumer.concurrency)
            await link.consume(
                handler.node.queue, prefetch, functools.partial(self._on_delivery, handler)
            )
        while not self._is_stopping:
            self._check()
            await link.check_consumers()
            for handler in self._handlers:
                await handler.check_timeouts(link)
                if await link.count(handler.queues.suspect):
                    await self._try_suspects(handler)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATROL_SECONDS):
                    await self._alarm.wait()
        await self._until_idle()

    def stop(self) -> None:
        """Begin no more messages."""
        self._is_stopping = True
        self._wake()

    def _wake(self) -> None:
        self._alarm.set()
        self._changed.wake()

    def _check(self) -> None:
        if self._error:
            raise self._error
        self._link.check()

    async def _until_idle(self) -> None:
        while self._busy:
            self._check()
            await self._changed.wait()

    async def _on_delivery(self, handler: Handler, delivery: DeliveredMessage) -> None:
        while self._is_reserved:
            await self._changed.wait()
        if self._is_stopping:
            return
        self._busy += 1
        try:
            await self._handle(handler, delivery, is_alone=False)
        except Exception as error:
            # The broker did not take its retry or parked copy. Closing returns the message.
            self._error = self._error or error
            self._wake()
        finally:
            self._busy -= 1
            if not self._busy:
                self._changed.wake()

    async def _handle(self, handler: Handler, delivery: DeliveredMessage, is_alone: bool) -> None:
        envelope = Envelope.of(delivery)
        try:
            if delivery.redelivered:
                await handler.take_redelivered(self._link, envelope, is_alone)
            else:
                await handler.take(self._link, envelope)
        except Stopping:
            if not is_alone:
                return
            # Left to the broker, it would come back as one that had killed its worker.
            await self._link.publish(
                handler.settings.work_exchange, handler.queues.suspect, envelope
            )
        await self._link.ack(delivery)

    async def _try_suspects(self, handler: Handler) -> None:
        """Run the messages of a node's suspect queue, one at a time and alone."""
        self._is_reserved = True
        try:
            await self._until_idle()
            while not self._is_stopping and (
                delivery := await self._link.get(handler.queues.suspect)
            ):
                await self._handle(handler, delivery, is_alone=True)
        finally:
            self._is_reserved = False
            self._changed.wake()


class QueueWorker:
    """Runs one session after another. Only a refusal of the first connection ends it."""

    def __init__(self, handlers: Sequence[Handler], settings: Settings) -> None:
        self._handlers, self._settings = handlers, settings
        self._session: Session | None = None
        self._is_stopping = False

    async def run(self, stop: asyncio.Event, grace: float) -> None:
        """Work until `stop` is set, and then let the messages under way finish."""
        async with contextlib.AsyncExitStack() as stack:
            for handler in self._handlers:
                stack.push_async_callback(handler.close)
                await handler.open()
            working, stopping = asyncio.create_task(self._work()), asyncio.create_task(stop.wait())
            try:
                await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
                self._is_stopping = True
                for handler in self._handlers:
                    handler.is_stopping = True
                if self._session:
                    log.info("Stopping, once the calls under way have finished.")
                    self._session.stop()
                    await asyncio.wait([working], timeout=grace)
                if working.done():
                    working.result()
            finally:
                await cancel([working, stopping])

    async def _work(self) -> None:
        nodes = [handler.node for handler in self._handlers]
        loop, delays, has_worked = asyncio.get_running_loop(), back_off(), False
        while not self._is_stopping:
            began = loop.time()
            try:
                async with BrokerLink(self._settings.url) as link:
                    await verify(link, nodes, self._settings, patient=not has_worked)
                    log.info("Running %s on %s.", ", ".join(node.name for node in nodes), link)
                    has_worked, self._session = True, Session(link, self._handlers)
                    await self._session.run()
            except AmqpError as error:
                if not (has_worked or isinstance(error, Disconnected)):
                    raise
                log.warning("%s%s", error, "" if self._is_stopping else " Trying again.")
            finally:
                self._session = None
            if loop.time() - began > 30:
                delays = back_off()
            if not self._is_stopping:
                await asyncio.sleep(next(delays))
