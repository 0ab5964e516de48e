"""Draws one run: it keeps the slices that are open, and hands what is complete to the sinks."""

from collections.abc import Sequence

from ringcheck.debug.timeline.items import UNFINISHED, Item, Kind, Sink, Track


class TraceWriter:
    def __init__(self, sinks: Sequence[Sink], start_ns: int) -> None:
        self.now_ns = start_ns
        """The time of the event in hand. Whatever is given no other time gets this."""
        self._sinks = sinks
        self._open: dict[Track, Item] = {}
        self._values: dict[Track, int] = {}

    def add(self, item: Item) -> None:
        for sink in self._sinks:
            sink.add(item)

    def mark(
        self,
        track: Track,
        kind: Kind,
        name: str,
        correlation_id: int | None = None,
        at_ns: int | None = None,
        **details: int | str,
    ) -> None:
        at_ns = self.now_ns if at_ns is None else at_ns
        self.add(Item(track, kind, name, at_ns, None, correlation_id, details))

    def begin(
        self,
        track: Track,
        kind: Kind,
        name: str,
        correlation_id: int | None = None,
        at_ns: int | None = None,
        **details: int | str,
    ) -> None:
        """A slice that is still open on the track ends here."""
        at_ns = self.now_ns if at_ns is None else at_ns
        if track in self._open:
            self.end(track, at_ns)
        self._open[track] = Item(track, kind, name, at_ns, None, correlation_id, details)

    def opened(self, track: Track) -> Item | None:
        return self._open.get(track)

    def amend(self, track: Track, name: str | None = None, **details: int | str) -> None:
        if (item := self._open.get(track)) is not None:
            amended = item._replace(name=name or item.name, details={**item.details, **details})
            self._open[track] = amended

    def end(self, track: Track, at_ns: int | None = None, **details: int | str) -> None:
        if (item := self._open.pop(track, None)) is not None:
            _, kind, name, start_ns, _, correlation_id, known = item
            end_ns = max(self.now_ns if at_ns is None else at_ns, start_ns)
            self.add(
                Item(track, kind, name, start_ns, end_ns, correlation_id, {**known, **details})
            )

    def end_all(self) -> None:
        for track, item in list(self._open.items()):
            if item.kind is Kind.RESIDENCY:
                self.end(track)
            else:
                self.end(track, outcome=UNFINISHED)

    def count(self, track: Track, value: int, at_ns: int | None = None) -> None:
        if self._values.get(track) != value:
            self._values[track] = value
            for sink in self._sinks:
                sink.count(track, self.now_ns if at_ns is None else at_ns, value)

    def raise_count(self, track: Track, amount: int) -> None:
        self.count(track, self._values.get(track, 0) + amount)
