"""A line of text for every instruction and trap, streamed to a file."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from ringcheck.cpu.features import CpuFeatures
from ringcheck.debug.instructions import cause_name, decode
from ringcheck.debug.mnemonics import FLOAT_NAMES, REGISTER_NAMES
from ringcheck.machine.debug_info import DebugInfo

MAX_TRACE_BYTES = 1 << 30
HEADING = (
    "# ringcheck-instruction-trace 1\n"
    f"#{'cycle':>11}  address   encoding  {'instruction':32}  {'result':12}  function\n"
)

_CACHED_INSTRUCTIONS = 1 << 16
_COLUMNS = (
    "cycle",
    "pc",
    "next_pc",
    "bits",
    "encoding",
    "length",
    "result",
    "result_high",
    "destination",
)


class InstructionTrace:
    def __init__(self, info: DebugInfo, write: Callable[[bytes], object]) -> None:
        self.is_full = False
        self.cpu = CpuFeatures()
        """Set before the first instruction comes."""
        self._info, self._write = info, write
        self._room_bytes = MAX_TRACE_BYTES
        self._ending = f"# The trace ends here, at its limit of {MAX_TRACE_BYTES:,} bytes.\n"
        self._template = functools.lru_cache(_CACHED_INSTRUCTIONS)(self._make_template)
        self._append(HEADING)

    def add(self, entries: NDArray[Any]) -> None:
        if self.is_full:
            return
        rows, template = [], self._template
        for cycle, pc, next_pc, bits, encoding, length, result, high, written in zip(
            *(entries[name].tolist() for name in _COLUMNS), strict=True
        ):
            if length:
                middle, has_result, end = template(pc, written, encoding, length)
                is_double = written >= len(REGISTER_NAMES) and high != 0xFFFF_FFFF
                value = f"{high:08x}" * is_double + f"{result:08x}" if has_result else ""
                rows.append(f"{cycle:12}{middle}{value}{end}")
            else:
                trap = f"{cause_name(bits)}, mtval {result:08x}, to {next_pc:08x}"
                rows.append(f"{cycle:12}  {pc:08x}  trap      {trap}{self._function(pc)}\n")
        self._append("".join(rows))

    def note_reset(self, cycle: int) -> None:
        if not self.is_full:
            self._append(f"{cycle:12}  {'':8}  reset\n")

    def _append(self, text: str) -> None:
        data, ending = text.encode(), self._ending.encode()
        if len(data) + len(ending) > self._room_bytes:
            data = data[: data.rfind(b"\n", 0, self._room_bytes - len(ending)) + 1] + ending
            self.is_full = True
        self._room_bytes -= len(data)
        self._write(data)

    def _make_template(
        self, pc: int, written: int, encoding: int, length_bytes: int
    ) -> tuple[str, bool, str]:
        """The text before the result, whether there is one, and the text after it."""
        instruction = decode(encoding.to_bytes(length_bytes, "little"), pc, self.cpu)
        digits = f"{encoding:0{2 * length_bytes}x}"
        middle = f"  {pc:08x}  {digits:8}  {instruction or '?'!s:32}  "
        if written:
            name = (*REGISTER_NAMES, *FLOAT_NAMES)[written]
            return f"{middle}{name:>3}=", True, f"{self._function(pc)}\n"
        return f"{middle}{'':12}{self._function(pc)}".rstrip(), False, "\n"

    def _function(self, pc: int) -> str:
        symbol = self._info.symbol_at(pc)
        return f"  {symbol.name}+{pc - symbol.start:#x}" if symbol else ""
