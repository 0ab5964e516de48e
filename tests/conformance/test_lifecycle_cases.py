"""The cases of BOOT, MBOX, OBJ, RING, STAT, EPOCH and CODE can fail, with no monitor's help."""

from dataclasses import replace

import pytest

from ringcheck.conformance.runner import ConformanceRun, Grade
from support.firmware import built_image
from support.npu import npu_setup

# These do not hide one another, so they share one build. Each has its edit and what is observed.
BREAKS = {
    "BOOT-002": (("paged/boot.c", "status->stale_doorbells = 0;", ""), "1"),
    "MBOX-002": (("paged/mailbox/dispatch.c", "message.sequence == reply->sequence", "0"), "42 00"),
    "MBOX-003": (
        ("paged/mailbox/buffer.c", "map->length_bytes - 1 >", "map->length_bytes >"),
        "OUT_OF_RANGE",
    ),
    "OBJ-003": (("resident/object.c", "generation++;", "generation ^= 1;"), "2 creations ago"),
    "OBJ-006": (("paged/mailbox/context.c", "words[7] = 0;", ""), "a5 a5 a5 a5 00"),
    "OBJ-010": (("paged/mailbox/queue.c", "recovery_stop_jobs(queue);", ""), "1"),
    "RING-010": (("resident/ring.c", "<= room", "<= room + 1"), "ACTIVE"),
    "RING-011": (("resident/ring.c", "if (is_current(doorbell) &&", "if ("), "4"),
    "STAT-005": (("resident/scheduler.c", "engines_busy >> FIRST_CORE", "0"), "0"),
    "EPOCH-008": (
        ("paged/boot.c", "next_nonzero(retention.epoch)", "(uint16_t)(retention.epoch + 1)"),
        "0",
    ),
    "CODE-005": (("resident/pager.c", "!= page->crc", "== 1"), "other bytes"),
    "CODE-006": (("resident/pager.c", "&& waited_cycles < RC_PAGE_FETCH_CYCLES", ""), "WATCHDOG"),
}
UNTOUCHED = ["BOOT-005", "OBJ-004", "RING-009", "STAT-003", "EPOCH-005"]


@pytest.fixture(scope="module")
def findings():
    rig = npu_setup(built_image(*(edit for edit, _ in BREAKS.values())))
    rig = replace(rig, monitors=False)
    return {
        each.requirement.id: each for each in ConformanceRun(rig).results([*BREAKS, *UNTOUCHED])
    }


@pytest.mark.parametrize("requirement", BREAKS)
def test_a_broken_requirement_fails_its_own_case(findings, requirement):
    finding = findings[requirement]
    assert finding.grade is Grade.FAILED
    assert BREAKS[requirement][1] in finding.breach.failure.observed


def test_requirements_that_still_hold_pass(findings):
    assert {findings[requirement].grade for requirement in UNTOUCHED} == {Grade.PASSED}
