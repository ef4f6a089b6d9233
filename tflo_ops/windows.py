"""What all kinds of window share: the code that steps one along with its aggregates."""

from collections.abc import Sequence

from tflo.engine.node import Node, Op, Storage
from tflo.engine.site import Site
from tflo.native.structs import WORD, Struct, define
from tflo_ops import samples
from tflo_ops.statistics import uses


class WindowOp(Op):
    """A window, and the aggregates that its readers need.

    Its variable is absent if the statistics are to be. It also sets `_n`, `_pivot`, and `_0`, `_1`
    and so on to the aggregates' summaries.
    """

    @property
    def timed(self) -> bool:
        """Whether each sample has its time beside it."""
        return False

    def fields(self) -> dict[str, type[Struct]]:
        """Its state, other than the aggregates'."""
        return {"samples": samples.Samples}

    def holds_all(self, readers: Sequence[Node]) -> bool:
        """Whether the ring holds all of the window's samples."""
        return True

    def _aggregates(self, readers: Sequence[Node]) -> dict[str, type[Struct]]:
        return {f"a{n}": aggregate.state for n, (aggregate, _) in enumerate(uses(readers))}

    def state(self, readers: Sequence[Node]) -> type[Struct]:
        return define("Window", self.fields() | self._aggregates(readers))

    def storage(self, readers: Sequence[Node]) -> Storage:
        rings = {"samples.ring": (self.layout(readers)[0][0], 1 + self.timed)}
        derived = ("samples.pivot", *self._aggregates(readers))
        return Storage(rings, derived if self.holds_all(readers) else ())

    def layout(self, readers: Sequence[Node]) -> tuple[samples.Strides, list[int]]:
        """The size of an entry in the ring and in the stack, and each aggregate's offset."""
        sizes, offsets = [WORD * (1 + self.timed), 0], []
        for aggregate, _ in uses(readers):
            offsets.append(sizes[aggregate.stacked])
            sizes[aggregate.stacked] += WORD * aggregate.width
        return (sizes[0], sizes[1]), offsets

    def arguments(self, site: Site) -> str:
        """The code for the first arguments of the functions that change a window."""
        return f"{site.state}.samples, arena, {self.layout(site.readers)[0]}"

    def follow(self, site: Site, change: str, *, read: bool = True) -> None:
        """Write the code that brings the aggregates up to date, and that sets their variables."""
        window, (strides, offsets) = f"{site.state}.samples", self.layout(site.readers)
        site.line(f"change = {change}")
        for n, (aggregate, parameters) in enumerate(uses(site.readers)):
            arguments = [f"{site.state}.a{n}, {window}, change, arena, {strides}, {offsets[n]}"]
            arguments += map(site.argument, parameters)
            call = f"{site.use(aggregate.follow)}({', '.join(arguments)})"
            site.line(f"{site.result}_{n} = {call}" if read else call)
        if read:
            site.line(f"{site.result}_n = {window}.tail - {window}.ring.head + change.dropped")
            site.line(f"{site.result}_pivot = {window}.pivot")

    def emit_restore(self, site: Site) -> None:
        if self.holds_all(site.readers):
            change = f"{site.use(samples.revive)}({self.arguments(site)}, {self.timed}, ts)"
            self.follow(site, change, read=False)
