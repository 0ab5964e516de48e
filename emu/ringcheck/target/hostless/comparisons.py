"""Finds the comparisons in a trace, and whether their operands come from a counter or a clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from ringcheck.target.hostless.endless import COUNTER_CSR_PAGES

_LOAD, _IMMEDIATE, _STORE, _ATOMIC, _REGISTER = 0x03, 0x13, 0x23, 0x2F, 0x33
_AUIPC, _LUI, _BRANCH, _JALR, _JAL, _SYSTEM = 0x17, 0x37, 0x63, 0x67, 0x6F, 0x73
_FLOAT_LOAD, _FLOAT_STORE, _FLOAT, _FUSED = 0x07, 0x27, 0x53, (0x43, 0x47, 0x4B, 0x4F)
_TO_INTEGERS, _FROM_INTEGERS = (0x14, 0x18, 0x1C), (0x1A, 0x1E)
_SAVED = (1, 8, 9, *range(18, 28))
_SP, _A0 = 2, 10
_ADD, _WORD, _LESS, _LESS_UNSIGNED = 0, 2, 2, 3
_MASK = 0xFFFF_FFFF


class Taint(IntEnum):
    """How a value depends on time. An operation's result has at least that of each operand."""

    NONE = 0
    FLAG = 1
    """It is the outcome of a comparison, which is judged where it was made."""
    LINEAR = 2
    """It is a counter or a clock, give or take a sum."""
    DERIVED = 3
    """It is masked, scaled or looked up, so it can jump at any time."""


class Ordering(IntEnum):
    EQUAL = 0
    SIGNED = 1
    UNSIGNED = 2


class Site(NamedTuple):
    pc: int
    order: Ordering


class ComparedValues(NamedTuple):
    left: int
    right: int
    left_taint: Taint
    right_taint: Taint


Comparisons = dict[Site, set[ComparedValues]]
Instruction = tuple[int, int, int, int, int, int, bool, int]
"""Its pc, its 32-bit form, the register that it wrote, its result, rs1 and rs2 as it left them,
whether the result is a counter's next value, and its encoding if it is of Zcmp."""


