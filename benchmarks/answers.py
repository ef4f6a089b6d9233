"""Read any contender's result, and check that two results say the same."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import Any

import narwhals as nw
import numpy as np

# The peers subtract what leaves a window, so their last digits drift.
TOLERANCE = 1e-5


def exhaust(result: Any) -> None:
    """Make a lazy result do its work, keeping none of its rows."""
    if isinstance(result, AsyncIterable):
        asyncio.run(_exhaust_async(result))
    elif _is_rows(result):
        deque(result, maxlen=0)


async def _exhaust_async(rows: AsyncIterable[Any]) -> None:
    async for _ in rows:
        pass


def _is_rows(result: Any) -> bool:
    is_frame = isinstance(result, Mapping) or nw.dependencies.is_into_dataframe(result)
    return isinstance(result, Iterable) and not is_frame


def assert_same(ours: Any, theirs: Any, peer: str) -> None:
    """Fail unless each output column of the peer is in ours, with the same numbers and gaps."""
    actual, expected = _outputs(ours), _outputs(theirs)
    assert expected, f"{peer} gave nothing to compare"
    for name, column in expected.items():
        np.testing.assert_allclose(
            actual[name], column, TOLERANCE, TOLERANCE, err_msg=f"{name!r} differs from {peer}'s"
        )


def after_warm_up(rows: int) -> Callable[[Any], dict[str, np.ndarray]]:
    """An `answer` without a result's first rows, in which each library warms up in its own way."""
    return lambda result: {name: column[rows:] for name, column in _outputs(result).items()}


def _outputs(result: Any) -> dict[str, np.ndarray]:
    """The columns other than key and time, with NaN where a result is absent."""
    if isinstance(result, AsyncIterable):
        return {"value": np.array(asyncio.run(_numbers_async(result)))}
    if _is_rows(result):
        return {"value": np.fromiter(map(_number, result), np.float64)}
    columns = result if isinstance(result, Mapping) else nw.from_native(result).to_dict()
    return {
        name: np.asarray(column, np.float64)
        for name, column in columns.items()
        if name not in ("key", "ts")
    }


async def _numbers_async(rows: AsyncIterable[Any]) -> list[float]:
    return [_number(row) async for row in rows]


def _number(row: Any) -> float:
    _, _, value = row
    return value if isinstance(value, float) else np.nan
