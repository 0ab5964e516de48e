"""Cases for the corners of a rule fail on a firmware that is wrong only there, with no monitor."""

from dataclasses import replace

import pytest

from ringcheck.conformance.runner import ConformanceRun
from support.firmware import built_image
from support.npu import npu_setup

DROP = (
    "paged/mailbox/queue.c",
    "context_by_id(queue->context_id)->was_active = true;",
    "context_by_id(queue->context_id)->compute_jobs += queue->context_id == 5;",
)
# For each case, the edit that it must notice and what it then observes. They share a build.
BREAKS = {
    "fetches_slow_but_in_time": (
        ("resident/pager.c", "< RC_PAGE_FETCH_CYCLES", "< RC_PAGE_FETCH_CYCLES / 10"),
        "WARM_REQUEST",
    ),
    "satisfied_waits_with_no_time": (
        (
            "resident/watchdog.c",
            "scheduler_awaits_token(queue)",
            "queue->work.action == ACTION_WAIT_TOKEN",
        ),
        "DEPENDENCY_TIMEOUT",
    ),
    "dropped_job_begins_the_quiet": (DROP, "stopped within"),
    "busy_without_a_pause": (
        ("resident/main.c", "scheduler_show_state();\n            trace_keep", "trace_keep"),
        "IDLE",
    ),
    "counters_of_every_context": (DROP, "1"),
    "each_buffer_is_pinned": (
        ("paged/mailbox/buffer.c", "pinned_buffers, index)", "pinned_buffers, index % 32)"),
        "OK",
    ),
    "each_kind_alone_runs_out": (
        ("paged/mailbox/buffer.c", "BUFFER_LIMIT,", "BUFFER_LIMIT + 1,"),
        "OK",
    ),
    "destroying_tokens_beside_other_work": (
        ("paged/mailbox/token.c", "if (uses_token(", "if (queue->work.engines || uses_token("),
        "BUSY",
    ),
    "other_work_beside_high_tokens": (
        ("paged/read_counter.c", "ACTION_FINISH", "ACTION_WAIT_TOKEN"),
        "DEPENDENCY_TIMEOUT",
    ),
    "longest_descriptor_stuck_at_boot": (
        (
            "paged/boot.c",
            "record->descriptor,\n    };",
            "record->descriptor,\n    };\nguilty.descriptor.command[51] = 0;",
        ),
        "00",
    ),
}


@pytest.fixture(scope="module")
def run():
    image = built_image(*dict.fromkeys(edit for edit, _ in BREAKS.values()))
    run = ConformanceRun(replace(npu_setup(image), monitors=False))
    assert run.objection(None) is None
    return run


@pytest.mark.parametrize("name", BREAKS)
def test_a_case_notices_its_corner(run, name):
    (case,) = (each for cases in run.suite.cases.values() for each in cases if each.name == name)
    failure = run.objection(case)
    assert failure.requirement == case.requirement_id
    assert BREAKS[name][1] in failure.observed
