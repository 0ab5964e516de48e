"""`explain`, and the suspects that `fuzz` and `replay` show."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from ringcheck.cli import explain as command
from ringcheck.debug.explain import explanation, trials
from ringcheck.debug.explain.explanation import BRIEF, THOROUGH, BriefSearch, explain_failure
from ringcheck.debug.explain.suspects import NO_SYMBOLS
from ringcheck.machine.image import load_image, parse_image
from ringcheck.machine.platform import load_platform
from ringcheck.target.bench import Setup
from ringcheck.target.hostless.session import NoHost
from support.bundles import SAMPLE, edited_sample
from support.campaigns import FINDING, broken_image, seed_with_failing_case
from support.command_line import assert_refused, ringcheck
from support.firmware import needs_gcc
from support.jobbox import CHIP, TARGET
from support.npu import load_ring_scenario, npu_setup
from support.planted_bugs import PLANTED, planted_elf
from support.virt import NO_STEPS, assemble

WRAPPING_COPY = """
format = "ringcheck-scenario"
version = 1
target = "jobbox"
steps = [{ action = "send", message = "copy", fields = { source = 65535, to = 0, length = 8 } }]
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "THOROUGH", replace(THOROUGH, variants=20, unrelated_cases=4))


def test_a_message_targets_bug_is_named_with_a_line_and_why(folder):
    Path("wrap.toml").write_text(WRAPPING_COPY)
    ran = ringcheck("explain", "wrap.toml", "--image", "jobbox.elf", *CHIP, *TARGET, "--json")
    assert (ran.status, ran.json["status"], ran.json["notes"]) == (1, "failed", [])
    suspect = ran.json["suspects"][0]
    assert suspect["function"] == "fits"
    assert " end " in Path(suspect["file"]).read_text().splitlines()[suspect["line"] - 1]
    assert suspect["reason"].startswith("it made a sum that wrapped at 16 bits in ")
    assert any("the run passes if" in each["reason"] for each in ran.json["suspects"])
    assert min(ran.json["failing_runs"], ran.json["passing_runs"]) > 1


def test_a_condition_that_is_polled_is_cured_by_a_lasting_change():
    name = "no_free_completion_slot"
    setup = npu_setup(parse_image(planted_elf(name), "fw.elf"))
    scenario = load_ring_scenario(PLANTED[name].witness_path)
    effort = replace(THOROUGH, variants=8, unrelated_cases=0, interventions=40)
    found = explain_failure(setup, scenario, setup.play(scenario).failure, effort, 3)
    reasons = {each.function: each.reason for each in found.suspects}
    assert " each time" in reasons["is_completion_ring_full"]


def test_fuzz_and_replay_show_the_same_suspects_in_every_report():
    seed_with_failing_case()
    reports = ("--sarif", "f.sarif", "--report", "f.html")
    fuzzed = ringcheck("fuzz", broken_image("."), "--cases", 1, "--seed", 1, *reports)
    (finding,) = Path("fuzz-out/findings").glob("*.toml")
    ran = ringcheck("replay", finding, "--json", "--report", "r.html")
    suspects = ran.json["results"][0]["suspects"]
    assert len(suspects) == 3
    (result,) = json.loads(Path("f.sarif").read_text())["runs"][0]["results"]
    lines = [each["physicalLocation"]["region"]["startLine"] for each in result["relatedLocations"]]
    assert lines == [each["line"] for each in suspects]
    for text in (fuzzed.out, Path("f.html").read_text(), Path("r.html").read_text()):
        assert all(each["reason"] in text for each in suspects)


def test_a_bundle_with_no_symbols_gives_addresses_and_says_so(monkeypatch):
    monkeypatch.setattr(command, "THOROUGH", BRIEF)
    ran = ringcheck("explain", SAMPLE)
    assert "1. pc 0x" in ran.out
    assert NO_SYMBOLS in ran.out


def test_a_pass_has_nothing_to_explain():
    ran = ringcheck("explain", FINDING, "--image", npu_setup().image.name, "--json")
    assert (ran.status, ran.json["status"], ran.json["suspects"]) == (0, "passed", [])


def test_what_cannot_be_explained_is_refused():
    assert_refused(ringcheck("explain", "."), "is a folder")
    assert_refused(ringcheck("explain", "absent.toml"), "absent.toml")
    assert_refused(ringcheck("explain", npu_setup().image.name), "explain FINDING --image")
    case = edited_sample(run=None, conform={"only": ["CMD-009"], "stimulus": None})
    assert_refused(ringcheck("explain", case), "conformance case")
    absent = {"device_modules": [], "target": None, "rtl": None, "transport": None}
    used_files = edited_sample(absent=absent | {"host_folder": "mine"})
    assert_refused(ringcheck("explain", used_files), "could damage")


LONG_AND_WRONG = """
    li s0, 5000
1:  addi s0, s0, -1
    bnez s0, 1b
    call corrupt
    call bystander
    li a0, 0x80001000
    lw a0, 4(a0)
    exit_with a0
corrupt:
    li a1, 0x80001004
    li a2, 7
    sb a2, 0(a1)
    ret
bystander:
    li a3, 0x80001000
    .rept 70
    sb zero, 5(a3)
    .endr
    ret
"""


@pytest.fixture
def hostless(tmp_path):
    setup = Setup(NoHost, load_image(assemble(tmp_path, LONG_AND_WRONG)), load_platform("virt"))
    return setup, NO_STEPS, setup.play(NO_STEPS).failure


@needs_gcc
def test_a_value_is_followed_through_memory_at_the_end_of_a_long_run(hostless, monkeypatch):
    monkeypatch.setattr(trials, "MAX_TRACED_INSTRUCTIONS", 200)
    found = explain_failure(*hostless, replace(THOROUGH, interventions=0), 5)
    reasons = {each.function: each.reason for each in found.suspects}
    assert "depends on its value" in reasons["corrupt"]
    assert "only the last" in found.notes[-1]


@needs_gcc
def test_the_brief_search_is_bounded_and_leaves_a_host_folder_alone(hostless, monkeypatch):
    monkeypatch.setattr(explanation, "MAX_BRIEF_SEARCHES", 1)
    (setup, *rest), search = hostless, BriefSearch()
    assert not search.suspects(replace(setup, host_folder="."), *rest)
    assert search.suspects(*hostless)
    assert not search.suspects(*hostless)
    hurried = explain_failure(*hostless, replace(THOROUGH, max_seconds=0), 5)
    assert (hurried.interventions, "time ran short" in hurried.notes[-1]) == (0, True)
