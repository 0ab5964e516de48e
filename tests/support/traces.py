"""Perfetto traces, read back with Perfetto's own messages, and scenarios to make them of."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import tomli_w
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from support.command_line import ringcheck

MODELS = Path(__file__).parents[3] / "shared/models"


@dataclass
class Slice:
    """A mark has no end."""

    track: str
    kind: str
    name: str
    start: int
    end: int | None
    flows: list[int]
    details: dict


class ParsedTrace:
    """A track is "group/name". It refuses what Perfetto would drop or misplace."""

    def __init__(self, data):
        self.slices, self.counters, self.tracks = [], defaultdict(list), set()
        described, paths, by_track = {}, {}, defaultdict(list)
        for packet in Trace.FromString(data).packet:
            assert packet.trusted_packet_sequence_id
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                assert track.uuid not in described
                described[track.uuid] = track
                if track.parent_uuid:
                    paths[track.uuid] = f"{described[track.parent_uuid].name}/{track.name}"
            else:
                event = packet.track_event
                is_count = event.type == TrackEvent.TYPE_COUNTER
                assert described[event.track_uuid].HasField("counter") == is_count
                by_track[paths[event.track_uuid]].append((packet.timestamp, event))
        for path, events in by_track.items():
            assert all(a[0] <= b[0] for a, b in pairwise(events)), f"{path} is out of order"
            self.tracks.add(path)
            self._read(path, iter(events))
        self.slices.sort(key=lambda each: each.start)

    def on(self, track):
        """Those of every track whose name starts so."""
        return [each for each in self.slices if each.track.startswith(track)]

    def names(self, track):
        return [each.name for each in self.on(track)]

    def _read(self, path, events):
        for at, event in events:
            if event.type == TrackEvent.TYPE_COUNTER:
                self.counters[path].append((at, event.counter_value))
                continue
            end = None
            if event.type != TrackEvent.TYPE_INSTANT:
                end, closing = next(events)
                assert event.type == TrackEvent.TYPE_SLICE_BEGIN
                assert closing.type == TrackEvent.TYPE_SLICE_END
            details = {a.name: getattr(a, a.WhichOneof("value")) for a in event.debug_annotations}
            flows = list(event.flow_ids)
            self.slices.append(Slice(path, *event.categories, event.name, at, end, flows, details))


def traced(*arguments):
    """Runs a command in the current folder. Returns its JSON and its trace."""
    ran = ringcheck(*arguments, "--trace", "run.pftrace", "--json")
    assert ran.status in (0, 1), ran
    return ran.json, ParsedTrace(Path("run.pftrace").read_bytes())


def step(action, **keys):
    return {"action": action, **keys}


def fault(block, name, amount=0):
    return step("fault", block=block, fault=name, amount=amount)


OBJECTS = (
    step("context", name="app", tensor_bytes=16384),
    step("queue", name="work", context="app"),
    step("buffer", name="data", context="app", size_bytes=16384),
)


def load_tensor(**keys):
    fields = {"source": "data", "destination": "tensor", "row_bytes": 16384}
    return step("submit", **{"queue": "work", "opcode": "COPY", "fields": fields, **keys})


def fills(count):
    """One call of this many jobs."""
    loop = {"opcode": "LOOP", "fields": {"iterations": count}, "body_records": 1}
    fill = {"opcode": "FILL", "fields": {"destination": "tensor", "row_bytes": 16384}}
    return (
        step("buffer", name="code", context="app", size_bytes=256, permissions=["EXECUTE"]),
        step("commands", buffer="code", records=[loop, fill]),
        step(
            "submit",
            queue="work",
            opcode="CALL",
            fields={"buffer": "code"},
            expect="OK",
            timeout_cycles=1 << 30,
        ),
    )


def scenario(*steps, name="steps.toml"):
    """Returns the options that play it."""
    top = {"format": "ringcheck-scenario", "version": 1, "target": "ring", "steps": list(steps)}
    Path(name).write_text(tomli_w.dumps(top))
    return "--scenario", name
