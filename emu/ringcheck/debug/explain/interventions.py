"""Changing what one instruction does, to see whether the run then passes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ringcheck.debug.explain.executed import ExecutedInstructions
from ringcheck.debug.explain.trials import Trials
from ringcheck.debug.instructions import BRANCH, OP_IMM, STORE


class Cure(NamedTuple):
    pc: int
    change: str
    """To follow "if"."""
    instruction: int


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


def attempt(trials: Trials, run: ExecutedInstructions, index: int, lasts: bool) -> Cure | None:
    """One that `lasts` is made again whenever the instruction has the same operands."""
    entry, machine, opcode = run.entries[index], trials.machine, run.opcode[index]
    pc, bits = int(entry["pc"]), int(entry["bits"])
    new_pc = following = pc + int(entry["length"])
    left, right = (int(run.operands(np.array([index]), each)[0]) for each in (False, True))
    operands = {int(run.rs1[index]): left}
    if opcode != OP_IMM:
        operands[int(run.rs2[index])] = right
    text = f"its test of {left:#x} has the other result"
    if opcode == STORE:
        text = f"its store of {right:#x} to {run.addresses[index]:#010x} is left out"
    elif opcode == BRANCH:
        text = f"its branch on {left:#x} and {right:#x} goes the other way"
        new_pc = pc + _offset(bits) if entry["next_pc"] == following else following

    def change() -> None:
        registers = machine.registers
        if all(registers[number] == value for number, value in operands.items()):
            machine.debug.set_pc(new_pc)
            machine.debug.set_register(int(entry["destination"]), int(entry["result"]) ^ 1)

    previous = run.entries[index - 1]
    cycle = int(previous["cycle"]) + bool(previous["length"])
    if not index or not trials.passes_with(change, cycle, pc, lasts):
        return None
    return Cure(pc, text + (" each time" if lasts else ""), index)


def _offset(bits: int) -> int:
    offset = (bits >> 7 & 0x1E) | (bits >> 20 & 0x7E0) | (bits << 4 & 0x800)
    return offset - (bits >> 31 << 12)
