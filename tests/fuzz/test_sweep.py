import dataclasses
import shlex
from pathlib import Path

import pytest

from ringcheck.fuzz.sweep import batches
from ringcheck.fuzz.sweep.sweeper import Sweeper, faults_by_kind
from ringcheck.fuzz.sweep.tally import Tally
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import Inconclusive, Run
from ringcheck.target.bench import Bench
from ringcheck_models.block import Event
from ringcheck_protocol.jobs import EngineState
from ringcheck_protocol.registers import EngineRegisters
from support.command_line import assert_refused, ringcheck
from support.npu import load_ring_scenario, npu_setup
from support.planted_bugs import planted_elf

SCENARIO = Path(__file__).parents[2] / "fixtures" / "all-in-flight.toml"
HEADING = 'format = "ringcheck-scenario"\nversion = 1\ntarget = "ring"\n'
KINDS = ["reset", "doorbell", "engine", "timer"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reference_target():
    return npu_setup()


def sweeper_of(scenario, *kinds):
    return Sweeper(reference_target(), scenario, faults_by_kind(load_platform("npu"), kinds))


def edited(old, new):
    text = SCENARIO.read_text()
    assert old in text
    Path("edited.toml").write_text(text.replace(old, new))
    return "edited.toml"


def test_everything_is_in_flight_at_once_in_the_swept_part():
    scenario, target = load_ring_scenario(SCENARIO), reference_target()
    rig, moments, interrupts = Bench(target), [], []
    machine = rig.machine

    def look(event):
        states = [machine.blocks[name].read(EngineRegisters.STATE) for name in ("dma0", "core0")]
        is_page_in_ending = (event.kind, event.source) == ("job_ended", "code_dma")
        if is_page_in_ending and states == [EngineState.BUSY] * 2:
            moments.append((machine.instructions, machine.now))
        if event.kind == "host_interrupt":
            interrupts.append(machine.now)

    machine.subscribe(Event, look)
    rig.play(scenario)
    instruction, cycle = moments[0]
    assert any(instruction in span for span in sweeper_of(scenario, "timer").spans("timer", None))
    # The wait ended at one of the later interrupts, and had begun even if that was the last.
    waited_cycles = rig.session.commands["waiter"].submission.result.cycles
    assert interrupts[-1] - waited_cycles < cycle
    assert sum(each > cycle for each in interrupts) == 4


def assert_passes_whole(stride, *options):
    ran = ringcheck("sweep", SCENARIO, "--stride", stride, "--json", *options)
    assert (ran.status, ran.json["status"]) == (0, "passed"), ran.out
    assert list(ran.json["kinds"]) == KINDS
    for kind in ran.json["kinds"].values():
        assert kind["points"] == (kind["last"] - kind["first"]) // stride + 1
        assert kind["last"] - kind["first"] > 10_000
    assert not Path("sweep-out").exists()


def test_the_reference_firmware_passes_a_sample_of_the_sweep():
    assert_passes_whole(211)


@pytest.mark.campaign
def test_the_reference_firmware_passes_at_every_instruction():
    assert_passes_whole(1, "--jobs", 2)


@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.campaign)])
def test_a_bark_while_the_trace_ring_moves_writes_to_one_ring_or_the_other(stride):
    Path("move.toml").write_text(
        HEADING
        + """steps = [
            { action = "trace", first_count = 500 },
            { action = "trace", entries = 8 },
            { action = "trace", entries = 0 },
        ]"""
    )
    ran = ringcheck("sweep", "move.toml", "--kind", "hang", "--from-step", 2, "--stride", stride)
    assert ran.status == 0, ran.out


def test_a_sweep_finds_a_race_that_a_plain_run_misses():
    Path("lost.elf").write_bytes(planted_elf("lost_interrupt"))
    assert ringcheck("run", "lost.elf", "--scenario", SCENARIO).status == 0
    sweep = ("sweep", SCENARIO, "--image", "lost.elf", "--kind", "engine", "--json")
    first = ringcheck(*sweep, "--stride", 1 << 30).json["kinds"]["engine"]["first"]
    alone, shared = (
        ringcheck(*sweep, "--range", f"{first + 100}:{first + 220}", "--jobs", jobs)
        for jobs in (1, 2)
    )
    assert alone.status == shared.status == 1
    assert alone.json["findings"] == shared.json["findings"]
    (finding,) = alone.json["findings"]
    assert (finding["requirement"], finding["hits"]) == ("SCHED-001", 3)
    assert "after = { event =" in Path(finding["scenario"]).read_text()
    repeated = ringcheck(*shlex.split(finding["repeat"])[1:], "--json")
    assert repeated.json["failure"]["instructions"] == finding["instructions"]
    assert ringcheck("run", "--scenario", finding["scenario"]).status == 0


