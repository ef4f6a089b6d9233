"""What a client is told when its request or message cannot be served."""

from http import HTTPStatus
from typing import Any

from tflo.reactor.errors import SerializationError
from tflo.service.errors import ReactorError, UnknownNameError


class Refusal(Exception):
    """A status, a word for programs to tell the cause by, and a sentence for people."""

    def __init__(self, status: int, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.cause = int(status), cause

    def view(self) -> dict[str, Any]:
        """The body of the response, or the fields of the error frame."""
        return {"error": self.cause, "detail": str(self)}


REFUSABLE = (Refusal, ReactorError, SerializationError)


def invalid(detail: str) -> Refusal:
    """For JSON that does not say what it should."""
    return Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, "invalid", detail)


def forbidden() -> Refusal:
    """For a change that was asked for with the read token."""
    return Refusal(HTTPStatus.FORBIDDEN, "forbidden", "This needs the write token.")


def refusal_for(error: Exception) -> Refusal:
    """How to report one of `REFUSABLE`."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, UnknownNameError):
        return Refusal(HTTPStatus.NOT_FOUND, "not_found", str(error))
    if isinstance(error, SerializationError):
        return invalid(str(error))
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", str(error))
