"""Changing what one instruction does, once, to see whether the run then passes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ringcheck.debug.explain.executed import ExecutedInstructions
from ringcheck.debug.explain.trials import Trials
from ringcheck.debug.instructions import BRANCH, STORE


class Cure(NamedTuple):
    pc: int
    change: str
    """To follow "if"."""


def candidates(run: ExecutedInstructions, promise: Mapping[int, float]) -> Iterator[int]:
    """Branches, tests and stores, the most promising first. `promise` is by index."""
    indices = np.concatenate([run.branches, run.tests, run.data_stores])
    changeable = set(indices.tolist())
    last = dict(zip(run.pc[indices].tolist(), indices.tolist(), strict=True))
    ranked: dict[int, float] = {}
    for index, value in promise.items():
        if index in changeable:
            for each in (index, last[int(run.pc[index])]):
                ranked[each] = max(ranked.get(each, 0), value)
    return iter(sorted(ranked, key=lambda index: (-ranked[index], -index)))


def attempt(trials: Trials, run: ExecutedInstructions, index: int) -> Cure | None:
    entry, machine = run.entries[index], trials.machine
    pc, bits, next_pc = int(entry["pc"]), int(entry["bits"]), int(entry["next_pc"])
    following, cycle = pc + int(entry["length"]), int(entry["cycle"]) + 1
    left, right = int(entry["left"]), int(entry["right"])
    if run.opcode[index] == STORE:
        cycle = int(run.entries[index - 1]["cycle"]) + 1
        expected_pc, new_pc = pc, following
        text = f"its store of {right:#x} to {run.addresses[index]:#010x} is left out"
    elif run.opcode[index] == BRANCH:
        expected_pc, new_pc = next_pc, pc + _offset(bits) if next_pc == following else following
        text = f"its branch on {left:#x} and {right:#x} goes the other way"
    else:
        expected_pc = new_pc = next_pc
        text = "its comparison has the other result"

    def change() -> None:
        if machine.pc == expected_pc:
            machine.debug.set_pc(new_pc)
            if run.opcode[index] not in (STORE, BRANCH):
                machine.debug.set_register(int(entry["destination"]), int(entry["result"]) ^ 1)

    return Cure(pc, text) if trials.passes_with(cycle, change) else None


def _offset(bits: int) -> int:
    offset = (bits >> 7 & 0x1E) | (bits >> 20 & 0x7E0) | (bits << 4 & 0x800)
    return offset - (bits >> 31 << 12)
