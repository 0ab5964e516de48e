"""COUNT: what READ_COUNTER returns."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.objects import Free
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.stimuli.layers import offered_operations, small_layer
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workspace import (
    SHARE,
    SMALLEST_SHARE_BYTES,
    Workspace,
    changed,
    copy,
    fill,
    flagged,
    loop,
)
from ringcheck_protocol.commands import CommandFlag, Counter, Opcode
from ringcheck_protocol.constants import BOOT_CYCLES, Feature, Status
from ringcheck_protocol.registers import TIMER_BASE, TimerRegisters

_LAP = 2**32


def _check(probe: NpuProbe, queue: str, counter: Counter, expected: int, moment: str) -> None:
    completion = probe.expect(queue, command(Opcode.READ_COUNTER, counter=counter), Status.OK)
    place = f"queue {completion.queue}, command {completion.sequence}"
    probe.equal(f"{place} ({counter.name} {moment})", completion.value, expected)


@case("COUNT-001")
def time_across_its_wrap(probe: NpuProbe) -> None:
    """Read TIME well before the timer wraps, as it wraps, and after."""
    probe.play(Boot(now=_LAP - 2 * BOOT_CYCLES))
    space = Workspace(probe)

    def timer() -> int:
        return probe.session.transport.read_register(TIMER_BASE + TimerRegisters.NOW)

    for moment in ("before", "at", "after"):
        if moment == "at" and timer() > _LAP // 2:
            probe.run(max(_LAP - timer() - 500, 0))
        before, what = timer(), f"TIME {moment} the wrap"
        name = space.submit(command(Opcode.READ_COUNTER, counter=Counter.TIME))
        done = space.finished(what, name)
        for low, high in ((done.started, done.finished), (before, timer())):
            expected = f"{space.label(what, name)}: from {low:,} to {high:,}"
            is_between = (done.value - low) % _LAP <= (high - low) % _LAP
            probe.check(is_between, expected, f"{done.value:,}")
        probe.run(100_000)


@case("COUNT-002")
def completions_of_a_queue(probe: NpuProbe) -> None:
    """Count completions past a sequence wrap, refusals, another queue's work and a queue reset."""
    space, counter = Workspace(probe), Counter.QUEUE_COMMANDS
    queue = probe.queue(space.context, first_sequence=0xFFFE, entries=64)
    _check(probe, queue, counter, 0, "of a new queue")
    probe.expect(queue, NOP, Status.OK)
    probe.wait(probe.submit(queue, command(0)))
    space.accepts({"NOP": NOP})
    _check(probe, queue, counter, 3, "after a reading, a NOP and a refusal")
    _check(probe, space.queue, counter, 1, "of another queue, after a NOP")
    for _ in range(256):
        probe.submit(queue, NOP)
    _check(probe, queue, counter, 260, "behind 256 more NOPs")
    probe.play(RestartQueue(queue))
    _check(probe, queue, counter, 0, "after RESET_QUEUE")


@case("COUNT-002")
def transfers_of_a_context(probe: NpuProbe) -> None:
    """Count transfers over two queues, a refusal, a queue reset, and a new context."""
    counter = Counter.CONTEXT_DMA_JOBS
    context = probe.context(1024)
    first, second = probe.queue(context), probe.queue(context)
    _check(probe, first, counter, 0, "of a new context")
    probe.expect(first, fill(SHARE, 8, rows=3, destination_row_stride=8), Status.OK)
    probe.expect(second, copy(SHARE, SHARE, 8, destination_offset=8), Status.OK)
    probe.wait(probe.submit(first, copy(SHARE, SHARE, 8)))
    probe.play(RestartQueue(first))
    _check(probe, first, counter, 2, "after a transfer on each queue, a refusal and RESET_QUEUE")
    _check(probe, first, Counter.CONTEXT_COMPUTE_JOBS, 0, "after only transfers")
    probe.play(Free(second))
    other = probe.queue(probe.context(64))
    probe.expect(other, fill(SHARE, 8), Status.OK)
    _check(probe, other, counter, 1, "of a second context, after one FILL")
    _check(probe, first, counter, 2, "after another context's FILL")
    probe.play(Free(context))
    _check(probe, probe.queue(probe.context()), counter, 0, "of a context with a reused ID")


@case("COUNT-002", features=Feature.COMPUTE)
def compute_jobs_of_a_context(probe: NpuProbe) -> None:
    """Count each compute operation and a refused one, then start a new context."""
    counter = Counter.CONTEXT_COMPUTE_JOBS
    context = probe.context(SMALLEST_SHARE_BYTES)
    queue = probe.queue(context)
    operations = offered_operations(probe)
    for opcode in operations:
        probe.expect(queue, small_layer(opcode), Status.OK)
    probe.wait(probe.submit(queue, changed(small_layer(), output_offset=SMALLEST_SHARE_BYTES)))
    _check(probe, queue, counter, len(operations), "after each operation and a refusal")
    _check(probe, queue, Counter.CONTEXT_DMA_JOBS, 0, "after only compute commands")
    probe.play(Free(context))
    _check(probe, probe.queue(probe.context()), counter, 0, "of a context with a reused ID")


@case("COUNT-002", features=Feature.COMMAND_BUFFERS)
def jobs_of_a_call(probe: NpuProbe) -> None:
    """Count the jobs and completions of a call that loops over two fills."""
    space = Workspace(probe)
    spec = fill(space.buffer(8), 8)
    space.accepts({"CALL": space.call(*loop(3, flagged(CommandFlag.ASYNC, spec), spec))})
    _check(probe, space.queue, Counter.QUEUE_COMMANDS, 1, "after one call")
    _check(probe, space.queue, Counter.CONTEXT_DMA_JOBS, 6, "after a call of six fills")


@case("COUNT-002")
def counters_of_every_context(probe: NpuProbe) -> None:
    """In each context that the device offers, count jobs after a fill and a queue's end."""
    contexts = [probe.context(64) for _ in range(probe.capabilities.max_contexts)]
    for context in contexts:
        queue = probe.queue(context)
        probe.expect(queue, fill(SHARE, 64), Status.OK)
        probe.play(Free(queue))
    for number, context in enumerate(contexts, 1):
        queue = probe.queue(context)
        _check(probe, queue, Counter.CONTEXT_DMA_JOBS, 1, f"of context {number}")
        _check(probe, queue, Counter.CONTEXT_COMPUTE_JOBS, 0, f"of context {number}")
        probe.play(Free(queue))
