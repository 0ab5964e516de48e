import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from ringcheck.host.errors import DeviceError
from ringcheck.machine.events import FaultInjected
from ringcheck.machine.image import load_image
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import Fault, Player, Run, Say, Scenario, Step, Trigger, Verdict
from ringcheck.verify.bench import Bench
from ringcheck.verify.ring_target import (
    RING_TARGET,
    RingSession,
    bench_session,
    load_ring_scenario,
    play_scenario,
    run_scenario,
    sample_scenario,
)
from ringcheck.verify.ring_target import session as session_module
from ringcheck.verify.ring_target.commands import CommandSpec
from ringcheck.verify.ring_target.device_steps import Boot, ExpectFault, Request, Reset
from ringcheck.verify.ring_target.object_steps import (
    ExpectData,
    MakeBuffer,
    MakeContext,
    MakeQueue,
    MakeToken,
)
from ringcheck.verify.ring_target.queue_steps import CheckProgress, Submit
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_models.events import JobStarted
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Feature, Status
from ringcheck_protocol.control import FaultCause
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.mailbox import RequestCode

ROOT = Path(__file__).parents[2]
OBJECTS = (MakeContext("app"), MakeQueue("work", "app"), MakeBuffer("out", "app", 4096))
FILL = CommandSpec(Opcode.FILL, {"destination": "out", "row_bytes": 4096, "pattern": 0x04030201})


def new_bench(**options):
    return Bench(load_image(IMAGE_PATH), load_platform("npu"), **options)


def play(*steps, bench=None, seed=0):
    return run_scenario(bench or new_bench(), Scenario("ring", (*OBJECTS, *steps), seed=seed))


def test_the_sample_passes_repeats_exactly_and_tells_what_happened():
    lines = []
    outcome = run_scenario(new_bench(), sample_scenario(), lines.append)
    assert (outcome.verdict, outcome.epoch, outcome.completions) == (Verdict.PASSED, 2, 5)
    assert outcome == run_scenario(new_bench(), sample_scenario())
    assert tuple(lines) == outcome.account
    assert len(lines) <= 15
    story = (
        "rising diagonal.*OUT_OF_RANGE.*hang.*ENGINE_TIMEOUT.*RESET_ENGINE.*epoch 2.*STALE_EPOCH"
    )
    assert re.search(story + ".*rising diagonal", " ".join(lines))
    assert outcome.log


def test_the_fixture_passes():
    outcome = run_scenario(new_bench(), load_ring_scenario(ROOT / "fixtures" / "scenario-v1.toml"))
    assert (outcome.failure, outcome.doubts, outcome.epoch) == (None, (), 4)


def test_the_example_in_the_manual_passes(tmp_path):
    manual = (ROOT / "docs" / "scenarios.md").read_text()
    (tmp_path / "example.toml").write_text(re.findall("```toml\n(.*?)```", manual, re.DOTALL)[0])
    outcome = run_scenario(new_bench(), load_ring_scenario(tmp_path / "example.toml"))
    assert outcome.verdict is Verdict.PASSED


@pytest.mark.parametrize(
    ("step", "expected", "observed"),
    [
        (Submit("work", FILL, expect=Status.OVERLAP), "OVERLAP", "OK"),
        (Submit("work", CommandSpec(0), expect=Status.OK), "OK", "BAD_OPCODE"),
        (Submit("work", FILL, expect_value=3), "3", "0"),
        (Submit("work", FILL, timeout_cycles=10), "a result within 10 cycles", "none"),
        (ExpectData("out", b"\0\0\7", 5), "07 at offset 7", "00"),
        (Request(RequestCode.HELLO, expect=Status.OK), "OK", "BAD_STATE"),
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
    assert "needs TOKENS" in run_scenario(new_bench(), scenario).doubts[0]


def test_only_a_timed_fault_needs_the_machine():
    bench = new_bench(monitors=False)
    timed = Fault("hang", after=Trigger("job_started"))
    steps = (
        *OBJECTS,
        Fault("error", "dma0"),
        Submit("work", FILL, expect=Status.ENGINE_ERROR),
        timed,
    )
    outcome = play_scenario(RingSession(bench, bench.image_bytes, "fw"), Scenario("ring", steps))
    assert outcome.completions == 1
    assert outcome.doubts == (
        "step 6 could not be played: the transport cannot time a fault from an event",
    )


def test_the_hash_is_of_the_data_that_was_read_back():
    outcome = play(Submit("work", FILL), ExpectData("out", b"\1\2"), ExpectData("out", b"\4", 7))
    assert outcome.data_sha256 == hashlib.sha256(b"\1\2\4").hexdigest()


def test_random_bytes_follow_the_seed():
    steps = (MakeBuffer("noise", "app", 8, random=True), ExpectData("noise", bytes(8)))
    first, again, other = (play(*steps, seed=seed).failure.observed for seed in (1, 1, 2))
    assert first == again != other


def test_a_failure_at_boot_is_an_outcome():
    outcome = run_scenario(new_bench(max_instructions=100), sample_scenario())
    assert (outcome.verdict, outcome.failure.step, outcome.epoch) == (Verdict.FAILED, 0, 0)


def test_a_monitor_is_heard_after_the_last_step():
    bench = new_bench()
    player = Player(RING_TARGET, bench_session(bench))
    player.play(OBJECTS)
    bench.machine.memories["ddr"].write(player.session.buffers["out"].physical_address, b"stray")
    failure = player.finish().failure
    assert (failure.requirement, failure.step) == ("ENG-003", None)


def test_the_outcome_admits_that_checks_were_switched_off():
    over_the_control_block = {"physical_address": 0x4000_0000, "length_bytes": 64}
    fields = {"context": "app", "permissions": "read|write", **over_the_control_block}
    assert "HOST-002" in play(Request(RequestCode.MAP_BUFFER, fields)).unchecked[0]


def test_a_wait_inside_the_driver_is_bounded(monkeypatch):
    session = bench_session(new_bench())
    Player(RING_TARGET, session).open()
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
        Player(RING_TARGET, bench_session(new_bench())).play([Broken()])


def test_narration_stays_one_line_of_text():
    assert play(Say("a\nb\x1b[2J")).account[-1] == "a\\nb\\x1b[2J"


@pytest.mark.parametrize(("stalls", "verdict"), [(1, Verdict.INCONCLUSIVE), (0, Verdict.PASSED)])
def test_firmware_is_not_blamed_for_a_stall_before_its_first_instruction(stalls, verdict):
    stall = [Fault("stall", "cpu", after=Trigger("reset"))] * stalls
    steps = (*stall, Reset(recover=False), Request(RequestCode.HELLO))
    assert run_scenario(new_bench(), Scenario("ring", steps)).verdict is verdict
