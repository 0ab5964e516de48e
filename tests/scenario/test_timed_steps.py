"""Host actions that are timed from what the firmware does."""

from ringcheck.scenario import Fault, Run, Scenario, Trigger, Verdict
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Reset
from ringcheck.targets.npu.steps.objects import (
    ExpectData,
    MakeAlias,
    MakeBuffer,
    MakeContext,
    MakeQueue,
)
from ringcheck.targets.npu.steps.queues import Rewrite, Submit
from ringcheck_models.events import JobEnded
from ringcheck_protocol.commands import CommandHeader, Fill, Opcode
from ringcheck_protocol.constants import Feature, Status
from ringcheck_protocol.rings import Descriptor
from support.npu import npu_bench

SETUP = (MakeContext("app"), MakeQueue("work", "app"), MakeBuffer("data", "app", 256))
FILL = CommandSpec(Opcode.FILL, {"destination": "data", "row_bytes": 4, "pattern": 0x11111111})
PATTERN = Descriptor.offset_of("command") + CommandHeader.size_bytes + Fill.offset_of("pattern")


def play(*steps):
    bench = npu_bench()
    return bench.machine, bench.play(Scenario("ring", (*SETUP, *steps)))


def last_job_end(machine):
    return [e for e in machine.event_log if isinstance(e, JobEnded) and e.source == "dma0"][-1]


def test_a_run_ends_at_the_very_cycle():
    until = Trigger("job_ended", "dma*", delay_cycles=12)
    machine, outcome = play(Submit("work", FILL, wait=False), Run(100_000, until))
    assert (outcome.verdict, machine.now) == (Verdict.PASSED, last_job_end(machine).cycle + 12)


def test_a_moment_that_never_comes_is_inconclusive():
    assert play(Run(1000, Trigger("bark")))[1].verdict is Verdict.INCONCLUSIVE
    assert play(Rewrite("work", b"\x22", PATTERN))[1].verdict is Verdict.INCONCLUSIVE


def test_a_rewrite_lands_after_the_load():
    steps = (Submit("work", FILL), ExpectData("data", b"\x11" * 4))
    _, outcome = play(Rewrite("work", b"\x22" * 4, PATTERN), *steps)
    assert outcome.verdict is Verdict.PASSED
    assert any(line.startswith("Rewrote") for line in outcome.account)


def test_a_late_interrupt_holds_up_the_completion():
    machine, outcome = play(Fault("late_interrupt", "dma0", 20_000), Submit("work", FILL))
    assert outcome.verdict is Verdict.PASSED
    assert 20_000 < machine.now - last_job_end(machine).cycle < 40_000


def test_an_alias_meets_its_buffer():
    fields = {"source": "part", "destination": "data", "destination_offset": 71, "row_bytes": 8}
    copy = Submit("work", CommandSpec(Opcode.COPY, fields), expect=Status.OVERLAP)
    assert play(MakeAlias("part", "data", 64, 64), copy)[1].verdict is Verdict.PASSED


def test_a_reset_can_withhold_a_feature():
    read = Submit("work", CommandSpec(Opcode.READ_COUNTER), expect=Status.FEATURE_DISABLED)
    assert play(Reset(features=Feature.TOKENS), read)[1].verdict is Verdict.PASSED
