"""The cases for engines, cancel, scheduling, watchdogs and faults fail by their own checks."""

from dataclasses import replace

import pytest

from ringcheck.conformance.runner import ConformanceRun, Grade
from support.firmware import built_image
from support.npu import npu_setup

# For each requirement, an edit that breaks it and the case that must notice. They share a build,
# since a build costs more than all the cases.
BREAKAGES = {
    "ENG-004": (
        ("paged/command/dispatch.c", "work.must_drain = true;", "work.must_drain = false;"),
        "calls_that_end_before_their_jobs",
    ),
    "CANCEL-003": (("paged/cancel.c", "uint16_t position", "uint8_t position"), "near_misses"),
    "SCHED-002": (
        ("resident/scheduler.c", "PATIENCE_STEPS 8", "PATIENCE_STEPS 60000"),
        "transfer_on_the_last_queue",
    ),
    "WDOG-005": (
        ("resident/watchdog.c", "has_reached(now, due) ? 0", "now >= due ? 0"),
        "every_queue_waits_across_the_wrap",
    ),
    "WDOG-007": (("resident/watchdog.c", "/ 4 * 3", "/ 4 * 5"), "stall_at_once"),
    "FAULT-001": (
        ("resident/fault.c", " && cause != RC_FAULT_CAUSE_BAD_DOORBELL", ""),
        "bad_doorbell",
    ),
    "FAULT-005": (
        ("paged/recovery.c", "engine_reset = 1u << number", "engine_reset = 3u << number"),
        "hang_of_each_engine_in_turn",
    ),
    "FAULT-007": (
        ("paged/boot.c", "number < ENGINE_LIMIT", "number < 9"),
        "each_engine_stuck_through_the_hosts_reset",
    ),
}


def finding_without_monitors(requirement):
    image = built_image(*(edit for edit, _ in BREAKAGES.values()))
    rig = npu_setup(image)
    rig = replace(rig, monitors=False)
    (finding,) = ConformanceRun(rig).results([requirement])
    return finding


@pytest.mark.parametrize("requirement", BREAKAGES)
def test_a_broken_requirement_fails_in_the_case_that_provokes_it(requirement):
    finding = finding_without_monitors(requirement)
    assert finding.grade is Grade.FAILED
    assert finding.breach.case.name == BREAKAGES[requirement][1]


@pytest.mark.parametrize("requirement", ["ENG-003", "CANCEL-001", "SCHED-005", "FAULT-006"])
def test_the_requirements_beside_them_still_pass(requirement):
    assert finding_without_monitors(requirement).grade is Grade.PASSED