class ComparisonFinder:
    """Follows values through registers, CSRs and memory. `is_clock` is asked about each load."""

    def __init__(self, is_clock: Callable[[int], bool]) -> None:
        self.words: set[int] = set()
        """Each word of memory that has been loaded or stored."""
        self._is_clock = is_clock
        self._taints = [Taint.NONE] * 32
        self._stored: dict[int, Taint] = {}  # By word address. A CSR's number is negated.
        self._words: dict[int, int] = {}  # Those that Zcmp has pushed.
        self._has_changing_floats = False
        self._flag_pcs: list[int | None] = [None] * 32
        self._carry_pcs: set[int | None] = set()
        self._found: Comparisons = defaultdict(set)

    def take(self) -> Comparisons:
        """Those since the last call. One that gives the carry of a long sum decides nothing."""
        found, self._found = self._found, defaultdict(set)
        return {site: each for site, each in found.items() if site.pc not in self._carry_pcs}

    def follow(self, registers: Sequence[int], instructions: Iterable[Instruction]) -> None:
        """`registers` are as the first instruction found them."""
        values, taints = list(registers), self._taints
        for pc, bits, written, result, left, right, counts, multiple in instructions:
            if multiple:
                self._follow_multiple(multiple, values)
                if bits >> 7 & 31 == _SP:
                    continue
            opcode, kind, rd = bits & 0x7F, bits >> 12 & 7, bits >> 7 & 31
            rs1, rs2 = bits >> 15 & 31, bits >> 20 & 31
            # A pop may have restored these from words that were pushed before the trace began.
            for number, value in ((rs1, left), (rs2, right)):
                if number != written:
                    values[number] = value
            taint, flag_pc = taints[rs1], None
            if opcode == _STORE:
                address = values[rs1] + _signed_12(bits >> 25 << 5 | rd)
                self._store(address, taints[rs2], is_whole=kind == _WORD)
                continue
            if opcode == _BRANCH:
                order = Ordering(max(kind // 2 - 1, 0))
                operands = ComparedValues(values[rs1], values[rs2], taint, taints[rs2])
                self._found[Site(pc, order)].add(operands)
                continue
            if opcode in (_FLOAT_LOAD, _FLOAT_STORE, _FLOAT, *_FUSED):
                # Their registers are not followed: once one changes with time, any may.
                is_from_time = bits >> 27 in _FROM_INTEGERS and opcode == _FLOAT and taint
                self._has_changing_floats |= bool(is_from_time) or (
                    counts and opcode != _FLOAT_STORE
                )
                if opcode != _FLOAT or bits >> 27 not in _TO_INTEGERS:
                    continue
                taint = Taint.DERIVED if self._has_changing_floats else Taint.NONE
            elif opcode == _LOAD:
                taint = self._load(values[rs1] + _signed_12(bits >> 20), taint, kind == _WORD)
            elif opcode in (_IMMEDIATE, _REGISTER):
                taint, flag_pc = self._compute(pc, bits, values)
            elif opcode == _ATOMIC:
                taint = self._load(values[rs1], taint, is_whole=True)
                self._store(values[rs1], max(taint, taints[rs2]), is_whole=False)
            elif opcode == _SYSTEM and kind:
                taint = self._exchange_csr(bits)
            elif opcode == _JALR and taint >= Taint.LINEAR:  # A choice with no operands to judge.
                self._found[Site(pc, Ordering.EQUAL)].add(
                    ComparedValues(0, 0, Taint.DERIVED, Taint.NONE)
                )
                taint = Taint.NONE
            elif opcode in (_LUI, _AUIPC, _JAL, _JALR):
                taint = Taint.NONE
            if rd:
                values[rd], self._flag_pcs[rd] = result, flag_pc
                taints[rd] = Taint.LINEAR if counts and not taint else taint

    def _follow_multiple(self, half: int, values: list[int]) -> None:
        """All but the last move of a pair, which is in the instruction's 32-bit form."""
        taints = self._taints
        if half >> 10 & 7 == 3:
            saved = _SAVED[1 + (half >> 7 & 7)]
            to, source = (_A0, saved) if half & 0x40 else (saved, _A0)
            values[to], taints[to] = values[source], taints[source]
            return
        count = (half >> 4 & 15) - 3 + (half >> 4 & 15 == 15)
        frame_bytes, pushes = 4 * count + -4 * count % 16 + 16 * (half >> 2 & 3), not half & 0x600
        top = values[_SP] + (0 if pushes else frame_bytes)
        for address, number in zip(range(top - 4 * count, top, 4), _SAVED, strict=False):
            if pushes:
                self._words[address] = values[number]
                self._store(address, taints[number], is_whole=True)
            else:
                values[number] = self._words.get(address, 0)
                taints[number] = self._load(address, Taint.NONE, is_whole=True)
        values[_SP] = top - frame_bytes * pushes
        if half >> 8 & 7 == 4:  # cm.popretz
            values[_A0], taints[_A0] = 0, Taint.NONE

    def _compute(self, pc: int, bits: int, values: list[int]) -> tuple[Taint, int | None]:
        """The result's taint, and the comparison whose flag it is."""
        kind, rs1, rs2 = bits >> 12 & 7, bits >> 15 & 31, bits >> 20 & 31
        right, is_product = values[rs2], bits >> 25 not in (0, 0x20)  # Or other than a plain one.
        if bits & 0x7F == _IMMEDIATE:
            rs2, right, is_product = 0, _signed_12(bits >> 20) & _MASK, False
        taints = self._taints[rs1], self._taints[rs2]
        taint, flag_pcs = max(taints), (self._flag_pcs[rs1], self._flag_pcs[rs2])
        if kind in (_LESS, _LESS_UNSIGNED) and not is_product:
            order = Ordering.SIGNED if kind == _LESS else Ordering.UNSIGNED
            self._found[Site(pc, order)].add(ComparedValues(values[rs1], right, *taints))
            return min(taint, Taint.FLAG), pc
        if kind != _ADD or is_product:
            taint = _scaled(taint)
        elif rs1 and rs2:
            self._carry_pcs.update(flag_pcs)
            return Taint.DERIVED if Taint.FLAG in taints else taint, None
        return taint, flag_pcs[0] or flag_pcs[1]

    def _load(self, address: int, address_taint: Taint, is_whole: bool) -> Taint:
        address &= _MASK
        self.words.add(address >> 2)
        if address_taint >= Taint.LINEAR:
            return Taint.DERIVED
        is_clock = self._is_clock(address)
        taint = Taint.LINEAR if is_clock else self._stored.get(address >> 2, Taint.NONE)
        return taint if is_whole else _scaled(taint)

    def _store(self, address: int, taint: Taint, is_whole: bool) -> None:
        word = (address & _MASK) >> 2
        self.words.add(word)
        if not is_whole:
            taint = max(_scaled(taint), self._stored.get(word, Taint.NONE))
        self._stored[word] = taint

    def _exchange_csr(self, bits: int) -> Taint:
        number, kind, rs1 = bits >> 20, bits >> 12 & 7, bits >> 15 & 31
        if number >> 8 in COUNTER_CSR_PAGES:
            return Taint.LINEAR
        old = self._stored.get(-number, Taint.NONE)
        given = Taint.NONE if kind & 4 else self._taints[rs1]
        self._stored[-number] = given if kind & 3 == 1 else max(old, given)
        return old


def _scaled(taint: Taint) -> Taint:
    return Taint.DERIVED if taint is Taint.LINEAR else taint


def _signed_12(field: int) -> int:
    return (field ^ 0x800) - 0x800
