"""The host's tracks and the shares of tensor TCM, from the driver's notes."""

from collections import defaultdict, deque
from pathlib import PurePath

from ringcheck.debug.timeline.controller import MARKS
from ringcheck.debug.timeline.items import UNFINISHED, Area, Kind, Track
from ringcheck.debug.timeline.routing import Tracker, on
from ringcheck.debug.timeline.trace_writer import TraceWriter
from ringcheck.targets.npu.driver import notes
from ringcheck.targets.npu.runtime.notes import OperatorRanOnCpu, ProgramSubmitted, operator_title
from ringcheck.text import named
from ringcheck_models.events import ChipReset
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Status
from ringcheck_protocol.mailbox import CreateContext, DestroyContext, RequestCode

_REQUESTS = Track(Area.HOST, 0, 0, "requests")
_COMMANDS = Track(Area.HOST, 0, 1, "submissions")
_CPU = Track(Area.HOST, 0, 1_000, "CPU operators")
_SHARED = Track(Area.TCM, 0, 1_000, "tensor TCM in shares", "bytes")
_MAX_CONTEXT_ID = 0xFF


class Host(Tracker):
    """A queue's results come in order, so its track shows the oldest call that has none."""

    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._unfinished: dict[int, deque[notes.Submitted]] = defaultdict(deque)

    def finish(self) -> None:
        for queue, commands in self._unfinished.items():
            self._writer.end(_calls(queue), outcome=UNFINISHED, unfinished_commands=len(commands))

    @on(notes.Submitted)
    def _on_submitted(self, note: notes.Submitted) -> None:
        name = f"submit {named(Opcode, note.opcode)}"
        self._writer.mark(_COMMANDS, Kind.CALL, name, note.correlation_id, queue=note.queue)
        self._unfinished[note.queue].append(note)
        self._show_oldest(note.queue)

    @on(ProgramSubmitted)
    def _on_program(self, note: ProgramSubmitted) -> None:
        self._writer.amend(_calls(note.queue), f"infer {PurePath(note.model).name}")

    @on(notes.Finished)
    def _on_finished(self, note: notes.Finished) -> None:
        commands = self._unfinished[note.queue]
        if commands and commands[0].correlation_id == note.correlation_id:
            commands.popleft()
            self._writer.end(_calls(note.queue), outcome=named(Status, note.status))
        elif commands:  # The newest gave up its wait for room in the ring.
            commands.pop()
        self._show_oldest(note.queue)

    @on(OperatorRanOnCpu)
    def _on_cpu_operator(self, note: OperatorRanOnCpu) -> None:
        self._writer.mark(_CPU, Kind.NOTE, operator_title(note.operator_index, note.operator_name))

    @on(notes.Asked)
    def _on_asked(self, note: notes.Asked) -> None:
        self._writer.begin(_REQUESTS, Kind.REQUEST, named(RequestCode, note.request.code))

    @on(notes.Answered)
    def _on_answered(self, note: notes.Answered) -> None:
        outcome = "no reply" if note.reply is None else named(Status, note.reply.status)
        self._writer.end(_REQUESTS, outcome=outcome)

    @on(notes.EpochAdopted)
    def _on_epoch(self, note: notes.EpochAdopted) -> None:
        self._writer.mark(MARKS, Kind.EPOCH, f"epoch {note.epoch}")

    def _show_oldest(self, queue: int) -> None:
        commands, track = self._unfinished[queue], _calls(queue)
        self._writer.count(Track(Area.QUEUE, queue, 9, "unfinished", "commands"), len(commands))
        if commands and self._writer.opened(track) is None:
            oldest = commands[0]
            name = named(Opcode, oldest.opcode)
            self._writer.begin(track, Kind.CALL, name, oldest.correlation_id, queue=queue)


class Shares(Tracker):
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._shares: dict[int, tuple[Track, int]] = {}
        """By the context's handle, with their bytes."""

    @on(notes.Answered)
    def _on_answered(self, note: notes.Answered) -> None:
        request, reply = note.request, note.reply
        if reply is None or reply.status != Status.OK:
            return
        payload = request.payload.ljust(CreateContext.size_bytes, b"\0")
        if request.code == RequestCode.DESTROY_CONTEXT:
            self._free(DestroyContext.unpack(payload).handle)
        elif request.code == RequestCode.CREATE_CONTEXT:
            wanted = CreateContext.unpack(payload)
            owner, size_bytes = wanted.context_id, wanted.tensor_bytes
            if size_bytes and owner <= _MAX_CONTEXT_ID:
                self._free(reply.handle)
                track = Track(Area.TCM, 0, 100 + owner, f"share of context {owner}")
                self._shares[reply.handle] = track, size_bytes
                name = f"{size_bytes:,} bytes at {reply.value:#010x}"
                self._writer.begin(track, Kind.RESIDENCY, name, size_bytes=size_bytes)
                self._writer.raise_count(_SHARED, size_bytes)

    @on(ChipReset)
    def _on_reset(self, _: ChipReset) -> None:
        for handle in list(self._shares):
            self._free(handle)

    def _free(self, handle: int) -> None:
        if handle in self._shares:
            track, size_bytes = self._shares.pop(handle)
            self._writer.end(track)
            self._writer.raise_count(_SHARED, -size_bytes)


def _calls(queue: int) -> Track:
    return Track(Area.HOST, 0, 2 + queue, f"calls on queue {queue}")
