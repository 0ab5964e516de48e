"""Bringing a lane into trouble, and timing how the device gets out of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ringcheck.scenario import StepFailed
from ringcheck.targets.npu.engine_kinds import KINDS
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.queues import RingDoorbell, Wait
from ringcheck.targets.npu.stimuli.lanes import (
    Lane,
    ends_with,
    engine_counts,
    has_ended,
    label,
    outcome,
)
from ringcheck.targets.npu.stimuli.probe import NOP, START_CYCLES, NpuProbe, command
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import BOOT_CYCLES, RESPONSE_CYCLES, WATCHDOG_CYCLES, Status
from ringcheck_protocol.control import QueueState, ResetCause, WaitReason
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import (
    RESET_BASE,
    TIMER_BASE,
    ResetControllerRegisters,
    TimerRegisters,
)

FOREVER_CYCLES = 100_000_000
"""A job that is this late outlasts any case."""
SHORT_DEADLINE_CYCLES = 30_000
"""A job with this deadline is seen to start before it can be stopped."""
LONG_JOB_BYTES = 0xFFFF * 8
_WRAP_LEAD_CYCLES = 2_000_000


@frozen
class Pending:
    """A command whose job or wait began between two readings of the host's clock."""

    lane: Lane
    name: str
    earliest: int
    latest: int
    behind: tuple[str, ...] = ()
    """The commands that were submitted after it, with the same doorbell."""
    kind: str = ""
    engine: str | None = None
    """None for a wait, and for a job that was over before the host looked."""

    @property
    def is_running(self) -> bool:
        probe = self.lane.probe
        return not has_ended(probe, self.name) and (
            self.engine is None or self.engine in probe.busy_engines(self.kind)
        )

    def inject(self, fault: str) -> None:
        if self.engine is None or not self.is_running:
            self.lane.probe.skip("the job was over before its fault was due")
        self.lane.probe.fault(self.engine, fault)


@contextmanager
def preparing(probe: NpuProbe) -> Iterator[None]:
    """What goes wrong in here breaks another requirement, and leaves the case's own untested."""
    try:
        yield
    except StepFailed as error:
        probe.is_setting_up = True
        failure = error.failure
        what = failure.what or f"expected {failure.expected}"
        raise StepFailed(what, failure.expected, failure.observed) from None


def start(
    lane: Lane,
    kind: str,
    fault: str,
    cycles: int = 0,
    *,
    deadline_cycles: int = 0,
    spec: CommandSpec | None = None,
    behind: Sequence[CommandSpec] = (),
) -> Pending:
    """Start a job with a fault. By default it sets the lane's result to 0x11."""
    specs = [spec or lane.work(kind, 0x11), *behind]
    return _watch_start(
        lane, kind, specs, deadline_cycles, partial(lane.probe.strike, kind, fault, cycles)
    )


def long_fill(lane: Lane) -> CommandSpec:
    """It takes the reference chip 2.6 million cycles, so a case stops it or leaves it running."""
    buffer = lane.probe.buffer(lane.context, bytes(LONG_JOB_BYTES))
    return command(
        Opcode.FILL,
        destination=buffer,
        pattern=0x11111111,
        row_bytes=1,
        rows=0xFFFF,
        planes=LONG_JOB_BYTES // 0xFFFF,
        destination_row_stride=1,
        destination_plane_stride=0xFFFF,
    )


def start_long(
    lane: Lane,
    spec: CommandSpec | None = None,
    *,
    deadline_cycles: int = 0,
    behind: Sequence[CommandSpec] = (),
) -> Pending:
    """Start a `long_fill`, which needs no fault to last."""
    probe = lane.probe

    def launch(submit: Callable[[], str]) -> None:
        busy, name = probe.busy_engines("dma"), submit()
        has_started = probe.run_until(
            lambda: has_ended(probe, name) or probe.busy_engines("dma") - busy, START_CYCLES, 150
        )
        probe.check(has_started, f"a job for {label(probe, name)}", "none")

    return _watch_start(lane, "dma", [spec or long_fill(lane), *behind], deadline_cycles, launch)


def _watch_start(
    lane: Lane,
    kind: str,
    specs: Sequence[CommandSpec],
    deadline_cycles: int,
    launch: Callable[[Callable[[], str]], object],
) -> Pending:
    probe = lane.probe
    busy, earliest = probe.busy_engines(kind), probe.now
    has_company = any(probe.busy_engines(each.name) for each in KINDS)
    names: list[str] = []

    def submit() -> str:
        names.extend(lane.submit_together(specs, deadline_cycles))
        return names[0]

    with preparing(probe):
        try:
            launch(submit)
        except StepFailed:
            if has_company:
                probe.skip("the device leaves an engine idle while another is busy")
            raise
    engine = min(probe.busy_engines(kind) - busy, default=None)
    return Pending(lane, names[0], earliest, probe.now, tuple(names[1:]), kind, engine)


def share_out(probe: NpuProbe, lanes: Sequence[Lane]) -> list[tuple[Lane, str]]:
    """A lane for each engine of either kind, as far as the lanes go."""
    kinds = [kind for kind, count in engine_counts(probe).items() for _ in range(count)]
    return list(zip(lanes, kinds, strict=False))


def occupy(probe: NpuProbe, lanes: Sequence[Lane], kind: str, cycles: int) -> list[Pending]:
    """Give every engine of a kind a job that is this late."""
    count = engine_counts(probe)[kind]
    if len(lanes) < count:
        probe.skip("the device has too few queues to keep every engine busy")
    return [start(lane, kind, "late", cycles) for lane in lanes[:count]]


