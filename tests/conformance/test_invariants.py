"""For each invariant, a firmware that breaks it, under a host that checks nothing itself."""

import pytest

from ringcheck import ViolationError, open_device
from ringcheck_protocol.commands import Copy, Fill, Nop
from ringcheck_protocol.constants import TENSOR_HANDLE
from support.firmware import built_elf


def two_nops(device, context, queue):
    queue.submit(Nop())
    queue.submit(Nop())


def fill_past_the_end(device, context, queue):
    queue.submit(Fill(destination=context.buffer(16).handle, row_bytes=17))


def reuse_a_share(device, context, queue):
    queue.submit(Fill(destination=TENSOR_HANDLE, row_bytes=64, pattern=0x5EC2E7)).wait()
    context.close()
    heir = device.context(64)
    copy = Copy(source=TENSOR_HANDLE, destination=heir.buffer(64).handle, row_bytes=64)
    heir.queue().submit(copy)


def reset_under_a_job(device, context, queue):
    device.inject("dma0", "late", 3_000_000)
    queue.fill(context.buffer(4096), 1)
    device.run(100_000)
    device.reset()


def slow_job(device, context, queue):
    device.inject("dma0", "late", 3_000_000)
    queue.fill(context.buffer(4096), 1)


def work_after_errors(device, context, queue):
    for channel in ("dma0", "dma1"):
        device.inject(channel, "hang")
    for _ in range(3):
        queue.fill(context.buffer(4), 1, deadline_cycles=1000).wait(5_000_000)
        queue.reset()


def one_fill(device, context, queue):
    queue.fill(context.buffer(4), 1)


BROKEN = {
    "1 one result": (
        (
            "resident/ring.c",
            "slot->status = status;",
            "slot->status = status + (queue->retired & 1);",
        ),
        two_nops,
        {"CMD-001", "CMD-009"},
    ),
    "2 authorised jobs": (
        ("paged/command/transfer.c", " || end > side->memory.length_bytes", ""),
        fill_past_the_end,
        {"DMA-005"},
    ),
    "3 right data": (
        ("paged/mailbox/context.c", "    clear_share(address, share_bytes);\n", ""),
        reuse_a_share,
        {"OBJ-006"},
    ),
    "4 epochs": (
        ("paged/boot.c", "    reset_engines(channels, cores);", "    engines_present = 0x303;"),
        reset_under_a_job,
        {"EPOCH-006"},
    ),
    "5 watchdogs": (
        ("resident/watchdog.c", " || progress != engine->progress", ""),
        slow_job,
        {"WDOG-003"},
    ),
    "6 progress": (
        (
            "paged/recovery.c",
            "has_reset_engine = true;",
            "has_reset_engine = true; engines_present &= ~(1u << number);",
        ),
        work_after_errors,
        {"ENG-005", "FAULT-008", "SCHED-001"},
    ),
    "7 the controller": (
        ("resident/pager.c", "    cpu_fence_instructions();\n", ""),
        one_fill,
        {"CODE-004"},
    ),
    "8 fences": (("resident/engine.c", "    cpu_fence();\n", ""), one_fill, {"RING-015"}),
    "8 fences of the trace": (
        ("resident/trace.c", "    cpu_fence();\n", ""),
        one_fill,
        {"RING-015"},
    ),
}


def play(image, traffic):
    with open_device(image) as device:
        context = device.context(64)
        traffic(device, context, context.queue())
        device.run(5_000_000)


@pytest.mark.parametrize("invariant", BROKEN)
def test_a_monitor_catches_a_firmware_that_breaks(invariant, tmp_path):
    edit, traffic, requirements = BROKEN[invariant]
    play(None, traffic)
    (tmp_path / "fw.elf").write_bytes(built_elf(edit))
    with pytest.raises(ViolationError) as caught:
        play(tmp_path / "fw.elf", traffic)
    assert caught.value.violation.requirement in requirements
