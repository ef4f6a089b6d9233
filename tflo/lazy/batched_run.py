"""`run` and `peek` for lazy inputs, as a series of calls on frames in memory."""

from typing import Any

import narwhals.stable.v2 as nw

from tflo.lazy.inputs import batches_of


def run_in_batches(graph: Any, frame: Any, *, flush: bool, **options: Any) -> Any:
    """What `graph.run` gives for a lazy input."""
    parts = []
    for batch in batches_of(frame):
        parts.append(graph.run(batch, **options))
    if flush:
        parts.append(graph.run(batch, flush=True, **options))
    return nw.concat([nw.from_native(part) for part in parts]).to_native()
