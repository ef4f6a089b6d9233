"""One connection to the broker, on which every publish is confirmed."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, cast

import aio_pika
from aiormq import Channel, exceptions
from aiormq.abc import DeliveredMessage
from yarl import URL

from tflo.connect.amqp.errors import AmqpError, Disconnected, Missing, Unroutable
from tflo.connect.amqp.messages import Envelope
from tflo.connect.amqp.settings import Url
from tflo.service.signals import Signal, pass_on_cancellation

_CONNECT_SECONDS, _CLOSE_SECONDS = 15, 5
_REFUSALS = (
    exceptions.AuthenticationError,
    exceptions.ProbableAuthenticationError,
    exceptions.ChannelAccessRefused,
    exceptions.ChannelPreconditionFailed,
    exceptions.ConnectionNotAllowed,
)


def _checked_url(url: Url) -> URL:
    try:
        text = str((url() if callable(url) else url) or os.environ.get("TFLO_AMQP_URL", ""))
    except Exception as error:  # Its text may hold the password.
        raise AmqpError(f"The function for the URL raised {type(error).__name__}.") from None
    if not text:
        raise AmqpError("The broker's URL is not set. Give url= or --url, or set TFLO_AMQP_URL.")
    with contextlib.suppress(ValueError):
        found = URL(text)
        # With an @ beyond the host, part of a password would be shown as an address.
        is_split = "@" in found.raw_path
        is_cut = found.user is None and "@" in text
        if found.scheme in ("amqp", "amqps") and found.host and not (is_split or is_cut):
            return found
    raise AmqpError(
        "The broker's URL cannot be used. Write amqp://user:password@host:5672/vhost, or amqps://, "
        "with any @ / ? or # in the password percent-encoded."
    )


class BrokerLink:
    """A connection and its channel. It never reconnects: after a failure, open another.

    The errors that it raises never hold the password.
    """

    channel: Channel

    def __init__(self, url: Url) -> None:
        self._url = _checked_url(url)
        self.vhost = self._url.path[1:] or "/"
        self._connection = aio_pika.Connection(self._url)
        self._consumers: dict[str, str] = {}
        self._unconfirmed: set[str] = set()
        self._confirmed = Signal()

    def __str__(self) -> str:
        return str(self._url.with_user(None).with_query(None).with_fragment(None))

    async def open(self) -> None:
        """Connect."""
        try:
            with self.errors():
                async with asyncio.timeout(_CONNECT_SECONDS):
                    await self._connection.connect()
                    await self.new_channel()
        except BaseException:
            await self.close()
            raise

    async def new_channel(self) -> None:
        """Open a channel. The broker closes one on which it has refused a request."""
        self._owner = await self._connection.channel(on_return_raises=True)
        self.channel = cast(Channel, await self._owner.get_underlay_channel())

    async def close(self) -> None:
        """Disconnect. The broker takes back whatever has not been acknowledged."""
        with contextlib.suppress(AmqpError), self.errors():
            async with asyncio.timeout(_CLOSE_SECONDS):
                # A channel may hold acknowledgements back, and drops them when it closes. A
                # cancellation is answered only once the queue has caught up with the channel.
                while self._consumers:
                    await self.channel.basic_cancel(self._consumers.popitem()[0])
                if hasattr(self, "channel"):
                    await self.channel.close()
        with contextlib.suppress(AmqpError), self.errors():
            await asyncio.wait_for(self._connection.close(), _CLOSE_SECONDS)

    async def __aenter__(self) -> "BrokerLink":
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Turn what the client raises into an AmqpError."""
        try:
            yield
        except AmqpError:
            raise
        except (Exception, asyncio.CancelledError) as error:
            pass_on_cancellation(error)
            raise self._failure(error) from None

    def _failure(self, error: BaseException) -> AmqpError:
        reason = str(error) or type(error).__name__
        for secret in filter(None, (self._url.password, self._url.raw_password)):
            reason = reason.replace(secret, "***")
        if isinstance(error, exceptions.ChannelNotFoundEntity):
            return Missing(f"The broker {self} says: {reason}. Has `tflo amqp init` been run?")
        # The broker refuses a vhost by ending the handshake with a frame that is not expected.
        if isinstance(error, exceptions.InvalidFrameError) and not hasattr(self, "channel"):
            return AmqpError(f"The broker {self} refused: its vhost is missing, or not the user's.")
        if isinstance(error, _REFUSALS):
            return AmqpError(f"The broker {self} refused: {reason}")
        return Disconnected(f"The connection to the broker {self} failed: {reason}")

    def check(self) -> None:
        """Raise Disconnected unless the channel is open."""
        if self.channel.is_closed:
            raise Disconnected(f"The connection to the broker {self} was lost.")

    async def check_consumers(self) -> None:
        """Raise unless every consumer is still served. A deleted queue may not tell its own."""
        self.check()
        for tag, queue in self._consumers.items():
            with self.errors():
                state = await self.channel.queue_declare(queue, passive=True)
            if tag not in self.channel.consumers or not state.consumer_count:
                raise Disconnected(f"The broker {self} has stopped delivering from {queue!r}.")

    async def publish(
        self, exchange: str, key: str, envelope: Envelope, delay: float | None = None
    ) -> None:
        """Return once a queue has the message, or raise."""
        # The client matches a returned message by its id. Of two with one id, it would report
        # the first as delivered.
        while envelope.id in self._unconfirmed:
            await self._confirmed.wait()
        self._unconfirmed.add(envelope.id)
        try:
            await self.channel.basic_publish(
                envelope.body,
                exchange=exchange,
                routing_key=key,
                properties=envelope.properties(delay),
                mandatory=True,
                wait=False,
            )
        except exceptions.PublishError:
            raise Unroutable(
                f"The exchange {exchange!r} has no queue for {key!r}. Run `tflo amqp init`."
            ) from None
        except exceptions.DeliveryError:
            raise Unroutable(f"The queue {key!r} refused a message. It may be full.") from None
        except (Exception, asyncio.CancelledError) as error:
            pass_on_cancellation(error)
            raise self._failure(error) from None
        finally:
            self._unconfirmed.discard(envelope.id)
            self._confirmed.wake()

    async def ack(self, delivery: DeliveredMessage, multiple: bool = False) -> None:
        """Let the broker forget a message, and with `multiple` all those before it."""
        assert delivery.delivery_tag is not None
        with self.errors():
            await self.channel.basic_ack(delivery.delivery_tag, multiple, wait=False)

    async def consume(
        self,
        queue: str,
        prefetch: int,
        callback: Callable[[DeliveredMessage], Coroutine[Any, Any, Any]],
    ) -> None:
        """Call back in a task for each message. The tasks are cancelled if the channel closes."""
        with self.errors():
            await self.channel.basic_qos(prefetch_count=prefetch)
            reply = await self.channel.basic_consume(queue, callback)
        self._consumers[str(reply.consumer_tag)] = queue

    async def get(self, queue: str) -> DeliveredMessage | None:
        """Take a queue's oldest message, if it has one. The caller must acknowledge it."""
        with self.errors():
            delivery = await self.channel.basic_get(queue)
        return None if delivery.delivery_tag is None else delivery

    async def count(self, queue: str) -> int:
        """How many messages wait in a queue. Raises Missing if there is no such queue."""
        with self.errors():
            return (await self.channel.queue_declare(queue, passive=True)).message_count or 0
