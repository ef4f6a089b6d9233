"""Declares a graph's exchanges and queues, and checks that they are there."""

from collections.abc import Iterable
from typing import Any

from tflo.connect.amqp.broker_link import BrokerLink
from tflo.connect.amqp.errors import Missing
from tflo.connect.amqp.settings import Settings
from tflo.connect.amqp.work_nodes import Node, Queues, is_foreign

# RabbitMQ 4 drops a message after 20 deliveries unless it is given another limit.
_DURABLE: dict[str, Any] = {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1}


def _delaying(queue: str, settings: Settings) -> dict[str, Any]:
    """Each message brings its own delay, so no queue changes when an interval does.

    Only a quorum queue with these arguments keeps a dead letter until its target has confirmed it.
    """
    return _DURABLE | {
        "x-dead-letter-exchange": settings.work_exchange,
        "x-dead-letter-routing-key": queue,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    }


async def declare(link: BrokerLink, nodes: Iterable[Node], settings: Settings) -> list[str]:
    """Make what is missing, and give the names of the queues that are ours."""
    work, retry = settings.work_exchange, settings.retry_exchange
    declared = []
    with link.errors():
        for exchange in (work, retry):
            await link.channel.exchange_declare(exchange, exchange_type="direct", durable=True)
        for node in nodes:
            queues = Queues.of(node, settings)
            for queue in filter(None, queues):
                is_delay = queue in (queues.retry, queues.waiting)
                if queue != queues.work or not is_foreign(node, settings):
                    arguments = _delaying(queues.work, settings) if is_delay else _DURABLE
                    await link.channel.queue_declare(queue, durable=True, arguments=arguments)
                    declared.append(queue)
                elif not await _exists(link, queue):
                    continue
                await link.channel.queue_bind(queue, retry if is_delay else work, queue)
    return declared


async def _exists(link: BrokerLink, queue: str) -> bool:
    try:
        await link.count(queue)
    except Missing:
        await link.new_channel()
        return False
    return True


async def verify(link: BrokerLink, nodes: Iterable[Node], settings: Settings) -> None:
    """Raise Missing unless the nodes have their queues, so that none fails for want of one."""
    with link.errors():
        for exchange in (settings.work_exchange, settings.retry_exchange):
            await link.channel.exchange_declare(exchange, passive=True)
        for node in nodes:
            for queue in filter(None, Queues.of(node, settings)):
                await link.count(queue)
            if is_foreign(node, settings):
                # It may be newer than `init`, and retries need a way in.
                await link.channel.queue_bind(node.queue, settings.work_exchange, node.queue)
