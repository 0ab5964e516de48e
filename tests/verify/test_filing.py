"""A failure goes under a special rule only if that rule's own condition could be its cause."""

import pytest

from ringcheck.machine.events import Access, WatchedAccesses
from ringcheck_models.events import DoorbellRead, DoorbellWritten, JobEnded
from ringcheck_protocol.commands import TokenWait
from ringcheck_protocol.constants import TENSOR_HANDLE

LAST_VALUE = 2**32 - 1


def stall(rig, first_sequence, count, is_read=True):
    """The monitors see a doorbell that the firmware never gets."""
    queue = rig.context.queue(entries=4, first_sequence=first_sequence)
    rig.device.run(10_000)
    index, value = queue.raw.plan.index, 0x1_0000 | first_sequence + count & 0xFFFF
    return lambda: (
        rig.show(DoorbellWritten, "mailbox", index, value, False),
        is_read and rig.show(DoorbellRead, "mailbox", index, value),
    )


@pytest.mark.parametrize(
    ("first_sequence", "count", "is_read", "requirement"),
    [
        (0, 4, True, "RING-007"),
        (0, 4, False, "SCHED-001"),
        (0xFFFF, 2, True, "RING-008"),
        (0xFFFF, 2, False, "SCHED-001"),
        (0xFFFF, 4, True, "SCHED-001"),
    ],
)
def test_a_stall_at_a_full_ring_or_a_wrap(rig, first_sequence, count, is_read, requirement):
    assert rig.verdict(stall(rig, first_sequence, count, is_read)) == requirement


def test_a_wrap_is_not_why_every_queue_stalls(rig):
    wrapping, plain = stall(rig, 0xFFFF, 2), stall(rig, 0, 1)
    assert rig.verdict(lambda: (wrapping(), plain())) == "SCHED-001"


def wrapped_token(rig):
    token = rig.context.token(LAST_VALUE)
    rig.queue.signal(token, 1).check()
    return token


def test_a_token_reads_as_a_value_that_no_wrap_explains(rig):
    token = wrapped_token(rig)
    rig.alter_reply(value=77)
    assert rig.verdict(token.read) == "TOKEN-005"


def test_a_waiter_stays_asleep_next_to_a_wrap(rig):
    token = rig.context.token(LAST_VALUE)
    rig.alter_descriptor(TokenWait(token=token.handle, value=1))
    rig.queue.wait_for(token, 2, deadline_cycles=9_000_000)
    rig.device.run(50_000)
    assert rig.verdict(lambda: rig.other.signal(token, 1)) == "TOKEN-003"


def test_a_wrong_byte_is_not_the_caches_if_nothing_stale_was_read(rig):
    rig.inject("cache", "non_coherent")
    rig.device.reset()
    rig.queue.copy(rig.source, rig.target).check()
    rig.on(JobEnded, lambda _: rig.ddr.write(rig.target.physical_address, b"\xee"))
    assert rig.verdict(lambda: rig.queue.copy(rig.source, rig.target)) == "DMA-001"


@pytest.mark.parametrize("fails_all", [False, True])
def test_a_job_does_not_start_after_others_have_failed(rig, fails_all):
    channels = [name for name in rig.machine.blocks if name.startswith("dma")]
    failing = channels if fails_all else channels[:1]
    copy = rig.copy.replace(destination=TENSOR_HANDLE)
    queues = [rig.context.queue() for _ in failing]
    for name in failing:
        rig.inject(name, "late", 50_000)
        rig.inject(name, "error")
    for result in [queue.submit(copy) for queue in queues]:
        result.wait()
    index = rig.queue.raw.plan.index
    rig.raw.write_submitted = lambda *_: None
    rig.queue.submit(copy)

    def take_and_stall():
        rig.show(DoorbellWritten, "mailbox", index, 0x1_0001, False)
        rig.show(DoorbellRead, "mailbox", index, 0x1_0001)
        load = Access(rig.queue.raw.descriptor_address(0), 4, 0, False, 0, 0)
        rig.show(WatchedAccesses, "cpu", (load,))

    assert rig.verdict(take_and_stall) == ("ENG-005" if fails_all else "SCHED-001")
