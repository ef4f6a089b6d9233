"""Finds the files that names, globs and folders stand for, and the values in their paths."""

import glob
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tflo.files.errors import FileError

PIPE = "-"
_BOOKKEEPING = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|\..*\.crc")
_WORK_FOLDERS = {"_temporary", "_spark_metadata"}
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}")

Partition = dict[str, Any]
"""The fields that a file has only in its path, as in `day=3/part-0.parquet`."""


def _by_value(text: object) -> list[Any]:
    """A key that sorts text with each run of digits as a number, so that 9 is before 10."""
    parts = re.split(r"(\d+)", str(text))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _files_in(name: str) -> Iterator[str]:
    if _BOOKKEEPING.fullmatch((path := Path(name)).name) or _WORK_FOLDERS & {*path.parts}:
        return
    if not path.is_dir():
        yield name
        return
    for each in sorted(path.iterdir(), key=_by_value):
        yield from () if each.name.startswith(".") else _files_in(str(each))


def _refuse_table(folder: Path) -> None:
    for log, kind in _LOGS.items():
        if (folder / log).is_dir():
            raise FileError(
                f"{folder} is a {kind} table, whose folder also holds files that were deleted or "
                "replaced. Export the table to Parquet first."
            )


def _listed(names: Sequence[str]) -> list[str]:
    return [file for name in names for file in _files_in(name)]


def expand(patterns: Sequence[str]) -> list[str]:
    """The files of some names, globs and folders. Partitions are in the order of their values."""
    names: list[str] = []
    for pattern in patterns:
        if pattern == PIPE or Path(pattern).exists():
            found = [pattern]
        else:
            found = sorted(glob.glob(pattern, recursive=True), key=_by_value)  # noqa: PTH207
        if not found:
            raise FileError(f"There is no file {pattern}.")
        # A glob that fits any file stands for no folder, since ** gives those and their files.
        files = [name for name in found if not Path(name).is_dir()]
        names += _listed(files) or _listed(found)
    for folder in {up for name in {*names} - {*patterns} for up in Path(name).parents}:
        _refuse_table(folder)
    if patterns and not names:
        raise FileError(f"There is no file of records in {', '.join(patterns)}.")
    if not all(values := partitions(names)):
        return names
    # A shell puts month=10 before month=9.
    keys = [[[[""], v] if type(v) is int else [_by_value(v)] for v in p.values()] for p in values]
    return [name for _, name in sorted(zip(keys, names, strict=True), key=lambda pair: pair[0])]


def partitions(names: Sequence[str]) -> list[Partition]:
    """Each file's partition. A field has ints if all its values are, and otherwise text."""
    found: list[Partition] = []
    for name in names:
        folders = (folder.partition("=") for folder in Path(name).parent.parts)
        pairs = (map(urllib.parse.unquote, (key, v)) for key, sign, v in folders if key and sign)
        found.append({key: None if value == _NULL else value for key, value in pairs})
    values = ((key, v) for each in found for key, v in each.items() if v is not None)
    texts = {key for key, value in values if not _WHOLE.fullmatch(value)}
    return [{k: v if k in texts else v and int(v) for k, v in each.items()} for each in found]
