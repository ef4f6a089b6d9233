"""The spellings of a date and a time, and the days that each may stand for."""

import contextlib
import re
from datetime import date

ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = "january february march april may june july august september october november december"
MOMENT = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
    r"(?P<date>\d{8}|[a-z\d]+[-/.,\s]+[a-z\d]+[-/.,\s]+\d{1,4})"
    r"(?:(?:t|,?\s+(?:at\s+)?|[_:])(?P<hour>\d{1,2})[:.]?(?P<minute>[0-5]\d)"
    r"(?:[:.]?(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9})\d*)?)?\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?P<zone>(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?)?))?$"
)
MIDNIGHT = r"(?i)[ t]0?0:00(:00(\.0+)?)?$"


def readings_of(text: str) -> dict[str, int]:
    """The days since 1970 that a date stands for, under each order of its parts that gives one."""
    parts = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", text))
    if len(text) == 8 and text.isdigit():
        parts = [text[:4], text[4:6], text[6:]]
    named = [index for index, part in enumerate(parts) if part.isalpha()]
    starts_with_year = len(parts[0]) == 4 and parts[0].isdigit()
    if starts_with_year or named:
        day = _day(parts, "ymd" if starts_with_year else "mdy" if named == [0] else "dmy")
        return dict.fromkeys(ORDERS, day) if day is not None else {}
    orders = ORDERS[:2] if "." in text or len(parts[-1]) > 2 else ORDERS
    return {order: day for order in orders if (day := _day(parts, order)) is not None}


def is_date(text: str) -> bool:
    """Whether a text is a date, with no time of day other than midnight."""
    match = re.match(MOMENT, re.sub(MIDNIGHT, "", text).lower())
    return bool(match and not match["hour"] and readings_of(match["date"]))


def is_whole_date(text: str) -> bool:
    """Whether a text is a date that says its century."""
    return bool(re.search(r"\d{4}", text)) and is_date(text)


def _day(parts: list[str], order: str) -> int | None:
    with contextlib.suppress(ValueError, OverflowError):
        part = dict(zip(order, parts, strict=True))
        names = enumerate(_MONTHS.split(), 1)
        month = next((n for n, name in names if part["m"] in (name, name[:3], name[:4])), part["m"])
        year = int(part["y"])
        if len(part["y"]) == 2:
            year += 2000 if year < 69 else 1900  # as POSIX has it
        if year >= 1000:
            return (date(year, int(month), int(part["d"])) - date(1970, 1, 1)).days
    return None
