"""`ringcheck conform`: its options, its reports, and what it says of broken firmware."""

import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ringcheck.conformance.case import case
from ringcheck.conformance.runner import ConformanceRun
from ringcheck.conformance.suite import Suite
from ringcheck.targets.npu.target import Npu
from support.command_line import assert_refused, ringcheck
from support.firmware import built_elf

BOARD = Path(__file__).parents[2] / "fixtures" / "process_transport.py"
IGNORES_TOKEN_WRAP = (
    "resident/scheduler.c",
    "has_reached(work->token_value, token_values[work->token])",
    "work->token_value >= token_values[work->token]",
)
IGNORES_PRIORITY = ("resident/scheduler.c", ": queue->priority;", ": 3u - queue->priority;")
NO_FENCE = ("resident/engine.c", "    cpu_fence();\n", "")
NEVER_BOOTS = ("resident/main.c", "watchdog_arm();", 'log_line("x"); for (;;) {}')


@pytest.fixture
def image(tmp_path):
    def write(*edits):
        path = tmp_path / "my <fw>.elf"
        path.write_bytes(built_elf(*edits))
        return path

    return write


def test_every_device_requirement_has_a_case():
    cases = Suite(Npu).cases
    assert len(cases) >= 80
    assert [id_ for id_ in cases if not cases[id_]] == []


def test_only_takes_ids_areas_and_patterns_in_any_case():
    listed = ringcheck("conform", "--list", "--json", "--only", "epoch-004, count", "--only=DMA-*6")
    ids = [entry["id"] for entry in listed.json["results"]]
    assert ids == ["DMA-006", "COUNT-001", "COUNT-002", "EPOCH-004"]
    assert "Make a token" in ringcheck("conform", "--list", "--only", "EPOCH-004").out


@pytest.mark.parametrize(
    ("only", "cause"), [("EPOCH-04", "EPOCH-004"), ("HOST-001", "duty of the host"), ("", '""')]
)
def test_an_unknown_requirement_is_refused(only, cause):
    assert_refused(ringcheck("conform", "--only", only), cause)


def test_a_failure_is_explained_repeats_and_is_saved(image, tmp_path):
    path, junit, out = image(IGNORES_TOKEN_WRAP), tmp_path / "junit.xml", tmp_path / "out"
    ran = ringcheck("conform", path, "--only", "TOKEN-004,CMD-009", "--junit", junit, "--out", out)
    assert ran.status == 1
    report = ran.out[ran.out.index("FAILED TOKEN-004  Token values compare rightly") :]
    rows = {line[2:10].strip(): line[12:] for line in report.split("\n\n")[0].split("\n")[1:]}
    assert {"stimulus", "expected", "observed", "firmware", "repeat"} <= set(rows)
    assert report.split("\n\n")[0] in ringcheck(*shlex.split(rows["repeat"])[1:]).out

    cases = {each.get("name"): each for each in ElementTree.parse(junit).iter("testcase")}
    assert rows["observed"] in cases["TOKEN-004"].find("failure").text
    assert len(cases["CMD-009"]) == 0
    assert ringcheck("run", path, "--scenario", out / "TOKEN-004.toml").status == 1
    assert ringcheck("run", "--scenario", out / "TOKEN-004.toml").status == 0


def test_a_monitors_objection_fails_its_own_requirement_only(image):
    report = ringcheck("conform", image(NO_FENCE), "--only", "DMA-002", "--json").json
    results = {entry["id"]: entry["result"] for entry in report["results"]}
    assert results == {"RING-015": "failed", "DMA-002": "passed"}


def test_a_missed_should_is_a_warning(image):
    ran = ringcheck("conform", image(IGNORES_PRIORITY), "--only", "SCHED-004", "--json")
    assert (ran.status, ran.json["warnings"], ran.json["failed"]) == (0, 1, 0)


def test_an_image_that_never_answers_fails_once(image):
    ran = ringcheck("conform", image(NEVER_BOOTS), "--json")
    failed = [entry["id"] for entry in ran.json["results"] if entry["result"] == "failed"]
    assert (ran.status, len(failed), ran.json["passed"]) == (1, 1, 0)
    assert ran.json["untested"] == ran.json["requirements"] - 1


def test_a_board_passes_what_it_can_show_and_skips_the_rest():
    only = "EPOCH-004,RING-015,FAULT-005"
    for name, injected in (("Board", "skipped"), ("BoardWithFaults", "passed")):
        ran = ringcheck("conform", "--transport", f"{BOARD}:{name}", "--only", only, "--json")
        results = {entry["id"]: entry["result"] for entry in ran.json["results"]}
        assert results == {"EPOCH-004": "passed", "RING-015": "skipped", "FAULT-005": injected}
        assert ran.status == 0


def test_a_board_shows_a_broken_requirement(image):
    arguments = ("--transport", f"{BOARD}:Board", "--only", "TOKEN-004")
    assert "FAILED TOKEN-004" in ringcheck("conform", image(IGNORES_TOKEN_WRAP), *arguments).out


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ("def __init__(self): raise OSError('no cable')", "opening it failed: OSError: no cable"),
        ("def read(self, address, length_bytes): return b''", "gave no"),
        ("def read_register(self, address): pass", "gave no integer"),
        ("def write(self, address, data): raise TimeoutError", "write failed: TimeoutError"),
        ("def wait_for_interrupt(self, max_cycles): pass", "now stood still"),
        ("def injects(self, block, fault, amount): pass", 'did you mean "inject"'),
        ("async def write(self, address, data): pass", "is a generator or coroutine"),
        ("def write_register(self, address, value): return False", "may not return False"),
        ("oops(", "could not be imported: SyntaxError"),
    ],
)
def test_a_faulty_transport_is_bad_input(tmp_path, member, cause):
    path = tmp_path / "my link.py"
    board = BOARD.read_text().replace("__file__", repr(str(BOARD)))
    path.write_text(f"{board}\nclass Link(Board):\n    {member}\n")
    assert_refused(ringcheck("conform", "--transport", f"{path}:Link", "--only", "CMD-009"), cause)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("board", "is not MODULE:NAME"),
        ("no_such_module:Board", "No module named"),
        (f"{BOARD}:Bored", "defines no Bored"),
        ("builtins:object", "has no now, read"),
    ],
)
def test_a_transport_that_cannot_be_found_is_refused(reference, cause):
    assert_refused(ringcheck("conform", "--transport", reference), cause)


@pytest.mark.parametrize("option", ["--junit", "--out"])
def test_a_bad_output_is_refused_before_the_cases(tmp_path, monkeypatch, option):
    monkeypatch.delattr(ConformanceRun, "results")
    (tmp_path / "file").touch()
    assert_refused(ringcheck("conform", option, tmp_path / "file" / "below"), "below: cannot")


def test_a_failed_preparation_says_what_it_expected(monkeypatch):
    @case("CMD-009")
    def unprepared(probe):
        """Nothing."""
        with probe.preparing():
            probe.fail("a NOP: OK", "STALE_EPOCH")

    others = len(Suite(Npu).select([])) - 1
    monkeypatch.setattr(Npu, "conformance_cases", lambda: [unprepared])
    assert ringcheck("conform", "--only", "CMD-009").out.splitlines()[1:] == [
        "  unchecked CMD-009: its case could not be set up: expected a NOP: OK, not STALE_EPOCH",
        f"  unchecked {others} requirements: --only leaves them out",
        "INCONCLUSIVE  1 requirement: 0 passed, 0 failed, 0 warnings, 0 skipped, 1 untested",
    ]
