"""Names the parts of a pandas frame: columns with several levels of labels, and the index."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tflo.errors import FieldError


def advice_on_index(index: Any, name: str) -> str:
    """How to read an unnamed level of times as a field, if the index has one."""
    for level, title in enumerate(index.names):
        if title is None and index.get_level_values(level).dtype.kind in "Mm":
            names = [name if n == level else other for n, other in enumerate(index.names)]
            given = names if len(names) > 1 else name
            return f" To read the index, which has no name, give frame.rename_axis({given!r})."
    return ""


class ColumnLevels:
    """A column is named by its labels joined with dots, and by any label that it alone has."""

    def __init__(self, columns: Any) -> None:
        self._columns, self._places = columns, defaultdict[str, list[int]](list)
        labels = [[str(label) for label in each if label != ""] for each in columns]
        self._paths = [".".join(own) for own in labels]
        for place, (own, path) in enumerate(zip(labels, self._paths, strict=True)):
            for name in {*own, path}:
                self._places[name].append(place)
        self.names = [
            next((label for label in own if len(self._places[label]) == 1), path)
            for own, path in zip(labels, self._paths, strict=True)
        ]
        """Each column's shortest name."""

    def place_of(self, name: str) -> int | None:
        """The number of the column with a name, or None. A name that several have is an error."""
        places = self._places.get(name, ())
        if len(places) > 1:
            raise FieldError(self._ambiguity(name, places), field=name)
        return places[0] if places else None

    def _ambiguity(self, name: str, places: Sequence[int]) -> str:
        head, shared = f"The frame has several columns named {name!r}.", self._columns[places]
        levels = [n for n in range(shared.nlevels) if shared.get_level_values(n).nunique() > 1]
        if not levels:
            return head
        title = shared.names[levels[0]]
        stack = f"stack({title!r})"
        if title is None:
            title, stack = "key", f"stack({levels[0]}).rename_axis([frame.index.name, 'key'])"
        return (
            f"{head} Read one by its full name, such as {self._paths[places[0]]!r}. To run them "
            f"all, keep the time in the index, and give frame.{stack} with key={title!r}."
        )
