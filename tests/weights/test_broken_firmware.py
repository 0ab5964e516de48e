"""Each requirement for streams and keys has a firmware that fails it."""

from dataclasses import replace

import pytest

from ringcheck.conformance.runner import ConformanceRun, Grade
from ringcheck.targets.npu.requirements import requirements
from support.firmware import built_image
from support.npu import npu_setup
from support.planted_bugs import PLANTED

DECODE, KEY = "paged/command/decode.c", "paged/mailbox/key.c"
FAILED_JOB = "if (state != RC_ENGINE_STATE_DONE"
MISALIGNED = "if (decode->source_offset % 4) return RC_STATUS_MISALIGNED;"
BROKEN = [
    ("DECODE-001", DECODE, "uint32_t index;", MISALIGNED + " uint32_t index;"),
    ("DECODE-002", DECODE, "least_bytes + decode->decoded_bytes", "least_bytes + 0x1000"),
    ("DECODE-003", *PLANTED["unchecked_decoded_length"].edits[0]),
    (
        "DECODE-004",
        "resident/engine.c",
        FAILED_JOB,
        FAILED_JOB + " && !queue->job.dma.encoded_bytes",
    ),
    ("KEY-001", KEY, "(taken >> slot & 1) == 0", "true"),
    ("KEY-001", KEY, "RC_KEYS->commit = slot;", ""),
    ("KEY-002", DECODE, "is_encrypted ? context->key_slot : 0", "0"),
    ("KEY-002", DECODE, " || (is_encrypted && !context->has_key)", ""),
    ("KEY-003", *PLANTED["key_passes_to_next_context"].edits[0]),
    ("KEY-003", "paged/mailbox/context.c", "if (context_by_id(context_id)->has_key)", "if (true)"),
    ("KEY-004", *PLANTED["key_survives_reset"].edits[0]),
]


def test_no_requirement_is_left_out():
    ours = {id_ for id_ in requirements() if id_.startswith(("DECODE", "KEY"))}
    assert {row[0] for row in BROKEN} == ours


@pytest.mark.campaign
@pytest.mark.parametrize("monitors", [True, False])
@pytest.mark.parametrize(("requirement", "file", "old", "new"), BROKEN)
def test_it_fails_with_the_monitors_and_without(requirement, file, old, new, monitors):
    setup = replace(npu_setup(built_image((file, old, new))), monitors=monitors)
    findings = {each.requirement.id: each for each in ConformanceRun(setup).results([requirement])}
    assert findings[requirement].grade is Grade.FAILED
