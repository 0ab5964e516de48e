import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from ringcheck.machine.events import FaultInjected
from ringcheck.scenario import Fault, Run, Say, Scenario, Step, Trigger, Verdict
from ringcheck.target.transport import DeviceError
from ringcheck.targets.npu import session as session_module
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot, ExpectFault, Reset, SendRequest
from ringcheck.targets.npu.steps.objects import (
    ExpectData,
    MakeBuffer,
    MakeContext,
    MakeQueue,
    MakeToken,
)
from ringcheck.targets.npu.steps.queues import CheckProgress, Submit
from ringcheck_models.events import JobStarted
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Feature, Status
from ringcheck_protocol.control import FaultCause
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.mailbox import RequestCode
from support.npu import load_ring_scenario, npu_bench, npu_setup, sample_scenario

ROOT = Path(__file__).parents[2]
OBJECTS = (MakeContext("app"), MakeQueue("work", "app"), MakeBuffer("out", "app", 4096))
FILL = CommandSpec(Opcode.FILL, {"destination": "out", "row_bytes": 4096, "pattern": 0x04030201})


class Board:
    """A transport that hides the emulator behind it."""

    def __init__(self, transport):
        self._transport = transport

    def __getattr__(self, name):
        return getattr(self._transport, name)


def new_bench(**options):
    return npu_bench(**options)


def play(*steps, bench=None, seed=0):
    return (bench or new_bench()).play(Scenario("ring", (*OBJECTS, *steps), seed=seed))


def test_the_sample_passes_repeats_exactly_and_tells_what_happened():
    lines = []
    outcome = new_bench().play(sample_scenario(), lines.append)
    assert (outcome.verdict, outcome.details["epoch"], outcome.counts["completions"]) == (
        Verdict.PASSED,
        2,
        5,
    )
    assert outcome == new_bench().play(sample_scenario())
    assert tuple(lines) == outcome.account
    assert len(lines) <= 15
    story = (
        "rising diagonal.*OUT_OF_RANGE.*hang.*ENGINE_TIMEOUT.*RESET_ENGINE.*epoch 2.*STALE_EPOCH"
    )
    assert re.search(story + ".*rising diagonal", " ".join(lines))
    assert outcome.log


def test_the_fixture_passes():
    outcome = new_bench().play(load_ring_scenario(ROOT / "fixtures" / "scenario-v1.toml"))
    assert (outcome.failure, outcome.doubts, outcome.details["epoch"]) == (None, (), 4)


def test_the_example_in_the_manual_passes(tmp_path):
    manual = (ROOT / "docs" / "scenarios.md").read_text()
    (tmp_path / "example.toml").write_text(re.findall("```toml\n(.*?)```", manual, re.DOTALL)[0])
    outcome = new_bench().play(load_ring_scenario(tmp_path / "example.toml"))
    assert outcome.verdict is Verdict.PASSED


@pytest.mark.parametrize(
    ("step", "expected", "observed"),
    [
        (Submit("work", FILL, expect=Status.OVERLAP), "OVERLAP", "OK"),
        (Submit("work", CommandSpec(0), expect=Status.OK), "OK", "BAD_OPCODE"),
        (Submit("work", FILL, expect_value=3), "3", "0"),
        (Submit("work", FILL, timeout_cycles=10), "a result within 10 cycles", "none"),
        (ExpectData("out", b"\0\0\7", 5), "07 at offset 7", "00"),
        (SendRequest(RequestCode.HELLO, expect=Status.OK), "OK", "BAD_STATE"),
        (ExpectFault(FaultCause.WATCHDOG), "WATCHDOG", "NONE"),
    ],
)
def test_an_unmet_expectation_fails_at_its_step_and_ends_the_run(step, expected, observed):
    outcome = play(step, Say("never"))
    failure = outcome.failure
    assert outcome.verdict is Verdict.FAILED
    assert (failure.step, failure.expected, failure.observed) == (4, expected, observed)
    assert failure.instructions > 0
    assert re.search(r"\.[chS]:\d+", failure.location)
    assert "never" not in outcome.account


def test_a_fault_lands_on_the_source_of_its_event_at_the_exact_cycle():
    bench, starts, faults = new_bench(), [], []
    bench.machine.subscribe(JobStarted, starts.append)
    bench.machine.subscribe(FaultInjected, faults.append)
    outcome = play(
        Fault("error", after=Trigger("job_started", "dma*", count=2, delay_cycles=40)),
        Submit("work", FILL, expect=Status.OK),
        Submit("work", FILL, expect=Status.ENGINE_ERROR),
        bench=bench,
    )
    second = [start for start in starts if start.source.startswith("dma")][1]
    assert outcome.verdict is Verdict.PASSED
    assert [(each.source, each.cycle) for each in faults] == [(second.source, second.cycle + 40)]


