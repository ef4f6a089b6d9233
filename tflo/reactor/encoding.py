"""The store's codec, raising the reactor's own errors."""

from typing import Any

from tflo.reactor.errors import DeserializationError, SerializationError
from tflo.serialization import codec


def encode(value: object) -> bytes:
    """A value as bytes, or SerializationError."""
    try:
        return codec.encode(value)
    except Exception as error:
        raise SerializationError(f"The value cannot be saved. {error}") from error


def decode(data: bytes | memoryview) -> Any:
    """The value that `encode` was given, or DeserializationError."""
    try:
        return codec.decode(data)
    except ValueError as error:
        raise DeserializationError(f"The saved value cannot be read. {error}") from error
