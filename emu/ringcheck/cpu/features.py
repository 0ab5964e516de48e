"""What one chip's core has: extensions, modes, PMP entries and CSRs."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import field

from ringcheck.cpu import isa
from ringcheck_models.custom import CustomCsr, CustomInstruction
from ringcheck_protocol.frozen import frozen

MAX_PMP_ENTRIES = 64
MAX_VENDOR_CSRS = 64
MAX_TRIGGERS = 16
MAX_CACHE_BLOCK_BYTES = 256
LINES = (*range(31, 15, -1), 11, 3, 7)
"""The interrupts that a core may have, the most urgent first."""
STANDARD_LINES = 1 << 11 | 1 << 3 | 1 << 7

_HIGH_HALF = 0x80
_EVENT_COUNTERS = range(3, 32)


def _with_high_halves(names: dict[int, str]) -> dict[int, str]:
    return names | {number + _HIGH_HALF: f"{name}h" for number, name in names.items()}


_ZERO_CSRS = {
    0x310: "mstatush",
    **dict(enumerate(("mvendorid", "marchid", "mimpid", "mhartid", "mconfigptr"), 0xF11)),
    **{0x320 + n: f"mhpmevent{n}" for n in _EVENT_COUNTERS},
    **_with_high_halves({0xB00 + n: f"mhpmcounter{n}" for n in _EVENT_COUNTERS}),
    **_with_high_halves({0xC00 + n: f"hpmcounter{n}" for n in _EVENT_COUNTERS}),
}
_USER_MODE_CSRS = {0x306: "mcounteren", 0x30A: "menvcfg", 0x31A: "menvcfgh"}
_MACHINE_CSRS = {
    **{0x300: "mstatus", 0x301: "misa", 0x304: "mie", 0x305: "mtvec", 0x320: "mcountinhibit"},
    **dict(enumerate(("mscratch", "mepc", "mcause", "mtval", "mip"), 0x340)),
    **{0x3A0 + n: f"pmpcfg{n}" for n in range(MAX_PMP_ENTRIES // 4)},
    **{0x3B0 + n: f"pmpaddr{n}" for n in range(MAX_PMP_ENTRIES)},
    **_with_high_halves({0xB00: "mcycle", 0xB02: "minstret"}),
    **_with_high_halves({0xC00: "cycle", 0xC01: "time", 0xC02: "instret"}),
}
_EXTENSION_CSRS = {
    "f": {0x001: "fflags", 0x002: "frm", 0x003: "fcsr"},
    "smepmp": {0x747: "mseccfg", 0x757: "mseccfgh"},
    "sdtrig": dict(enumerate(("tselect", "tdata1", "tdata2", "tdata3", "tinfo"), 0x7A0)),
}
CLIC_CSRS = {
    **{0x307: "mtvt", 0x345: "mnxti", 0x346: "mintstatus_old", 0x347: "mintthresh"},
    **{0x348: "mscratchcsw", 0x349: "mscratchcswl", 0xFB1: "mintstatus"},
}
FIXED_CSRS = {n: name for n, name in _MACHINE_CSRS.items() if n >= 0xB00 or name == "mip"}
"""A platform cannot change these."""
CONSTRAINED_CSRS = {
    **{n: name for n, name in _MACHINE_CSRS.items() if n not in FIXED_CSRS and name != "misa"},
    0x306: "mcounteren",
}
"""These keep their meaning under a platform's reset value and mask. Any other is replaced."""


@frozen
class VendorCsr:
    """A reset value and the bits that can be written."""

    name: str
    number: int
    reset_value: int = 0
    writable_mask: int = 0xFFFF_FFFF


@frozen
class Nmi:
    address: int = 0
    cause: int = 1 << 31
    is_relative: bool = True
    """To the base in `mtvec`."""
    is_level: bool = False
    is_recoverable: bool = False


@frozen
class CpuFeatures:
    extensions: frozenset[str] = field(default_factory=lambda: isa.closure("mac"))
    user_mode: bool = True
    pmp_entries: int = 16
    traps_misaligned: bool = False
    vendor_csrs: tuple[VendorCsr, ...] = ()
    triggers: int = 0
    cache_block_bytes: int = 64
    interrupt_lines: int = STANDARD_LINES
    """The bits of `mie`."""
    interrupt_order: tuple[int, ...] = LINES
    nmi: Nmi = field(default_factory=Nmi)
    has_clic: bool = False
    custom_instructions: tuple[tuple[str, CustomInstruction], ...] = ()
    """Each with the name of its block, like the next."""
    custom_csrs: tuple[tuple[str, CustomCsr], ...] = ()

    @property
    def isa(self) -> str:
        return isa.isa_string(self.extensions)

    @property
    def misa(self) -> int:
        letters = {name for name in self.extensions if len(name) == 1} | set("u" * self.user_mode)
        for whole in "ac":
            if isa.closure({*self.extensions, whole}) - self.extensions == {whole}:
                letters.add(whole)
        return 1 << 30 | sum(1 << ord(letter) - ord("a") for letter in letters)

    @functools.cached_property
    def csr_names(self) -> Mapping[int, str]:
        """Every CSR that the core itself has, by number."""
        names = _MACHINE_CSRS | _ZERO_CSRS | (_USER_MODE_CSRS if self.user_mode else {})
        for extension in self.extensions & _EXTENSION_CSRS.keys():
            names |= _EXTENSION_CSRS[extension]
        names |= CLIC_CSRS if self.has_clic else {}
        names |= {csr.number: csr.name for csr in self.vendor_csrs}
        modelled = {csr.number for _, csr in self.custom_csrs}
        return {number: name for number, name in sorted(names.items()) if number not in modelled}

    def is_constrained(self, number: int) -> bool:
        return number in CONSTRAINED_CSRS or (number == 0x747 and "smepmp" in self.extensions)

    def custom_instruction(self, encoding: int) -> tuple[str, CustomInstruction] | None:
        return next((each for each in self.custom_instructions if each[1].matches(encoding)), None)
