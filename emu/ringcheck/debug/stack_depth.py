"""How deep each stack went, from the instructions that wrote the stack pointer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.debug.instructions import AUIPC, BRANCH, FENCE, JALR, LUI, OP, OP_IMM, SP, STORE

MAX_STACKS = 256
_LOOK_BACK = 8
_ADD_TO_SP = SP << 15 | SP << 7 | OP_IMM


@dataclass
class Stack:
    top: int
    lowest: int
    deepest_pc: int

    @property
    def depth_bytes(self) -> int:
        return self.top - self.lowest


class StackDepths:
    """Adding to sp moves within a stack. Setting it outside all those seen starts another."""

    def __init__(self) -> None:
        self._stacks: list[Stack] = []
        self._current: Stack | None = None
        self._sp = 0
        self._upper_half_at: int | None = None
        self._count = 0
        self._recent_bits: list[int] = []

    def deepest_first(self) -> list[Stack]:
        return sorted(self._stacks, key=lambda stack: -stack.depth_bytes)

    def add(self, entries: NDArray[Any]) -> None:
        entries = entries[entries["length"] != 0]
        # One of Zcmp that returns has also added to sp.
        returns = entries["is_multiple"] & (entries["bits"] & 0x7F == JALR)
        bits = np.where(returns, _ADD_TO_SP, entries["bits"])
        writes = (entries["destination"] == SP) | returns
        history = self._recent_bits + bits.tolist()
        columns = (entries[name][writes].tolist() for name in ("pc", "sp"))
        for index, pc, sp in zip(np.flatnonzero(writes).tolist(), *columns, strict=True):
            position = len(self._recent_bits) + index
            # `la sp, ...` takes two instructions, and the value between them means nothing.
            is_lower_half = self._upper_half_at == self._count + index - 1
            if history[position] & 0x7F in (LUI, AUIPC):
                self._upper_half_at, self._current = self._count + index, None
            elif is_lower_half and history[position] & 0x7F == OP_IMM:
                self._current = None
            elif _derives_from_sp(history, position):
                self._move(pc, sp)
            else:
                self._current = None
            self._sp = sp
        self._count += len(entries)
        self._recent_bits = history[-_LOOK_BACK:]

    def _move(self, pc: int, sp: int) -> None:
        if sp == self._sp:
            return
        stack = self._current
        if stack is None:
            holders = (each for each in self._stacks if each.lowest <= self._sp <= each.top)
            stack = self._current = next(holders, None) or Stack(self._sp, self._sp, pc)
            if stack.depth_bytes == 0 and len(self._stacks) < MAX_STACKS:
                self._stacks.append(stack)
        if sp < stack.lowest:
            stack.lowest, stack.deepest_pc = sp, pc
        stack.top = max(stack.top, sp)


def _derives_from_sp(history: list[int], position: int) -> bool:
    """Directly, or through a few registers, as when an array of variable length is made."""
    register = SP
    for index in range(position, max(position - _LOOK_BACK, -1), -1):
        bits = history[index]
        if bits & 0x7F in (STORE, BRANCH, FENCE) or bits >> 7 & 31 != register:
            continue
        if bits & 0x7F not in (OP, OP_IMM):
            return False
        # The compressed `mv` adds its source to x0.
        register = bits >> 15 & 31 or (bits >> 20 & 31 if bits & 0x7F == OP else 0)
        if register in (0, SP):
            return register == SP
    return False
