"""The JSON forms of fires, dead letters, graphs and state."""

from typing import Any

from tflo.reactor.dag.graph_builder import ComputationGraphBuilder
from tflo.reactor.dag.graph_results import GraphResult
from tflo.reactor.persistence.encoding import jsonable
from tflo.reactor.runtime.handles import ReactorHandle
from tflo.reactor.state.fires import DeadLetter, Fire


def _result(result: GraphResult) -> dict[str, Any]:
    view = {"outputs": jsonable(result.outputs), "error": None}
    if (error := result.error) is not None:
        view["error"] = {"type": type(error).__name__, "node": error.node, "message": str(error)}
    return view


def fire(fired: Fire) -> dict[str, Any]:
    """A fire, with each graph's outputs or error."""
    return {
        "id": fired.id,
        "key": jsonable(fired.key),
        "inputs": jsonable(fired.inputs),
        "results": {name: _result(result) for name, result in fired.results.items()},
        "failed": fired.failed,
        "attempts": fired.attempts,
        "duration": fired.duration,
        "time": fired.time,
    }


def dead_letter(letter: DeadLetter) -> dict[str, Any]:
    """A dead letter, with its payload."""
    names = ("id", "kind", "source", "key", "graphs", "error", "payload")
    return {name: jsonable(getattr(letter, name)) for name in names}


def graph(builder: ComputationGraphBuilder) -> dict[str, Any]:
    """A graph, with its topology."""
    return {"name": builder.name, "reactor": builder.spec.name, "topology": builder.topology}


async def state(handle: ReactorHandle) -> Any:
    """The cache. A keyed reactor's is a list, since only a string can be a key in JSON."""
    cached = await handle.get_state()
    if handle.spec.key is None:
        return jsonable(cached)
    return [{"key": jsonable(key), "state": jsonable(cache)} for key, cache in cached.items()]
