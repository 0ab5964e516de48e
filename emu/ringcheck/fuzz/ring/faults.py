"""Faults and resets, timed from events, for whatever blocks the platform has."""

from __future__ import annotations

import re
from random import Random

from ringcheck.machine.platform import Platform
from ringcheck.scenario import Fault, Trigger
from ringcheck.scenario.triggers import faults_by_block
from ringcheck_models import events
from ringcheck_protocol.constants import PAGE_FETCH_CYCLES, STALL_CYCLES

_MOMENTS = (
    events.JobStarted,
    events.JobStarted,
    events.JobEnded,
    events.SlotMapped,
    events.SlotUnmapped,
    events.DoorbellRead,
    events.HostInterrupted,
    events.ChipReset,
)
_LATE_CYCLES = (500, 20_000, PAGE_FETCH_CYCLES * 2, STALL_CYCLES, 3 * STALL_CYCLES)


class FaultPicker:
    def __init__(self, platform: Platform) -> None:
        self._engine_faults: list[tuple[str, str]] = []
        self._chip_faults: list[tuple[str, str]] = []
        for block, faults in faults_by_block(platform).items():
            if "hang" in faults:
                family = re.sub(r"\d+$", "*", block)
                kinds = [fault for fault in faults if fault != "disarm"]
                # A stuck engine costs a reset, and so several times as much as the others.
                kinds += [fault for fault in kinds if not fault.startswith("stuck")] * 2
                self._engine_faults += [(family, fault) for fault in kinds]
            else:
                self._chip_faults += [(block, fault) for fault in faults]

    def engine_fault(self, random: Random) -> Fault:
        family, fault = random.choice(self._engine_faults)
        trigger = Trigger(events.JobStarted.kind, family, random.choice((1, 1, 2)), _delay(random))
        cycles = random.choice(_LATE_CYCLES) if fault == "late" else 0
        return Fault(fault, None, cycles, trigger)

    def delay(self, random: Random, is_compute: bool) -> Fault:
        """Keeps the next job of that kind running for a while."""
        trigger = Trigger(events.JobStarted.kind, "core*" if is_compute else "dma*")
        return Fault(random.choice(("late", "late", "hang")), None, _LATE_CYCLES[1], trigger)

    def chip_fault(self, random: Random) -> Fault:
        block, fault = random.choice(self._chip_faults)
        event = random.choice(_MOMENTS).kind
        count = 1 if event == events.ChipReset.kind else random.randint(1, 4)
        delay_cycles = random.choice((_delay(random), random.randrange(5000)))
        return Fault(fault, block, 0, Trigger(event, "*", count, delay_cycles))


def _delay(random: Random) -> int:
    return random.choice((0, random.randrange(32), random.randrange(300)))
