"""However a column is stored, it gives the results of its plain values."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tflo
from tests.frames import columns_of, make_frame
from tests.graphs import recent_sum, ys
from tests.interfaces import keyed

INTEGERS = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]
NUMBERS = [*INTEGERS, "float32", "float64"]
ROWS = 40
KEYS = [
    ["a", "bb", None, "a key of more than twelve bytes", "é"][i * i % 7 % 5] for i in range(ROWS)
]
XS = [None if i % 7 == 3 else float(i) for i in range(ROWS)]
TIMES = list(range(ROWS))


def sums(frame):
    return columns_of(tflo.compile(recent_sum, key="k").run(frame))["y"]


def sums_of_records(keys, times, xs):
    records = [{"k": k, "ts": ts, "x": x} for k, ts, x in zip(keys, times, xs, strict=True)]
    return [y if isinstance(y, float) else None for y in ys(keyed(records, recent_sum))]


def frame_with(library, **columns):
    """A frame that holds the given columns of that library untouched."""
    length = len(next(iter(columns.values())))
    plain = {"k": np.zeros(length, int), "ts": np.arange(length), "x": np.ones(length)}
    make = {"polars": pl.DataFrame, "pandas": pd.DataFrame, "arrow": pa.table, "numpy": dict}
    return make[library](plain | columns)


@pytest.mark.parametrize("library", ["polars", "pandas", "arrow", "numpy"])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_numeric_type_as_value_key_and_time(library, dtype):
    k, ts, x = (np.array(values, dtype) for values in ([1, 2, 1], [0, 1, 100], [100, 2, 100]))
    assert sums(frame_with(library, k=k, ts=ts, x=x)) == [100.0, 2.0, 200.0]


@pytest.mark.parametrize("library", ["polars", "pandas", "arrow", "numpy"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_extremes_of_an_integer_type_keep_their_sign(library, dtype):
    extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    column = np.array(extremes, dtype)
    graph = tflo.compile(lambda t: {"y": t.prop("x", round=True).cumsum()}, key="k")
    result = columns_of(graph.run(frame_with(library, k=column, x=column)))
    assert result["y"] == [float(x) for x in extremes]


@pytest.mark.parametrize("dtype", NUMBERS)
def test_nullable_numbers(dtype):
    array = pa.array([1, None, 2]).cast(dtype)
    masked = dtype.capitalize().replace("Ui", "UI")
    frames = [
        frame_with("arrow", x=array),
        frame_with("polars", x=pl.Series(array)),
        frame_with("pandas", x=pd.array([1, None, 2], dtype=masked)),
        frame_with("pandas", x=pd.arrays.ArrowExtensionArray(array)),
    ]
    assert [sums(frame) for frame in frames] == [[1.0, None, 3.0]] * 4


DECIMALS = [Decimal("1.0"), None, Decimal("2.0")]
ONE_NULL_TWO = {
    "numpy-object": ("numpy", np.array([1, None, 2.0], object)),
    "numpy-float16": ("numpy", np.array([1, np.nan, 2], np.float16)),
    "numpy-big-endian": ("numpy", np.array([1, np.nan, 2], ">f8")),
    "numpy-masked": ("numpy", np.ma.array([1.0, 9.0, 2.0], mask=[False, True, False])),
    "pandas-object": ("pandas", pd.Series([1, pd.NA, 2.0], dtype=object)),
    "pandas-categorical": ("pandas", pd.Categorical([1.0, None, 2.0], categories=[2.0, 1.0])),
    "polars-decimal": ("polars", pl.Series(DECIMALS)),
    "polars-int128": ("polars", pl.Series([1, None, 2], dtype=pl.Int128)),
    "arrow-decimal": ("arrow", pa.array(DECIMALS)),
    "arrow-float16": ("arrow", pa.array(np.array([1, np.nan, 2], np.float16))),
    "arrow-dictionary": ("arrow", pa.array([1.0, None, 2.0]).dictionary_encode()),
}


@pytest.mark.parametrize(("library", "x"), ONE_NULL_TWO.values(), ids=ONE_NULL_TWO)
def test_less_common_value_columns(library, x):
    assert sums(frame_with(library, x=x)) == [1.0, None, 3.0]


@pytest.mark.parametrize("library", ["polars", "pandas", "arrow", "numpy"])
def test_booleans_count_as_zero_and_one(library):
    assert sums(frame_with(library, x=np.array([True, False, True]))) == [1.0, 1.0, 2.0]


@pytest.mark.parametrize(("library", "column"), [("polars", pl.Series), ("arrow", pa.array)])
@pytest.mark.parametrize("name", ["x", "k"])
def test_a_column_of_the_null_type_is_all_missing(library, column, name):
    assert sums(frame_with(library, **{name: column([None, None])})) == [None, None]


CATEGORIES = ["unused", *sorted(set(KEYS) - {None}, reverse=True)]
KEY_COLUMNS = {
    "arrow-string": ("arrow", pa.array(KEYS, pa.string())),
    "arrow-large-string": ("arrow", pa.array(KEYS, pa.large_string())),
    "arrow-string-view": ("arrow", pa.array(KEYS, pa.string_view())),
    "arrow-binary": ("arrow", pa.array(KEYS).cast(pa.binary())),
    "arrow-dictionary": ("arrow", pa.array(KEYS).dictionary_encode()),
    "arrow-dictionary-with-null": ("arrow", pa.array(KEYS).dictionary_encode("encode")),
    "arrow-a-dictionary-per-chunk": (
        "arrow",
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (KEYS[:9], KEYS[9:])]),
    ),
    "polars-string": ("polars", pl.Series(KEYS)),
    "polars-binary": ("polars", pl.Series(KEYS).cast(pl.Binary)),
    "polars-categorical": ("polars", pl.Series(KEYS, dtype=pl.Categorical)),
    "polars-enum": ("polars", pl.Series(KEYS, dtype=pl.Enum(CATEGORIES))),
    "pandas-object": ("pandas", pd.Series(KEYS, dtype=object)),
    "pandas-python-string": ("pandas", pd.Series(KEYS, dtype="string[python]")),
    "pandas-arrow-string": ("pandas", pd.Series(KEYS, dtype="string[pyarrow]")),
    "pandas-categorical": ("pandas", pd.Categorical(KEYS, categories=CATEGORIES)),
    "numpy-object": ("numpy", np.array(KEYS, object)),
}


@pytest.mark.parametrize(("library", "k"), KEY_COLUMNS.values(), ids=KEY_COLUMNS)
@pytest.mark.parametrize("start", [0, 3, 11])
def test_key_columns_whole_and_sliced(library, k, start):
    frame = frame_with(library, k=k)
    frame = {n: v[start:] for n, v in frame.items()} if library == "numpy" else frame[start:]
    assert sums(frame) == sums_of_records(KEYS[start:], TIMES[start:], [1] * (ROWS - start))


# NumPy 2 added the variable-width type.
@pytest.mark.parametrize("dtype", "UST" if hasattr(np.dtypes, "StringDType") else "US")
def test_numpy_string_keys(dtype):
    assert sums(frame_with("numpy", k=np.array(["a", "bb", "a"], dtype))) == [1.0, 1.0, 2.0]


def test_nullable_int_keys_keep_every_bit():
    keys = [2**53, None, 2**53 + 1, 2**53]
    frames = [
        frame_with("arrow", k=pa.array(keys)),
        frame_with("polars", k=pl.Series(keys)),
        frame_with("pandas", k=pd.array(keys, dtype="Int64")),
    ]
    assert [sums(frame) for frame in frames] == [[1.0, None, 1.0, 2.0]] * 3


def test_category_codes_may_change_between_calls():
    graph = tflo.compile(recent_sum, key="k")
    for categories, expected in ((["a", "b"], [1.0, 10.0]), (["b", "a"], [2.0, 20.0])):
        k = pd.Categorical(["a", "b"], categories=categories)
        assert graph.run(frame_with("pandas", k=k, ts=[0, 0], x=[1, 10]))["y"].tolist() == expected


def chunks(values, dtype, *cuts):
    whole, bounds = pa.array(values, dtype), [0, *cuts, len(values)]
    return pa.chunked_array([whole[bounds[i] : bounds[i + 1]] for i in range(len(cuts) + 1)])


@pytest.mark.parametrize("start", [0, 1, 8, 13, ROWS])
@pytest.mark.parametrize("library", ["arrow", "polars", "pandas"])
def test_columns_chunked_at_different_places_and_sliced(library, start):
    table = pa.table(
        {
            "k": chunks(KEYS, pa.string(), 0, 5, 5, 22),
            "ts": chunks(TIMES, pa.int64(), 17),
            "x": chunks(XS, pa.float64(), 1, 10, 39),
        }
    )
    frame = {
        "arrow": lambda: table,
        "polars": lambda: pl.from_arrow(table, rechunk=False),
        "pandas": lambda: table.to_pandas(types_mapper=pd.ArrowDtype),
    }[library]()
    assert sums(frame[start:]) == sums_of_records(KEYS[start:], TIMES[start:], XS[start:])


def test_pandas_rows_taken_with_a_step():
    frame = make_frame("pandas", k=KEYS, ts=TIMES, x=XS).iloc[::3]
    assert sums(frame) == sums_of_records(KEYS[::3], TIMES[::3], XS[::3])


def test_numpy_views_that_are_strided_reversed_unaligned_or_read_only():
    packed = np.array([(0, 1.0), (0, 2.0), (0, 4.0)], [("pad", "i1"), ("x", "f8")])
    read_only = np.array([1.0, 2.0, 4.0])
    read_only.flags.writeable = False
    views = [np.array([[1.0, 9], [2, 9], [4, 9]])[:, 0], np.array([4.0, 2, 1])[::-1]]
    for x in [*views, packed["x"], read_only]:
        frame = {"k": np.broadcast_to(7, 3), "ts": np.arange(6)[::2], "x": x}
        assert sums(frame) == [1.0, 3.0, 7.0]


@pytest.mark.parametrize("name", ["k", "ts", "x"])
@pytest.mark.parametrize("shape", [(2,), (4,), (3, 2)])
def test_numpy_columns_must_be_flat_and_equally_long(name, shape):
    frame = {column: np.zeros(3, int) for column in ("k", "ts", "x")} | {name: np.zeros(shape, int)}
    with pytest.raises((tflo.FieldError, ValueError)):
        sums(frame)