@pytest.mark.parametrize(
    ("steps", "doubt"),
    [
        (
            [Fault("hang", after=Trigger("job_started", "core*")), Submit("work", FILL)],
            "never fired",
        ),
        (
            [Fault("hang", after=Trigger("job_started", "dma*", 1, 10**6)), Submit("work", FILL)],
            "never fired",
        ),
        (
            [Fault("hang", after=Trigger("job_started", "dma*")), CheckProgress("work", "out")],
            "never fired",
        ),
        ([Submit("work", FILL, wait=False, expect=Status.OK)], "no step waited"),
        ([MakeContext("huge", 1 << 30)], "no room"),
    ],
)
def test_what_was_not_tested_is_not_passed(steps, doubt):
    outcome = play(*steps)
    assert outcome.verdict is Verdict.INCONCLUSIVE
    assert doubt in outcome.doubts[0]


def test_a_missing_feature_is_inconclusive():
    scenario = Scenario("ring", (Boot(Feature(0)), MakeContext("app"), MakeToken("t", "app")))
    assert "needs TOKENS" in new_bench().play(scenario).doubts[0]


def test_only_a_timed_fault_needs_the_machine():
    bench = new_bench(monitors=False)
    timed = Fault("hang", after=Trigger("job_started"))
    steps = (
        *OBJECTS,
        Fault("error", "dma0"),
        Submit("work", FILL, expect=Status.ENGINE_ERROR),
        timed,
    )
    outcome = npu_setup(board=Board(bench.chip.transport)).play(Scenario("ring", steps))
    assert outcome.counts["completions"] == 1
    assert outcome.doubts == (
        "step 6 could not be played: the transport cannot time a fault from an event",
    )


def test_the_hash_is_of_the_data_that_was_read_back():
    outcome = play(Submit("work", FILL), ExpectData("out", b"\1\2"), ExpectData("out", b"\4", 7))
    assert outcome.details["data_sha256"] == hashlib.sha256(b"\1\2\4").hexdigest()


def test_random_bytes_follow_the_seed():
    steps = (MakeBuffer("noise", "app", 8, random=True), ExpectData("noise", bytes(8)))
    first, again, other = (play(*steps, seed=seed).failure.observed for seed in (1, 1, 2))
    assert first == again != other


def test_a_failure_at_boot_is_an_outcome():
    outcome = new_bench(max_instructions=100).play(sample_scenario())
    assert (outcome.verdict, outcome.failure.step, outcome.details["epoch"]) == (
        Verdict.FAILED,
        0,
        0,
    )


def test_a_monitor_is_heard_after_the_last_step():
    bench = new_bench()
    player = bench.begin()
    player.play(OBJECTS)
    bench.machine.memories["ddr"].write(player.session.buffers["out"].physical_address, b"stray")
    failure = player.finish().failure
    assert (failure.requirement, failure.step) == ("ENG-003", None)


def test_the_outcome_admits_that_checks_were_switched_off():
    over_the_control_block = {"physical_address": 0x4000_0000, "length_bytes": 64}
    fields = {"context": "app", "permissions": "read|write", **over_the_control_block}
    assert "HOST-002" in play(SendRequest(RequestCode.MAP_BUFFER, fields)).unchecked[0]


def test_a_wait_inside_the_driver_is_bounded(monkeypatch):
    player = new_bench().begin()
    player.open()
    session = player.session
    monkeypatch.setattr(session_module, "STEP_CYCLES", 1000)
    session.begin(Run(500))
    with pytest.raises(DeviceError, match="did not end within 1,500 cycles"):
        session.device.wait_until(lambda: False)


def test_bad_input_that_shows_only_in_play_names_its_step():
    with pytest.raises(InputError, match=r"steps\[4\]: DDR: cannot allocate"):
        play(MakeBuffer("vast", "app", 1 << 27))


def test_our_own_exception_is_not_a_failure_of_the_firmware():
    @dataclass(frozen=True)
    class Broken(Step):
        def play(self, session):
            raise KeyError("ours")

    with pytest.raises(KeyError):
        new_bench().begin().play([Broken()])


def test_narration_stays_one_line_of_text():
    assert play(Say("a\nb\x1b[2J")).account[-1] == "a\\nb\\x1b[2J"


@pytest.mark.parametrize(("stalls", "verdict"), [(1, Verdict.INCONCLUSIVE), (0, Verdict.PASSED)])
def test_firmware_is_not_blamed_for_a_stall_before_its_first_instruction(stalls, verdict):
    stall = [Fault("stall", "cpu", after=Trigger("reset"))] * stalls
    steps = (*stall, Reset(recover=False), SendRequest(RequestCode.HELLO))
    assert new_bench().play(Scenario("ring", steps)).verdict is verdict