def begin_wait(
    lane: Lane, token: str, deadline_cycles: int = 0, behind: Sequence[CommandSpec] = ()
) -> Pending:
    """Wait for the token to reach 1."""
    probe, earliest = lane.probe, lane.probe.now
    name, *others = lane.submit_together([token_wait(token), *behind], deadline_cycles)
    probe.run_until(
        lambda: (
            has_ended(probe, name) or probe.queue_status(lane.queue).wait_reason == WaitReason.TOKEN
        ),
        2 * RESPONSE_CYCLES,
    )
    return Pending(lane, name, earliest, probe.now, tuple(others))


def token_wait(token: str) -> CommandSpec:
    return command(Opcode.TOKEN_WAIT, token=token, value=1)


def token_signal(token: str) -> CommandSpec:
    return command(Opcode.TOKEN_SIGNAL, token=token, value=1)


def cancel(probe: NpuProbe, name: str) -> CommandSpec:
    queue = probe.session.commands[name].submission.queue
    queue_name = next(key for key, each in probe.session.queues.items() if each is queue)
    return command(Opcode.CANCEL, queue=queue_name, sequence=name)


def expect_end(pending: Pending, status: Status, due_cycles: int) -> None:
    """It must stop promptly after this many cycles from its beginning, and then complete."""
    probe, limit_cycles = pending.lane.probe, due_cycles + RESPONSE_CYCLES
    left_cycles = max(pending.latest + limit_cycles - probe.now, 0)
    probe.play(Wait(pending.name, left_cycles, required=False))
    if pending.is_running:
        expected = f"{status.name} within {limit_cycles:,} cycles of its start"
        observed = f"{pending.engine} is still BUSY" if pending.engine else "no completion"
        probe.fail(f"{label(probe, pending.name)}: {expected}", observed)
    ends_with(probe, pending.name, status, RESPONSE_CYCLES)


def expect_lasting(pending: Pending, cycles: int) -> None:
    """It must be neither stopped nor completed until this many cycles from its beginning."""
    probe, due = pending.lane.probe, pending.earliest + cycles
    probe.play(Wait(pending.name, max(due - 1 - probe.now, 0), required=False))
    if not pending.is_running and probe.now < due:
        probe.fail(
            f"{label(probe, pending.name)}: still running {cycles:,} cycles after its start",
            f"stopped within {probe.now - pending.earliest:,}, with {outcome(probe, pending.name)}",
        )


def time_out(job: Pending) -> None:
    """Await the timeout of a long job, where the case is about what follows."""
    probe = job.lane.probe
    with preparing(probe):
        probe.wait(job.name)
        if outcome(probe, job.name) == Status.OK.name:
            probe.skip("the longest job ended before the device stopped it")
        ends_with(probe, job.name, Status.ENGINE_TIMEOUT)


def fail_job(lane: Lane, kind: str, fault: str) -> str:
    """Run a job into an "error" or a "hang", where the case is about what follows."""
    is_hang = fault == "hang"
    job = start(lane, kind, fault, deadline_cycles=SHORT_DEADLINE_CYCLES if is_hang else 0)
    with preparing(lane.probe):
        ends_with(lane.probe, job.name, Status.ENGINE_TIMEOUT if is_hang else Status.ENGINE_ERROR)
    return job.name


def ring_bad_doorbell(lane: Lane) -> None:
    """Quarantine the queue, which takes no injected fault."""
    probe = lane.probe
    probe.play(RingDoorbell(lane.queue, sequence_offset=1000))
    with preparing(probe):
        probe.run_until(
            lambda: probe.queue_status(lane.queue).state == QueueState.QUARANTINED,
            2 * RESPONSE_CYCLES,
        )
        lane.expect_state(QueueState.QUARANTINED)


def endless_call(lane: Lane) -> CommandSpec:
    """It keeps the controller busy with nearly as many records as a descriptor may run."""
    return lane.call(command(Opcode.LOOP, iterations=65_000, body_records=1), NOP)


def latest_reset(probe: NpuProbe) -> int:
    """Its `ResetCause`, from the chip: this does not wait for the firmware to boot."""
    status = probe.session.transport.read_register(RESET_BASE + ResetControllerRegisters.STATUS)
    return status & ResetControllerRegisters.STATUS_CAUSE


def expect_no_reset(probe: NpuProbe) -> None:
    probe.equal("the latest reset", latest_reset(probe), ResetCause.COLD)
    probe.equal("resets since the first boot", probe.session.device.counts.recoveries, 0)


def boot_before_wrap(probe: NpuProbe) -> None:
    probe.play(Boot(now=(1 << 32) - _WRAP_LEAD_CYCLES))


def wrap_timer_in(probe: NpuProbe, cycles: int) -> None:
    """After `boot_before_wrap`, idle until the wrap is no further off than this."""
    left_cycles = -probe.session.transport.read_register(TIMER_BASE + TimerRegisters.NOW) % (
        1 << 32
    )
    if cycles < left_cycles <= _WRAP_LEAD_CYCLES:
        probe.run(left_cycles - cycles)


def await_next_epoch(probe: NpuProbe, epoch: int) -> None:
    """Until the device has come back by itself, and the driver has made its objects again."""
    limit_cycles = WATCHDOG_CYCLES + 2 * BOOT_CYCLES
    has_come = probe.run_until(lambda: probe.raw.epoch != epoch, limit_cycles)
    probe.check(has_come, f"a new epoch within {limit_cycles:,} cycles", f"still epoch {epoch}")
