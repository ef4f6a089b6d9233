"""The bases of all window operators, which generate the code that updates their aggregates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tflo.absent import Absent
from tflo.compiler.site import Site
from tflo.native.structs import WORD, Struct, define
from tflo.plan.node import LABEL, NUMBER, Kind, Node, Op, Storage
from tflo_ops.windows import input_waits, previews, samples
from tflo_ops.windows.aggregates import Aggregate
from tflo_ops.windows.statistics import Use, uses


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

    @property
    def waits_for_time(self) -> bool:
        """Whether a fresh window withholds its results until time has passed what it missed."""
        return self.timed

    @property
    def entry_words(self) -> int:
        """How many words an entry of the ring has, apart from those of the aggregates."""
        return 1 + self.timed + self.paired

    def aggregates(self, readers: Sequence[Node]) -> list[Use]:
        """The aggregates that follow the ring."""
        return uses(readers)

    def is_int(self, node: Node, part: str) -> bool:
        return part == "n"

    def fields(self) -> dict[str, type[Struct]]:
        """The fields of the window's own state. Those of its aggregates are added to them."""
        return {"samples": samples.Samples}

    def holds_all(self, readers: Sequence[Node]) -> bool:
        """Whether the ring holds all of the window's samples."""
        return True

    def aggregate_fields(self, readers: Sequence[Node]) -> dict[str, Aggregate]:
        """The aggregates, by the names of their fields in the window's state.

        Snapshots use these names, so those of saved fields do not depend on the readers' order.
        An aggregate that is not stacked may occur twice and has a number, but it is never saved.
        """
        return {
            aggregate.name if aggregate.stacked else f"{aggregate.name}{n}": aggregate
            for n, (aggregate, _) in enumerate(self.aggregates(readers))
        }

    def state(self, readers: Sequence[Node]) -> type[Struct]:
        kept = {name: each.state for name, each in self.aggregate_fields(readers).items()}
        wait = {input_waits.FIELD: input_waits.InputWait} if self._awaited(readers) else {}
        return define("Window", self.fields() | kept | wait)

    def _awaited(self, readers: Sequence[Node]) -> list[Node]:
        """The nodes for which the window waits key by key. A count window waits for none."""
        is_gated = self.waits_for_time and readers
        return input_waits.awaited_by(readers[0].inputs[0]) if is_gated else []

    def emit_watch(self, site: Site) -> None:
        if awaited := self._awaited(site.readers):
            input_waits.emit_watch(site, awaited)

    def has_missed(self, site: Site, start: str) -> str:
        """The code for whether a migration has left the key without a sample from `start` on."""
        since = site.since()
        if self._awaited(site.readers):
            since = f"{site.use(input_waits.since_of)}({site.state}.{input_waits.FIELD}, {since})"
        return f"{site.use(samples.has_missed)}({start}, {since})"

    def saved_fields(self, readers: Sequence[Node]) -> dict[str, Kind | None]:
        """What a snapshot holds of the pivot and the aggregates, with the kind of each value."""
        return {
            f"{name}.{aggregate.remembers}": LABEL if self.of_labels else NUMBER
            for name, aggregate in self.aggregate_fields(readers).items()
            if aggregate.remembers
        }

    def storage(self, readers: Sequence[Node]) -> Storage:
        saved, fields = self.saved_fields(readers), self.aggregate_fields(readers)
        forgetful = (name for name, aggregate in fields.items() if not aggregate.remembers)
        return Storage(
            {"samples.ring": (self.layout(readers)[0][0], self.entry_words)},
            tuple(path for path in ("samples.pivot", *forgetful) if path not in saved),
            {"samples.ring": (0,)} if self.of_labels else {},
            values={path: kind for path, kind in saved.items() if kind},
            # The graph that took a snapshot may have had other readers, or no input wait.
            optional=(*saved, input_waits.FIELD),
        )

    def layout(self, readers: Sequence[Node]) -> tuple[samples.Strides, list[int]]:
        """The size of an entry in the ring and in the stack, and each aggregate's offset."""
        sizes, offsets = [WORD * self.entry_words, 0], []
        for aggregate, _ in self.aggregates(readers):
            offsets.append(sizes[aggregate.stacked])
            sizes[aggregate.stacked] += WORD * aggregate.width
        return (sizes[0], sizes[1]), offsets

    def arguments(self, site: Site) -> str:
        """The code for the first arguments of the functions that change a window."""
        return f"{site.state}.samples, arena, {self.layout(site.readers)[0]}"

    def updates(self, site: Site, window: str) -> list[str]:
        """The code for each aggregate's call that follows `change`, and gives its summary."""
        (strides, offsets), calls = self.layout(site.readers), []
        names = list(self.aggregate_fields(site.readers))
        for n, (aggregate, parameters) in enumerate(self.aggregates(site.readers)):
            state = f"{site.state if aggregate.stacked else site.home}.{names[n]}"
            arguments = [f"{state}, {window}, change, arena, {strides}, {offsets[n]}"]
            arguments += map(site.argument, parameters)
            calls.append(f"{site.use(aggregate.follow)}({', '.join(arguments)})")
        return calls

    def follow(self, site: Site, change: str, *, read: bool = True, entered: str = "") -> None:
        """Write the code that brings the aggregates up to date, and that sets their variables.

        `entered` is the code for whether the change has added a sample to the ring.
        """
        window, stride = f"{site.state}.samples", self.layout(site.readers)[0][0]
        site.line(f"change = {change}")
        if self.paired and entered:
            partner = "ts" if site.node.args[-1] is None else site.argument(site.node.args[-1])
            with site.when(entered):
                site.line(f"{site.use(samples.pair)}({window}, {stride}, {partner})")
        kept = self.aggregates(site.readers)
        if len(kept) > 1 and all(aggregate.fold or aggregate.taps for aggregate, _ in kept):
            # After each aggregate's writes, the window's own fields would have to be read again.
            site.line(f"moved = local_copy({window})")
            window = "moved"
        for n, call in enumerate(self.updates(site, window)):
            words = "".join(f"{site.result}_{n}_{k}, " for k in range(kept[n][0].summary))
            site.line(f"{words or f'{site.result}_{n}'} = {call}" if read else call)
        if read:
            site.line(f"{site.result}_n = {window}.tail - {window}.ring.head + change.dropped")
            site.line(f"{site.result}_pivot = {window}.pivot")

    def takes_sample(self, site: Site) -> str:
        """The code for whether a window that is a value takes x, if that is present."""
        where = site.argument(site.node.args[1])
        conditions = [f"not ({site.idle})"] * (site.idle != "False")
        return " and ".join(conditions + [f"{where} == 1"] * (where != "None")) or "True"

    def share_ring(self, site: Site) -> None:
        """In a peek, write the code that lets the copy of the window use the real ring."""
        if site.peeks:
            arguments = f"{site.state}.samples, {site.home}.samples, arena"
            site.line(
                f"{site.use(previews.share_ring)}({arguments}, {self.layout(site.readers)[0]})"
            )

    def retract(self, site: Site) -> None:
        """In a peek, write the code that takes its sample out of the aggregates' real state."""
        if not site.peeks:
            return
        updates = self.updates(site, f"{site.state}.samples")
        pairs = zip(self.aggregates(site.readers), updates, strict=True)
        if calls := "; ".join(call for (aggregate, _), call in pairs if not aggregate.stacked):
            tail, end = f"{site.state}.samples.tail", f"{site.home}.samples.ring.end"
            site.afterwards(f"if {tail} > {end}: {tail} = {end}; {calls}")

    def emit_restore(self, site: Site) -> None:
        change = f"{site.use(samples.revive)}({self.arguments(site)}, {self.timed}, ts)"
        self.follow(site, change, read=False)


