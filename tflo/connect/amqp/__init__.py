"""Work graphs whose edges are RabbitMQ queues. This needs the extra [amqp]."""

from tflo.extras import require

require("aio_pika", "amqp")
require("pydantic", "amqp")
require("sqlalchemy", "amqp")

from tflo.connect.amqp.client import Client  # noqa: E402
from tflo.connect.amqp.errors import AmqpError, Failure, MessageError, Unroutable  # noqa: E402
from tflo.connect.amqp.work_graph import WorkGraph  # noqa: E402
from tflo.connect.amqp.work_nodes import Node  # noqa: E402

__all__ = ["AmqpError", "Client", "Failure", "MessageError", "Node", "Unroutable", "WorkGraph"]