def test_a_fault_comes_at_its_instruction_with_no_event_to_time_it_from():
    scenario = load_ring_scenario(SCENARIO)
    sweeper = sweeper_of(dataclasses.replace(scenario, steps=(Run(3000),)), "timer")
    (span,) = sweeper.spans("timer", None)
    assert len(span) > 40
    assert sweeper.try_points("timer", [*span[:20], *span[-20:]]).mishaps == []


def test_expectations_count_after_an_interrupt_but_not_after_a_reset():
    sweeper = sweeper_of(load_ring_scenario(SCENARIO), "reset", "timer")
    middle = sweeper.spans("reset", None)[-3][0]
    assert sweeper.try_points("reset", [middle]).mishaps == []
    sweeper.faults["timer"] = sweeper.faults["reset"]
    (mishap,) = sweeper.try_points("timer", [middle]).mishaps
    assert "wrong status" in mishap.failure.what


def test_a_hang_whose_victim_a_reset_took_may_strike_the_network():
    Path("hang.toml").write_text(
        HEADING
        + """steps = [
            { action = "context", name = "app" },
            { action = "buffer", name = "out", context = "app", size_bytes = 64 },
            { action = "queue", name = "work", context = "app" },
            { action = "fault", block = "dma0", fault = "hang" },
            { action = "submit", queue = "work", opcode = "FILL", fields = FILL },
            { action = "sample_network" },
        ]""".replace("= FILL", '= { destination = "out", row_bytes = 64 }')
    )
    sweeper = sweeper_of(load_ring_scenario("hang.toml"), "reset")
    first = next(filter(None, sweeper.spans("reset", None)))[0]
    assert sweeper.try_points("reset", [first]).mishaps == []


def test_a_point_that_leaves_a_step_unplayable_is_no_pass(monkeypatch):
    def play(step, session):
        if session.raw.epoch > 1:
            raise Inconclusive("it is gone")

    monkeypatch.setattr(Run, "play", play)
    path = edited('{ action = "wait" },', '{ action = "wait" }, { action = "run", cycles = 1 },')
    ran = ringcheck("sweep", path, "--kind", "reset", "--stride", 9000, "--json")
    assert (ran.status, ran.json["status"]) == (1, "inconclusive")
    assert ran.json["kinds"]["reset"]["untested"] == ran.json["points"] > 0
    assert "it is gone" in ran.json["doubts"][0]


def test_a_scenario_that_cannot_be_played_is_inconclusive():
    step = '{ action = "reset", recover = false }, { action = "corrupt_page", page = 999 },'
    ran = ringcheck("sweep", edited('{ action = "wait" },', step), "--kind", "timer", "--json")
    assert (ran.status, ran.json["status"], ran.json["points"]) == (1, "inconclusive", 0)


def test_a_scenario_that_fails_by_itself_is_not_swept():
    ran = ringcheck("sweep", edited('data = "01020304"', 'data = "ff"'), "--kind", "timer")
    assert ran.status == 1
    assert "with nothing injected" in ran.out


def test_ctrl_c_gives_the_summary_so_far(monkeypatch):
    def interrupted(tally, batch, results, add=Tally.add):
        add(tally, batch, results)
        raise KeyboardInterrupt

    monkeypatch.setattr(Tally, "add", interrupted)
    ran = ringcheck("sweep", SCENARIO, "--kind", "timer")
    assert ran.status == 130
    assert "of processor time" in ran.out
    assert f"INTERRUPTED  {batches.BATCH_POINTS} of" in ran.out


def test_a_stride_runs_on_across_steps():
    points = batches.chosen([range(10, 15), range(15, 16), range(30, 40)], range(11, 38), 3)
    assert [each for span in points for each in span] == [11, 14, 31, 34, 37]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--range", "5"], "FIRST:LAST"),
        (["--range", "1:9", "--kind", "timer"], "none of its instructions"),
        (["--from-step", "99", "--kind", "timer"], "has no step 99: its last is 17"),
        (["--out", SCENARIO / "below"], "is not a folder"),
    ],
)
def test_bad_options_are_refused(options, cause):
    assert_refused(ringcheck("sweep", SCENARIO, *options), cause)
