"""What an instruction did in a run, in terms that can be compared with other runs."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from ringcheck.debug.explain.executed import NOWHERE, WORD_MASK, ExecutedInstructions, Numbers
from ringcheck.debug.instructions import OP, SP
from ringcheck.machine.debug_info import DebugInfo

_SIGN = 1 << 31
_RELATIONS = ("below", "equal to", "above")
_OPERATIONS = ("sum", "difference", "product")
_AND = 0x7033
_CUTS = {
    8: (0x0180_1013, 0x0FF0_7013, 0x6040_1013),  # slli by 24, andi 255 and sext.b
    16: (0x0100_1013, 0x0800_4033, 0x6050_1013),  # slli by 16, zext.h and sext.h
}
_AFTER_RESET, _ENGINE_BUSY = 1, 2
_CIRCUMSTANCES = (
    "",
    " after a reset",
    " while an engine had a job",
    " after a reset, while an engine had a job",
)


class FactKind(IntEnum):
    RAN = auto()
    COMPARED = auto()
    WRAPPED = auto()
    READ_STORED = auto()
    READ_CHANGED = auto()
    OVERTAKEN = auto()


class Fact(NamedTuple):
    kind: FactKind
    pc: int
    detail: int | str

    @property
    def spans_a_reset(self) -> bool:
        return self.kind is FactKind.READ_STORED and bool(int(self.detail) & 1)

    def describe(self, info: DebugInfo) -> str:
        """To follow "it"."""
        if isinstance(detail := self.detail, str):
            return f"was running at a {detail} event"
        if self.kind is FactKind.RAN:
            return "ran" + _CIRCUMSTANCES[detail]
        if self.kind is FactKind.COMPARED:
            signs = ", of the other sign" * (detail >> 2)
            return f"found one value {_RELATIONS[detail & 3]} another{signs}"
        if self.kind is FactKind.WRAPPED:
            width = f" at {detail >> 2} bits" * (detail >> 2 < 32)
            return f"made a {_OPERATIONS[detail & 3]} that wrapped{width}"
        place = info.locate(detail & ~1) or f"{detail & ~1:#010x}"
        if self.kind is FactKind.READ_CHANGED:
            return f"read a value that had changed since {place} read it"
        return f"read what {place} stored" + " before a reset" * (detail & 1)


def facts_of(run: ExecutedInstructions) -> dict[Fact, int]:
    """Each with the index at which it first held."""
    facts: dict[Fact, int] = {}
    for kind, indices, details in _observations(run):
        keys = (run.pc[indices] << 32 | details).view(np.uint64)
        keys, firsts = np.unique(keys, return_index=True)
        for key, index in zip(keys.tolist(), indices[firsts].tolist(), strict=True):
            facts[Fact(kind, key >> 32, key & WORD_MASK)] = index
    for index, name in run.events:
        facts.setdefault(Fact(FactKind.OVERTAKEN, int(run.pc[index - 1]), name), index - 1)
    return facts


def _observations(run: ExecutedInstructions) -> Iterator[tuple[FactKind, Numbers, Numbers]]:
    resets, circumstances = _circumstances(run)
    everything = np.flatnonzero(~run.is_trap)
    # A loop repeats its instructions, and to drop the repeats first is much quicker.
    _, firsts = np.unique(run.pc[everything] << 2 | circumstances[everything], return_index=True)
    indices = everything[firsts]
    yield FactKind.RAN, indices, np.zeros_like(indices)
    yield FactKind.RAN, indices, circumstances[indices]

    indices = np.concatenate([run.branches, run.tests[run.opcode[run.tests] == OP]])
    left, right = run.operands(indices), run.operands(indices, True)
    yield FactKind.COMPARED, indices, np.sign(left - right) + 1 | ((left ^ right) >= _SIGN) << 2

    for bits in (8, 16, 32):
        mask = (1 << bits) - 1
        narrowed = _narrowed(run, bits) if bits < 32 else np.flatnonzero(run.opcode == OP)
        for number, funct7 in enumerate((0, 0x20, 1)):
            indices = narrowed[run.bits[narrowed] & 0xFE00_707F == funct7 << 25 | OP]
            left, right = run.operands(indices) & mask, run.operands(indices, True) & mask
            exact = (left + right, left - right, left * right.astype(float))[number]
            indices = indices[(exact < 0) | (exact > mask)]
            yield FactKind.WRAPPED, indices, np.full(len(indices), bits << 2 | number)

    loads = run.loads[run.rs1[run.loads] != SP]
    indices = loads[run.sources[loads] != NOWHERE]
    stores = run.sources[indices]
    yield FactKind.READ_STORED, indices, run.pc[stores] | (resets[stores] != resets[indices])

    indices = loads[run.sources[loads] == NOWHERE]
    earlier = run.earlier_loads(indices)
    is_changed = (earlier != NOWHERE) & (run.result[earlier] != run.result[indices])
    yield FactKind.READ_CHANGED, indices[is_changed], run.pc[earlier[is_changed]]


def _narrowed(run: ExecutedInstructions, bits: int) -> Numbers:
    """The instructions whose result is cut to its low bits, as for a narrow variable."""
    mask, form = (1 << bits) - 1, run.bits & 0xFFF0_707F
    cuts = np.flatnonzero(np.isin(form, _CUTS[bits]))
    stores = run.stores[run.funct3[run.stores] == bits // 16]
    ands = np.flatnonzero(run.bits & 0xFE00_707F == _AND)
    by_left = np.concatenate([cuts, ands[run.operands(ands, True) == mask]])
    by_right = np.concatenate([stores, ands[run.operands(ands) == mask]])
    lefts, rights = run.writers(by_left, run.rs1[by_left]), run.writers(by_right, run.rs2[by_right])
    return np.setdiff1d(np.concatenate([lefts, rights]), [NOWHERE])


def _circumstances(run: ExecutedInstructions) -> tuple[Numbers, Numbers]:
    """By index: the resets so far, and an index into `_CIRCUMSTANCES`."""
    changes = np.zeros((2, len(run) + 1), np.int64)
    for index, kind in run.events:
        changes[0, index] += kind == "cpu_restart"
        changes[1, index] += (kind in ("job_started", "dma_started")) - (
            kind in ("job_ended", "dma_ended")
        )
    resets, jobs = changes.cumsum(axis=1)
    return resets, _AFTER_RESET * (resets > 0) | _ENGINE_BUSY * (jobs > 0)
