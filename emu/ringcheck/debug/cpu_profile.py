"""Exact counts by function: instructions, calls and page-ins."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.debug.instructions import JAL, JALR, MRET, RA, T0
from ringcheck.debug.stack_depth import StackDepths
from ringcheck.machine.debug_info import DebugInfo

MAX_CALL_DEPTH = 10_000
MAX_SUSPENDED = 1024
SHOWN_STACKS = 16
UNNAMED = "(no symbol)"

_NO_RETURN = -1
_RETURN_SEARCH_FRAMES = 64


@dataclass
class _Thread:
    """The calls in progress in a trap handler, or in what a trap interrupted."""

    frames: list[tuple[int, int]] = field(default_factory=list)
    """Each function, with its return address."""
    instructions: int = 0
    active: Counter[int] = field(default_factory=Counter)
    entered_at: dict[int, int] = field(default_factory=dict)


class CpuProfile:
    def __init__(self, info: DebugInfo) -> None:
        starts, owners = info.symbol_map
        self._symbols = list(dict.fromkeys((None, *owners)))
        numbers = {symbol: number for number, symbol in enumerate(self._symbols)}
        self._starts = np.array(starts, np.int64)
        self._owners = np.array([numbers[owner] for owner in owners])
        self._entries = [symbol.start if symbol else -1 for symbol in self._symbols]
        self._own = np.zeros(len(self._symbols), np.int64)
        self._total: Counter[int] = Counter()
        self._calls: Counter[int] = Counter()
        self._page_ins: Counter[int] = Counter()
        self._thread = _Thread()
        self._suspended: dict[int, _Thread] = {}
        """By stack pointer, by which a return from a trap tells which task it resumes."""
        self._stacks = StackDepths()

    def add(self, entries: NDArray[Any]) -> None:
        self._stacks.add(entries)
        bits, is_trap = entries["bits"], entries["length"] == 0
        here, there = self._function_at(entries["pc"]), self._function_at(entries["next_pc"])
        self._own += np.bincount(here[~is_trap], minlength=len(self._own))
        opcodes = bits & 0x7F
        is_linked = (opcodes == JALR) | ((opcodes == JAL) & (bits >> 7 & 31 != 0))
        is_turn = is_trap | is_linked | (bits == MRET) | (here != there)
        is_turn[[0, -1]] = True
        columns = [entries[name] for name in ("pc", "next_pc", "bits", "length", "sp")]
        counted = 0
        for retired, source, target, pc, next_pc, word, length, sp in zip(
            *(column[is_turn].tolist() for column in (np.cumsum(~is_trap), here, there, *columns)),
            strict=True,
        ):
            thread = self._thread
            if not thread.frames:
                self._push(source, _NO_RETURN)
            thread.instructions += retired - counted
            counted = retired
            if not length:
                self._enter_trap(sp, target)
            elif word == MRET:
                self._close(thread)
                self._thread = self._suspended.pop(sp, _Thread())
                self._continue_in(target)
            elif word & 0x7F in (JAL, JALR) and word >> 7 & 31 in (RA, T0):
                self._calls[target] += 1
                self._push(target, pc + length)
            else:
                has_returned = word & 0x7F == JALR and self._return_to(next_pc)
                if not has_returned and source != target and next_pc == self._entries[target]:
                    self._calls[target] += 1
                self._continue_in(target)

    def note_reset(self) -> None:
        for thread in (self._thread, *self._suspended.values()):
            self._close(thread)
        self._suspended.clear()

    def note_page_in(self, pc: int) -> None:
        self._page_ins[int(self._function_at(pc))] += 1

    def as_json(self) -> bytes:
        return json.dumps(self._summary(), indent=2).encode() + b"\n"

    def as_table(self) -> bytes:
        summary = self._summary()
        count = summary["instructions"]
        rows = [
            "# ringcheck-cpu-profile 1",
            f"Instructions: {count:,}. Page-ins: {summary['page_ins']:,}.",
            *(
                f"Stack at {stack['top']:#010x}: at most {stack['depth_bytes']:,} bytes deep,"
                f" in {stack['function'] or UNNAMED}."
                for stack in summary["stacks"][:SHOWN_STACKS]
            ),
            "",
            f"{'own':>14} {'%':>5} {'total':>14} {'%':>5} {'calls':>11} {'page-ins':>9}  function",
        ]
        for each in summary["functions"]:
            own, total = (
                f"{each[key]:14,} {100 * each[key] / (count or 1):5.1f}"
                for key in ("own_instructions", "total_instructions")
            )
            name = each["name"] or UNNAMED
            rows.append(f"{own} {total} {each['calls']:11,} {each['page_ins']:9,}  {name}")
        return "\n".join([*rows, ""]).encode()

    def _summary(self) -> dict[str, Any]:
        self.note_reset()  # Counts the calls that never returned.
        names = [symbol and symbol.name for symbol in self._symbols]
        stacks = self._stacks.deepest_first()
        return {
            "format": "ringcheck-cpu-profile",
            "version": 1,
            "instructions": int(self._own.sum()),
            "page_ins": self._page_ins.total(),
            "stack_high_water_bytes": stacks[0].depth_bytes if stacks else 0,
            "stacks": [
                {
                    "top": stack.top,
                    "depth_bytes": stack.depth_bytes,
                    "function": names[self._function_at(stack.deepest_pc)],
                }
                for stack in stacks
            ],
            "functions": [
                {
                    "name": names[number],
                    "address": self._entries[number] if number else None,
                    "own_instructions": int(self._own[number]),
                    "total_instructions": self._total[number],
                    "calls": self._calls[number],
                    "page_ins": self._page_ins[number],
                }
                for number in np.argsort(-self._own, kind="stable").tolist()
                if self._own[number] or self._page_ins[number]
            ],
        }

    def _function_at(self, addresses: Any) -> Any:
        return self._owners[np.searchsorted(self._starts, addresses, "right") - 1]

    def _enter_trap(self, sp: int, handler: int) -> None:
        if sp in self._suspended:
            self._close(self._suspended.pop(sp))
        elif len(self._suspended) == MAX_SUSPENDED:
            self._close(self._suspended.pop(next(iter(self._suspended))))
        self._suspended[sp], self._thread = self._thread, _Thread()
        self._calls[handler] += 1
        self._push(handler, _NO_RETURN)

    def _return_to(self, address: int) -> bool:
        frames = self._thread.frames
        for depth in range(1, min(len(frames), _RETURN_SEARCH_FRAMES) + 1):
            if frames[-depth][1] == address:
                for _ in range(depth):
                    self._pop(self._thread)
                return True
        return False

    def _continue_in(self, function: int) -> None:
        """After a tail call, the callee takes the caller's place."""
        thread = self._thread
        if not thread.frames:
            self._push(function, _NO_RETURN)
        elif thread.frames[-1][0] != function:
            self._push(function, self._pop(thread))

    def _push(self, function: int, return_address: int) -> None:
        thread = self._thread
        if len(thread.frames) == MAX_CALL_DEPTH:
            self._pop(thread)
        thread.frames.append((function, return_address))
        if not thread.active[function]:
            thread.entered_at[function] = thread.instructions
        thread.active[function] += 1

    def _pop(self, thread: _Thread) -> int:
        function, return_address = thread.frames.pop()
        thread.active[function] -= 1
        if not thread.active[function]:  # Recursion counts once.
            self._total[function] += thread.instructions - thread.entered_at[function]
        return return_address

    def _close(self, thread: _Thread) -> None:
        while thread.frames:
            self._pop(thread)
