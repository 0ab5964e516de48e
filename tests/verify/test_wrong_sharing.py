"""A device that shares DDR and tensor TCM wrongly, shown to the monitors of a good system."""

import pytest

from ringcheck_models.events import JobEnded, JobOutcome, JobStarted, Stalls


def test_slowed_jobs_of_two_priorities_are_accepted(rig):
    def work():
        rig.inject("arbiter", "traffic", 100)
        rig.inject("arbiter", "traffic_priority", 4)
        urgent = rig.context.queue(priority=3)
        buffer = rig.context.buffer(1 << 20)
        slow = rig.queue.fill(buffer, 1)
        urgent.submit(rig.copy).check()
        slow.check()

    assert rig.verdict(work) is None


def test_a_channel_keeps_another_queues_priority(rig):
    arbiter = rig.machine.blocks["arbiter"]
    rig.on(JobStarted, lambda event: arbiter.write(0, 2) if event.source == "dma0" else None)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "SHARE-002"


@pytest.mark.parametrize(("lost_cycles", "requirement"), [(900, "SHARE-001"), (1, "WDOG-003")])
def test_a_slowed_job_is_stopped(rig, lost_cycles, requirement):
    rig.alter(JobEnded, outcome=JobOutcome.ABORTED, stalls=Stalls(ddr_traffic=lost_cycles))
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == requirement
