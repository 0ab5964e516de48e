"""The steps and keys that go behind the driver's back."""

import pytest

from ringcheck.scenario import Run, Scenario, Verdict
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot, CorruptPage, Reset, SendRequest
from ringcheck.targets.npu.steps.objects import Free, MakeBuffer, MakeContext, MakeQueue
from ringcheck.targets.npu.steps.queues import CheckProgress, RingDoorbell, Submit, Wait
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Status
from ringcheck_protocol.control import ControlBlock
from ringcheck_protocol.mailbox import RequestCode
from support.npu import npu_bench

OBJECTS = (MakeContext("app"), MakeQueue("work", "app"), MakeBuffer("out", "app", 64))
NOP = CommandSpec(Opcode.NOP)
WORKS = Submit("work", NOP, expect=Status.OK)
HELLO = SendRequest(RequestCode.HELLO, expect=Status.OK)


def play(*steps):
    bench = npu_bench()
    result = bench.play(Scenario("ring", steps))
    return bench.session, result


def test_boot_starts_the_counters_where_it_is_told():
    boot = Boot(now=1 << 31, heartbeat=1000, fault_count=77, log_position=5000)
    session, outcome = play(boot, *OBJECTS, Submit("work", NOP, name="first"))
    raw = session.raw
    control = ControlBlock.unpack(raw.transport.read(raw.control_address, ControlBlock.size_bytes))
    assert outcome.verdict is Verdict.PASSED
    assert 1000 <= control.status.heartbeat < 1010
    assert control.status.fault.count == 77
    assert 5000 < control.log.written_bytes < 5100
    assert 0 < session.commands["first"].submission.completion.started - (1 << 31) < 1_000_000


@pytest.mark.parametrize(
    ("steps", "epoch"),
    [
        ([Reset("warm", False)], 2),
        ([Reset("cold", False), Reset("cold", False)], 2),
        ([Reset("cold", False), Run(1_000_000), Reset("cold", False), Reset("cold")], 3),
        ([Reset("warm", False), HELLO], 3),
    ],
)
def test_the_driver_catches_up_with_resets_that_were_kept_from_it(steps, epoch):
    session, outcome = play(*OBJECTS, *steps, WORKS)
    assert (
        outcome.failure,
        outcome.details["epoch"],
        session.chip.emulated.reporter.broken_duties,
    ) == (
        None,
        epoch,
        set(),
    )


def test_a_held_doorbell_submits_nothing():
    held = (RingDoorbell("work", hold=True), Submit("work", NOP, wait=False))
    assert "has no result" in play(*OBJECTS, *held, Wait(None, 1_000_000))[1].failure.what


@pytest.mark.parametrize(
    "release",
    [
        [RingDoorbell("work"), WORKS],
        [CheckProgress("work", "out")],
        [Free("work"), MakeQueue("next", "app"), Submit("next", NOP, expect=Status.OK)],
    ],
)
def test_a_hold_ends(release):
    held = (RingDoorbell("work", hold=True), Submit("work", NOP, wait=False))
    assert play(*OBJECTS, *held, *release)[1].verdict is Verdict.PASSED


def test_a_page_that_the_image_lacks_is_inconclusive():
    assert play(CorruptPage(999))[1].verdict is Verdict.INCONCLUSIVE
