"""`frame.tflo(build)`, which `tflo.polars` and `tflo.pandas` register on their frames."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from tflo.graph import Build, Graph, describe
from tflo.lazy.inputs import any_lazy
from tflo.options import GraphOptions
from tflo.viz.progress import Progress


class Accessor:
    """Runs a new graph over one frame."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __call__(
        self,
        build: Build,
        *,
        sources: Mapping[str, Any] | None = None,
        at: Any = None,
        inclusive: bool = False,
        keep: bool | Sequence[str] = False,
        reasons: bool = False,
        progress: Progress = False,
        **options: Unpack[GraphOptions],
    ) -> Any:
        """Compile `build`, run it on the frame, and flush. The options are `run`'s and `compile`'s.

        A Polars `LazyFrame` gives a `LazyFrame`, which reads its inputs in batches whenever it is
        collected or sunk. Its filters and limits apply to the results, so windows see every record.
        """
        plan = describe(build, options)
        inputs: dict[str, Any] = {"sources": sources, "at": at, "inclusive": inclusive}
        inputs |= {"keep": keep, "reasons": reasons, "progress": progress}
        if any_lazy(self._frame):
            from tflo.lazy.polars_source import PolarsSource

            return PolarsSource(Graph, plan, self._frame, **inputs).lazy_frame()
        return Graph(plan).run(self._frame, flush=True, **inputs)
