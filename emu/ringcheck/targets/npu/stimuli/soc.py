"""What the rest of the SoC does to the chip, and the registers that show it."""

from __future__ import annotations

from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck_protocol.registers import (
    CACHE_BASE,
    CLOCK_BASE,
    POWER_BASE,
    TIMER_BASE,
    CacheUnitRegisters,
    ClockUnitRegisters,
    PowerControllerRegisters,
    TimerRegisters,
)

LAP = 1 << 32


def timer_now(probe: NpuProbe) -> int:
    return probe.raw.transport.read_register(TIMER_BASE + TimerRegisters.NOW)


def clock_mhz(probe: NpuProbe) -> int:
    return probe.raw.transport.read_register(CLOCK_BASE + ClockUnitRegisters.MHZ)


def throttle(probe: NpuProbe) -> int:
    return probe.raw.transport.read_register(CLOCK_BASE + ClockUnitRegisters.THROTTLE)


def power_control(probe: NpuProbe) -> int:
    return probe.raw.transport.read_register(POWER_BASE + PowerControllerRegisters.CONTROL)


def set_mhz(probe: NpuProbe, mhz: int) -> None:
    probe.lasting_fault("clock", "set_mhz", mhz, usual=clock_mhz(probe))


def set_throttle(probe: NpuProbe, factor: int) -> None:
    probe.lasting_fault("clock", "throttle", factor, usual=throttle(probe))


def set_coherent(probe: NpuProbe, is_coherent: bool) -> None:
    """It takes a reset, which this makes."""
    names = ("non_coherent", "coherent")
    usual = probe.raw.transport.read_register(CACHE_BASE + CacheUnitRegisters.COHERENT)
    if bool(usual) != is_coherent:
        probe.lasting_fault("cache", names[is_coherent], undo=names[bool(usual)])
        with probe.preparing():
            probe.reset()
