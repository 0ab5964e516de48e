"""Queues with work whose result the host can see, for the cases that keep engines busy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.fields import Value, name_of
from ringcheck.targets.npu.steps.queues import RestartQueue, Wait
from ringcheck.targets.npu.stimuli.probe import NpuProbe, command
from ringcheck_protocol.commands import CommandFlag, Opcode
from ringcheck_protocol.constants import MAX_QUEUES, Feature, Status
from ringcheck_protocol.control import QueueState
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.rings import Completion

REGION_BYTES = 1024
RESULT_BYTES = 16
FIRST_SEQUENCE = 0xFFFE
"""Every lane's sequence numbers wrap at its third command."""

# A share holds a pool's input, then a result for each lane.
_SHARE_BYTES = 192
_POOL_INPUT_BYTES = 64
_SLOW_KERNEL = 32


@frozen
class Lane:
    """A queue, with a zeroed region of its context's buffer and another of its share."""

    probe: NpuProbe
    context: str
    queue: str
    buffer: str
    share_address: int
    position: int
    """Among the lanes of its context."""

    @property
    def index(self) -> int:
        return self.probe.session.queues[self.queue].index

    @property
    def offset(self) -> int:
        return self.position * REGION_BYTES

    @property
    def share_offset(self) -> int:
        return _POOL_INPUT_BYTES + self.position * RESULT_BYTES

    def fill(self, byte: int, at: int = 0, flags: int = 0, **shape: Value) -> CommandSpec:
        fields: dict[str, Value] = {
            "destination": self.buffer,
            "destination_offset": self.offset + at,
            "pattern": byte * 0x01010101,
            "row_bytes": RESULT_BYTES,
        }
        return CommandSpec(Opcode.FILL, fields | shape, {"flags": flags})

    def work(self, kind: str, byte: int, *, slow: bool = False, flags: int = 0) -> CommandSpec:
        """One "dma" or "core" job, which sets the lane's result of that kind to a byte below 128.

        A slow one takes the reference chip some thousands of cycles.
        """
        if kind == "dma" and slow:
            return self.fill(
                byte, 0, flags, row_bytes=1, rows=REGION_BYTES, destination_row_stride=1
            )
        if kind == "dma":
            return self.fill(byte, 0, flags)
        kernel = _SLOW_KERNEL if slow else 1
        fields = {
            "output_offset": self.share_offset,
            **dict.fromkeys(("output_min", "output_max"), byte),
            **dict.fromkeys(("input_height", "input_width", "output_height", "output_width"), 4),
            **dict.fromkeys(("input_channels", "output_channels"), 1),
            **dict.fromkeys(("kernel_height", "kernel_width"), kernel),
            **dict.fromkeys(("pad_top", "pad_left"), kernel - 1),
        }
        return CommandSpec(Opcode.AVERAGE_POOL_2D, fields, {"flags": flags})

    def background_fill(self, byte: int, at: int = 0) -> CommandSpec:
        return self.fill(byte, at, CommandFlag.ASYNC)

    def call(self, *records: CommandSpec) -> CommandSpec:
        return command(Opcode.CALL, buffer=self.probe.command_buffer(self.context, *records))

    def submit(self, spec: CommandSpec, **descriptor: Value) -> str:
        return self.probe.submit(self.queue, spec, **descriptor)

    def submit_together(self, specs: Sequence[CommandSpec], deadline_cycles: int = 0) -> list[str]:
        """With one doorbell, so that the device cannot start one and be unaware of the others."""
        if len(specs) > 1:
            self.probe.doorbell(self.queue, hold=True)
        names = [self.submit(spec, deadline_cycles=deadline_cycles) for spec in specs]
        if len(specs) > 1:
            self.probe.doorbell(self.queue)
        return names

    def expect(self, spec: CommandSpec, status: Status, **descriptor: Value) -> Completion:
        return ends_with(self.probe, self.submit(spec, **descriptor), status)

    def reset(self) -> None:
        self.probe.play(RestartQueue(self.queue))

    def region(self) -> bytes:
        return self.probe.session.buffers[self.buffer].read(self.offset, REGION_BYTES)

    def result(self, kind: str) -> bytes:
        """That of a core is read from where the share was before any reset."""
        if kind == "dma":
            return self.region()[:RESULT_BYTES]
        address = self.share_address + self.share_offset
        return self.probe.session.transport.read(address, RESULT_BYTES)

    def expect_result(self, kind: str, byte: int) -> None:
        what = f"the output of queue {self.index}'s {kind} job"
        self.probe.equal(what, self.result(kind), bytes([byte]) * RESULT_BYTES)

    def expect_working(self, kind: str = "dma", byte: int = 0x77) -> None:
        self.expect(self.work(kind, byte), Status.OK)
        self.expect_result(kind, byte)

    def expect_state(self, state: QueueState) -> None:
        observed = self.probe.queue_status(self.queue).state
        self.probe.equal(f"the state of queue {self.index}", observed, state)


