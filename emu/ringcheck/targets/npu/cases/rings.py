"""RING: descriptors in, completions out."""

from itertools import pairwise

from ringcheck.conformance.case import case
from ringcheck.targets.npu.monitors.status_page import RESERVED
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.objects import Free
from ringcheck.targets.npu.steps.queues import RestartQueue, Wait
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workloads import (
    SHARE_BYTES,
    UNKNOWN,
    completion_ring,
    fill,
    let_settle,
    make_app,
    slow_buffer,
    slow_fill,
    tour,
)
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_RING_ENTRIES, RESPONSE_CYCLES, Status
from ringcheck_protocol.control import ControlBlock, QueueState
from ringcheck_protocol.registers import TIMER_BASE, TimerRegisters
from ringcheck_protocol.rings import Completion, Descriptor

_WORD = 0xFFFF_FFFF


def _timer(probe: NpuProbe) -> int:
    return probe.raw.transport.read_register(TIMER_BASE + TimerRegisters.NOW)


def _slot_after(probe: NpuProbe, queue: str, spec: CommandSpec, **descriptor: Value) -> Completion:
    """Run a command and read its slot, since the driver overlooks a completion that is wrong."""
    name = probe.submit(queue, spec, **descriptor)
    probe.play(Wait(name, required=False))
    address = probe.session.queues[queue].raw.completion_address(
        probe.session.commands[name].submission.sequence
    )
    return Completion.unpack(probe.raw.transport.read(address, Completion.size_bytes))


def _completed(probe: NpuProbe, queue: str) -> list[int]:
    """The sequence numbers in a completion ring that is on its first lap."""
    ring = completion_ring(probe, queue)
    slots = (Completion.unpack(ring, at) for at in range(0, len(ring), Completion.size_bytes))
    return [slot.sequence for slot in slots if slot.phase]


@case("RING-002")
def one_completion_each(probe: NpuProbe) -> None:
    """Submit good and refused commands on two queues, and write one more with no doorbell."""
    app, other = make_app(probe), make_app(probe)
    for each in (app, other):
        for spec in (NOP, UNKNOWN, fill(each.buffer, 1), fill(0, 1), NOP):
            probe.submit(each.queue, spec)
    probe.wait()
    probe.doorbell(app.queue, hold=True)
    last = probe.submit(app.queue, NOP)
    let_settle(probe, other.queue)
    probe.equal("completions for 5 submitted commands", _completed(probe, app.queue), [*range(5)])
    probe.doorbell(app.queue)
    probe.finished(last, Status.OK)
    probe.run(RESPONSE_CYCLES)
    for each in (app, other):
        probe.equal("completions for 6 commands", _completed(probe, each.queue), [*range(6)])


@case("RING-002")
def doorbells_at_any_moment(probe: NpuProbe) -> None:
    """Submit commands at ever longer intervals, so that doorbells meet every stage of the last."""
    app = make_app(probe, entries=128)
    for number in range(48):
        probe.submit(app.queue, NOP)
        probe.run(37 * number)
        probe.submit(app.queue, NOP)
        probe.wait(app.queue, 4 * RESPONSE_CYCLES)
    probe.equal("completions for 96 commands", _completed(probe, app.queue), [*range(96)])


@case("RING-003")
def each_sees_the_last(probe: NpuProbe) -> None:
    """With one doorbell, submit a long fill and a chain of short copies from its last byte."""
    app = make_app(probe)
    large = slow_buffer(probe, app.context)
    end = len(probe.read(large)) - 1
    specs = [
        slow_fill(large),
        command(Opcode.COPY, source=large, source_offset=end, destination=app.buffer, row_bytes=1),
        NOP,
    ]
    for length in (1, 2, 4):
        fields: dict[str, Value] = {"destination_offset": length, "row_bytes": length}
        fields |= {"source": app.buffer, "destination": app.buffer}
        specs.append(CommandSpec(Opcode.COPY, fields))
    specs.append(fill(app.buffer, 0x11, 1))
    probe.doorbell(app.queue, hold=True)
    names = [probe.submit(app.queue, spec) for spec in specs]
    probe.doorbell(app.queue)
    probe.run_until(lambda: _completed(probe, app.queue), RESPONSE_CYCLES)
    early = _completed(probe, app.queue)
    probe.equal("the first completions", early, [*range(len(early))])
    completions = [probe.finished(name, Status.OK) for name in names]
    probe.expect_data(app.buffer, b"\x11" + b"\x5a" * 7)
    for earlier, later in pairwise(completions):
        probe.check(
            (later.finished - earlier.finished) & _WORD < 1 << 31,
            f"command {later.sequence}: finished at {earlier.finished:,} or later",
            f"{later.finished:,}",
        )