@dataclass(frozen=True)
class TrailingWindow(WindowOp):
    """A window that trails the records, and answers on each of them.

    Its node's arguments are x, `where`, the length, one of the subclass's own, and `warmup`.
    """

    duration: int
    """How many nanoseconds back it reaches, whatever `closed` is, or 0 for a count window."""
    can_be_rebuilt: ClassVar[bool] = True
    """Whether a migration can make its state from the samples of another window."""

    @property
    def timed(self) -> bool:
        return self.duration > 0

    def reach(self, node: Node) -> int:
        return self.duration

    def idle_inputs(self, node: Node) -> list[Node] | None:
        return [] if self.timed else None

    def before_any(self, node: Node) -> Absent | float:
        return 0.0 if node.args[4] is None else Absent.WarmingUp

    def emit(self, site: Site) -> None:
        x, warmup = (site.argument(site.node.args[n]) for n in (0, 4))
        window, (strides, _) = f"{site.state}.samples", self.layout(site.readers)
        take = self.takes_sample(site)
        if not site.peeks:
            site.prefetch(f"{site.use(samples.fetch_ends)}({site.state_ahead}.samples, {strides})")
        # Where no sample is taken, the window answers even if x is absent.
        site.line(f"{site.result} = {x} if {take} else 0.0")
        with site.when(f"not unlikely({site.result} != {site.result})"):
            self.share_ring(site)
            self.emit_slide(site, x, take)
            if site.peeks:
                site.line(f"{site.use(previews.note_progress)}({window}, change)")
            if warmup != "None":
                with site.when(f"not {site.use(samples.warm)}({window}, ts, {take}, {warmup})"):
                    site.line(f"{site.result} = Absent.WarmingUp")
            if self.timed:
                with site.when(self.has_missed(site, self.start(site))):
                    site.line(f"{site.result} = Absent.WarmingUp")
        self.retract(site)

    def start(self, site: Site) -> str:
        """The code for the earliest time that a sample of a duration window can have."""
        raise NotImplementedError

    def emit_slide(self, site: Site, x: str, take: str) -> None:
        """Write the code that moves the window, sets `change`, and sets the node's variables."""
        raise NotImplementedError

    def moved(self, site: Site, bounds: str) -> str:
        """The code that moves the window, or in a peek its copy, to some `samples.Bounds`."""
        arguments = f"{self.arguments(site)}, {bounds}"
        if site.peeks:
            return f"{site.use(previews.preview)}({arguments}, {site.home}.samples)"
        return f"{site.use(samples.move)}({arguments})"
