"""STAT: what the status page shows, and by when."""

from collections.abc import Callable
from functools import partial

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.fields import name_of
from ringcheck.targets.npu.steps.objects import Free
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workloads import (
    SHARE_BYTES,
    SOFTMAX,
    UNKNOWN,
    fail_a_fill,
    fill,
    make_app,
    require_unfinished,
    slow_buffer,
    slow_fill,
    start_transfer,
    start_wait,
)
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature, Status
from ringcheck_protocol.control import QueueState, QueueStatus, SchedulerState, WaitReason

_LATE_CYCLES = 8 * RESPONSE_CYCLES


def _expect_beats(probe: NpuProbe, periods: int, doing: str) -> None:
    for _ in range(periods):
        before = probe.status().heartbeat
        probe.run(RESPONSE_CYCLES)
        _expect_above(probe, before, f"{RESPONSE_CYCLES:,} cycles later, {doing}")


def _expect_above(probe: NpuProbe, before: int, when: str) -> None:
    after = probe.status().heartbeat
    is_above = 0 < (after - before) & 0xFFFF_FFFF < 1 << 31
    probe.check(is_above, f"a heartbeat above {before:,} {when}", f"{after:,}")


@case("STAT-001")
def heartbeat_wraps(probe: NpuProbe) -> None:
    """Watch the heartbeat, idle and during a transfer, as it and the timer wrap."""
    probe.play(Boot(heartbeat=0xFFFF_FFFE, now=(1 << 32) - 3 * RESPONSE_CYCLES))
    _expect_beats(probe, 6, "while idle")
    app = make_app(probe)
    probe.submit(app.queue, slow_fill(slow_buffer(probe, app.context)))
    _expect_beats(probe, 2, "during a transfer")


@case("STAT-001")
def heartbeat_goes_on(probe: NpuProbe) -> None:
    """Start the heartbeat at a large value, and watch it through a warm reset and a cold one."""
    before = 0x7000_0000
    probe.play(Boot(heartbeat=before))
    for kind in ("warm", "cold", None):
        probe.run(RESPONSE_CYCLES)
        _expect_above(probe, before, "after a boot")
        before = probe.status().heartbeat
        if kind:
            probe.reset(kind)


@case("STAT-001", features=Feature.COMMAND_BUFFERS)
def heartbeat_without_a_pause(probe: NpuProbe) -> None:
    """Watch the heartbeat while a long loop keeps the controller busy."""
    app = make_app(probe)
    loop = command(Opcode.LOOP, iterations=60_000, body_records=1)
    probe.submit(
        app.queue, command(Opcode.CALL, buffer=probe.command_buffer(app.context, loop, NOP))
    )
    probe.run(20_000)
    _expect_beats(probe, 1, "during a loop")


def _expect_entry(
    probe: NpuProbe, queue: str, state: QueueState, generation: int, when: str
) -> None:
    entry, owner = probe.queue_status(queue), probe.session.queues[queue].context.id
    probe.equal(f"state after {when}", entry.state, state)
    probe.equal(f"context_id after {when}", entry.context_id, owner)
    probe.equal(f"generation after {when}", entry.generation, generation)


@case("STAT-002")
def entries_follow_their_queues(probe: NpuProbe) -> None:
    """Create, quarantine, reset and destroy a queue, and destroy the context of another."""
    first, app = make_app(probe, generation=0x1234), make_app(probe, generation=0xFFFF)
    _expect_entry(probe, app.queue, QueueState.ACTIVE, 0xFFFF, "CREATE_QUEUE")
    fail_a_fill(probe, app)
    _expect_entry(probe, app.queue, QueueState.QUARANTINED, 0xFFFF, "ENGINE_ERROR")
    probe.play(RestartQueue(app.queue))
    _expect_entry(probe, app.queue, QueueState.ACTIVE, 1, "RESET_QUEUE")
    _expect_entry(probe, first.queue, QueueState.ACTIVE, 0x1234, "another queue's changes")
    for live, queue, name in ((1, app.queue, app.queue), (0, first.queue, first.context)):
        for _ in range(2):
            probe.expect(queue, NOP, Status.OK)
        probe.play(Free(name))
        for index, entry in list(enumerate(probe.status().queues))[live:]:
            probe.equal(f"the entry of unused queue {index}", entry.pack(), QueueStatus().pack())


@case("STAT-003")
def completions_are_counted(probe: NpuProbe) -> None:
    """Read the entry at each completion's interrupt, across the wrap and after RESET_QUEUE."""
    app = make_app(probe, entries=2, first_sequence=0xFFFE)
    for _ in range(2):
        entry = probe.queue_status(app.queue)
        probe.equal("retired and last_completed", (entry.retired, entry.last_completed), (0, 0))
        for count, spec in enumerate((NOP, UNKNOWN, fill(app.buffer, 0), NOP)):
            probe.run(RESPONSE_CYCLES)
            probe.wait(probe.submit(app.queue, spec))
            entry = probe.queue_status(app.queue)
            probe.equal("retired", entry.retired, count + 1)
            probe.equal("last_completed", entry.last_completed, (0xFFFE + count) & 0xFFFF)
        probe.play(RestartQueue(app.queue))


