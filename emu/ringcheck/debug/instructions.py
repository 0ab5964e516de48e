"""RV32 instructions as text, from capstone, and the little else that reports need to know."""

from __future__ import annotations

import functools
from typing import Any

from ringcheck.cpu.features import CpuFeatures
from ringcheck.debug.mnemonics import text_of
from ringcheck.machine.events import TrapCause
from ringcheck_protocol.frozen import frozen

RA, SP, T0 = 1, 2, 5
LOAD, FENCE, OP_IMM, AUIPC, STORE, OP, LUI = 0x03, 0x0F, 0x13, 0x17, 0x23, 0x33, 0x37
BRANCH, JALR, JAL, SYSTEM = 0x63, 0x67, 0x6F, 0x73
MRET = 0x3020_0073

_INTERRUPTS = {3: "software", 7: "timer", 11: "external"}
_EXCEPTIONS = {cause.value: cause.name.lower().replace("_", " ") for cause in TrapCause}
_RELATIVE_JUMPS = ("j", "jal", "c.j", "c.jal", "c.beqz", "c.bnez")


@frozen
class Instruction:
    mnemonic: str
    operands: tuple[str, ...]
    length_bytes: int
    target: int | None
    """Of a branch or a direct jump."""

    def __str__(self) -> str:
        return f"{self.mnemonic} {', '.join(self.operands)}".rstrip()


def decode(code: bytes, pc: int, cpu: CpuFeatures) -> Instruction | None:
    """The first instruction, if it is one. A target is shown as an address, not as a distance."""
    length_bytes = 4 if code and code[0] & 3 == 3 else 2
    if len(code) < length_bytes:
        return None
    if own := text_of(int.from_bytes(code[:length_bytes], "little"), cpu):
        return Instruction(own[0], own[1:], length_bytes, None)
    for _, _, mnemonic, text in _disassembler().disasm_lite(code[:4], pc, 1):
        operands, target = text.split(", ") if text else [], None
        if mnemonic in _RELATIVE_JUMPS or code[0] & 0x7F == BRANCH:
            target = (pc + int(operands[-1], 0)) & 0xFFFF_FFFF
            operands[-1] = f"{target:#x}"
        elif mnemonic.startswith("csr"):
            place = 0 if len(operands) == 2 and mnemonic != "csrr" else 1
            if operands[place].isdigit():  # A register that capstone has no name for.
                operands[place] = f"{int(operands[place]):#x}"
        return Instruction(mnemonic, tuple(operands), length_bytes, target)
    return None


def cause_name(mcause: int) -> str:
    code = mcause & 0x7FFF_FFFF
    if mcause >> 31:
        return f"{_INTERRUPTS[code]} interrupt" if code in _INTERRUPTS else f"interrupt {code}"
    return _EXCEPTIONS.get(code, f"exception {code}")


@functools.cache
def _disassembler() -> Any:
    import capstone

    return capstone.Cs(capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV32 | capstone.CS_MODE_RISCVC)