@case("RING-004")
def completion_fields(probe: NpuProbe) -> None:
    """Run good and refused commands on two queues with large numbers, across the timer's wrap."""
    probe.play(Boot(epoch=0x8421, now=_WORD - 60 * RESPONSE_CYCLES))
    apps = [make_app(probe, first_sequence=0x8000 + n, generation=0xFF00 + n) for n in (0, 1)]
    slow = slow_fill(slow_buffer(probe, apps[0].context))
    probe.run(min(-_timer(probe) - 50_000 & _WORD, 60 * RESPONSE_CYCLES))
    for index, app in enumerate(apps):
        for count, spec in enumerate((fill(app.buffer, 0) if index else slow, NOP, UNKNOWN)):
            correlation_id, rung = (_WORD, 0, 0x8765_4321)[count], _timer(probe)
            slot = _slot_after(probe, app.queue, spec, correlation_id=correlation_id)
            seen, what = _timer(probe), f"queue {index}, command {0x8000 + index + count}"
            expected = {
                "sequence": 0x8000 + index + count,
                "correlation_id": correlation_id,
                "opcode": int(spec.opcode),
                "queue": index,
                "queue_generation": 0xFF00 + index,
                "epoch": 0x8421,
            }
            for name, value in expected.items():
                probe.equal(f"{what}: {name}", getattr(slot, name), value)
            times = [(time - rung) & _WORD for time in (slot.started, slot.finished, seen)]
            probe.check(
                times == sorted(times),
                f"{what}: started, then finished, from {rung:,} to {seen:,}",
                f"{slot.started:,} and {slot.finished:,}",
            )


