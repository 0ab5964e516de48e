"""One run's instructions as columns, with where each operand and loaded value came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck.cpu.bindings import TRACE_ENTRY
from ringcheck.debug.instructions import (
    BRANCH,
    JAL,
    JALR,
    LOAD,
    MRET,
    OP,
    OP_IMM,
    RA,
    SP,
    STORE,
    T0,
)

Numbers = NDArray[np.int64]
NOWHERE = -1
"""In place of an index: before the trace began, or outside the controller."""
WORD_MASK = 0xFFFF_FFFF

_INDEX_BITS = 24
_HELPER_CALLERS = 3
_SET_IF_LESS = (2, 3)


class Frames(NamedTuple):
    """Both are by index."""

    calls: Numbers
    """The call or trap that led to the function."""
    deciders: Numbers
    """The latest branch in the same call of the function, or else that call."""


class ExecutedInstructions:
    """An index counts entries of the trace, traps included."""

    def __init__(self, batches: Sequence[NDArray[Any]], events: Sequence[tuple[int, str]]) -> None:
        """Each event is a cycle and a kind."""
        # As bytes, since numpy is slow to join many small arrays of records.
        joined = b"".join([batch.view(np.uint8).data for batch in batches])
        entries = self.entries = np.frombuffer(joined, TRACE_ENTRY)
        self.pc, self.result = entries["pc"].astype(np.int64), entries["result"].astype(np.int64)
        self.is_trap = entries["length"] == 0
        is_plain = ~(self.is_trap | entries["is_custom"] | entries["is_multiple"])
        self.bits = entries["bits"] * is_plain
        self.opcode = (self.bits & 0x7F).astype(np.uint8)
        self.funct3 = (self.bits >> 12 & 7).astype(np.uint8)
        self.rs1, self.rs2 = ((self.bits >> shift & 31).astype(np.uint8) for shift in (15, 20))
        self.destination = entries["destination"].copy()
        self.branches, self.loads, self.stores = (
            np.flatnonzero(self.opcode == opcode) for opcode in (BRANCH, LOAD, STORE)
        )
        cycles = np.array([cycle for cycle, _ in events], np.uint64)
        places = np.searchsorted(entries["cycle"], cycles).tolist()
        self.events = [(at, kind) for at, (_, kind) in zip(places, events, strict=True) if at]
        """Each with the index of the instruction that came next."""

    def __len__(self) -> int:
        return len(self.entries)

    def writers(self, indices: Numbers, registers: NDArray[np.uint8]) -> Numbers:
        """The latest instruction before each of these that wrote its register."""
        found = _latest(self._register_writes, registers.astype(np.int64), indices)
        return np.where(registers == 0, NOWHERE, found)

    def operands(self, indices: Numbers, is_right: bool = False) -> Numbers:
        """As they were before each instruction, which may have overwritten one."""
        registers = (self.rs2 if is_right else self.rs1)[indices]
        values: Numbers = self.entries["right" if is_right else "left"][indices].astype(np.int64)
        lost = np.flatnonzero((registers == self.destination[indices]) & (registers != 0))
        values[lost] = self.result[self.writers(indices[lost], registers[lost])]
        return values

    @cached_property
    def tests(self) -> Numbers:
        """The comparisons that are made without a branch."""
        is_base = (self.opcode == OP_IMM) | ((self.opcode == OP) & (self.bits >> 25 == 0))
        return np.flatnonzero(is_base & np.isin(self.funct3, _SET_IF_LESS))

    @cached_property
    def data_stores(self) -> Numbers:
        """Without those to the function's own frame."""
        return np.compress(self.rs1[self.stores] != SP, self.stores)

    @cached_property
    def addresses(self) -> Numbers:
        """Of each load and store, by index."""
        addresses = np.zeros(len(self), np.int64)
        for indices in (self.loads, self.stores):
            bits = self.bits[indices].astype(np.int32).astype(np.int64)
            offsets = bits >> 20 if indices is self.loads else bits >> 25 << 5 | bits >> 7 & 31
            addresses[indices] = self.operands(indices) + offsets & WORD_MASK
        return addresses

    def latest_stores(self, indices: Numbers, addresses: Numbers) -> Numbers:
        """The latest store to each byte, before its instruction."""
        return _latest(self._stored_bytes, addresses, indices)

    @cached_property
    def sources(self) -> Numbers:
        """By index: the store whose data a load got, unless another master had replaced it."""
        loads, addresses = self.loads, self.addresses
        stores = self.latest_stores(loads, addresses[loads])
        shifts = 8 * (addresses[loads] - addresses[stores] & 3)
        is_intact = (self.entries["right"][stores] >> shifts ^ self.result[loads]) & 0xFF == 0
        sources: Numbers = np.full(len(self), NOWHERE)
        sources[loads] = np.where(is_intact, stores, NOWHERE)
        return sources

    def earlier_loads(self, loads: Numbers) -> Numbers:
        """For each of these, the one among them that read its address last."""
        addresses = self.addresses[loads]
        return _latest(np.sort(addresses << _INDEX_BITS | loads), addresses, loads)

    @cached_property
    def frames(self) -> Frames:
        is_jump = (self.opcode == JAL) | (self.opcode == JALR)
        is_call = is_jump & np.isin(self.destination, (RA, T0)) | self.is_trap
        is_return = (self.opcode == JALR) & (self.destination == 0) & np.isin(self.rs1, (RA, T0))
        is_return |= self.bits == MRET
        is_return |= self.entries["is_multiple"] & (self.entries["next_pc"] != self.pc + 2)
        turns = np.flatnonzero(is_call | is_return | (self.opcode == BRANCH))
        stack, after = [(NOWHERE, NOWHERE)], [(NOWHERE, NOWHERE)]
        columns = (turns, is_call[turns], is_return[turns])
        for index, calls, returns in zip(*(each.tolist() for each in columns), strict=True):
            if calls:
                stack.append((index, index))
            elif not returns:
                stack[-1] = stack[-1][0], index
            elif len(stack) > 1:
                stack.pop()
            after.append(stack[-1])
        return Frames(*np.array(after)[np.searchsorted(turns, np.arange(len(self)))].T)

    @property
    def entry_points(self) -> list[int]:
        calls = np.unique(self.frames.calls)
        return sorted(set(self.entries["next_pc"][calls[calls != NOWHERE]].tolist()))

    def helpers_callers(self, indices: Iterable[int]) -> dict[int, int]:
        """For those in a function that many places call, such as `memcpy`: the call's address."""
        calls, targets = self.frames.calls, self.entries["next_pc"]
        made = np.unique(calls[calls != NOWHERE])
        made = made[~self.is_trap[made]]
        pairs = set(zip(targets[made].tolist(), self.pc[made].tolist(), strict=True))
        sites = Counter(target for target, _ in pairs)
        return {
            index: int(self.pc[call])
            for index in indices
            if (call := calls[index]) != NOWHERE and sites[int(targets[call])] >= _HELPER_CALLERS
        }

    @cached_property
    def _register_writes(self) -> Numbers:
        order = np.argsort(self.destination, kind="stable")
        return self.destination[order].astype(np.int64) << _INDEX_BITS | order

    @cached_property
    def _stored_bytes(self) -> Numbers:
        sizes = 1 << (self.funct3[self.stores] & 3)
        keys = self.addresses[self.stores] << _INDEX_BITS | self.stores
        return np.sort(np.concatenate([keys[sizes > n] + (n << _INDEX_BITS) for n in range(4)]))


def _latest(keys: Numbers, places: Numbers, indices: Numbers) -> Numbers:
    """The sorted keys each hold a place and an index. Finds the last before each index."""
    if not len(keys):
        return np.full(len(indices), NOWHERE)
    after = np.searchsorted(keys, places << _INDEX_BITS | indices)
    found = keys[after - 1]
    is_found = (after > 0) & (found >> _INDEX_BITS == places)
    return np.where(is_found, found & (1 << _INDEX_BITS) - 1, NOWHERE)
