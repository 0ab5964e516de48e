"""Tells firmware that is stuck from firmware that is waiting."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.cpu.bindings import RECENT_ACCESSES, TRACE_ENTRY
from ringcheck.machine.events import Trap
from ringcheck.machine.machine import Machine
from ringcheck_models.block import Block

LONGEST_LOOP = 512
SAMPLE_INSTRUCTIONS = 3 * LONGEST_LOOP
MAX_RETRIES = 1_000
MAX_RETRIES_WHILE_BUSY = 50_000
"""While some block has an action pending, which might end the fault."""

_OP_ATOMIC, _OP_SYSTEM, EBREAK = 0x2F, 0x73, 0x0010_0073
_SWAP, _STORE_CONDITIONAL = 1, 3
COUNTER_CSR_PAGES = (0xB, 0xC)
_ENDED_INPUT = "the console input"


class LoopSample:
    """A stretch of trace. Three equal rounds of a loop leave all state as two did."""

    def __init__(self) -> None:
        self._batches: list[NDArray[Any]] = []
        self._taken_bytes = self._reads_past_end = 0

    @classmethod
    def take(cls, machine: Machine, max_cycles: int, max_instructions: int) -> LoopSample:
        """Run the machine that far."""
        sample, console = cls(), machine.console_input
        taken_bytes, reads_past_end = console.taken_bytes, console.reads_past_end
        machine.debug.trace(sample._add)
        try:
            machine.run(max_cycles, max_instructions)
        finally:
            machine.debug.end_trace(sample._add)
        sample._taken_bytes = console.taken_bytes - taken_bytes
        sample._reads_past_end = console.reads_past_end - reads_past_end
        return sample

    @cached_property
    def entries(self) -> NDArray[Any]:
        return np.frombuffer(b"".join(each.tobytes() for each in self._batches), TRACE_ENTRY)

    def _add(self, entries: NDArray[Any]) -> None:
        batches, start_cycle = self._batches, entries["cycle"][0]
        if batches and batches[-1]["cycle"][-1] >= start_cycle:  # A debugger may have gone back.
            earlier = (each[each["cycle"] < start_cycle] for each in batches)
            batches[:] = filter(len, earlier)
        batches.append(entries)

    def endless_loop(self, machine: Machine) -> tuple[str, ...] | None:
        """The registers that the loop polls, if only a block's action could end it."""
        entries = self.entries
        if len(entries) < SAMPLE_INSTRUCTIONS or self._taken_bytes:
            return None
        bits, opcodes = entries["bits"], entries["bits"] & 0x7F
        reads_counter = (opcodes == _OP_SYSTEM) & np.isin(bits >> 28, COUNTER_CSR_PAGES)
        calls = (bits == EBREAK) & (entries["length"] > 0)
        awaits_input = 0 < self._reads_past_end == calls.sum()
        # These can change memory, or the host, and show nothing of it in a register.
        adds = (opcodes == _OP_ATOMIC) & ((bits >> 27 < _SWAP) | (bits >> 27 > _STORE_CONDITIONAL))
        hidden = (
            (adds & (bits >> 7 & 31 == 0)) | (calls & (not awaits_input)) | entries["is_custom"]
        )
        if ((reads_counter | hidden) & (entries["length"] > 0)).any():
            return None
        steps = steps_of(entries)
        for period in (np.flatnonzero(steps[1 : LONGEST_LOOP + 1] == steps[0]) + 1).tolist():
            if np.array_equal(steps[period:], steps[:-period]):
                polled = _steady_registers(machine, int(entries["cycle"][-period]))
                return None if polled is None else polled + (_ENDED_INPUT,) * bool(awaits_input)
        return None


def steps_of(entries: NDArray[Any]) -> NDArray[np.uint64]:
    """Each entry's pc and result, as one number."""
    results = entries["result"] + entries["result_high"] * np.uint32(0x9E37_79B1)
    steps: NDArray[np.uint64] = entries["pc"].astype(np.uint64) << np.uint64(32) | results
    return steps


def block_at(machine: Machine, address: int) -> Block | None:
    blocks = machine.blocks.values()
    return next((b for b in blocks if 0 <= address - b.placement.base < b.size_bytes), None)


def _steady_registers(machine: Machine, first_cycle: int) -> tuple[str, ...] | None:
    accesses = [each for each in machine.debug.recent_accesses() if each.cycle >= first_cycle]
    if len(accesses) == RECENT_ACCESSES:
        return None
    names = []
    for access in accesses:
        if (block := block_at(machine, access.address)) is not None:
            offset = access.address - block.placement.base
            if not block.is_steady(offset):
                return None
            name = block.register_name(offset)
            if not access.is_write:
                names.append(f"{block.name}.{name}" if name else f"{block.name}+{offset:#x}")
    return tuple(dict.fromkeys(names))


class RetryCounter:
    """Counts the times running that a handler returns to an instruction, and it traps again."""

    def __init__(self) -> None:
        self._count = 0
        self._state: tuple[object, ...] = ()

    def is_endless(self, machine: Machine, trap: Trap) -> bool:
        previous, taken_bytes = self._state, machine.console_input.taken_bytes
        self._state = trap.cause, trap.pc, trap.value, machine.registers, taken_bytes
        # The branch before this trap must be the handler's return, not a loop's way round.
        if self._state != previous or not _has_just_returned(machine, trap):
            self._count = 0
            return False
        self._count += 1
        is_busy = machine.next_action_cycle is not None
        return self._count >= (MAX_RETRIES_WHILE_BUSY if is_busy else MAX_RETRIES)


def _has_just_returned(machine: Machine, trap: Trap) -> bool:
    mret = (0x3020_0073).to_bytes(4, "little")
    return any(
        branch.target == trap.pc and machine.debug.peek(branch.source, 4) == mret
        for branch in machine.debug.recent_branches()[-2:-1]
    )