@case("RING-005")
def phase_flips_each_lap(probe: NpuProbe) -> None:
    """Go three times round rings that start in their middle, and again after RESET_QUEUE."""
    for entries, completion_entries, first in ((8, 2, 3), (2, 4, 0xFFFA)):
        keys = {"entries": entries, "completion_entries": completion_entries}
        queue = probe.queue(probe.context(), first_sequence=first, **keys)
        for commands in (3 * completion_entries + 1, completion_entries + 1):
            for count in range(commands):
                what = f"the phase of completion {count + 1} in a ring of {completion_entries}"
                phase = _slot_after(probe, queue, NOP).phase
                probe.equal(what, phase, 1 - count // completion_entries % 2)
            probe.play(RestartQueue(queue))


@case("RING-006")
def effects_then_phase_then_interrupt(probe: NpuProbe) -> None:
    """Watch the slot of a long fill, and then wait for the interrupts of short commands."""
    app = make_app(probe)
    large = slow_buffer(probe, app.context)
    name = probe.submit(app.queue, slow_fill(large))
    probe.run_until(lambda: probe.completion(name), 20 * RESPONSE_CYCLES, polls=200)
    probe.finished(name, Status.OK)
    probe.equal("bytes unwritten when the phase was", probe.read(large).count(0), 0)
    for spec in (NOP, UNKNOWN, fill(app.buffer, 1)):
        probe.run(RESPONSE_CYCLES)
        interrupts = probe.interrupts
        name = probe.submit(app.queue, spec)
        probe.wait(name)
        early = probe.completion(name)
        probe.run(RESPONSE_CYCLES)
        label = probe.session.commands[name].label
        probe.check(probe.interrupts > interrupts, f"{label}: a host interrupt", "none")
        assert early is not None
        at = early.sequence * Completion.size_bytes
        late = completion_ring(probe, app.queue)[at : at + Completion.size_bytes]
        probe.equal(f"{label}: the completion as it was with its phase", late, early.pack())


@case("RING-007")
def full_descriptor_rings(probe: NpuProbe) -> None:
    """Submit whole rings with one doorbell each: the smallest twice, and the largest."""
    context = probe.context()
    for entries, laps in ((2, 2), (MAX_RING_ENTRIES, 1)):
        queue = probe.queue(context, entries=entries, first_sequence=0xFFFF)
        for _ in range(laps):
            probe.doorbell(queue, hold=True)
            names = [probe.submit(queue, NOP) for _ in range(entries)]
            probe.doorbell(queue)
            probe.finished(names[0], Status.OK, f"the first of a full ring of {entries}")
            probe.finished(names[-1], Status.OK, f"the last of a full ring of {entries}")


@case("RING-007")
def full_behind_a_blocked_command(probe: NpuProbe) -> None:
    """Fill the descriptor ring, one doorbell at a time, while no completion slot is free."""
    app = make_app(probe, entries=4, completion_entries=2)
    probe.doorbell(app.queue, "consumed", hold=True)
    names = [probe.submit(app.queue, NOP) for _ in range(6)]
    probe.run(RESPONSE_CYCLES)
    probe.equal("the queue's state", probe.queue_status(app.queue).state, QueueState.ACTIVE)
    probe.doorbell(app.queue, "consumed")
    for name in names:
        probe.finished(name, Status.OK)


@case("RING-008")
def sequence_numbers_wrap(probe: NpuProbe) -> None:
    """Run fills across sequence number 65,535, one at a time and with one doorbell."""
    for is_batch in (False, True):
        app = make_app(probe, entries=8, completion_entries=2, first_sequence=0xFFFD)
        probe.doorbell(app.queue, hold=is_batch)
        names = []
        for number in range(8):
            names.append(probe.submit(app.queue, fill(app.buffer, number, 1, number)))
            if not is_batch:
                probe.wait(names[-1])
        probe.doorbell(app.queue)
        for number, name in enumerate(names):
            probe.finished(name, Status.OK, f"command {(0xFFFD + number) & 0xFFFF}")
        probe.expect_data(app.buffer, bytes(range(8)))


@case("RING-013", needs_monitors=True)
def each_byte_is_read_once(probe: NpuProbe) -> None:
    """Send every request and command on offer, and a loop of records."""
    tour(probe, make_app(probe, SHARE_BYTES))


@case("RING-014")
def nothing_else_is_written(probe: NpuProbe) -> None:
    """Use every request and command while the log wraps, then read the memory around them."""
    probe.play(Boot(log_position=_WORD - 5, fault_count=_WORD))
    idle = make_app(probe, entries=2)
    raw, plan = probe.raw, probe.session.queues[idle.queue].raw.plan
    regions = {
        "the image": (raw.image_address, len(raw.image)),
        "an idle descriptor ring": (plan.descriptor_address, 2 * Descriptor.size_bytes),
        "an idle completion ring": (plan.completion_address, 2 * Completion.size_bytes),
        "an idle buffer": (probe.session.buffers[idle.buffer].physical_address, 256),
    }
    before = {what: raw.transport.read(*region) for what, region in regions.items()}
    queue = probe.queue(idle.context, entries=4)
    guard = probe.buffer(idle.context, 256)
    data = probe.read(guard)
    for _ in range(5):
        probe.expect(queue, UNKNOWN, Status.BAD_OPCODE)
    probe.expect_data(guard, data)
    for what, region in regions.items():
        probe.check(raw.transport.read(*region) == before[what], f"{what} unchanged", "a change")
    probe.play(Free(idle.context))
    tour(probe, make_app(probe, SHARE_BYTES))
    control = ControlBlock.unpack(raw.transport.read(raw.control_address, ControlBlock.size_bytes))
    page = control.status.pack()
    reserved = control.reserved0 + control.reserved1 + bytes(page[at] for at in RESERVED)
    probe.check(not any(reserved), "zeros in the control block's reserved bytes", "other bytes")


@case("RING-015", needs_monitors=True)
def publications_are_fenced(probe: NpuProbe) -> None:
    """Boot warm and cold, and cause replies, completions and jobs of every kind."""
    app = make_app(probe, SHARE_BYTES)
    probe.reset()
    probe.reset("cold")
    tour(probe, app)
