"""The cases for commands find broken rules with no monitors, and suit the smallest device."""

import functools
from dataclasses import replace

import pytest

from ringcheck.conformance.runner import ConformanceRun, Grade
from ringcheck.conformance.suite import Suite
from ringcheck.machine.platform import load_platform
from ringcheck.targets.npu.stimuli.layers import OPERATIONS
from ringcheck.targets.npu.stimuli.operation import ACTIVATIONS
from ringcheck.targets.npu.target import Npu
from ringcheck_protocol.commands import COMMANDS, Precision
from ringcheck_protocol.constants import Feature
from support.firmware import built_image, platform_file
from support.npu import npu_setup

AREAS = "CMD,DMA,COMP,VISION,AUDIO,TOKEN,COUNT,CALL"
DISPATCH = "paged/command/dispatch.c"
COMPUTE = "paged/command/compute.c"
PICTURE = "paged/units/picture.c"
RESAMPLE = "paged/units/resample.c"

# One firmware has all these bugs, since a build costs more than the cases do. Each row holds an
# edit, and the words by which the failure must name the boundary.
BUGS = {
    "CMD-001": (
        (DISPATCH, "if (bit_is_set(", "if (queue->state == RC_QUEUE_STATE_ACTIVE && bit_is_set("),
        "both CANCELLED and QUARANTINED",
    ),
    "CMD-007": (
        (DISPATCH, "queue_generation != queue", "queue_generation < queue"),
        "generation 65,535 in a queue of 1",
    ),
    "DMA-005": (
        (
            "paged/command/transfer.c",
            "(int64_t)side->plane_stride * (shape->planes - 1)",
            "(int32_t)((uint32_t)side->plane_stride * (shape->planes - 1))",
        ),
        "planes that reach 2^32 on",
    ),
    "DMA-006": (
        (
            "paged/command/copy.c",
            "source.space == destination.space",
            "source.handle == destination.handle",
        ),
        "between buffers that meet",
    ),
    "COMP-003": (
        ("paged/fully_connected.c", "min = layer->output_min", "min = layer->output_min & ~1"),
        "narrow limits",
    ),
    "COMP-009": (
        (COMPUTE, "b->offset < a->offset +", "b->offset + 1 < a->offset +"),
        "ending on the first byte of the input",
    ),
    "COMP-020": (
        (
            "paged/add.c",
            "= add->output_min;",
            "= add->output_min & (operation == RC_COMPUTE_OPERATION_MULTIPLY ? ~1 : ~0);",
        ),
        "INT8 MUL with narrow limits",
    ),
    "COMP-021": (
        (
            "paged/add.c",
            "= add->output_max;",
            "= add->output_max | (operation == RC_COMPUTE_OPERATION_RECTIFY);",
        ),
        "INT8 PRELU with narrow limits",
    ),
    "COMP-022": (("paged/lookup.c", "= lookup->rows;", "= (uint8_t)lookup->rows;"), "300 rows"),
    "VISION-001": (
        (PICTURE, "    TRY(unit_prepare(", "    picture->bias2 &= ~16;\n    TRY(unit_prepare("),
        "PICTURE from",
    ),
    "VISION-002": ((PICTURE, "(width | height) % 2", "width % 2"), "NV12 of an odd height"),
    "VISION-003": (
        (PICTURE, "picture->source_format), 1}", "picture->source_format) - 1, 1}"),
        "PICTURE with its source just past the end",
    ),
    "VISION-004": (
        ("resident/scheduler.c", "RC_WAIT_REASON_VISION_UNIT", "RC_WAIT_REASON_ENGINE_JOB"),
        "wait_reason",
    ),
    "AUDIO-001": (
        (RESAMPLE, "    TRY(unit_prepare(", "    resample->down &= 255;\n    TRY(unit_prepare("),
        "RESAMPLE by 300/257",
    ),
    "AUDIO-002": ((RESAMPLE, " + resample->up - 1u)", ")"), "one tap more"),
    "AUDIO-003": ((RESAMPLE, "taps * 4u, 4}", "taps * 4u, 2}"), "its filter misaligned"),
    "AUDIO-004": (
        ("resident/engine.c", "kind != CORE_ENGINES &&", "kind == VISION_ENGINE &&"),
        "set to zeros",
    ),
    "TOKEN-004": (
        ("include/cpu.h", "< 0x80000000u", "<= 0x80000000u"),
        "a signal of 0x80000001 to a token at 0x1",
    ),
    "COUNT-002": (
        ("paged/read_counter.c", "= queue->retired", "= queue->sequence"),
        "QUEUE_COMMANDS of a new queue",
    ),
    "CALL-005": (
        ("paged/call.c", "= loop->iterations;", "= (uint16_t)loop->iterations;"),
        "65,537 turns",
    ),
    "CALL-007": (
        (
            "include/operations.h",
            "barrier, 0, NO_PAYLOAD, 0",
            "barrier, 0, NO_PAYLOAD, IS_UNORDERED",
        ),
        "ASYNC FILL, BARRIER, ASYNC COPY",
    ),
}

SMALLEST_OFFER = (
    ("paged/boot.c", ".max_queues = RC_MAX_QUEUES", ".max_queues = 2"),
    ("include/object.h", "CONTEXT_LIMIT 8", "CONTEXT_LIMIT 2"),
    ("include/object.h", "BUFFER_LIMIT 64", "BUFFER_LIMIT 8"),
    ("include/object.h", "TOKEN_LIMIT 32", "TOKEN_LIMIT 4"),
)
SMALLEST_CHIP = """
[memories.tensor]
size = "4K"
[blocks.dma]
count = 1
[blocks.core]
count = 1
"""


def findings_without_monitors(image, platform):
    rig = npu_setup(image, load_platform(platform))
    rig = replace(rig, monitors=False)
    return {
        finding.requirement.id: finding
        for finding in ConformanceRun(rig).results(Suite(Npu).select([AREAS]))
    }


@functools.cache
def findings_with_bugs():
    return findings_without_monitors(built_image(*(edit for edit, _ in BUGS.values())), "npu")


@pytest.mark.parametrize("requirement", BUGS)
def test_a_broken_rule_fails_its_own_case_and_names_the_boundary(requirement):
    finding = findings_with_bugs()[requirement]
    assert finding.grade is Grade.FAILED
    assert finding.breach.case.requirement_id == requirement
    assert BUGS[requirement][1] in finding.breach.failure.expected


def test_no_other_requirement_is_blamed():
    blamed = {id_ for id_, found in findings_with_bugs().items() if found.grade is not Grade.PASSED}
    # The bug under COMP-003 corrupts the int16 results of that command too.
    assert blamed == {*BUGS, "COMP-017"}
    assert "INT16 FULLY_CONNECTED" in findings_with_bugs()["COMP-017"].breach.failure.expected


@pytest.mark.campaign
def test_the_smallest_device_passes(tmp_path):
    platform = str(platform_file(tmp_path, SMALLEST_CHIP))
    findings = findings_without_monitors(built_image(*SMALLEST_OFFER), platform).values()
    assert {finding.grade for finding in findings} == {Grade.PASSED}
    assert {finding.reason for finding in findings} == {"", "the device offers one channel"}


def test_every_compute_operation_and_precision_has_its_row():
    assert set(OPERATIONS) == {
        op for op, kind in COMMANDS.items() if Feature.COMPUTE in kind.feature
    }
    assert set(ACTIVATIONS) == set(Precision)
