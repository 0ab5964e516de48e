"""The whole suite, unchanged, on every firmware that meets the specification."""

import subprocess
from pathlib import Path

import pytest

from ringcheck.targets.npu.requirements import requirements
from support.command_line import ringcheck
from support.firmware import GCC, built_elf, needs_gcc, platform_file
from support.minimal_firmware import minimal_elf

BOARD = Path(__file__).parents[2] / "fixtures" / "process_transport.py"

# Shares by weight, and to the highest index in a tie, where the reference has strict priorities.
WEIGHTED_SCHEDULING = (
    (
        "resident/scheduler.c",
        "return level << 16 | queue->passed_over;",
        "return queue->passed_over * (queue->priority + 1u) << 3 | queue->index;",
    ),
)


def conform(tmp_path, elf, *options):
    (tmp_path / "fw.elf").write_bytes(elf)
    ran = ringcheck("conform", tmp_path / "fw.elf", "--json", *options)
    return ran.json


def not_passed(report):
    return {
        entry["id"]: entry["failure"] or entry["reason"]
        for entry in report["results"]
        if entry["result"] != "passed" or entry["reason"]
    }


def test_the_reference_passes_every_case_and_runs_most_lines(tmp_path):
    report = ringcheck("conform", "--json", "--coverage", tmp_path / "lines.info").json
    assert not_passed(report) == {}
    assert report["passed"] == report["requirements"] >= 80
    assert report["lines_run"] >= 0.95 * report["lines"]
    rows = (tmp_path / "lines.info").read_text().splitlines()
    assert all(Path(row[3:]).is_file() for row in rows if row.startswith("SF:"))
    assert sum(row.startswith("DA:") and row.endswith(",1") for row in rows) == report["lines_run"]


def test_the_minimal_firmware_passes_the_core_profile(tmp_path):
    report = conform(tmp_path, minimal_elf())
    assert (report["failed"], report["untested"]) == (0, 0), not_passed(report)
    skipped = {entry["id"] for entry in report["results"] if entry["result"] == "skipped"}
    # These are about pages and about offered features, and it has neither.
    unreachable = {"CODE-005", "CODE-006", "CMD-004"}
    assert {id_ for id_ in skipped if not requirements()[id_].feature} == unreachable


@pytest.mark.campaign
@pytest.mark.parametrize(
    ("edits", "cc", "cflags", "itcm"),
    [
        pytest.param((), None, "-O0", "32K", id="O0"),
        pytest.param((), None, "-O2", "16K", id="O2"),
        pytest.param((), GCC, "", "16K", id="gcc", marks=needs_gcc),
        pytest.param(WEIGHTED_SCHEDULING, None, "", "16K", id="weighted"),
    ],
)
def test_another_build_passes(tmp_path, edits, cc, cflags, itcm):
    chip = platform_file(tmp_path, f'[memories.itcm]\nsize = "{itcm}"')
    report = conform(tmp_path, built_elf(*edits, cc=cc, cflags=cflags), "--platform", chip)
    assert not_passed(report) == {}


@pytest.mark.campaign
@needs_gcc
def test_a_stripped_image_passes(tmp_path):
    path = tmp_path / "stripped.elf"
    path.write_bytes(built_elf())
    subprocess.run([GCC.replace("gcc", "strip"), path], check=True, timeout=60)
    assert b"scheduler_step" not in path.read_bytes()
    assert not_passed(conform(tmp_path, path.read_bytes())) == {}


@pytest.mark.campaign
@pytest.mark.parametrize(("name", "least_passed"), [("Board", 90), ("BoardWithFaults", 105)])
def test_the_reference_passes_in_another_process(name, least_passed):
    report = ringcheck("conform", "--json", "--transport", f"{BOARD}:{name}").json
    assert (report["failed"], report["warnings"], report["untested"]) == (0, 0, 0), not_passed(
        report
    )
    assert report["passed"] >= least_passed
