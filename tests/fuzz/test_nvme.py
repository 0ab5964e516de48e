"""examples/nvme, its planted bugs, and docs/rings.md."""

import shutil
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import tomli_w

import nvme_bugs
from ringcheck import Enqueue, host_action
from ringcheck.conformance.runner import ConformanceRun
from ringcheck.debug.gdb.memory import MemoryView
from ringcheck.debug.gdb.monitor import MonitorCommands
from ringcheck.fuzz.worker import Worker
from ringcheck.machine.machine import Machine
from ringcheck.scenario import Fault, MarkStart, Repeat, Scenario, Trigger
from ringcheck.target.bench import Bench
from ringcheck.target.commands.steps import Churn, HostAction
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.jobs import DmaJob, DmaOperation
from ringcheck_protocol.registers import EngineRegisters
from support.command_line import assert_refused, ringcheck
from support.firmware import edit
from support.manual import fenced_blocks, play

EXAMPLE = nvme_bugs.EXAMPLE
RULES = {
    "freed_handle": {"GRANT", "HANDLE"},
    "foreign_buffer": {"GRANT", "HANDLE"},
    "deleted_under_command": {"GRANT", "DEAD-QUEUE", "ONE-RESULT"},
    "abort_race": {"ONE-RESULT", "DEAD-QUEUE"},
    "overflow_at_16": {"OVERWRITE"},
    "late_phase": {"ONE-RESULT"},
    "double_fetch": {"READ-ONCE"},
    "phase_before_body": {"ORDER"},
    "unfenced_interrupt": {"ORDER"},
    "old_completion": {"DEAD-QUEUE"},
    "transfer_outlives_reset": {"RESET-WRITES", "DEAD-QUEUE"},
    "no_timeout": {"ONE-RESULT"},
    "hasty_watchdog": {"FALSE-ALARM"},
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return nvme_bugs.build(None, tmp_path_factory.mktemp("nvme"))


def first_failure(setup, cases):
    worker = Worker(setup, 1)
    corpus = worker.new_corpus(1)
    for _ in range(cases):
        steps = corpus.next_case(worker.runner.playable)
        if failure := worker.runner.run([*steps, *worker.ending]).failure:
            return failure
        corpus.consider(steps)
    return None


def test_the_description_is_short():
    lines = [(EXAMPLE / name).read_text().count("\n") for name in ("chip.toml", "nvme.py")]
    assert sum(lines) <= 150


def test_the_sound_build_is_clean(sound):
    assert first_failure(sound.load(), 150) is None


@pytest.mark.parametrize("name", RULES)
@pytest.mark.campaign
def test_a_bug_passes_the_sample_and_is_found(name, tmp_path):
    settings = nvme_bugs.build(name, tmp_path)
    setup = settings.load()
    assert setup.play(settings.load_scenario(EXAMPLE / "sample.toml")).verdict.value == "passed"
    assert first_failure(setup, 1000).requirement in RULES[name]


MAP = Enqueue("map", "q", "a", {"length": 8}, wait=True)
UNMAP = Enqueue("unmap", "q", fields={"buffer": "a"}, wait=True)


@pytest.mark.parametrize(
    ("old", "new", "steps", "rule", "field"),
    [
        ("buffer->is_live && buffer", "buffer", [MAP, UNMAP, UNMAP], "HANDLE", "buffer freed"),
        (
            "buffer->owner == queue ?",
            "queue ?",
            [MAP, Enqueue("unmap", "other", fields={"buffer": "a"})],
            "HANDLE",
            "buffer foreign",
        ),
        (
            "buffer->handle == handle && ",
            "",
            [MAP, Enqueue("unmap", "q", fields={"buffer": "a+256"})],
            "HANDLE",
            "buffer forged",
        ),
        (
            "buffer->is_live && buffer->handle == handle && buffer->owner == queue ?",
            "queue && buffer->handle == handle ?",
            [MAP, HostAction("reset"), UNMAP],
            "HANDLE",
            "buffer from before a reset",
        ),
        (
            "command->length < 1 || ",
            "",
            [Enqueue("map", fields={"length": 0})],
            "REFUSAL",
            "map length",
        ),
        (
            "(++serial & 0xfffff)",
            "serial",
            [MAP, UNMAP, Enqueue("map", "q", wait=True), UNMAP],
            "HANDLE",
            "buffer reissued",
        ),
        (
            "++serial & 0xfffff",
            "++serial & 0xff",
            [Churn("unmap", 260)],
            "HANDLE",
            "buffer reissued",
        ),
        (
            "buffer->handle = new_handle(slot);",
            "buffer->handle = 0;",
            [MAP, Enqueue("map", "q")],
            "HANDLE",
            "buffer issued twice",
        ),
        ("<= OP_ABORT", "< OP_ABORT", [Enqueue("abort")], "REFUSAL", "valid abort"),
        (
            "buffer->is_live = false;",
            "buffer->is_live = !*(volatile int *)buffer->address;",
            [MAP, UNMAP],
            "GRANT",
            "the controller loads",
        ),
        ("submits > MAX_SUBMIT", "submits >= MAX_SUBMIT", [MAP], "PROGRESS", "create_queue"),
        (
            "buffer->is_live = false;",
            "buffer->is_live = false; *(volatile int *)buffer->address = 1;",
            [MAP, UNMAP],
            "GRANT",
            "the controller stores to",
        ),
    ],
)
def test_each_rule_names_what_is_wrong(sound, tmp_path, monkeypatch, old, new, steps, rule, field):
    monkeypatch.setitem(nvme_bugs.BUGS, "own", {"old": old, "new": new})
    scenario = Scenario("nvme", tuple(steps))
    assert sound.load().play(scenario).failure is None
    failure = nvme_bugs.build("own", tmp_path).load().play(scenario).failure
    assert (failure.requirement, *failure.signature.fields) == (rule, field)


def test_gdb_lists_the_commands_in_flight(sound):
    bench = Bench(sound.load())
    bench.begin().play([Enqueue("copy", "io")])
    *_, queue, command = MonitorCommands(None, bench, MemoryView(bench)).answer("queues")
    assert (queue.split(":")[0], command.split()[0]) == ("io", "copy")


def test_resets_that_are_injected_one_after_another_are_not_the_firmwares_fault(sound):
    reset = Fault("warm_reset", "control", after=Trigger("cpu_restart", delay_cycles=4))
    steps = (MarkStart(), reset, Repeat(70), HostAction("reset"))
    assert sound.load().play(Scenario("nvme", steps)).failure is None


def test_the_guide_leads_to_a_finding(tmp_path):
    *first, rest, regression = (text for tag, text in fenced_blocks("rings.md") if tag == "sh")
    printed = play("".join(first).splitlines(), tmp_path)
    assert "PASSED  17 requirements: 15 passed" in printed
    assert "FAILED GRANT" in printed
    drafted = (tmp_path / "draft" / "target.py").read_text()
    assert '"copy": Command(c.copy, opcode=c.OP_COPY),' in drafted
    blocks = dict(reversed(fenced_blocks("rings.md")))
    platform = tomllib.loads((tmp_path / "draft" / "chip.toml").read_text())
    for table, entries in tomllib.loads(blocks["toml"]).items():
        platform[table] |= entries
    (tmp_path / "draft" / "chip.toml").write_text(tomli_w.dumps(platform))
    (tmp_path / "draft" / "target.py").write_text(blocks["python"])
    assert "FAILED REFUSAL" in play(rest.splitlines(), tmp_path)
    assert " passed, 0 failed" in play(regression.splitlines(), tmp_path)


def test_a_sweep_takes_any_fault(sound, tmp_path):
    def sweep(settings, fault):
        chip = ("--platform", settings.platform, "--target", settings.target, "--stride=199")
        words = ("--image", settings.image, *chip, "--out", tmp_path / "out", "--fault", fault)
        return ringcheck("sweep", EXAMPLE / "sample.toml", *words)

    assert sweep(sound, "dma:hang").status == 0
    assert sweep(nvme_bugs.build("no_timeout", tmp_path), "DMA:hang").status == 1
    assert_refused(sweep(sound, "dma:hung"), 'did you mean "dma:hang"')


@pytest.mark.parametrize(
    ("file", "old", "new", "causes"),
    [
        ("nvme.py", "c.OP_COPY", "c.OP_COPI", ["nvme.py: line", 'did you mean "OP_COPY"']),
        ("nvme.py", '"victim"', '"victm"', ["nvme.py: line", 'did you mean "victim"']),
        ("nvme.py", 'phase="phase"', 'phase="fase"', ["nvme.py: line", 'did you mean "phase"']),
        ("nvme.py", "registers.READY", "registers.REDY", ["nvme.py: line", 'mean "READY"']),
        ("nvme.py", 'fields["submit_address"]', 'fields["submit"]', ["nvme.py: line", "submit"]),
        ("nvme.py", "makes=buffer,", "", ["none can make the first buffer"]),
        ("nvme.py", "on=queue,\n        makes=", "makes=", ["map makes a buffer", "its queue"]),
        ("nvme.py", "fault_statuses", "fault_status", ['did you mean "fault_statuses"']),
        ("nvme.h", "uint16_t victim;", "uint16 victim;", ["nvme.h:", "unknown type name"]),
        ("chip.toml", '"EXPIRED"', '"EXPIRD"', ["blocks.watchdog", 'did you mean "EXPIRED"']),
        ("chip.toml", 'stop = "STOP"', "", ["blocks.dma", "stop: is missing"]),
        ("chip.toml", "blocks.dma]", "blocks.dmac]", ["no peripheral", 'did you mean "dma"']),
        ("nvme.svd", "</device>", "", ["nvme.svd: is not valid", "line"]),
    ],
)
def test_a_mistake_is_refused_before_any_case(sound, tmp_path, monkeypatch, file, old, new, causes):
    folder = Path(shutil.copytree(EXAMPLE, tmp_path / "copy"))
    edit(folder, file, old, new)
    monkeypatch.chdir(folder)
    monkeypatch.delitem(sys.modules, "nvme", raising=False)
    chip = ("--platform", "chip.toml", "--target", "nvme.py:Nvme")
    assert_refused(ringcheck("fuzz", sound.image, *chip, "--cases=1"), *causes)


def test_a_report_has_a_track_for_each_queue(sound, tmp_path):
    chip = ("--platform", sound.platform, "--target", sound.target, "--report", tmp_path / "r.html")
    assert ringcheck("run", sound.image, *chip, "--scenario", EXAMPLE / "sample.toml").status == 0
    page = (tmp_path / "r.html").read_text()
    assert ('"name":"io"' in page, "copy 4: status 0" in page) == (True, True)


def test_the_pytest_fixture_fails_a_test_at_the_end_of_its_run(sound, pytester):
    pytester.makepyfile("""
        from ringcheck import Enqueue
        def test_long_copy(ringcheck_probe):
            ringcheck_probe.play(Enqueue("copy", fields={"length": 4096}))
    """)
    chip = (f"--ringcheck-platform={sound.platform}", f"--ringcheck-target={sound.target}")
    pytester.runpytest_inprocess(*chip, f"--ringcheck-image={sound.image}").assert_outcomes(
        passed=1
    )
    hasty = nvme_bugs.build("hasty_watchdog", pytester.path).image
    ran = pytester.runpytest_inprocess(*chip, f"--ringcheck-image={hasty}")
    ran.assert_outcomes(failed=1)
    ran.stdout.fnmatch_lines(["*FAILED FALSE-ALARM*"])


def test_a_scenario_can_expect_a_negative_status(sound, tmp_path):
    (path := tmp_path / "a.toml").write_text((EXAMPLE / "sample.toml").read_text())
    edit(tmp_path, "a.toml", "count = 2, expect = 0", "expect = -22")
    assert sound.load_scenario(path).steps[3].expect == -22


def test_an_expectation_that_a_reset_drops_is_no_pass(sound):
    steps = (Enqueue("copy", expect=0), HostAction("reset"))
    assert sound.load().play(Scenario("nvme", steps)).verdict.value == "inconclusive"


def test_set_up_and_host_actions_can_wait_and_allocate(sound):
    class Patient(sound.load().target):
        def start(self):
            self.wait_until(self.is_ready)
            self.seen = (*getattr(self, "seen", ()), (self.is_ready(), self.allocate(100)))

        @host_action
        def ponder(self):
            self.wait_until(lambda: False, "a miracle")

    bench = Bench(replace(sound, target=Patient).load())
    result = bench.play(Scenario("nvme", (MAP, HostAction("reset"), MAP, HostAction("ponder"))))
    assert bench.target.seen == ((True, 0x800F_FF80), (True, 0x800F_FF00))
    assert (result.failure.step, result.failure.expected) == (4, "a miracle within 50,000 cycles")


class Board:
    """It shows no bus traffic, and keeps its state from one case to the next."""

    def __init__(self, setup):
        chip = self._chip = Machine(setup.platform)
        chip.load(setup.image)
        self.read, self.write = chip.read, chip.write
        self.read_register, self.write_register = chip.read_register, chip.write_register

    @property
    def now(self):
        return self._chip.now

    def wait_for_interrupt(self, max_cycles):
        self._chip.run(max_cycles, until_host_interrupt=True)
        return self._chip.host_interrupt


@pytest.mark.parametrize(
    ("bug", "failed"), [(None, set()), ("late_phase", {"ONE-RESULT"}), ("freed_handle", {"HANDLE"})]
)
def test_conformance_on_a_board(sound, tmp_path, bug, failed):
    setup = (nvme_bugs.build(bug, tmp_path) if bug else sound).load()
    run = ConformanceRun(replace(setup, board=Board(setup)))
    grades = {each.requirement.id: each.grade.value for each in run.results(run.suite.select([]))}
    assert {id_ for id_, grade in grades.items() if grade == "failed"} == failed
    assert grades["GRANT"] == grades["READ-ONCE"] == "skipped"
    assert bug or grades["HANDLE"] == grades["ONE-RESULT"] == grades["REFUSAL"] == "passed"


def test_an_unknown_host_action_is_refused_before_any_step(sound):
    lines = []
    with pytest.raises(InputError, match=r'steps\[2\]\.name: no host action is "rest"'):
        sound.load().play(Scenario("nvme", (MAP, HostAction("rest"))), lines.append)
    assert not lines


def test_a_watchdog_can_restart_the_controller(sound, tmp_path):
    folder = Path(shutil.copytree(EXAMPLE, tmp_path / "copy"))
    edit(folder, "chip.toml", 'load = "LOAD"', 'load = "LOAD"\nrestarts = true')
    setup = replace(sound, platform=folder / "chip.toml").load()
    result = setup.play(Scenario("nvme", (MAP, Fault("hang", "dma"), Enqueue("copy", "q"))))
    assert "A reset dropped the commands in flight: 1." in result.account
    steps = (MAP, Fault("hang", "dma"), Enqueue("copy", "q", wait=True), MAP)
    assert setup.play(Scenario("nvme", steps)).failure is None  # READY does not outlast it.
    hasty = replace(nvme_bugs.build("hasty_watchdog", tmp_path), platform=folder / "chip.toml")
    long_copy = Scenario("nvme", (Enqueue("copy", fields={"length": 4096}),))
    assert hasty.load().play(long_copy).failure.requirement == "RESET-CAUSE"


def test_the_built_in_data_mover_needs_a_grant_too(sound, tmp_path):
    folder = Path(shutil.copytree(EXAMPLE, tmp_path / "copy"))
    block = 'type = "data_mover"\nbase = 0x5000_0000\njob_memory = "sram"\nwrites = ["shared"]'
    edit(folder, "chip.toml", "[blocks.dma]", f"[blocks.mover]\n{block}\n[blocks.dma]")
    job = DmaJob(operation=DmaOperation.FILL, destination_address=0x8008_0000, row_bytes=4, rows=1)

    class Mover(sound.load().target):
        @host_action
        def fill(self):
            self.chip.write(0x2_1000, job.pack())
            self.chip.write_register(0x5000_0000 + EngineRegisters.START, 0x2_1000)

    setup = replace(sound, platform=folder / "chip.toml", target=Mover).load()
    failure = setup.play(Scenario("nvme", (HostAction("fill"),))).failure
    assert (failure.requirement, failure.observed) == (
        "GRANT",
        "DMA writes 0x80080000 to 0x80080004",
    )
