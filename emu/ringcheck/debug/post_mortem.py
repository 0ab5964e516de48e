"""What a failure shows of the machine: backtrace, registers, last branches and device accesses."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from ringcheck.cpu.encodings import explain_clash, explain_disabled, explain_lack
from ringcheck.debug.mnemonics import FLOAT_NAMES, REGISTER_NAMES
from ringcheck.debug.unwind import Unwinder
from ringcheck.machine.crash_state import CrashState
from ringcheck.machine.debug_port import RegisterAccess
from ringcheck.machine.debug_records import SourceLocation
from ringcheck_protocol.frozen import frozen

SHOWN_FRAMES = 10
SHOWN_HISTORY = 5
_REGISTERS_IN_ROW = 6


@frozen
class SourceFrame:
    pc: int
    function: str | None
    file: str | None
    line: int | None
    inlined: bool
    """Into the next frame's function."""
    interrupted: bool
    """By the trap whose handler is the frame before."""

    @property
    def place(self) -> str:
        return str(SourceLocation(self.function, self.file, self.line)).removeprefix("?")

    def __str__(self) -> str:
        notes = [note for note in ("interrupted", "inlined") if getattr(self, note)]
        return f"{self.pc:#010x}  {', '.join(filter(None, (self.place, *notes)))}".rstrip()


class PostMortem:
    def __init__(self, crash_state: CrashState) -> None:
        self._crash_state = crash_state
        unwinder = Unwinder(crash_state)
        self._info = unwinder.info
        self._instruction = unwinder.fetch(crash_state.pc)
        self._encoding = unwinder.code_at(crash_state.pc)
        cpu, named = crash_state.cpu, crash_state.image.extensions if crash_state.image else ()
        self._lack = explain_clash(cpu, named)
        if (illegal := crash_state.illegal) is not None:
            lack = explain_lack(illegal.value, cpu, named)
            if not lack and not self._lack:
                lack = explain_disabled(illegal.value, cpu, crash_state.csrs["mstatus"])
            if lack:
                self._lack = f"at pc {illegal.pc:#010x}, {lack}"
        self.backtrace: list[SourceFrame] = []
        for frame in unwinder.frames():
            chain = self._info.inline_chain(frame.pc) or (SourceLocation(None, None, None),)
            self.backtrace += [
                SourceFrame(
                    frame.pc,
                    **vars(place),
                    inlined=depth < len(chain) - 1,
                    interrupted=frame.was_interrupted and not depth,
                )
                for depth, place in enumerate(chain)
            ]

    def as_json(self) -> dict[str, object]:
        crash_state = self._crash_state
        floats = dict(zip(FLOAT_NAMES, crash_state.float_registers, strict=False))
        return {
            "instruction": self._instruction and str(self._instruction),
            "lacking": self._lack,
            "backtrace": [dataclasses.asdict(frame) for frame in self.backtrace],
            "registers": {**self._registers(), **floats, **crash_state.csrs},
            "branches": [dataclasses.asdict(branch) for branch in crash_state.branches],
            "accesses": [
                {
                    "cycle": access.cycle,
                    "pc": access.pc,
                    "address": access.address,
                    "register": name,
                    "size_bytes": access.size,
                    "value": _value(access),
                    "write": access.is_write,
                    "refused": access.was_refused,
                }
                for access, name in crash_state.accesses
            ],
            "unmodelled": self._unmodelled_json(),
        }

    def sections(self) -> dict[str, list[str]]:
        """Rows of text by label, cut to fit one screen together."""
        crash_state = self._crash_state
        cells = [f"{name:>3} {value:08x}" for name, value in self._registers().items()]
        csrs = [f"{name} {value:08x}" for name, value in crash_state.csrs.items()]
        taken = (each for each in crash_state.branches if each.target - each.source not in (2, 4))
        branches = (f"{self._place(each.source)} -> {self._place(each.target)}" for each in taken)
        code = self._encoding[: 4 if self._encoding and self._encoding[0] & 3 == 3 else 2]
        unknown = f"(unknown encoding 0x{code[::-1].hex()})" if code else "(no instruction)"
        return {
            "at": [f"{crash_state.pc:#010x}  {self._instruction or unknown}"],
            "core": self._lack.split("; ") if self._lack else [],
            "stack": self._stack_rows(),
            "regs": _in_rows(cells, _REGISTERS_IN_ROW) + _in_rows(csrs, 4),
            "branches": _folded(branches)[-SHOWN_HISTORY:],
            "devices": _folded(self._access_row(*each) for each in crash_state.accesses)[
                -SHOWN_HISTORY:
            ],
            "no model": self._unmodelled_rows(),
        }

    def callers(self, count: int) -> str:
        """The nearest callers, in one line."""
        callers = [frame.place or f"{frame.pc:#010x}" for frame in self.backtrace[1:]]
        return " < ".join(callers[:count] + ["..."] * (len(callers) > count))

    def _registers(self) -> dict[str, int]:
        registers = dict(zip(REGISTER_NAMES[1:], self._crash_state.registers[1:], strict=True))
        return {"pc": self._crash_state.pc, **registers}

    def _unmodelled_json(self) -> dict[str, object] | None:
        if (access := self._crash_state.unmodelled) is None:
            return None
        return {
            "pc": access.pc,
            "address": access.address,
            "register": access.register,
            "write": access.is_write,
            "stub": "".join(f"{line}\n" for line in access.stub),
        }

    def _unmodelled_rows(self) -> list[str]:
        if (access := self._crash_state.unmodelled) is None:
            return []
        verb = "write" if access.is_write else "read"
        what = " at ".join(filter(None, (access.register, f"{access.address:#010x}")))
        advice = f"If the chip has a register there, {access.advice}:"
        return [f"{verb} {what}, in {self._place(access.pc)}", advice, *access.stub]

    def _stack_rows(self) -> list[str]:
        rows = _folded(map(str, self.backtrace))
        if len(rows) <= SHOWN_FRAMES:
            return rows
        hidden = len(rows) - SHOWN_FRAMES + 1
        return [*rows[: SHOWN_FRAMES - 3], f"... {hidden} more, which --json shows", *rows[-2:]]

    def _place(self, address: int) -> str:
        found = self._info.locate(address)
        if found is None:
            return f"{address:#010x}"
        return str(found) if found.file else f"{found} ({address:#010x})"

    def _access_row(self, access: RegisterAccess, name: str | None) -> str:
        verb = "write" if access.is_write else "read "
        value = f" = {_value(access):#x}" if access.is_write or not access.was_refused else ""
        refusal = ", refused" * access.was_refused
        register = name or f"{access.address:#010x}"
        return f"{verb} {register}{value}{refusal}, in {self._place(access.pc)}"


def _value(access: RegisterAccess) -> int:
    return access.value & (1 << 8 * access.size) - 1


def _folded(rows: Iterable[str]) -> list[str]:
    counted = ((row, len(list(repeats))) for row, repeats in itertools.groupby(rows))
    return [row + f", {count} times" * (count > 1) for row, count in counted]


def _in_rows(cells: Sequence[str], width: int) -> list[str]:
    return ["  ".join(cells[start : start + width]) for start in range(0, len(cells), width)]
