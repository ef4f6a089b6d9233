"""Checks and runs a manual fire, for both the HTTP route and the WebSocket."""

from typing import Any

from tflo.reactor.runtime.handles import ReactorHandle
from tflo.reactor.server import views
from tflo.reactor.server.refusals import invalid
from tflo.service.errors import UnknownNameError

OPTIONS = ("inputs", "key", "replace")


async def fire(handle: ReactorHandle, mode: Any, request: dict[str, Any]) -> dict[str, Any]:
    """Check a request, fire, and give the fire's JSON form once it has run."""
    inputs, key, replace = request.get("inputs"), request.get("key"), request.get("replace", False)
    if mode not in ("force_fire", "fire_with"):
        raise invalid("The mode must be 'force_fire' or 'fire_with'.")
    if mode == "force_fire" and (inputs or replace):
        raise invalid("force_fire runs on the cache. To give inputs, use fire_with.")
    if mode == "fire_with" and not isinstance(inputs, dict):
        raise invalid("fire_with needs 'inputs', an object with a value for each source.")
    if not isinstance(replace, bool):
        raise invalid("'replace' must be true or false.")
    try:
        if mode == "force_fire":
            return views.fire(await handle.force_fire(key))
        return views.fire(await handle.fire_with(request["inputs"], replace, key))
    except (UnknownNameError, ValueError) as error:
        raise invalid(str(error)) from None
