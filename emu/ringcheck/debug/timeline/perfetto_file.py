"""Writes a timeline as a Perfetto trace, a batch at a time."""

from collections.abc import Callable
from typing import Any

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackDescriptor, TrackEvent

from ringcheck.debug.timeline.items import Item, Kind, Track
from ringcheck.text import printable

MAX_TRACE_BYTES = 1 << 30

_BATCH_PACKETS = 2_000
_SEQUENCE = 1
_ROOT = 1
_IN_FLOWS = frozenset(
    {Kind.CALL, Kind.DESCRIPTOR, Kind.LAYER, Kind.TRANSFER, Kind.COMPUTE, Kind.COMPLETION}
)


class PerfettoFile:
    """Implements `Sink`. Perfetto sorts the packets, and joins each flow in order of time."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self.is_full = False
        self._write = write
        self._batch = Trace()
        self._uuids: dict[Track | str, int] = {}
        self._runs = self._written_bytes = 0
        root = self._packet().track_descriptor
        root.uuid, root.name, root.child_ordering = _ROOT, "Ringcheck", TrackDescriptor.EXPLICIT

    def begin_run(self) -> None:
        self._runs += 1

    def add(self, item: Item) -> None:
        if self.is_full:
            return
        track, kind, name, start_ns, end_ns, correlation_id, details = item
        opening = TrackEvent.TYPE_INSTANT if end_ns is None else TrackEvent.TYPE_SLICE_BEGIN
        event = self._event(track, start_ns, opening)
        event.name = printable(name)
        event.categories.append(kind)
        annotate = event.debug_annotations.add
        if correlation_id is not None:
            annotate(name="correlation_id", int_value=correlation_id)
            event.correlation_id = flow = self._runs << 32 | correlation_id
            if kind in _IN_FLOWS:
                event.flow_ids.append(flow)
        for key, value in details.items():
            if isinstance(value, str):
                annotate(name=key, string_value=printable(value))
            else:
                annotate(name=key, int_value=value)
        if end_ns is not None:
            self._event(track, end_ns, TrackEvent.TYPE_SLICE_END)
        self._flush_if_due()

    def count(self, track: Track, at_ns: int, value: int) -> None:
        if not self.is_full:
            self._event(track, at_ns, TrackEvent.TYPE_COUNTER).counter_value = value
            self._flush_if_due()

    def flush(self) -> None:
        """Traces that follow each other in a file are one trace."""
        data, self._batch = self._batch.SerializeToString(), Trace()
        self._written_bytes += len(data)
        self.is_full |= self._written_bytes > MAX_TRACE_BYTES
        if not self.is_full:
            self._write(data)

    def _flush_if_due(self) -> None:
        if len(self._batch.packet) >= _BATCH_PACKETS:
            self.flush()

    def _packet(self) -> Any:
        return self._batch.packet.add(trusted_packet_sequence_id=_SEQUENCE)

    def _event(self, track: Track, at_ns: int, type_: int) -> Any:
        uuid = self._uuids.get(track) or self._describe(track)
        packet = self._packet()
        packet.timestamp = at_ns
        event = packet.track_event
        event.type, event.track_uuid = type_, uuid
        return event

    def _describe(self, track: Track) -> int:
        if track.group not in self._uuids:
            rank = track.area << 16 | track.queue
            group = self._descriptor(track.group, track.group, _ROOT, rank)
            group.child_ordering = TrackDescriptor.EXPLICIT
        described = self._descriptor(track, track.name, self._uuids[track.group], track.rank)
        if track.unit:
            described.counter.unit_name = track.unit
        return self._uuids[track]

    def _descriptor(self, key: Track | str, name: str, parent: int, rank: int) -> Any:
        described = self._packet().track_descriptor
        described.uuid = self._uuids[key] = _ROOT + 1 + len(self._uuids)
        described.name, described.parent_uuid = printable(name), parent
        described.sibling_order_rank = rank
        return described
