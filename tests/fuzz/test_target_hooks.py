"""The optional hooks of `Target`, targets that are installed, and docs/targets.md."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ringcheck as public
from ringcheck.debug.gdb.memory import MemoryView
from ringcheck.debug.gdb.monitor import MonitorCommands
from ringcheck.target.bench import Bench
from support.command_line import assert_refused, ringcheck
from support.firmware import edit
from support.jobbox import CHIP, TARGET, run, shell
from support.manual import ROOT, fenced_blocks, play

FULL = (*CHIP, "--target", "jobbox_hooks.py:FullJobbox")
EXPECT = '{ action = "expect_output", data = "%s" },\n]'
NPU_MODULES = (
    *("ringcheck.targets", "ringcheck.convert", "ringcheck_firmware"),
    *(f"ringcheck_protocol.{name}" for name in ("commands", "constants", "control", "jobs")),
    *(f"ringcheck_protocol.{name}" for name in ("image", "mailbox", "registers", "rings")),
    *(f"ringcheck_models.{name}" for name in ("compute_core", "data_mover", "engine", "mailbox")),
)


def results(*options):
    ran = ringcheck("conform", "jobbox.elf", *options, "--json")
    return ran.status, {each["id"]: each["result"] for each in ran.json["results"]}


@pytest.mark.campaign
def test_the_guide_installs_a_target_that_needs_no_option(folder, monkeypatch):
    install, *lines = "".join(
        t for tag, t in fenced_blocks("targets.md") if tag == "sh"
    ).splitlines()
    assert install == "pip install ."
    assert {line.split()[1] for line in lines} >= {"run", "fuzz", "replay", "sweep", "conform"}
    assert "--target" not in "".join(lines)
    site = folder.parent / "site"
    shell(f'python -m pip install -q --no-build-isolation --no-index --target "{site}" .', folder)
    for source in folder.glob("*.py"):
        source.unlink()
    assert_refused(ringcheck("inspect", "jobs.toml"), "no installed target", "--target")
    monkeypatch.setenv("PYTHONPATH", str(site))
    printed = play(lines, folder)
    assert "FAILED DMA-RANGE" in printed
    assert "PASSED  10 requirements: 9 passed" in printed
    edit(folder, "chip.toml", 'target = "jobbox"', "")
    failing = "jobbox.elf --platform chip.toml --target jobbox --scenario fuzz-out/findings/*.toml"
    lines = [f"ringcheck run {failing} --bundle b.zip  # Fails", "ringcheck replay b.zip  # Fails"]
    assert "the recorded failure came again" in play(lines, folder)


def test_a_campaign_on_a_users_target_imports_nothing_of_the_npu(folder):
    script = (
        "import json, sys; from ringcheck.cli.main import execute\n"
        "status = execute(sys.argv[1:]); json.dump([status, *sys.modules], open('loaded', 'w'))"
    )
    words = ("fuzz", "jobbox.elf", *CHIP, *TARGET, "--seed=1", "--cases=300", "--report=r.html")
    subprocess.run([sys.executable, "-c", script, *words], check=True, timeout=120)
    status, *loaded = json.loads(Path("loaded").read_text())
    assert (status, "DMA-RANGE" in Path("r.html").read_text()) == (1, True)
    assert [name for name in loaded if name.startswith(NPU_MODULES)] == []


def test_the_released_target_and_devices_run_unchanged(folder):
    for name in ("jobbox.py", "devices.py"):
        shutil.copy(ROOT / "fixtures" / "programs-0.1.0" / name, folder)
    assert run().status == 0
    ran = ringcheck("fuzz", "jobbox.elf", *CHIP, *TARGET, "--seed=1", "--cases=300", "--json")
    assert [each["requirement"] for each in ran.json["findings"]] == ["DMA-RANGE"]


def test_a_known_wrong_value_of_the_example_hides_no_other(folder):
    campaign = ("fuzz", "jobbox.elf", *CHIP, *TARGET, "--seed=1", "--cases=60", "--json")
    edit(folder, "firmware.c", "value + byte", "value + byte + 1")
    shell("make", folder)
    assert ringcheck(*campaign, "--out=known").status == 1
    edit(folder, "firmware.c", "value ^ byte", "value | byte")
    shell("make -B", folder)
    found = ringcheck(*campaign, "--baseline=known").json["findings"]
    assert ["fold value XOR"] in [each["signature"]["fields"] for each in found]


def test_the_general_rules_have_cases_that_pass_only_what_they_checked(folder):
    status, grades = results(*CHIP, *TARGET)
    assert (status, grades.pop("RESET-WRITES"), set(grades.values())) == (0, "skipped", {"passed"})
    edit(folder, "jobbox.py", "    stack = range(0x2_0C00, 0x2_1000)\n", "")
    sys.modules.pop("jobbox")
    assert results(*CHIP, *TARGET)[1]["STACK"] == "skipped"


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("MAX_LENGTH_BYTES 256", "MAX_LENGTH_BYTES 512", "JOB-002"),
        ("default:\n        return RESULT_BAD_JOB", "default:\n        return 1", "JOB-RESULT"),
        ("MAILBOX->ready = 1;", "", "BOOT"),
    ],
)
def test_a_targets_own_cases_and_monitors_fail_broken_firmware(folder, old, new, broken):
    edit(folder, "firmware.c", old, new)
    shell("make -B", folder)
    status, grades = results(*FULL, "--bundle", "failure.zip")
    assert (status, [id_ for id_ in grades if grades[id_] == "failed"]) == (1, [broken])
    (again,) = ringcheck("replay", "failure.zip", *FULL[2:], "--json").json["results"]
    assert again["same_failure"]


def test_a_step_the_log_the_device_state_and_a_track_reach_the_reports(folder):
    edit(folder, "jobs.toml", "\n]", "\n" + EXPECT % "00")
    options = ("--scenario", "jobs.toml", "--bundle", "failure.zip", "--report", "r.html")
    ran = ringcheck("run", "jobbox.elf", *FULL, *options)
    assert (ran.status, "the output is wrong" in ran.out, "ready 1" in ran.out) == (1, True, True)
    assert "  output: fd fe" in ringcheck("inspect", "failure.zip").out
    assert '"name":"jobs"' in Path("r.html").read_text()


def test_a_sweep_leaves_out_what_a_reset_may_undo(folder):
    edit(folder, "jobs.toml", "\n]", "\n" + EXPECT % "fd fe")
    sweep = ("sweep", "jobs.toml", "--image", "jobbox.elf", "--kind=reset", "--stride=9", *FULL)
    assert ringcheck(*sweep).status == 0
    edit(folder, "jobbox_hooks.py", "def without_expectations", "def _unused")
    sys.modules.pop("jobbox_hooks")
    assert ringcheck(*sweep).status == 1


def test_a_finding_is_shrunk_by_the_targets_hook(folder):
    ran = ringcheck("fuzz", "jobbox.elf", *FULL, "--seed=1", "--cases=300", "--json")
    (step,) = ringcheck("inspect", ran.json["findings"][0]["scenario"], *FULL[2:], "--json").json[
        "steps"
    ]
    assert "to" not in step["fields"]


def test_a_python_caller_has_the_settings_of_the_command_line(folder):
    chip = {"platform": "chip.toml", "device_modules": ["devices.py"], "target": FULL[-1]}
    settings = public.Settings(image="jobbox.elf", **chip)
    with settings.open() as setup:
        result = setup.play(settings.load_scenario("jobs.toml"))
        bench = Bench(setup)
    assert result.counts["instructions"] == run("--json").json["instructions"]
    commands = MonitorCommands(None, bench, MemoryView(bench))
    assert commands.answer("output") + commands.answer("log") == [" ".join(["00"] * 16), "ready 0"]


def test_a_target_with_a_session_of_its_own_needs_no_messages(folder):
    (source,) = (text for tag, text in fenced_blocks("targets.md") if tag == "python")
    Path("own.py").write_text(source)
    own = (*CHIP, "--target", "own.py:Bare")
    try:
        ran = ringcheck("fuzz", "jobbox.elf", *own, "--cases=20", "--json")
        assert (ran.status, ran.json["commands"] >= 120) == (0, True)
        head = Path("jobs.toml").read_text().partition("steps")[0]
        Path("poke.toml").write_text(head + 'steps = [{ action = "poke" }]')
        assert ringcheck("sweep", "poke.toml", "--image=jobbox.elf", "--stride=99", *own).status < 2
        edit(folder, "firmware.c", "default:\n        return RESULT_BAD_JOB", "default:\n return 0")
        shell("make -B", folder)
        assert ringcheck("fuzz", "jobbox.elf", *own, "--cases=20").status == 1
        assert ringcheck("replay", "fuzz-out", *own[2:]).status == 1
    finally:
        sys.modules.pop("own", None)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def conformance_cases", "def conformance_case", 'did you mean "conformance_cases"'),
        (
            "@classmethod\n    def conformance_cases",
            "def conformance_cases",
            "must be a @classmethod",
        ),
        ('@case("JOB-001")', '@case("JOB-01")', 'did you mean "JOB-001"'),
        (
            "last_result[0]",
            "last_result[5]",
            "jobbox_hooks.py: line 38: unknown_opcode: IndexError",
        ),
        ("ExpectOutput)\n\n    def attach", "int)\n\n    def attach", "step_types: must list"),
        ("def attach_monitors(self, reporter):", "def attach_monitors(self):", "TypeError"),
    ],
)
def test_a_mistake_in_a_hook_is_the_users_to_fix(folder, old, new, cause):
    edit(folder, "jobbox_hooks.py", old, new)
    assert_refused(ringcheck("conform", "jobbox.elf", *FULL), "jobbox_hooks.py", cause)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (["jobbox = nowhere:Jobbox"], "installed target jobbox (nowhere:Jobbox): could not be"),
        (["jobbox = jobbox:JOB"], "is not a subclass of ringcheck.Target"),
        (["jobbox = ringcheck.targets.npu.target:Npu"], "unlike its entry point's"),
        (["jobbox = jobbox:Jobbox", "jobbox = jobbox_hooks:FullJobbox"], "is installed as both"),
    ],
)
def test_a_broken_installation_is_refused(folder, entries, cause):
    for number, entry in enumerate(entries):
        (package := folder / f"chip{number}-1.0.dist-info").mkdir()
        (package / "METADATA").write_text(f"Name: chip{number}\nVersion: 1.0\n")
        (package / "entry_points.txt").write_text(f"[ringcheck.targets]\n{entry}\n")
    command = [sys.executable, "-m", "ringcheck", "inspect", "jobs.toml"]
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (ran.returncode, cause in ran.stderr) == (2, True), ran.stderr


def play_with(folder, members, command="run"):
    """Jobbox with more members, and the outcome of a command on it."""
    body = "".join(f"    {line}\n" for line in members.splitlines())
    Path("more.py").write_text(
        "from dataclasses import dataclass\nfrom jobbox import *\nfrom ringcheck import *\n"
        "from ringcheck.scenario import Step, StepFailed\n"
        "from ringcheck_models.block import Event\n"
        f"class More(Jobbox):\n{body}"
    )
    words = {"run": ("--scenario", "jobs.toml", "--bundle=b.zip"), "fuzz": ("--cases=5",)}
    try:
        target = ("--target", "more.py:More", *words.get(command, ()))
        return ringcheck(command, "jobbox.elf", *CHIP, *target)
    finally:
        sys.modules.pop("more", None)


MONITOR = "def attach_monitors(self, reporter): reporter."
OPENING = "class Open(Step):\n  action = ''\n  def play(self, session): %s\nopening_step = Open()"
CASES = "@classmethod\ndef conformance_cases(cls): return [%s]"


@pytest.mark.parametrize(
    ("members", "command", "cause"),
    [
        (MONITOR + "listen(Event, lambda event: False)", "run", "may not return False"),
        (MONITOR + "listen(Event, lambda event: (yield))", "run", "would never run"),
        (MONITOR + "listen(Event, lambda event: event.nothing)", "run", "AttributeError"),
        (MONITOR + "listen('dma_started', print)", "run", "a subclass of Event"),
        (MONITOR + "check_at_end(lambda: CheckFailed('A', 1, 2))", "run", "a CheckFailed"),
        (OPENING % "return StepFailed('a', 1, 2)", "run", "may not return a StepFailed"),
        (OPENING % "yield", "run", "would never run"),
        (CASES % "case('BOOT')(lambda probe: False)", "conform", "may not return False"),
        (CASES % "case('BOOT')(lambda probe: (yield))", "conform", "would never run"),
        (CASES % "print", "conform", "must return a list of Case"),
        ("def firmware_log(self): return 'text'", "run", "must return a list of str"),
        ("def open_session(self): pass", "run", "must return one HostSession"),
        ("def case_generator(self): pass", "fuzz", "must return one CaseGenerator"),
        ("default_image = 'jobbox.elf'", "run", "must be a pathlib.Path"),
        (
            "@dataclass(frozen=True)\nclass Bad(Step):\n  action = 'a'\n  n: int = 0\n  play = id\n"
            "step_types = (Bad,)",
            "run",
            "Bad: n: must be declared",
        ),
    ],
)
def test_a_hook_whose_result_would_be_lost_is_refused(folder, members, command, cause):
    assert_refused(play_with(folder, members, command), "more.py", cause)


@pytest.mark.parametrize(
    ("failure", "state", "shown"),
    [
        ("StepFailed('a', 2, 1)", "{'ram': b'ab', 'load': 0.5}", "ram: 61 62"),
        ("CheckFailed('OWN', 2, 1)", "[1]", "state: [1]"),
        ("CheckFailed('OWN', 2, 1)", "1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_failed_step_has_a_bundle_whatever_the_device_state(folder, failure, state, shown):
    members = OPENING % f"raise {failure}" + f"\ndef dump_device_state(self): return {state}"
    assert play_with(folder, members).status == 1
    assert shown in ringcheck("inspect", "b.zip").out


def test_a_sessions_own_finish_keeps_the_monitors_last_checks(folder):
    members = (
        "def open_session(self):\n  session = super().open_session()\n"
        "  return type('Own', (type(session),), {'finish': lambda self: None})(self)\n"
        "def late(self): raise CheckFailed('LATE', 1, 2)\n" + MONITOR + "check_at_end(self.late)"
    )
    assert "FAILED LATE" in play_with(folder, members).out
