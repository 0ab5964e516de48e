"""Tells idle firmware that is counting towards something from idle firmware that is not.

A tick counter changes in both. But a sleeper's tick compares it with a deadline, and the two draw
closer. So a probe traces the work at each tick, and sets its second half against its first.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.machine.machine import Activity, Machine
from ringcheck.target.hostless.comparisons import (
    ComparedValues,
    ComparisonFinder,
    Comparisons,
    Ordering,
    Taint,
)
from ringcheck.target.hostless.endless import (
    EBREAK,
    SAMPLE_INSTRUCTIONS,
    LoopSample,
    block_at,
    steps_of,
)
from ringcheck_protocol.frozen import frozen

MAX_COUNTDOWN_TICKS = 1 << 26
"""A deadline that is further off stands for "never". At 1 kHz this is 18 hours."""
MIN_PROBE_INSTRUCTIONS = 1 << 27
"""For firmware that spins. One that sleeps reaches the limits below much sooner."""

_MIN_TICKS, _MAX_TICKS = 8, 4096
_MAX_TRACED_INSTRUCTIONS = 1 << 19
_MAX_BUSY_INSTRUCTIONS = 1 << 15
_REARM_CYCLES = 256
"""How far to run at once while the tick is not set, so as not to pass the next one."""
_SPIN_SLICE_CYCLES = 1 << 22
_WORD_VALUES, _SIGN = 1 << 32, 1 << 31
_FEW_VALUES = 8
_NEAR = 1 << 24


@frozen
class Idleness:
    """What a probe saw."""

    ticks: int
    cycles: int
    spins: bool
    """The firmware waits in a loop, and not in `wfi`."""
    countdown_cycles: int | None
    """Until the last deadline: 0 if there may be one, but no telling when, and None for no sign."""


@frozen
class _Burst:
    registers: tuple[int, ...]
    entries: NDArray[Any]


class IdleProbe:
    """It runs the machine, a step at a time, until `step` returns False."""

    def __init__(self, machine: Machine, instruction_limit: int) -> None:
        self._machine = machine
        self._start_cycle = machine.now
        self._taken_bytes = machine.console_input.taken_bytes
        spent = machine.instructions
        length = max(spent // 2, MIN_PROBE_INSTRUCTIONS)
        self._end_instructions = min(spent + length, instruction_limit)
        self._bursts: list[_Burst] = []
        self._ticks = self._traced_instructions = self._busy_instructions = 0
        self._is_spinning = self._has_spun = self._is_abandoned = False
        self._awaited_cycle: int | None = None

    def note_output(self) -> None:
        """Firmware that prints, or reads its input, is doing more than tick."""
        self._awaited_cycle = self._awaited_cycle or 0

    def step(self) -> bool:
        machine, due_cycle = self._machine, self._machine.next_action_cycle
        allowance = self._end_instructions - machine.instructions
        until_due = _REARM_CYCLES if due_cycle is None else due_cycle - machine.now
        is_running = machine.activity is Activity.RUNNING or machine.is_waking
        if is_running and not self._is_spinning:
            self._trace(min(until_due, SAMPLE_INSTRUCTIONS), allowance)
        elif due_cycle is None or not (is_running or machine.activity is Activity.ASLEEP):
            self._is_abandoned = True
        else:
            self._busy_instructions = 0
            machine.run(min(until_due, _SPIN_SLICE_CYCLES) if is_running else until_due, allowance)
        if due_cycle is not None and machine.now >= due_cycle:
            self._ticks += 1
            self._is_spinning = False
            # The tick has just fired, so what is pending may be another device's work.
            if (other_cycle := machine.next_action_cycle) is not None:
                self._awaited_cycle = other_cycle
        if machine.console_input.taken_bytes != self._taken_bytes:
            self.note_output()
        if self._busy_instructions > _MAX_BUSY_INSTRUCTIONS:
            self._is_abandoned = True
        if self._awaited_cycle is not None and not is_running and not self._has_spun:
            self._is_abandoned = True  # Neither a verdict nor a longer limit can come of it.
        return (
            not self._is_abandoned
            and self._ticks < _MAX_TICKS
            and self._traced_instructions < _MAX_TRACED_INSTRUCTIONS
            and machine.instructions < self._end_instructions
        )

    def conclude(self) -> Idleness | None:
        """None unless the firmware was idle between ticks."""
        machine, bursts = self._machine, self._bursts
        cycles, middle = machine.now - self._start_cycle, len(bursts) // 2
        if self._is_abandoned:
            return None
        if min(self._ticks, len(bursts)) < _MIN_TICKS:  # The timer itself is the countdown.
            left_cycles = (machine.next_action_cycle or machine.now) - machine.now
            return Idleness(self._ticks, cycles, True, left_cycles) if self._is_spinning else None
        countdowns = [
            round(halves * cycles / 2)
            for halves in _countdowns(machine, bursts[:middle], bursts[middle:])
            if halves * self._ticks / 2 < MAX_COUNTDOWN_TICKS
        ]
        if self._awaited_cycle is not None:
            countdowns.append(max(self._awaited_cycle - machine.now, 0))
        return Idleness(self._ticks, cycles, self._has_spun, max(countdowns, default=None))

    def _trace(self, max_cycles: int, allowance: int) -> None:
        machine, registers = self._machine, self._machine.registers
        sample = LoopSample.take(machine, max_cycles, allowance)
        entries = sample.entries
        self._busy_instructions += len(entries)
        if len(entries) >= SAMPLE_INSTRUCTIONS:  # One round of an idle loop shows all of it.
            self._is_spinning = sample.endless_loop(machine) is not None
            self._has_spun |= self._is_spinning
            entries = entries[: np.unique(steps_of(entries), return_index=True)[1].max() + 1].copy()
        if len(entries):
            self._traced_instructions += len(entries)
            self._bursts.append(_Burst(registers, entries))


def _countdowns(machine: Machine, first: list[_Burst], second: list[_Burst]) -> Iterator[float]:
    """For each sign of a change to come, the time until it, in halves of the probe, or else 0."""
    early, late = (np.concatenate([each.entries for each in half]) for half in (first, second))

    @functools.cache
    def is_clock(address: int) -> bool:
        block = block_at(machine, address)
        return block is not None and not block.is_steady(address - block.placement.base)

    finder = ComparisonFinder(is_clock)
    before = _follow(finder, first, np.zeros(len(early), bool))
    word_count = len(finder.words)
    after = _follow(finder, second, ~np.isin(steps_of(late), steps_of(early)))
    # New code, new memory, or a call to the host or to a model.
    is_novel = len(finder.words) > word_count or not np.isin(late["pc"], early["pc"]).all()
    if is_novel or ((late["bits"] == EBREAK) | late["is_custom"]).any():
        yield 0
    for site in before.keys() & after.keys():
        yield from _judge(site.order, before[site], after[site])


def _follow(finder: ComparisonFinder, bursts: list[_Burst], is_new: NDArray[Any]) -> Comparisons:
    ends = np.cumsum([len(each.entries) for each in bursts])
    for burst, counts in zip(bursts, np.split(is_new, ends[:-1]), strict=True):
        entries = burst.entries
        is_instruction = entries["length"] > 0
        multiples = entries["encoding"] * entries["is_multiple"]
        names = ("pc", "bits", "destination", "result", "left", "right")
        columns = (*(entries[name] for name in names), counts, multiples)
        rows = zip(*(each[is_instruction].tolist() for each in columns), strict=True)
        finder.follow(burst.registers, rows)
    return finder.take()


def _judge(
    order: Ordering, before: set[ComparedValues], after: set[ComparedValues]
) -> Iterator[float]:
    """Of one comparison. Its outcome changes where its operands meet, or where one wraps round."""
    old_gaps, gaps = ([each.left - each.right for each in half] for half in (before, after))
    if (meeting := _time_to_zero(old_gaps, gaps)) is not None:
        yield meeting
        if any(Taint.DERIVED in (each.left_taint, each.right_taint) for each in after):
            yield 0
        shift = _SIGN * (order is Ordering.SIGNED)
        for side in () if order is Ordering.EQUAL else (0, 1):
            old, new = ([each[side] + shift for each in half] for half in (before, after))
            if (wrap := _time_to_zero(old, new)) is not None:
                yield wrap
    elif _has_slow_operand(order, after):
        yield 0


def _time_to_zero(before: Iterable[int], after: Iterable[int]) -> float | None:
    """None if no value is new. One comparison may serve many timers, so each value is judged alone.

    It is taken to have come from the nearest old value, and to go on that way.
    """
    old, values = (np.unique(np.fromiter(h, np.int64) % _WORD_VALUES) for h in (before, after))
    new = np.setdiff1d(values, old, assume_unique=True)
    if not len(new):
        return None
    above = np.searchsorted(old, new)
    fall, rise = (old[above % len(old)] - new) % _WORD_VALUES, (new - old[above - 1]) % _WORD_VALUES
    return float(np.where(fall <= rise, new / fall, (_WORD_VALUES - new) / rise).min())


def _has_slow_operand(order: Ordering, seen: set[ComparedValues]) -> bool:
    """Whether one that time drives, such as a clock's high word, is near a fixed one, and still."""
    shift, values, is_near = _SIGN * (order is Ordering.SIGNED), set(), False
    for left, right, left_taint, right_taint in seen:
        if (left_taint >= Taint.LINEAR) != (right_taint >= Taint.LINEAR):
            values.add(left if left_taint > right_taint else right)
            is_near |= abs((left ^ shift) - (right ^ shift)) < _NEAR
    return is_near and len(values) <= _FEW_VALUES
