"""What one chip's core has: extensions, modes, PMP entries and CSRs."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

OPTIONAL_LETTERS = "mac"
CONSTANT_EXTENSIONS = frozenset({"zicntr", "zicsr", "zifencei", "zihpm"})
"""Every core has these."""
IMPLIED_EXTENSIONS = {"m": ("zmmul",), "a": ("zaamo", "zalrsc"), "c": ("zca",)}
MAX_PMP_ENTRIES = 64
MAX_VENDOR_CSRS = 64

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
RESERVED_CSRS: Mapping[int, str] = _MACHINE_CSRS | {0x306: "mcounteren"}
"""The core gives these their meaning. A vendor's CSR may replace any other."""


@dataclass(frozen=True)
class VendorCsr:
    """A CSR that only holds its value."""

    name: str
    number: int
    reset_value: int = 0
    writable_mask: int = 0xFFFF_FFFF


@dataclass(frozen=True)
class CpuFeatures:
    letters: str = OPTIONAL_LETTERS
    """Those of `OPTIONAL_LETTERS` that the core has, in that order."""
    user_mode: bool = True
    pmp_entries: int = 16
    traps_misaligned: bool = False
    vendor_csrs: tuple[VendorCsr, ...] = ()

    @property
    def isa(self) -> str:
        return f"rv32i{self.letters}"

    @property
    def extensions(self) -> frozenset[str]:
        implied = (name for letter in self.letters for name in IMPLIED_EXTENSIONS[letter])
        return CONSTANT_EXTENSIONS.union("i", self.letters, implied)

    @property
    def misa(self) -> int:
        letters = "i" + self.letters + "u" * self.user_mode
        return 1 << 30 | sum(1 << ord(letter) - ord("a") for letter in letters)

    @functools.cached_property
    def csr_names(self) -> Mapping[int, str]:
        """Every CSR that exists, by number."""
        names = _MACHINE_CSRS | _ZERO_CSRS | (_USER_MODE_CSRS if self.user_mode else {})
        names |= {csr.number: csr.name for csr in self.vendor_csrs}
        return dict(sorted(names.items()))
