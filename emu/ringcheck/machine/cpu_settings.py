"""The keys of a platform file's `[cpu]` table that describe the core."""

from __future__ import annotations

import re

from ringcheck.cpu.features import (
    MAX_PMP_ENTRIES,
    MAX_VENDOR_CSRS,
    RESERVED_CSRS,
    CpuFeatures,
    VendorCsr,
)
from ringcheck.tomlfile import MAX_WORD, Table, quote

_ISA = re.compile(r"rv32i(m?a?c?)((?:_?z[a-z]+)?(?:_z[a-z]+)*)")
_DEFAULTS = CpuFeatures()


def read_cpu_features(cpu: Table) -> CpuFeatures:
    """Leaves the table's other keys, and `finish`, to the caller."""
    return CpuFeatures(
        letters=_read_letters(cpu),
        user_mode=cpu.boolean("user_mode", _DEFAULTS.user_mode),
        pmp_entries=cpu.integer("pmp_entries", _DEFAULTS.pmp_entries, maximum=MAX_PMP_ENTRIES),
        traps_misaligned=cpu.choice("misaligned", ("allow", "trap"), "allow") == "trap",
        vendor_csrs=_read_csrs(cpu),
    )


def _read_letters(cpu: Table) -> str:
    text = cpu.string("isa", _DEFAULTS.isa)
    match = _ISA.fullmatch(text.strip().lower())
    if match is None or set(re.findall("[a-z]+", match[2])) - CpuFeatures(match[1]).extensions:
        raise cpu.error(
            "isa",
            f"{quote(text)} is not a core that Ringcheck has",
            'hint: write "rv32i", then any of m, a and c in that order',
        )
    return match[1]


def _read_csrs(cpu: Table) -> tuple[VendorCsr, ...]:
    group = cpu.table("csrs")
    standard_numbers = {name: number for number, name in _DEFAULTS.csr_names.items()}
    taken = dict(RESERVED_CSRS)
    csrs: list[VendorCsr] = []
    for name in group:
        if len(csrs) == MAX_VENDOR_CSRS:
            raise cpu.error("csrs", f"has too many entries; the limit is {MAX_VENDOR_CSRS}")
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name):
            raise group.error(name, "a name is a letter, then up to 31 letters, digits or _")
        table = group.table(name)
        number = table.integer("number", maximum=0xFFF)
        if number in taken:
            raise table.error("number", f"{number:#x} is already {taken[number]}")
        if standard_numbers.get(name, number) != number:
            raise group.error(name, f"is the name of CSR {standard_numbers[name]:#x}")
        taken[number] = name
        reset_value, writable_mask = table.integer("reset", 0), table.integer("writable", MAX_WORD)
        table.finish()
        csrs.append(VendorCsr(name, number, reset_value, writable_mask))
    return tuple(csrs)
