"""The base of all window operators, which generates the code that updates their aggregates."""

from collections.abc import Sequence
from dataclasses import dataclass

from tflo.compiler.site import Site
from tflo.native.structs import WORD, Struct, define
from tflo.plan.node import LABEL, NUMBER, Node, Op, Storage
from tflo_ops.windows import samples
from tflo_ops.windows.statistics import uses


@dataclass(frozen=True, kw_only=True)
class WindowOp(Op):
    """A window, and the aggregates that its readers need.

    When the node's variable is absent, every statistic of the window gives that absence. Variables
    with these suffixes hold the rest: `_n` the count of samples, `_pivot` the pivot, and `_1_0` the
    first float of the second aggregate's summary.
    """

    of_labels: bool = False
    paired: bool = False
    """Whether a sample's entry ends with a partner: the node's last argument, or for None the time.
    Only statistics of pairs read such a window."""

    def identity(self, version: str | None) -> str:
        return self.name + "_of_pairs" * self.paired

    @property
    def timed(self) -> bool:
        """Whether each entry of the ring holds the sample's time."""
        return False

    def is_int(self, node: Node, part: str) -> bool:
        return part == "n"

    def fields(self) -> dict[str, type[Struct]]:
        """The fields of the window's own state. Those of its aggregates are added to them."""
        return {"samples": samples.Samples}

    def holds_all(self, readers: Sequence[Node]) -> bool:
        """Whether the ring holds all of the window's samples."""
        return True

    def _aggregates(self, readers: Sequence[Node]) -> dict[str, type[Struct]]:
        return {f"a{n}": aggregate.state for n, (aggregate, _) in enumerate(uses(readers))}

    def state(self, readers: Sequence[Node]) -> type[Struct]:
        return define("Window", self.fields() | self._aggregates(readers))

    def storage(self, readers: Sequence[Node]) -> Storage:
        kind, holds_all = LABEL if self.of_labels else NUMBER, self.holds_all(readers)
        derived, values = ["samples.pivot"], {"samples.pivot": kind} if self.of_labels else {}
        for n, (aggregate, _) in enumerate(uses(readers)):
            if aggregate.remembers:
                values[f"a{n}.{aggregate.remembers}"] = kind
            else:
                derived.append(f"a{n}")
        return Storage(
            {"samples.ring": (self.layout(readers)[0][0], 1 + self.timed + self.paired)},
            tuple(derived) if holds_all else (),
            {"samples.ring": (0,)} if self.of_labels else {},
            values={
                path: kind for path, kind in values.items() if not (holds_all and path in derived)
            },
        )

    def layout(self, readers: Sequence[Node]) -> tuple[samples.Strides, list[int]]:
        """The size of an entry in the ring and in the stack, and each aggregate's offset."""
        sizes, offsets = [WORD * (1 + self.timed + self.paired), 0], []
        for aggregate, _ in uses(readers):
            offsets.append(sizes[aggregate.stacked])
            sizes[aggregate.stacked] += WORD * aggregate.width
        return (sizes[0], sizes[1]), offsets

    def arguments(self, site: Site) -> str:
        """The code for the first arguments of the functions that change a window."""
        return f"{site.state}.samples, arena, {self.layout(site.readers)[0]}"

    def follow(self, site: Site, change: str, *, read: bool = True, entered: str = "") -> None:
        """Write the code that brings the aggregates up to date, and that sets their variables.

        `entered` is the code for whether the change has added a sample to the ring.
        """
        window, (strides, offsets) = f"{site.state}.samples", self.layout(site.readers)
        site.line(f"change = {change}")
        if self.paired and entered:
            partner = "ts" if site.node.args[-1] is None else site.argument(site.node.args[-1])
            with site.when(entered):
                site.line(f"{site.use(samples.pair)}({window}, {strides[0]}, {partner})")
        for n, (aggregate, parameters) in enumerate(uses(site.readers)):
            arguments = [f"{site.state}.a{n}, {window}, change, arena, {strides}, {offsets[n]}"]
            arguments += map(site.argument, parameters)
            call = f"{site.use(aggregate.follow)}({', '.join(arguments)})"
            words = "".join(f"{site.result}_{n}_{k}, " for k in range(aggregate.summary))
            site.line(f"{words or f'{site.result}_{n}'} = {call}" if read else call)
        if read:
            site.line(f"{site.result}_n = {window}.tail - {window}.ring.head + change.dropped")
            site.line(f"{site.result}_pivot = {window}.pivot")

    def emit_restore(self, site: Site) -> None:
        if self.holds_all(site.readers):
            change = f"{site.use(samples.revive)}({self.arguments(site)}, {self.timed}, ts)"
            self.follow(site, change, read=False)
