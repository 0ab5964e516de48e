"""The fuzzer and the monitors, against firmware that mishandles the trace ring or a shared SoC."""

import pytest

from support.campaigns import first_failure
from support.firmware import built_image
from support.npu import npu_setup

POWER = "paged/mailbox/power.c"
# One or more of: a file, its old text, and the new.
BUGS = {
    "TRACE-002": ("resident/trace.c", "unread >= ring.entries", "unread > ring.entries"),
    "TRACE-006": ("resident/soc.c", "    trace_sync();\n", ""),
    "SHARE-002": ("resident/engine.c", "[number] != queue->priority", "[number] < queue->priority"),
    "CLOCK-001": (
        *("resident/watchdog.c", "(number, engine_now)", "(number, now)"),
        *("resident/watchdog.c", "since = RC_CLOCK->engine_now", "since = now"),
        *("resident/engine.c", "RC_CLOCK->engine_now", "RC_TIMER->now"),
    ),
    "POWER-001": (POWER, "!ring_is_empty(queue)", "false"),
    "POWER-003": (POWER, "    while (!(RC_POWER->status", "    if (!(RC_POWER->status"),
    "POWER-006": ("paged/boot.c", "        soc_power_up();\n", ""),
    "ECC-002": ("paged/recovery.c", "RC_ECC->failed_engines >> number & 1", "false"),
    "ECC-003": ("paged/mailbox/context.c", "    renew_share(address, share_bytes);\n", ""),
    "ECC-005": ("resident/soc.c", "    RC_ECC->scrub = 1;\n", ""),
    "CACHE-001": ("resident/engine.c", "        RC_CACHE->invalidate = 1;\n", ""),
}


@pytest.mark.campaign
@pytest.mark.parametrize("requirement", BUGS)
def test_the_fuzzer_finds_it(requirement):
    words = BUGS[requirement]
    edits = [words[at : at + 3] for at in range(0, len(words), 3)]
    target = npu_setup(built_image(*edits))
    failure, _ = first_failure(target, 3000)
    assert failure.requirement == requirement
