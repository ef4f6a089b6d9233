"""`frame.tflo(build)`, which `tflo.polars` and `tflo.pandas` register on their frames."""

from collections.abc import Sequence
from typing import Any, Unpack

from tflo.graph import Build, Graph, describe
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
        keep: bool | Sequence[str] = False,
        reasons: bool = False,
        progress: Progress = False,
        **options: Unpack[GraphOptions],
    ) -> Any:
        """Compile `build`, run it on the frame, and flush."""
        return Graph(describe(build, options)).run(
            self._frame, keep=keep, reasons=reasons, flush=True, progress=progress
        )
