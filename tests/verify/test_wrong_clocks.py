"""A device that ignores throttling, shown to the monitors of a good system."""

import pytest

from ringcheck_models.events import ClockChanged
from ringcheck_protocol.constants import Feature, Status
from support.wiretap import Rig


@pytest.mark.parametrize("deadline_cycles", [0, 500_000])
@pytest.mark.parametrize("fault", ["hang", "drop_interrupt"])
def test_a_timeout_follows_a_throttle_that_comes_and_goes(rig, deadline_cycles, fault):
    def work():
        rig.inject("dma0", fault)
        submission = rig.queue.submit(rig.copy, deadline_cycles=deadline_cycles)
        for throttle in (1, 256, 7, 1, 3):
            rig.inject("clock", "throttle", throttle)
            rig.device.run(2_500_001 if throttle == 256 else 100_001)
        assert submission.wait().status == (Status.ENGINE_TIMEOUT if fault == "hang" else Status.OK)

    assert rig.verdict(work) is None


@pytest.mark.parametrize("deadline_cycles", [0, 500_000])
@pytest.mark.parametrize("is_promised", [True, False])
def test_a_timeout_counts_the_chips_cycles(image, deadline_cycles, is_promised):
    rig = Rig(image, withheld=0 if is_promised else Feature.THROTTLING)
    rig.inject("dma0", "hang")
    rig.queue.submit(rig.copy, deadline_cycles=deadline_cycles)
    rig.device.run(100_000)
    rig.show(ClockChanged, "clock", 800, 8)
    assert rig.verdict(lambda: None) == ("CLOCK-001" if is_promised else None)


@pytest.mark.parametrize(("throttle", "requirement"), [(1, "WDOG-003"), (256, "CLOCK-001")])
def test_a_job_that_ended_in_time_is_reported_as_timed_out(rig, throttle, requirement):
    rig.inject("clock", "throttle", throttle)
    rig.alter_completion(status=Status.ENGINE_TIMEOUT)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy, deadline_cycles=2000)) == requirement


def test_a_timeout_stays_slow_after_the_throttle_has_gone(rig):
    rig.inject("clock", "throttle", 8)
    rig.inject("dma0", "hang")
    rig.queue.submit(rig.copy, deadline_cycles=500_000)
    rig.device.run(100_000)
    assert rig.verdict(lambda: rig.show(ClockChanged, "clock", 800, 1)) == "WDOG-001"


@pytest.mark.parametrize("fault", ["set_mhz", "throttle"])
def test_the_status_page_does_not_show_a_change(rig, fault):
    rig.hide_stores(rig.status_address("clock_mhz"), 4)
    assert rig.verdict(lambda: rig.inject("clock", fault, 100)) == "CLOCK-002"
