"""Following a failure back through the values and the branches that led to it."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ringcheck.debug.explain.executed import NOWHERE, ExecutedInstructions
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

MAX_DISTANCE = 24

_MAX_VISITS = 6_000
_LAST_STORES = 16
_SEARCHED_STORES = 64
_DESCRIPTOR_BYTES = 128
_VALUE, _ADDRESS, _DECISION = 1, 3, 2
"""What each kind of link adds to the distance."""


class Lead(NamedTuple):
    distance: int
    is_decision: bool
    """Whether the way to the failure goes through a branch or a call, and not only values."""
    instruction: int


def follow_back(run: ExecutedInstructions, observed: str) -> dict[int, Lead]:
    """By address: the instructions that the end of the run depends on."""
    everything = np.arange(len(run))
    lefts, rights = run.writers(everything, run.rs1), run.writers(everything, run.rs2)
    deciders = _deciders(run)
    waiting = [(distance, False, -index) for distance, index in _outputs(run, observed)]
    heapq.heapify(waiting)
    seen: set[int] = set()
    leads: dict[int, Lead] = {}
    while waiting and len(seen) < _MAX_VISITS:
        distance, is_decision, index = heapq.heappop(waiting)
        if (index := -index) in seen or distance > MAX_DISTANCE:
            continue
        seen.add(index)
        opcode, is_move = int(run.opcode[index]), _is_move(run, index)
        links = []
        if opcode == LOAD:
            links.append((run.sources[index], _VALUE))
        if opcode in (OP, BRANCH, STORE):
            links.append((rights[index], _VALUE))
        if opcode in (OP, OP_IMM, BRANCH, JALR, LOAD, STORE) and run.rs1[index] != SP:
            links.append((lefts[index], _ADDRESS if opcode in (LOAD, STORE) else _VALUE))
        for earlier, cost in links:
            if earlier != NOWHERE:
                heapq.heappush(waiting, (distance + cost * (not is_move), is_decision, -earlier))
        if not is_move or not distance:
            leads.setdefault(int(run.pc[index]), Lead(distance, is_decision, int(index)))
            if deciders[index] != NOWHERE:
                heapq.heappush(waiting, (distance + _DECISION, True, -deciders[index]))
    return leads


def _is_move(run: ExecutedInstructions, index: int) -> bool:
    """Saving, restoring and copying a register only hand a value on."""
    opcode, rs1 = run.opcode[index], run.rs1[index]
    if opcode in (LOAD, STORE):
        return bool(rs1 == SP)
    form = run.bits[index] & 0xFFF0_707F
    is_added_to_zero = opcode == OP and rs1 == 0 and run.funct3[index] == 0
    return bool(is_added_to_zero or (form == OP_IMM and rs1 != 0))


def _outputs(run: ExecutedInstructions, observed: str) -> Iterator[tuple[int, int]]:
    """The instructions that a check may have objected to, each with a distance."""
    last = len(run) - 1
    yield 0, last
    words = re.findall(r"\b0x[0-9a-f]{1,8}\b|\b[1-9][0-9]{0,9}\b", observed.replace(",", ""))
    numbers = {int(word, 0) for word in words}
    values = run.entries["right"]
    for age, index in enumerate(run.data_stores[::-1][:_SEARCHED_STORES].tolist()):
        if values[index] in numbers:
            yield 1, index
        elif age < _LAST_STORES:
            yield 3 + age // 4, index
    if run.opcode[last] == STORE:  # It may hand a descriptor to an engine.
        addresses = int(values[last]) + np.arange(_DESCRIPTOR_BYTES)
        for index in set(run.latest_stores(np.full_like(addresses, last), addresses).tolist()):
            if index != NOWHERE:
                yield 1 if values[index] in numbers else 4, index


def _deciders(run: ExecutedInstructions) -> list[int]:
    """By index: the latest branch in the same call of the function, or else that call."""
    is_jump = (run.opcode == JAL) | (run.opcode == JALR)
    is_call = is_jump & np.isin(run.destination, (RA, T0)) | run.is_trap
    is_return = (run.opcode == JALR) & (run.destination == 0) & np.isin(run.rs1, (RA, T0))
    is_return |= run.bits == MRET
    is_return |= run.entries["is_multiple"] & (run.entries["next_pc"] != run.pc + 2)
    turns = np.flatnonzero(is_call | is_return | (run.opcode == BRANCH))
    stack, after = [NOWHERE], [NOWHERE]
    columns = (turns, is_call[turns], is_return[turns])
    for index, calls, returns in zip(*(each.tolist() for each in columns), strict=True):
        if calls:
            stack.append(index)
        elif not returns:
            stack[-1] = index
        elif len(stack) > 1:
            stack.pop()
        after.append(stack[-1])
    deciders: list[int] = np.array(after)[np.searchsorted(turns, np.arange(len(run)))].tolist()
    return deciders
