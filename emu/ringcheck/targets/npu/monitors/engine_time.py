"""Follows the clock unit, and so when a job may and must time out.

Those moments are kept in cycles of the chip's clock, and moved when THROTTLE changes. Each is
rounded in the device's favour, since the phase of the engines' clock is not seen.
"""

from __future__ import annotations

from ringcheck.targets.npu.monitors.device import DeviceModel, JobModel
from ringcheck.targets.npu.monitors.mirrors import Mirror
from ringcheck_models.events import ClockChanged
from ringcheck_protocol.constants import STALL_CYCLES, Feature
from ringcheck_protocol.registers import CLOCK_BASE, ClockUnitRegisters

PROGRESS_PERIOD_CYCLES = 10_000
"""PROGRESS may have last changed this many engine cycles before an engine hangs."""

_SHOWN = {
    "clock_mhz": CLOCK_BASE + ClockUnitRegisters.MHZ,
    "throttle": CLOCK_BASE + ClockUnitRegisters.THROTTLE,
}


class EngineTime:
    def __init__(self, device: DeviceModel) -> None:
        self._device = device
        Mirror(device, "CLOCK-002", Feature.THROTTLING, _SHOWN, ClockChanged)
        # No reset changes the clock, so it is followed while nothing is checked, too.
        device.machine.subscribe(ClockChanged, self._on_change)

    def job_started(self, job: JobModel, deadline_cycles: int) -> None:
        job.slowest_throttle = self._device.throttle
        if deadline_cycles:
            job.earliest_timeout_cycle = self._earliest(job.start_cycle, deadline_cycles)
            job.latest_timeout_cycle = self.latest(job.start_cycle, deadline_cycles)

    def job_hung(self, job: JobModel, cycle: int) -> None:
        if job.latest_timeout_cycle is not None:
            return  # It has a deadline.
        period_cycles = PROGRESS_PERIOD_CYCLES
        if not self._counts_engine_cycles():
            period_cycles *= job.slowest_throttle
        still_cycles = min(period_cycles, cycle - job.start_cycle)
        job.earliest_timeout_cycle = self._earliest(cycle, STALL_CYCLES - still_cycles)
        job.latest_timeout_cycle = self.latest(cycle, 2 * STALL_CYCLES)

    def may_time_out(self, job: JobModel, cycle: int) -> bool:
        if job.earliest_timeout_cycle is not None:
            return cycle >= job.earliest_timeout_cycle
        # To a device that counts the chip's cycles, a job that is this slow can look hung.
        return (
            job.slowest_throttle * PROGRESS_PERIOD_CYCLES >= STALL_CYCLES
            and not self._counts_engine_cycles()
            and cycle - job.start_cycle >= STALL_CYCLES
        )

    def is_throttled(self, job: JobModel) -> bool:
        return job.slowest_throttle > 1 and self._counts_engine_cycles()

    def looks_overdue(self, job: JobModel, deadline_cycles: int, cycle: int) -> bool:
        """To a device that promised to count engine cycles, but counts the chip's."""
        elapsed_cycles = cycle - job.start_cycle
        return self.is_throttled(job) and elapsed_cycles >= (deadline_cycles or STALL_CYCLES)

    def latest(self, cycle: int, engine_cycles: int) -> int:
        """By when the engines have certainly got this many more cycles."""
        return cycle + engine_cycles * self._device.throttle

    def _earliest(self, cycle: int, engine_cycles: int) -> int:
        throttle = self._device.throttle if self._counts_engine_cycles() else 1
        return cycle + max((engine_cycles - 1) * throttle + 1, 0)

    def _counts_engine_cycles(self) -> bool:
        return self._device.epoch.offers(Feature.THROTTLING)

    def _on_change(self, event: ClockChanged) -> None:
        device, now = self._device, event.cycle
        old, device.throttle = device.throttle, event.throttle
        if old == event.throttle == 1:
            return
        device.epoch.slowest_throttle = max(device.epoch.slowest_throttle, event.throttle)

        def postponed(cycle: int) -> int:
            return cycle if cycle <= now else self.latest(now, -(-(cycle - now) // old))

        for job in device.jobs.values():
            job.slowest_throttle = max(job.slowest_throttle, event.throttle)
            if job.latest_timeout_cycle is not None:
                job.latest_timeout_cycle = postponed(job.latest_timeout_cycle)
            earliest = job.earliest_timeout_cycle
            if earliest is not None and earliest > now and self._counts_engine_cycles():
                job.earliest_timeout_cycle = self._earliest(now, (earliest - now) // old)
        for execution in device.epoch.executions():
            execution.silent = {name: postponed(cycle) for name, cycle in execution.silent.items()}
