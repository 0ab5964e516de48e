"""Following a failure back through the values and the branches that led to it."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ringcheck.debug.explain.executed import NOWHERE, ExecutedInstructions
from ringcheck.debug.instructions import BRANCH, JALR, LOAD, OP, OP_IMM, SP, STORE

MAX_DISTANCE = 24

_MAX_VISITS = 6_000
_WFI = 0x1050_0073
_OFFSET_REACH = 2048
_LAST_STORES = 16
_SEARCHED_STORES = 64
_DESCRIPTOR_BYTES = _NEIGHBOUR_BYTES = 128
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
    deciders = run.frames.deciders.tolist()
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
    if run.bits[last] != _WFI:
        yield 0, last
    elif (decider := int(run.frames.deciders[last])) != NOWHERE:
        yield _DECISION, decider
    if run.is_trap[last]:  # Its operands are not traced, but `mtval` may be near one of them.
        is_near = np.abs(run.result[:last] - run.result[last]) <= _OFFSET_REACH
        for index in np.flatnonzero(is_near & (run.destination[:last] != 0))[-1:].tolist():
            yield _VALUE, index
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


def nearest_initialiser(run: ExecutedInstructions, load: int) -> int | None:
    """For a load of what was stored before a reset: the store since then that came closest.

    Whatever sets up the neighbouring bytes should probably have set up these too.
    """
    restarts = [index for index, kind in run.events if kind == "cpu_restart" and index <= load]
    stores = run.data_stores
    stores = stores[(stores >= max(restarts, default=load)) & (stores < load)]
    gaps = np.abs(run.addresses[stores] - run.addresses[load])
    return int(stores[gaps.argmin()]) if len(gaps) and gaps.min() <= _NEIGHBOUR_BYTES else None