def _expect_promptly(
    probe: NpuProbe, what: str, read: Callable[[], object], expected: object, *running: str
) -> None:
    """It need hold only while the commands in `running` are unfinished."""
    if not probe.run_until(lambda: read() == expected, RESPONSE_CYCLES, polls=8):
        for name in running:
            require_unfinished(probe, name)
        probe.equal(f"{what} within {RESPONSE_CYCLES:,} cycles", read(), expected)


def _waiting(probe: NpuProbe, queue: str) -> str:
    entry = probe.queue_status(queue)
    opcode = name_of(Opcode, entry.opcode) if entry.opcode else "zero"
    return f"{name_of(WaitReason, entry.wait_reason)} and {opcode}"


def _expect_wait(probe: NpuProbe, queue: str, shown: str, *running: str) -> None:
    what = f"wait_reason and opcode of queue {probe.session.queues[queue].index}"
    _expect_promptly(probe, what, lambda: _waiting(probe, queue), shown, *running)


def _expect_crowd(
    probe: NpuProbe, queues: list[str], kind: str, opcode: Opcode, *running: str
) -> None:
    """Which of the queues get the engines is the device's choice."""
    reason = WaitReason.DMA_CHANNEL if kind == "dma" else WaitReason.COMPUTE_CORE

    def shown() -> str:
        return ", ".join(sorted(_waiting(probe, queue) for queue in queues))

    def expected() -> str:
        jobs = len(probe.busy_engines(kind))
        reasons = [reason] * (len(queues) - jobs) + [WaitReason.ENGINE_JOB] * jobs
        return ", ".join(f"{each.name} and {opcode.name}" for each in reasons)

    if not probe.run_until(lambda: shown() == expected(), 2 * RESPONSE_CYCLES, polls=8):
        for name in running:
            require_unfinished(probe, name)
        probe.equal(f"wait_reason and opcode of {len(queues)} queues", shown(), expected())


@case("STAT-004")
def waiting_for_channels(probe: NpuProbe) -> None:
    """Start long fills on one queue more than there are channels, then drop them."""
    offered, context = probe.capabilities, probe.context()
    queues = [
        probe.queue(context) for _ in range(min(offered.dma_channels + 1, offered.max_queues))
    ]
    fills = [slow_fill(slow_buffer(probe, context)) for _ in queues]
    names = [probe.submit(queue, spec) for queue, spec in zip(queues, fills, strict=True)]
    _expect_crowd(probe, queues, "dma", Opcode.FILL, *names)
    for queue in queues:
        probe.play(RestartQueue(queue))
        _expect_wait(probe, queue, "NOTHING and zero")


@case("STAT-004")
def waiting_for_a_slot(probe: NpuProbe) -> None:
    """Fill the completion ring, submit one more command, and then free the slots."""
    app = make_app(probe, entries=4, completion_entries=2)
    probe.doorbell(app.queue, "consumed", hold=True)
    for _ in range(2):
        probe.expect(app.queue, fill(app.buffer, 0), Status.OK)
    _expect_wait(probe, app.queue, "NOTHING and zero")
    name = probe.submit(app.queue, NOP)
    _expect_wait(probe, app.queue, "COMPLETION_SLOT and zero")
    probe.doorbell(app.queue, "consumed")
    probe.finished(name, Status.OK)
    _expect_wait(probe, app.queue, "NOTHING and zero")


@case("STAT-004", features=Feature.TOKENS)
def waiting_for_a_token(probe: NpuProbe) -> None:
    """Wait on a token, and then signal it."""
    app = make_app(probe)
    waiter, token = probe.queue(app.context), probe.token(app.context)
    name = start_wait(probe, waiter, token)
    _expect_wait(probe, waiter, "TOKEN and TOKEN_WAIT")
    probe.expect(app.queue, command(Opcode.TOKEN_SIGNAL, token=token, value=1), Status.OK)
    probe.finished(name, Status.OK)
    _expect_wait(probe, waiter, "NOTHING and zero")


@case("STAT-004", features=Feature.COMMAND_BUFFERS)
def waiting_in_a_call(probe: NpuProbe) -> None:
    """Call a command buffer whose last record is a long fill."""
    app = make_app(probe)
    records = probe.command_buffer(app.context, NOP, slow_fill(slow_buffer(probe, app.context)))
    name = start_transfer(probe, app.queue, command(Opcode.CALL, buffer=records))
    _expect_wait(probe, app.queue, "ENGINE_JOB and FILL", name)


