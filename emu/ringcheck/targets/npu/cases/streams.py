"""DECODE: compressed streams, their lengths, and streams that are corrupt."""

from collections.abc import Iterator

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.keys import GiveKey
from ringcheck.targets.npu.steps.objects import Write
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck.targets.npu.stimuli.streams import decoding, some_weights, stream_of
from ringcheck.targets.npu.stimuli.workspace import Workspace, changed, flagged
from ringcheck_protocol.commands import CommandFlag
from ringcheck_protocol.constants import (
    MAX_TRANSFER_BYTES,
    NONCE_BYTES,
    STREAM_BLOCK_BYTES,
    Feature,
    Permission,
    Status,
)
from ringcheck_protocol.control import FaultCause, QueueState

_SHARE_BYTES = 2048
_SOURCE_BYTES = 2500


class _Decoder(Workspace):
    def __init__(self, probe: NpuProbe) -> None:
        super().__init__(probe, _SHARE_BYTES)
        self.source = probe.buffer(self.context, _SOURCE_BYTES, Permission.READ)
        self.key: GiveKey | None = None

    def each_opcode(self) -> Iterator[None]:
        """One turn for DECODE, and then one with a key if the device has DECRYPT."""
        yield
        if self.probe.offers(Feature.ENCRYPTION):
            self.key = GiveKey(self.context)
            with self.probe.preparing():
                self.probe.play(self.key)
            yield

    def command(self, stream: bytes, decoded_bytes: int, at: int = 0, to: int = 0) -> CommandSpec:
        self.probe.play(Write(self.source, stream, at))
        offsets = {"source_offset": at, "destination_offset": to}
        return decoding(self.source, len(stream), decoded_bytes, bool(self.key), **offsets)

    def gives(self, what: str, spec: CommandSpec, data: bytes, to: int = 0) -> None:
        self.gets(what, spec, Status.OK)
        self.model_share(to, data)
        self.check_memory(what)

    def decodes(self, what: str, data: bytes, at: int = 0, to: int = 0) -> None:
        self.gives(what, self.command(stream_of(data, self.key), len(data), at, to), data, to)


@case("DECODE-001")
def blocks_of_every_kind(probe: NpuProbe) -> None:
    """Decode sparse, narrow and plain blocks, of several lengths and at odd offsets."""
    work = _Decoder(probe)
    for length_bytes in (1, STREAM_BLOCK_BYTES, STREAM_BLOCK_BYTES + 1, 1500, 2000):
        data = some_weights(work.random, length_bytes)
        work.decodes(f"a DECODE of {length_bytes:,} bytes", data, at=301, to=length_bytes % 47)
    work.gives("4-bit values", work.command(b"\x04\x7f\x08", 3), b"\xff\x07\xf8")


@case("DECODE-001", features=Feature.COMMAND_BUFFERS)
def streams_in_a_call(probe: NpuProbe) -> None:
    """Decode one stream of a binding to two places, with ASYNC records."""
    work = _Decoder(probe)
    data = some_weights(work.random, 600)
    first = changed(work.command(stream_of(data), len(data)), source="binding0")
    second = changed(first, destination_offset=len(data))
    records = (flagged(CommandFlag.ASYNC, each) for each in (first, second))
    work.gives("a call of two DECODEs", work.call(*records, bindings=(work.source,)), data * 2)


@case("DECODE-002")
def lengths_at_and_past_their_limits(probe: NpuProbe) -> None:
    """Decode the shortest and longest streams, then give lengths that no stream can have."""
    work = _Decoder(probe)
    for _ in work.each_opcode():
        nonce_bytes = NONCE_BYTES * bool(work.key)
        for blocks, decoded_bytes in ((2, 2 * STREAM_BLOCK_BYTES), (3, 2 * STREAM_BLOCK_BYTES + 1)):
            work.decodes("the shortest stream", bytes(decoded_bytes))
            work.decodes("the longest stream", b"\x80" * decoded_bytes)
            least, most = blocks + nonce_bytes, blocks + nonce_bytes + decoded_bytes
            vast = MAX_TRANSFER_BYTES + 1
            pairs = [(each, decoded_bytes) for each in (0, least - 1, most + 1, 0xFFFF_FFFF)]
            pairs += [(nonce_bytes, 0), (vast, vast), (nonce_bytes + 1, 0xFFFF_FFFF)]
            wrong = {
                f"{pair[0]:,} bytes for {pair[1]:,}": decoding(work.source, *pair, bool(work.key))
                for pair in pairs
            }
            work.refuses(Status.BAD_ARGUMENT, wrong)


@case("DECODE-003")
def streams_at_and_past_the_ends(probe: NpuProbe) -> None:
    """Decode from the end of a buffer to the end of the share, then pass each end."""
    work = _Decoder(probe)
    unreadable = probe.buffer(work.context, _SOURCE_BYTES, Permission.WRITE)
    data = bytes(300) + b"end"
    for _ in work.each_opcode():
        stream = stream_of(data, work.key)
        at, to = _SOURCE_BYTES - len(stream), _SHARE_BYTES - len(data)
        last = work.command(stream, len(data), at, to)
        work.gives("a stream that touches both ends", last, data, to)
        outside = {
            "a stream past its buffer": changed(last, source_offset=at + 1),
            "a stream whose end wraps": changed(last, source_offset=2**32 - 1),
            "a result past the share": changed(last, destination_offset=to + 1),
            "a result whose end wraps": changed(last, destination_offset=2**32 - 1),
        }
        work.refuses(Status.OUT_OF_RANGE, outside)
        work.refuses(Status.NO_PERMISSION, {"no READ": changed(last, source=unreadable)})


@case("DECODE-004")
def corrupt_streams(probe: NpuProbe) -> None:
    """Decode a stream with an unknown mode, one cut short, one too long and an endless block."""
    work = _Decoder(probe)
    data = bytes(range(200, 255)) * 6
    stream = stream_of(data)
    for what, corrupt in {
        "an unknown mode": b"\x49" + stream[1:],
        "a stream cut short": stream[:-1],
        "a stream with a byte to spare": stream + b"\0",
        "a block with no end": b"\x20" + bytes(len(stream)),
    }.items():
        work.gets(what, work.command(corrupt, len(data), to=100), Status.ENGINE_ERROR)
        probe.equal(f"after {what}, the fault", probe.raw.fault().cause, FaultCause.ENGINE_ERROR)
        state = probe.queue_status(work.queue).state
        probe.equal(f"after {what}, the queue", state, QueueState.QUARANTINED)
        probe.play(RestartQueue(work.queue))
        work.decodes(f"a sound stream after {what}", data, to=100)
