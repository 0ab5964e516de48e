"""Faults and resets, timed from events, for whatever blocks the platform has."""

from __future__ import annotations

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from random import Random

from ringcheck.machine.platform import Platform
from ringcheck.scenario import Fault, Run, Step, Trigger
from ringcheck.scenario.triggers import faults_by_block
from ringcheck.targets.npu.engine_kinds import (
    UNITS,
    EngineKind,
)
from ringcheck.targets.npu.fuzzing.services import AMOUNTS
from ringcheck.targets.npu.monitors.device import CODE_CHANNEL
from ringcheck_models import events
from ringcheck_protocol.constants import PAGE_FETCH_CYCLES, STALL_CYCLES, Feature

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
_STUCK = ("stuck", "stuck_until_cold")
PAUSE_CYCLES = 100_000
"""Enough for any event of one command."""


class FaultPicker:
    def __init__(self, platform: Platform, features: Feature) -> None:
        unused = [kind.blocks for kind in UNITS if kind.feature not in features]
        self._engine_faults: list[tuple[str, str]] = []
        self._chip_faults: list[tuple[str, str]] = []
        self._engines: list[str] = []
        for block, faults in faults_by_block(platform).items():
            if block in unused:
                continue
            if "hang" in faults:
                self._engines.append(block)
                family = re.sub(r"\d+$", "*", block)
                kinds = [fault for fault in faults if fault != "disarm"]
                # A stuck engine costs a reset, and so several times as much as the others.
                kinds += [fault for fault in kinds if not fault.startswith("stuck")] * 2
                weight = 1 if any(block == kind.blocks for kind in UNITS) else 2
                self._engine_faults += [(family, fault) for fault in kinds] * weight
            else:
                plain = [fault for fault in faults if fault not in (*AMOUNTS, "disarm")]
                self._chip_faults += [(block, fault) for fault in plain]

    def engine_fault(self, random: Random) -> Fault:
        family, fault = random.choice(self._engine_faults)
        trigger = Trigger(events.JobStarted.kind, family, random.choice((1, 1, 2)), _delay(random))
        cycles = random.choice(_LATE_CYCLES) if fault.startswith("late") else 0
        return Fault(fault, None, cycles, trigger)

    def engine_fault_now(self, random: Random) -> Fault:
        """Of a first engine, which is the likeliest to have a job."""
        family, fault = random.choice(
            [each for each in self._engine_faults if each[0] != CODE_CHANNEL]
        )
        name = next(name for name in self._engines if fnmatchcase(name, family))
        fault = random.choice((fault, fault, "error", _STUCK[0]))
        return Fault(fault, name, _LATE_CYCLES[1] * fault.startswith("late"))

    def page_in_faults(self, random: Random) -> list[Step]:
        """Of the next fetches of a page, one after the other."""
        faults = [each for each in self._engine_faults if each[0] == CODE_CHANNEL]
        faults = [each for each in faults if "interrupt" not in each[1]]  # It has no line.
        return [
            Fault(
                fault,
                None,
                _LATE_CYCLES[2] * fault.startswith("late"),
                Trigger(events.JobStarted.kind, family, count),
            )
            for count, (family, fault) in enumerate(random.sample(faults, min(len(faults), 2)), 1)
        ]

    def delay(self, random: Random, kind: EngineKind) -> Fault:
        """Keeps the next job of that kind running for a while."""
        trigger = Trigger(events.JobStarted.kind, kind.blocks)
        return Fault(
            random.choice(("late", "late", "hang")), None, random.choice(_LATE_CYCLES[1:3]), trigger
        )

    def stray_interrupt(self, random: Random) -> Fault:
        """At once, from an engine or from the mailbox."""
        strays = [(engine, "spurious_interrupt") for engine in self._engines]
        strays += [each for each in self._chip_faults if each[1].startswith("spurious")]
        block, fault = random.choice(strays)
        return Fault(fault, block)

    def hang(self, random: Random, kind: EngineKind, within_cycles: int) -> Fault:
        """Of the next job of that kind, some time after its start."""
        trigger = Trigger(events.JobStarted.kind, kind.blocks, 1, random.randrange(within_cycles))
        return Fault("hang", None, 0, trigger)

    def slow_engines(self, random: Random, kind: EngineKind, cycles: int = 0) -> list[Step]:
        """Every engine of that kind is slow in its next job, though it keeps advancing."""
        cycles = cycles or random.choice((20_000, 400_000, 400_000, 3 * STALL_CYCLES))
        return [Fault("late", name, cycles) for name in self._of_kind(kind)]

    def mixed_fates(self, random: Random, kind: EngineKind) -> list[Step]:
        """Each engine of that kind has its own, so that one recovery meets several."""
        fates = (("late", 20_000), ("late", 3 * STALL_CYCLES), ("hang", 0), ("error", 0))
        names = self._of_kind(kind)
        chosen = zip(names, random.choices(fates, (1, 3, 3, 1), k=len(names)), strict=True)
        return [Fault(fault, name, cycles) for name, (fault, cycles) in chosen]

    def one_fate(self, random: Random, kind: EngineKind) -> list[Step]:
        """One engine of that kind, most often the last, has any fault. The others are slow."""
        *others, last = names = self._of_kind(kind)
        victim = last if not others or random.random() < 0.6 else random.choice(others)
        fault = random.choice(sorted({fault for _, fault in self._engine_faults}))
        fault = random.choice(_STUCK) if random.random() < 0.5 else fault
        return [
            Fault(fault, name, _LATE_CYCLES[1] * fault.startswith("late"))
            if name == victim
            else Fault("late", name, _LATE_CYCLES[2])
            for name in names
        ]

    def _of_kind(self, kind: EngineKind) -> list[str]:
        return [name for name in self._engines if fnmatchcase(name, kind.blocks)]

    def pause(self, random: Random, engines: str | None = "dma*") -> Run:
        """From a doorbell to some moment in the handling of its command, which uses `engines`."""
        moments = [
            (events.DoorbellRead.kind, "*"),
            (events.HostInterrupted.kind, "*"),
        ]
        if engines is not None:
            moments += [(events.JobStarted.kind, engines), (events.JobEnded.kind, engines)]
        if random.random() < (0.1 if engines else 0.5):
            return Run(_delay(random))
        event, source = random.choice(moments)
        return Run(PAUSE_CYCLES, Trigger(event, source, 1, _delay(random)))

    def fault_in_recovery(self, random: Random) -> Fault:
        """Of the chip or of an engine, for the time after the next reset."""
        if random.random() < 0.3:
            return self.engine_fault(random)
        fault = self.chip_fault(random)
        event, count = random.choice(
            ((events.ChipReset.kind, 1), (events.HostInterrupted.kind, random.randint(1, 12)))
        )
        return replace(fault, after=Trigger(event, "*", count, random.randrange(3000)))

    def chip_fault(self, random: Random, kind: str = "") -> Fault:
        """With `kind` in its name, if the chip has such a fault."""
        fitting = [each for each in self._chip_faults if kind in each[1]]
        block, fault = random.choice(fitting or self._chip_faults)
        return Fault(fault, block, 0, self.moment(random))

    def moment(self, random: Random) -> Trigger:
        event = random.choice(_MOMENTS).kind
        count = 1 if event == events.ChipReset.kind else random.randint(1, 4)
        delay_cycles = random.choice((_delay(random), random.randrange(5000)))
        return Trigger(event, "*", count, delay_cycles)


def _delay(random: Random) -> int:
    """Mostly short, since a handler is at its most delicate just after its event."""
    return random.randrange(random.choice((1, 32, 64, 64, 256, 1024)))
