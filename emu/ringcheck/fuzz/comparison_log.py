"""The values that a run compared, with a branch or without one, from its instruction trace."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.machine.debug_port import DebugPort

Pair = tuple[int, int]
Compared = dict[int, list[Pair]]
"""By the instruction's address: each pair of values, once, in the order in which they came."""

_MAX_INSTRUCTIONS = 500_000
_MAX_RUNS_OF_A_SITE = 512
"""One that runs more often is in a loop over memory."""

_BRANCH = (0x7F, 0x63)
_REGISTER_MASK, _IMMEDIATE_MASK = 0xFE00_707F, 0x707F
_SET_IF_LESS = (0xFE00_607F, 0x2033)  # slt and sltu
_SET_IF_LESS_IMMEDIATE = (0x607F, 0x2013)
_MIN_OR_MAX = (0xFE00_407F, 0x0A00_4033)
_XOR, _SUB = (_REGISTER_MASK, 0x4033), (_REGISTER_MASK, 0x4000_0033)
_XORI, _ADDI = (_IMMEDIATE_MASK, 0x4013), (_IMMEDIATE_MASK, 0x13)
_SEQZ, _SNEZ = (0xFFF0_707F, 0x0010_3013), (0xFE0F_F07F, 0x3033)
_BEQZ_OR_BNEZ = (0x01F0_607F, 0x63)
_CZERO = (0xFE00_507F, 0x0E00_5033)

_Indices = NDArray[np.intp]


class ComparisonLog:
    def __init__(self, debug: DebugPort) -> None:
        self._debug = debug
        self._batches: list[NDArray[Any]] = []
        self._count = 0

    def start(self) -> None:
        self._batches, self._count = [], 0
        self._debug.trace(self._take)

    def end(self) -> Compared:
        self._debug.end_trace(self._take)
        if not self._batches:
            return {}
        # As bytes, since numpy is slow to join many small arrays of records.
        joined = b"".join([batch.view(np.uint8).data for batch in self._batches])
        return _ExecutedCode(np.frombuffer(joined, self._batches[0].dtype)).compared()

    def _take(self, batch: NDArray[Any]) -> None:
        if self._count < _MAX_INSTRUCTIONS:
            self._count += len(batch)
            self._batches.append(batch)


class _ExecutedCode:
    def __init__(self, log: NDArray[Any]) -> None:
        self._log = log
        self._bits = np.where(log["length"] != 0, log["bits"], 0)
        destinations = np.ascontiguousarray(log["destination"])
        self._by_register = np.argsort(destinations, kind="stable")
        self._keys = destinations[self._by_register].astype(np.intp) * len(log) + self._by_register

    def compared(self) -> Compared:
        kinds = (_BRANCH, _SET_IF_LESS, _SET_IF_LESS_IMMEDIATE, _MIN_OR_MAX, _CZERO)
        sites = _is_any(self._bits, *kinds).nonzero()[0]
        _, groups, runs = np.unique(self._log["pc"][sites], return_inverse=True, return_counts=True)
        sites = sites[runs[groups] <= _MAX_RUNS_OF_A_SITE]
        bits = self._bits[sites]
        left, right = self._operands(sites)
        # A test for zero compares its one register with 0, or else the two sides of a difference.
        tests_second = _is_any(bits, _SNEZ, _CZERO)
        tests = (tests_second | _is_any(bits, _SEQZ, _BEQZ_OR_BNEZ)).nonzero()[0]
        left[tests], right[tests] = np.where(tests_second, right, left)[tests], 0
        registers = np.where(tests_second, bits >> 20, bits >> 15)[tests] & 31
        writers, is_known = self._writers(sites[tests], registers)
        is_difference = is_known & _is_any(self._bits[writers], _XOR, _SUB, _XORI, _ADDI)
        tests, writers = tests[is_difference], writers[is_difference]
        left[tests], right[tests] = self._operands(writers)
        sums = tests[_is_any(self._bits[writers], _ADDI)]
        right[sums] = -right[sums]
        compared: Compared = defaultdict(list)
        columns = (self._log["pc"][sites].tolist(), left.tolist(), right.tolist())
        for pc, first, second in dict.fromkeys(zip(*columns, strict=True)):
            compared[pc].append((first, second))
        return dict(compared)

    def _operands(self, indices: _Indices) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """The trace has them as they were afterwards, so one that was overwritten is looked up."""
        log, bits = self._log, self._bits[indices]
        left, right, written = (log[name][indices] for name in ("left", "right", "destination"))
        for values, shift in ((left, 15), (right, 20)):
            lost = ((bits >> shift & 31 == written) & (written != 0)).nonzero()[0]
            writers, is_known = self._writers(indices[lost], written[lost])
            values[lost[is_known]] = log["result"][writers[is_known]]
        immediates = (bits.astype(np.int32) >> 20).astype(np.uint32)
        return left, np.where(bits & 0x7F == 0x13, immediates, right)

    def _writers(
        self, indices: _Indices, registers: NDArray[Any]
    ) -> tuple[_Indices, NDArray[np.bool_]]:
        """The last instruction before each that wrote its register, and whether there is one."""
        first_keys = registers.astype(np.intp) * len(self._log)
        places = np.searchsorted(self._keys, first_keys + indices) - 1
        is_known = (places >= 0) & (self._keys[places] >= first_keys) & (registers != 0)
        return self._by_register[places], is_known


def _is_any(bits: NDArray[Any], *kinds: tuple[int, int]) -> NDArray[np.bool_]:
    found = np.zeros(len(bits), np.bool_)
    for mask, match in kinds:
        found |= bits & mask == match
    return found