@case("STAT-004", features=Feature.COMPUTE)
def waiting_for_cores(probe: NpuProbe) -> None:
    """Slow every core down, and submit to one queue more than there are cores."""
    offered, context = probe.capabilities, probe.context(SHARE_BYTES)
    queues = [
        probe.queue(context) for _ in range(min(offered.compute_cores + 1, offered.max_queues))
    ]
    for core in probe.engines("core"):
        probe.fault(core, "late", _LATE_CYCLES)
    for number, queue in enumerate(queues):
        spec = command(
            Opcode.SOFTMAX, input_offset=1024, output_offset=1088 + 64 * number, channels=8
        )
        probe.submit(queue, spec, deadline_cycles=4 * _LATE_CYCLES)
    _expect_crowd(probe, queues, "core", Opcode.SOFTMAX)


def _expect_engines(probe: NpuProbe, *running: str) -> None:
    for kind, field in (("dma", "busy_dma_channels"), ("core", "busy_compute_cores")):
        busy = probe.busy_engines(kind)
        bits = sum(1 << number for number, name in enumerate(probe.engines(kind)) if name in busy)
        _expect_promptly(probe, field, partial(_shown, probe, field), bits, *running)


def _shown(probe: NpuProbe, field: str) -> object:
    return getattr(probe.status(), field)


@case("STAT-005")
def busy_channels(probe: NpuProbe) -> None:
    """Start long fills on two queues, then drop one and let the other end."""
    apps = make_app(probe), make_app(probe)
    fills = [slow_fill(slow_buffer(probe, app.context)) for app in apps]
    first = start_transfer(probe, apps[0].queue, fills[0])
    _expect_engines(probe, first)
    second = probe.submit(apps[1].queue, fills[1])
    probe.play(RestartQueue(apps[0].queue))
    probe.run_until(lambda: probe.busy_engines("dma"), RESPONSE_CYCLES)
    _expect_engines(probe, second)
    probe.finished(second, Status.OK)
    _expect_engines(probe)


@case("STAT-005", features=Feature.COMPUTE)
def busy_cores(probe: NpuProbe) -> None:
    """Run a compute command on a core that is slow."""
    app = make_app(probe, SHARE_BYTES)
    name = probe.submit_faulty(app.queue, SOFTMAX, "late", 2 * RESPONSE_CYCLES)
    _expect_engines(probe, name)
    probe.finished(name, Status.OK)
    _expect_engines(probe)


@case("STAT-005")
def free_tensor_bytes(probe: NpuProbe) -> None:
    """Create and destroy contexts with shares, and read the free bytes at each reply."""
    free_bytes, contexts = probe.capabilities.tensor_bytes, {}
    for size_bytes in (64, 1024):
        contexts[probe.context(size_bytes)] = size_bytes
        free_bytes -= size_bytes
        probe.equal("free_tensor_bytes", probe.status().free_tensor_bytes, free_bytes)
    for context, size_bytes in contexts.items():
        probe.play(Free(context))
        free_bytes += size_bytes
        probe.equal("free_tensor_bytes", probe.status().free_tensor_bytes, free_bytes)


def _expect_state(probe: NpuProbe, state: SchedulerState, when: str, *running: str) -> None:
    read = partial(_shown, probe, "scheduler_state")
    _expect_promptly(probe, f"scheduler_state {when}", read, state, *running)


@case("STAT-006")
def idle_and_busy(probe: NpuProbe) -> None:
    """Let a long fill end, a command wait for its slot and be dropped, and a job fail."""
    app = make_app(probe, entries=4, completion_entries=2)
    _expect_state(probe, SchedulerState.IDLE, "before any command")
    probe.doorbell(app.queue, "consumed", hold=True)
    name = start_transfer(probe, app.queue, slow_fill(slow_buffer(probe, app.context)))
    _expect_state(probe, SchedulerState.BUSY, "during a fill", name)
    probe.expect(app.queue, NOP, Status.OK)
    _expect_state(probe, SchedulerState.IDLE, "after the last completion")
    probe.submit(app.queue, NOP)
    _expect_state(probe, SchedulerState.BUSY, "while a command waits for its slot")
    probe.play(RestartQueue(app.queue))
    _expect_state(probe, SchedulerState.IDLE, "after RESET_QUEUE")
    fail_a_fill(probe, app)
    _expect_state(probe, SchedulerState.IDLE, "after a recovery")


@case("STAT-006", features=Feature.COMMAND_BUFFERS)
def busy_without_a_pause(probe: NpuProbe) -> None:
    """Read the scheduler's state while a long loop leaves the controller no idle moment."""
    app = make_app(probe)
    _expect_state(probe, SchedulerState.IDLE, "before any command")
    loop = command(Opcode.LOOP, iterations=60_000, body_records=1)
    call = command(Opcode.CALL, buffer=probe.command_buffer(app.context, loop, NOP))
    _expect_state(probe, SchedulerState.BUSY, "during a loop", probe.submit(app.queue, call))
