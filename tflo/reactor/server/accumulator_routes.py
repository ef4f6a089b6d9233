"""The HTTP routes that send events to an accumulator, and look up, erase or repair its state."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from fastapi import APIRouter, Request

from tflo.reactor.runtime.runtime import Runtime
from tflo.reactor.server import bodies, lookups
from tflo.reactor.server.refusals import blaming_request, invalid
from tflo.reactor.server.routes import Json, takes
from tflo.service.errors import ReactorError

_BATCH = {
    "type": "object",
    "required": ["events"],
    "additionalProperties": False,
    "properties": {
        "events": {"type": "array"},
        "ids": {
            "type": "array",
            "items": {"type": ["string", "integer", "null"]},
            "description": "An id for each event, which makes it safe to send the batch again.",
        },
    },
}
_RECORD = {"type": "object", "description": "The key's fields, and any others."}
_KEY = {"type": "object", "description": "A value for one or more of the key's fields."}


def _described(schema: dict[str, Any], **places: str) -> dict[str, Any]:
    """The OpenAPI of a busy route. It reads its own parameters, as FastAPI takes long to."""
    parameters = [
        {
            "name": name.replace("_", "-"),
            "in": place,
            "required": place == "path",
            "schema": {"type": "string"},
        }
        for name, place in {"name": "path", **places}.items()
    ]
    return takes(schema) | {"parameters": parameters}


async def _until_durable(sending: Awaitable[None]) -> None:
    try:
        with blaming_request():
            await sending
    except asyncio.CancelledError:  # A shutdown has waited long enough for room in the queue.
        raise ReactorError("The server is stopping. Send the request again later.") from None


def router(runtime: Runtime, max_bytes: int) -> APIRouter:
    """The routes for one runtime."""
    api = APIRouter(prefix="/v1/health/accumulators/{name:path}")

    def destination(request: Request) -> tuple[str, str | None]:
        name, side = request.path_params["name"], request.query_params.get("side")
        if side is not None:  # The runtime checks the name, once any upgrade has ended.
            lookups.check_destination(runtime, name, side)
        return name, side

    @api.post("/peek", openapi_extra=_described(_RECORD, reactor="query", vector="query"))
    async def peek(request: Request) -> Json:
        """The row that a record would get from a window accumulator. It changes nothing."""
        record, name = await bodies.read_object(request, max_bytes), request.path_params["name"]
        handle = lookups.readers(runtime, name, request.query_params.get("reactor"))[0]
        wants_vector = request.query_params.get("vector", "false")
        if wants_vector not in ("true", "false"):
            raise invalid("vector must be true or false.")
        row = await lookups.peek(handle, name, record)
        if wants_vector == "false":
            return Json(row)
        with blaming_request():
            return Json(row._asdict() | {"vector": row.vector().tolist()})

    @api.post("/events", openapi_extra=_described(_BATCH, side="query"))
    async def send_batch(request: Request) -> Json:
        """Take a batch of events in order, and answer once all are durable."""
        events, ids = bodies.batch(await bodies.read(request, max_bytes))
        name, side = destination(request)
        await _until_durable(runtime.send_many(name, events, ids, side=side))
        return Json({"accepted": len(events)})

    @api.post(
        "/inject",
        openapi_extra=_described({"title": "The event"}, side="query", Idempotency_Key="header"),
    )
    async def inject(request: Request) -> Json:
        """Take an event, and answer once it is durable. One with a known key is ignored."""
        event = await bodies.read(request, max_bytes)
        identity = bodies.event_id(request.headers.get("idempotency-key"))
        name, side = destination(request)
        await _until_durable(runtime.send(name, event, identity, side=side))
        return Json({"accepted": True})

    @api.post("/forget", openapi_extra=takes(_KEY))
    async def forget(name: str, request: Request) -> Json:
        """Erase the keys that have these values, and give their number for each reactor."""
        values = await bodies.read_object(request, max_bytes)
        with blaming_request():
            erased = {h.name: await h.forget(name, values) for h in lookups.readers(runtime, name)}
        return Json({"forgotten": erased})

    @api.post("/repair")
    async def repair(name: str) -> Json:
        """Bring back a watermark that has run ahead, and say what was done in each reactor."""
        return Json({"repaired": await lookups.repair(runtime, name)})

    return api
