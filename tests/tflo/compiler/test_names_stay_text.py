"""Field names, output names and labels are data. None of them reaches generated code."""

import contextlib
import os
from pathlib import Path

import pytest

import tflo
from tests.frames import LIBRARIES, columns_of, make_frame

MARK = "zq_marker"
TEXTS = [
    f"{MARK}'); raise SystemExit('ran') #",
    f'{MARK}"""\nraise SystemExit("ran")\n"""',
    f"{MARK}{{0.__class__}} %s \\",
    f"{MARK} 温度 🌡",
    f"^{MARK}.*$",
    "*",
    "lambda",
    "__class__",
]


def graph_named(text):
    def build(t):
        t.timestamp(f"{text} ts", unit="ms")
        return {text: t.prop(text).sum("1s", where=t.field(f"{text} label") == text)}

    return tflo.compile(build, key=f"{text} key")


def columns_named(text):
    return {
        text: [1.0, 10.0, 100.0],
        f"{text} key": [text] * 3,
        f"{text} ts": [0, 1, 2],
        f"{text} label": [text, "other", text],
    }


@pytest.mark.parametrize("text", TEXTS)
def test_in_records(text):
    graph, columns = graph_named(text), columns_named(text)
    records = [{name: values[i] for name, values in columns.items()} for i in range(3)]
    rows = [row for record in records for row in graph.push(record)]
    assert [(row.key, row.value) for row in rows] == [(text, {text: y}) for y in (1.0, 1.0, 101.0)]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("text", TEXTS)
def test_in_frames(text, library):
    result = graph_named(text).run(make_frame(library, **columns_named(text)))
    expected = {f"{text} key": [text] * 3, f"{text} ts": [0, 1, 2], text: [1.0, 1.0, 101.0]}
    assert columns_of(result) == expected


@pytest.mark.parametrize("text", TEXTS)
def test_in_errors(text):
    record = {name: values[0] for name, values in columns_named(text).items()} | {text: "warm"}
    with pytest.raises(tflo.FieldError) as caught:
        graph_named(text).push(record)
    assert repr(text) in str(caught.value)


def test_no_name_is_written_to_the_cache():
    graph_named(TEXTS[0]).run(make_frame("numpy", **columns_named(TEXTS[0])))
    contents = []
    for path in Path(os.environ["TFLO_CACHE_DIR"]).rglob("*"):
        # Tests in other processes may be renaming their temporary files.
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            contents.append(path.read_bytes())
    assert contents
    assert not any(MARK.encode() in content for content in contents)