def make_lanes(
    probe: NpuProbe,
    count: int = MAX_QUEUES,
    *,
    contexts: int = 1,
    priorities: Sequence[int] = (3, 0, 2, 1),
    **queue_keys: int,
) -> list[Lane]:
    """Up to `count`, and so at least 2 if asked. They take contexts and priorities in turn."""
    count = min(count, probe.capabilities.max_queues)
    owners = []
    for _ in range(contexts):
        context = probe.context(_SHARE_BYTES)
        share_address = probe.raw.reply().value
        buffer = probe.buffer(context, bytes(-(-count // contexts) * REGION_BYTES))
        owners.append((context, buffer, share_address))
    if not probe.offers(Feature.PRIORITIES):
        priorities = (0,)
    lanes = []
    for number in range(count):
        context, buffer, share_address = owners[number % contexts]
        priority = priorities[number % len(priorities)]
        queue = probe.queue(context, priority=priority, first_sequence=FIRST_SEQUENCE, **queue_keys)
        lanes.append(Lane(probe, context, queue, buffer, share_address, number // contexts))
    return lanes


def make_lane(probe: NpuProbe, **queue_keys: Any) -> Lane:
    return make_lanes(probe, 1, **queue_keys)[0]


def engine_counts(probe: NpuProbe) -> dict[str, int]:
    """How many engines commands can use, for each kind of which there are any."""
    capabilities = probe.capabilities
    counts = {"dma": capabilities.dma_channels}
    if probe.offers(Feature.COMPUTE):
        counts["core"] = capabilities.compute_cores
    return counts


def label(probe: NpuProbe, name: str) -> str:
    submission = probe.session.commands[name].submission
    opcode = probe.session.commands[name].label.split()[0]
    return f"queue {submission.queue.index}, command {submission.sequence} ({opcode})"


def has_ended(probe: NpuProbe, name: str) -> bool:
    """With a completion, or by a reset."""
    return probe.session.commands[name].submission.result is not None


def outcome(probe: NpuProbe, name: str) -> str:
    result = probe.session.commands[name].submission.result
    return "no completion" if result is None else name_of(Status, result.status)


def ends_with(
    probe: NpuProbe, name: str, status: Status, within_cycles: int = 20_000_000
) -> Completion:
    if not has_ended(probe, name):
        probe.play(Wait(name, max(within_cycles, 0), required=False))
    completion = probe.completion(name)
    if completion is None or completion.status != status:
        limit = "" if has_ended(probe, name) else f" within {within_cycles:,} cycles"
        probe.fail(f"{label(probe, name)}: {status.name}{limit}", outcome(probe, name))
    return completion


def all_end_with(probe: NpuProbe, names: Sequence[str], status: Status) -> None:
    for name in reversed(names):
        ends_with(probe, name, status)
