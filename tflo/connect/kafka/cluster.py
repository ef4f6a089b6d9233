"""Makes confluent-kafka's clients from a user's settings, and keeps their secrets out of errors."""

import logging
import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

from tflo.connect.kafka.errors import KafkaError
from tflo.extras import require

Config = Mapping[str, Any]
log = logging.getLogger("tflo.kafka")

_CLOSING_SECONDS = 2.0
_SECRET = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.config")
_OLDEST_LIBRDKAFKA = 0x020A0000
_FROM_START, _FROM_END = ("earliest", "smallest", "beginning"), ("latest", "largest", "end")
_TOPIC = re.compile(r"[a-zA-Z0-9._-]{1,249}")


class Cluster:
    """The brokers, topic and settings from which consumers and producers are made."""

    def __init__(self, topic: str, servers: str | None, config: Config | None) -> None:
        self.library = require("confluent_kafka", "kafka")
        version, number = self.library.libversion()
        if number < _OLDEST_LIBRDKAFKA:  # confluent-kafka may be built on the system's library.
            raise KafkaError(
                f"tflo needs librdkafka 2.10 or later, but confluent-kafka has {version}, in which "
                "a commit during a rebalance can lose the assignment. Upgrade confluent-kafka."
            )
        if not isinstance(topic, str) or not _TOPIC.fullmatch(topic):
            raise ValueError(f"A topic's name has letters, digits and ._- only, but is {topic!r}.")
        if not isinstance(config, Mapping | None) or not isinstance(servers, str | None):
            raise TypeError("servers must be text, and config a dict of librdkafka's settings.")
        self.topic, self.config = topic, dict(config or {})
        servers = servers or self.config.get("bootstrap.servers")
        servers = servers or os.environ.get("TFLO_KAFKA_SERVERS")
        if not servers:
            raise ValueError(
                'Name the brokers: pass servers="host:9092", or set TFLO_KAFKA_SERVERS.'
            )
        if "@" in str(servers):
            raise ValueError(
                "servers takes no login. Put sasl.username and sasl.password in config."
            )
        self.config["bootstrap.servers"] = servers
        reset = str(self.config.get("auto.offset.reset", "earliest")).lower()
        if reset not in (*_FROM_START, *_FROM_END, "error"):
            raise ValueError(f'auto.offset.reset must be "earliest" or "latest", but is {reset!r}.')
        self.starts_at_end = reset in _FROM_END
        self.last_error = ""
        """The last error that a client reported. Clients reconnect by themselves."""

    def consumer(self, group: str, defaults: Config, fixed: Config) -> Any:
        """A consumer that never commits by itself."""
        manual = {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": False}
        return self._client(self.library.Consumer, defaults, {**manual, **fixed})

    def producer(self, defaults: Config) -> Any:
        """A producer whose confirmations come from the brokers."""
        if str(self.config.get("acks", self.config.get("request.required.acks"))) == "0":
            raise ValueError("With acks=0 no output is confirmed, so some could be lost.")
        return self._client(self.library.Producer, defaults, {})

    def admin(self) -> Any:
        """An admin client. It logs nothing, or it would warn of each setting for consumers."""
        from confluent_kafka.admin import AdminClient

        consumers_only = "on_commit", "stats_cb", "statistics.interval.ms"
        settings = {name: one for name, one in self.config.items() if name not in consumers_only}
        return self._made(AdminClient, {**settings, "log_level": 0, "error_cb": lambda _: None})

    def topic_partitions(self, offsets: Mapping[int, int]) -> list[Any]:
        """Offsets as the client's `TopicPartition` objects."""
        return [self.library.TopicPartition(self.topic, *pair) for pair in offsets.items()]

    def _client(self, kind: Any, defaults: Config, fixed: Config) -> Any:
        settings = {"logger": log, **defaults, **self.config, **fixed, "error_cb": self._on_error}
        return self._made(kind, settings)

    def _made(self, kind: Any, settings: Config) -> Any:
        try:
            return kind(settings)
        except (self.library.KafkaException, TypeError, ValueError) as error:
            raise KafkaError(f"The client refuses its config: {self.reason(error)}") from None

    def _on_error(self, error: Any) -> None:
        if error.code() != self.library.KafkaError._ALL_BROKERS_DOWN or not self.last_error:
            self.last_error = self.reason(error)
        if callback := self.config.get("error_cb"):
            callback(error)

    def reason(self, error: Any) -> str:
        """The text of one of the client's errors, without any secret."""
        if isinstance(error, self.library.KafkaException):
            error = error.args[0]
        text: str = error.str() if isinstance(error, self.library.KafkaError) else str(error)
        for name, value in self.config.items():
            if value and _SECRET.search(str(name)):
                text = text.replace(str(value), "***")
        return text


def close_soon(close: Callable[[], object]) -> None:
    """Close a consumer, waiting only briefly. In an outage, closing blocks for a whole session."""
    closing = threading.Thread(target=close, name="tflo-kafka-close", daemon=True)
    closing.start()
    closing.join(_CLOSING_SECONDS)


def checked_group(group: str) -> str:
    """The name of a consumer group, or ValueError if it cannot be one."""
    if not isinstance(group, str) or not group or not group.isprintable():
        raise ValueError(f"group must be the name of a consumer group, but is {group!r}.")
    return group
