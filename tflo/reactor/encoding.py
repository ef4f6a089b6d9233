"""Encodes the values that a reactor stores, and raises the reactor's own errors."""

from typing import Any

from tflo.reactor.errors import DeserializationError, SerializationError
from tflo.serialization import codec


def encode(value: object) -> bytes:
    """Encode a value as bytes. A value that cannot be stored raises `SerializationError`."""
    try:
        return codec.encode(value)
    except Exception as error:
        raise SerializationError(f"The value cannot be saved. {error}") from error


def decode(data: bytes | memoryview) -> Any:
    """Decode what `encode` returned. Damaged data raises `DeserializationError`."""
    try:
        return codec.decode(data)
    except ValueError as error:
        raise DeserializationError(f"The saved value cannot be read. {error}") from error
