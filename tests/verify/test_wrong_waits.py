"""Wrong failures, timeouts, waits and cancels, shown to the monitors of a good system."""

import pytest

from ringcheck_models.events import (
    JobEnded,
    JobHung,
    JobOutcome,
    JobStarted,
)
from ringcheck_protocol.commands import (
    Cancel,
    Counter,
    Nop,
    ReadCounter,
    TokenSignal,
    TokenWait,
)
from ringcheck_protocol.constants import Status


def test_a_failed_job_is_reported_as_a_success(rig):
    rig.inject("dma0", "error")
    rig.alter_completion(status=Status.OK)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "FAULT-002"


def test_a_quarantined_queue_runs_a_command(rig):
    rig.inject("dma0", "error")
    rig.queue.submit(rig.copy).wait()
    rig.alter_completion(status=Status.OK)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "FAULT-004"


def test_a_slow_job_is_taken_for_a_hang(rig):
    rig.hide(JobHung)
    rig.inject("dma0", "hang")
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "WDOG-003"


def test_a_job_is_stopped_before_its_deadline(rig):
    rig.inject("dma0", "late", 500_000)
    rig.alter_descriptor(deadline_cycles=400_000)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy, deadline_cycles=1000)) == "WDOG-003"


def test_a_job_outlives_its_deadline(rig):
    rig.inject("dma0", "late", 3_000_000)
    rig.alter_descriptor(deadline_cycles=1000)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "WDOG-001"


def test_a_hang_goes_unnoticed(rig):
    rig.inject("dma0", "late", 5_000_000)
    rig.on(JobStarted, lambda e: [e, JobHung(e.cycle, e.source)] if e.source == "dma0" else None)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "WDOG-002"


def test_a_job_without_an_interrupt_goes_unnoticed(rig):
    rig.inject("dma0", "late", 9_000_000)
    ended = lambda e: JobEnded(e.cycle, e.source, JobOutcome.ERROR, 0, False, "", True)  # noqa: E731
    rig.on(JobStarted, lambda e: [e, ended(e)] if e.source == "dma0" else None)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "WDOG-004"


@pytest.mark.parametrize(
    ("requirement", "real", "seen"),
    [
        ("WDOG-005", 1000, 500_000),
        ("WDOG-005", 5_000_000, 1000),
        ("WDOG-006", 1000, 0),
        ("WDOG-006", 5_000_000, 0),
    ],
)
def test_a_wait_times_out_early_or_late(rig, requirement, real, seen):
    rig.alter_descriptor(deadline_cycles=seen)
    assert (
        rig.verdict(lambda: rig.queue.wait_for(rig.token, 1, deadline_cycles=real)) == requirement
    )


def test_a_wait_times_out_while_its_context_is_working(rig):
    rig.inject("dma0", "late", 3_000_000)
    rig.other.submit(rig.copy)
    rig.alter_descriptor(deadline_cycles=0)
    wait = lambda: rig.queue.wait_for(rig.token, 1, deadline_cycles=1_500_000)  # noqa: E731
    assert rig.verdict(wait) == "WDOG-006"


@pytest.mark.parametrize(
    ("requirement", "real", "seen"),
    [("TOKEN-002", 0, 1), ("TOKEN-003", 1, 0), ("TOKEN-004", 1, 2**32 - 1)],
)
def test_a_wait_ends_wrongly(rig, requirement, real, seen):
    rig.alter_descriptor(TokenWait(token=rig.token.handle, value=seen))
    assert (
        rig.verdict(lambda: rig.queue.wait_for(rig.token, real, deadline_cycles=9000))
        == requirement
    )


def test_a_signal_across_the_wrap_is_lost(rig):
    token = rig.context.token(2**32 - 1)
    rig.queue.signal(token, 1).check()
    rig.alter_reply(value=2**32 - 1)
    assert rig.verdict(token.read) == "TOKEN-004"


def test_a_signal_inside_a_call_does_not_release_a_waiter(rig):
    gate = rig.context.token()
    records = (TokenSignal(token=rig.token.handle, value=1), TokenWait(token=gate.handle, value=1))
    rig.other.call(rig.commands(*records), deadline_cycles=9_000_000)
    rig.alter_descriptor(TokenWait(token=rig.token.handle, value=1))
    wait = lambda: rig.queue.wait_for(rig.token, 2, deadline_cycles=9_000_000)  # noqa: E731
    assert rig.verdict(wait) == "TOKEN-003"


@pytest.mark.parametrize(
    ("requirement", "counter"),
    [
        ("COUNT-001", Counter.TIME),
        ("COUNT-002", Counter.QUEUE_COMMANDS),
        ("COUNT-002", Counter.CONTEXT_DMA_JOBS),
    ],
)
def test_a_wrong_counter(rig, requirement, counter):
    rig.alter_completion(value=1)
    assert rig.verdict(lambda: rig.queue.submit(ReadCounter(counter=counter))) == requirement


@pytest.mark.parametrize(
    ("requirement", "sequence", "value"), [("CANCEL-001", 0, 0), ("CANCEL-003", 1, 1)]
)
def test_a_cancel_returns_the_wrong_answer(rig, requirement, sequence, value):
    rig.other.wait_for(rig.token, 1)
    rig.device.run(100_000)
    rig.alter_completion(value=value)
    cancel = Cancel(queue=rig.other.handle, queue_generation=1, sequence=sequence)
    assert rig.verdict(lambda: rig.queue.submit(cancel)) == requirement


def test_a_cancelled_wait_goes_on(rig):
    rig.other.wait_for(rig.token, 1, deadline_cycles=9_000_000)
    rig.device.run(100_000)
    cancel = Cancel(queue=rig.other.handle, queue_generation=1, sequence=5)
    rig.alter_descriptor(cancel.replace(sequence=0))
    rig.alter_completion(value=1)
    assert rig.verdict(lambda: rig.queue.submit(cancel)) == "CANCEL-002"
