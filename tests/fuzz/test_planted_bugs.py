"""The planted bugs are fair ground truth: the sample misses each, and a monitor can see each."""

from dataclasses import replace

import pytest

from ringcheck.conformance.runner import ConformanceRun, Grade
from ringcheck.conformance.suite import Suite
from ringcheck.machine.image import load_image, parse_image
from ringcheck.scenario import Verdict
from ringcheck.targets.npu.target import Npu
from ringcheck_firmware import build
from ringcheck_firmware.reference import IMAGE_PATH
from support import object_cache
from support.firmware import built_elf, built_image
from support.npu import load_ring_scenario, npu_bench, npu_setup, sample_scenario
from support.planted_bugs import FOLDER, PLANTED, PlantedBug, planted_elf

LEVELS = ("", "-O2")
BROKEN_REQUIREMENTS = {
    "doorbell_past_ring": "RING-010",
    "failed_job_keeps_engine": "FAULT-001",
    "full_ring_looks_empty": "RING-007",
    "generation_survives_reset": "STAT-002",
    "job_outlives_queue_reset": "OBJ-010",
    "key_passes_to_next_context": "KEY-003",
    "key_survives_reset": "KEY-004",
    "last_channel_group": "ENG-001",
    "loop_count_read_again": "RING-013",
    "lost_interrupt": "SCHED-001",
    "mapping_outlives_context": "OBJ-002",
    "no_free_completion_slot": "RING-009",
    "offset_plus_size_wraps": "COMP-008",
    "page_without_fence_i": "CODE-004",
    "phase_before_body": "RING-015",
    "read_only_destination": "DMA-004",
    "sequence_wrap": "RING-008",
    "share_not_cleared": "OBJ-006",
    "shared_buffer_released_early": "OBJ-008",
    "signed_size_clamp": "CODE-001",
    "slot_reused_while_mapped": "CODE-004",
    "start_without_fence": "RING-015",
    "starved_job_times_out": "WDOG-003",
    "stride_times_rows_wraps": "DMA-005",
    "timer_feeds_watchdog": "WDOG-007",
    "unchecked_binding_count": "CALL-009",
    "unchecked_decoded_length": "DECODE-003",
    "unknown_opcode_skips_twice": "SCHED-001",
    "waiter_survives_reset": "FAULT-001",
    "wide_index_mask": "CANCEL-001",
    "zero_length_record": "SCHED-001",
}
"""What a monitor reports in each witness."""


def play(image, scenario):
    return npu_bench(image).play(scenario)


def witness(name):
    return load_ring_scenario(PLANTED[name].witness_path)


def test_each_bug_has_a_kind_of_its_own_and_a_witness():
    witnesses = {path.stem for path in (FOLDER / "witnesses").iterdir()}
    assert set(PLANTED) == witnesses == set(BROKEN_REQUIREMENTS)
    assert len({bug.kind for bug in PLANTED.values()}) == len(PLANTED) >= 27
    assert len({bug.area for bug in PLANTED.values()}) == 12


@pytest.mark.parametrize("name", PLANTED)
def test_every_edit_applies(name, tmp_path):
    folder = PLANTED[name].plant(tmp_path)
    assert PLANTED[name].edits
    for file, old, new in PLANTED[name].edits:
        assert old != new
        assert new in (folder / file).read_text()


@pytest.mark.parametrize("name", PLANTED)
def test_the_reference_passes_the_witness(name):
    outcome = play(load_image(IMAGE_PATH), witness(name))
    assert outcome.verdict is Verdict.PASSED, outcome.failure or outcome.doubts


@pytest.mark.campaign
def test_the_reference_passes_every_witness_at_o2():
    image = built_image(cflags="-O2")
    verdicts = {name: play(image, witness(name)).verdict for name in PLANTED}
    assert verdicts == dict.fromkeys(PLANTED, Verdict.PASSED)


@pytest.mark.parametrize(
    ("name", "cflags"),
    [
        pytest.param(name, cflags, marks=[pytest.mark.campaign] * bool(cflags))
        for name in PLANTED
        for cflags in LEVELS
    ],
)
def test_the_image_passes_the_sample_and_fails_its_witness(name, cflags):
    image = parse_image(planted_elf(name, cflags), f"{name}.elf")
    sample = play(image, sample_scenario())
    assert sample.verdict is Verdict.PASSED, sample.failure
    # The sanitizers would stop some before their monitor had its turn.
    failure = npu_bench(image, sanitize=False).play(witness(name)).failure
    assert failure is not None
    assert failure.requirement == BROKEN_REQUIREMENTS[name], failure


@pytest.mark.campaign
@pytest.mark.parametrize("name", PLANTED)
def test_the_conformance_suite_catches_it(name):
    rig = npu_setup(parse_image(planted_elf(name), f"{name}.elf"))
    findings = (
        finding for id_ in Suite(Npu).select([]) for finding in ConformanceRun(rig).results([id_])
    )
    assert any(finding.grade is Grade.FAILED for finding in findings)


@pytest.mark.campaign
def test_a_build_compiles_only_what_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(object_cache, "CACHE_FOLDER", tmp_path)
    built_elf.cache_clear()
    first = planted_elf("lost_interrupt")
    built_elf.cache_clear()
    subjects, run = [], build.Compiler.run

    def note(compiler, arguments, folder, subject):
        subjects.append(subject.name)
        run(compiler, arguments, folder, subject)

    monkeypatch.setattr(build.Compiler, "run", note)
    assert planted_elf("lost_interrupt") == first
    assert subjects == []

    header_edit = ("include/pager.h", "void pager_init(void);", "void pager_init(void);\n")
    monkeypatch.setitem(PLANTED, "header", PlantedBug("header", "", "", (header_edit,)))
    planted_elf("header")
    assert sorted(subjects) == ["link.ld", "main.c", "pager.c", "trap.c"]


@pytest.mark.parametrize(
    ("name", "requirement", "case"),
    [
        ("lost_interrupt", "SCHED-001", "doorbell_during_an_interrupt"),
        pytest.param(
            "waiter_survives_reset",
            "EPOCH-007",
            "old_waits_never_time_out",
            marks=pytest.mark.campaign,
        ),
    ],
)
def test_a_conformance_case_catches_it_without_monitors(name, requirement, case):
    rig = npu_setup(parse_image(planted_elf(name), f"{name}.elf"))
    rig = replace(rig, monitors=False)
    (finding,) = ConformanceRun(rig).results([requirement])
    assert (finding.grade, finding.breach.case.name) == (Grade.FAILED, case)
