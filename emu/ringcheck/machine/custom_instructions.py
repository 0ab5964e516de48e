"""Runs the instructions and CSRs that blocks add to the core."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Mapping, MutableSequence
from typing import Any, cast

from ringcheck.cpu.bindings import ACCESS_DONE, ACCESS_TO_REGISTER
from ringcheck.cpu.core import Core
from ringcheck.cpu.features import CpuFeatures
from ringcheck.machine.events import TrapCause
from ringcheck.machine.state import Shared
from ringcheck.user_modules import code_place, error_place
from ringcheck_models.block import Block, BusError
from ringcheck_models.custom import CustomCsr, CustomInstruction, IllegalInstruction
from ringcheck_protocol.errors import InputError

_WORD = 0xFFFF_FFFF
_SYSTEM, _SWAP, _SET = 0x73, 1, 2
_FLOATS_DIRTY, _NAN_BOX = 3 << 13, _WORD << 32


class _Fault(BaseException):
    """Not an `Exception`, so that a handler's own `except` lets it pass."""


class _CpuView:
    """Implements `Cpu`. Its slots refuse a misspelt name."""

    __slots__ = ("cycles", "f", "load", "next_pc", "pc", "privilege", "store", "x")
    x: MutableSequence[int]
    f: MutableSequence[int]
    pc: int
    next_pc: int
    cycles: int
    privilege: int
    load: Callable[..., int]
    store: Callable[..., None]


class CustomInstructions(Shared):
    def __init__(
        self,
        core: Core,
        features: CpuFeatures,
        blocks: Mapping[str, Block],
        serve_register: Callable[[bool], None],
        deliver_accesses: Callable[[], None],
    ) -> None:
        self._core, self._features, self._blocks = core, features, blocks
        self._serve_register, self._deliver_accesses = serve_register, deliver_accesses
        self._csrs = {csr.number: (name, csr) for name, csr in features.custom_csrs}
        self._has_only_singles = features.extensions & {"f", "d"} == {"f"}

    def serve(self) -> None:
        """Answer the core as native/custom.c says. BusError stands for a refusal."""
        hart, port = self._core.hart, self._core.port
        encoding, before = port.value, (hart.x[:], hart.f[:])
        try:
            if found := self._features.custom_instruction(encoding):
                self._run(self._blocks[found[0]], found[1], encoding)
            elif encoding & 0x7F == _SYSTEM and encoding >> 12 & 3:
                name, csr = self._csrs[encoding >> 20]
                self._access_csr(self._blocks[name], csr, encoding)
            else:
                raise IllegalInstruction
            if hart.f[:] != before[1]:
                if not hart.mstatus & _FLOATS_DIRTY:
                    raise IllegalInstruction
                hart.mstatus |= _FLOATS_DIRTY
        except BusError as error:
            raise InputError(
                f"{error_place(error)}: BusError: {error}".removesuffix(": "),
                "hint: raise ringcheck.IllegalInstruction to refuse an instruction or a CSR",
            ) from None
        except (IllegalInstruction, _Fault) as trap:
            hart.x[:], hart.f[:] = before
            illegal = TrapCause.ILLEGAL_INSTRUCTION, encoding
            port.value, port.address = trap.args if isinstance(trap, _Fault) else illegal
            raise BusError from None

    def _run(self, block: Block, custom: CustomInstruction, encoding: int) -> None:
        hart, port, cpu = self._core.hart, self._core.port, _CpuView()
        cpu.x, cpu.f, cpu.load, cpu.store = hart.x, hart.f, self._load, self._store
        cpu.pc, cpu.next_pc = hart.pc, hart.pc + custom.length_bytes
        cpu.cycles, cpu.privilege = custom.cycles, hart.privilege
        if self._has_only_singles:  # The hart keeps them boxed in 64 bits.
            cpu.f = singles = cast(MutableSequence[int], (ctypes.c_uint32 * 32)(*hart.f))
        method, fields = getattr(block, custom.method), custom.fields(encoding)
        result = method(cpu, **fields)
        if self._has_only_singles:
            hart.f[:] = [_NAN_BOX | each for each in singles]
        if cpu.pc != hart.pc:
            raise InputError(f"{code_place(method)}: sets cpu.pc; set cpu.next_pc to jump")
        if result is not None:
            if "rd" not in fields:
                raise InputError(
                    f"{code_place(method)}: returns a value, and its pattern has no rd"
                )
            hart.x[fields["rd"]] = _number(result, method, "its result")
        cycles = _number(cpu.cycles, method, "cpu.cycles")
        if not 1 <= cycles <= _WORD:
            raise InputError(f"{code_place(method)}: cpu.cycles must be from 1 to {_WORD:,}")
        port.address = _number(cpu.next_pc, method, "cpu.next_pc") & ~1
        port.value, port.size = cycles, fields.get("rd", 0) & 31

    def _access_csr(self, block: Block, csr: CustomCsr, encoding: int) -> None:
        """A swap into x0 does not read, and a set or clear from x0 does not write."""
        hart, port = self._core.hart, self._core.port
        rd, kind, rs1 = encoding >> 7 & 31, encoding >> 12 & 3, encoding >> 15 & 31
        operand, old = rs1 if encoding >> 14 & 1 else hart.x[rs1], 0
        if rd or kind != _SWAP:
            old = _number(csr.__get__(block), csr.fget, "its result") & _WORD
        if csr.fset is not None and (rs1 or kind == _SWAP):
            changed = old | operand if kind == _SET else old & ~operand
            csr.fset(block, operand if kind == _SWAP else changed)
        hart.x[rd] = old
        port.address, port.value, port.size = hart.pc + 4, 1, rd

    def _load(self, address: int, size_bytes: int = 4) -> int:
        return self._access(address, size_bytes, 0, False)

    def _store(self, address: int, value: int, size_bytes: int = 4) -> None:
        self._access(address, size_bytes, operator.index(value), True)

    def _access(self, address: int, size_bytes: int, value: int, is_write: bool) -> int:
        core, port = self._core, self._core.port
        if size_bytes not in (1, 2, 4):
            raise ValueError(f"an access has 1, 2 or 4 bytes, not {size_bytes!r}")
        port.value, port.size = value & (1 << 8 * size_bytes) - 1, size_bytes
        status = core.access(operator.index(address) & _WORD, int(size_bytes), is_write)
        if status == ACCESS_TO_REGISTER:
            try:
                self._serve_register(is_write)
                status = ACCESS_DONE
            except BusError:
                status = TrapCause.STORE_ACCESS_FAULT if is_write else TrapCause.LOAD_ACCESS_FAULT
            core.note_access(int(size_bytes), is_write, status != ACCESS_DONE)
        if status != ACCESS_DONE:
            raise _Fault(status, port.address)
        if port.log_count:
            self._deliver_accesses()
        return int(port.value)


def _number(value: Any, function: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(
            f"{code_place(function)}: {what} is {value!r}, not a whole number"
        ) from None
