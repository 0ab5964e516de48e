"""The platform keys of a register stub."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

from ringcheck.machine.systemrdl import MAX_REGISTERS, read_systemrdl
from ringcheck.tomlfile import Table, quote
from ringcheck_models.stub.model import MASKS, StubRegister, StubSettings


def read_stub(table: Table) -> StubSettings:
    """Entries of `registers` add to those of the SystemRDL file, or change them by name."""
    described: list[StubRegister] = []
    if "systemrdl" in table:
        path = table.file("systemrdl").parent / table.string("systemrdl")
        described = read_systemrdl(path, table.string("addrmap", "") or None)
    registers = {register.name.lower(): register for register in described}
    group = table.table("registers")
    for name in group:
        if len(registers) == MAX_REGISTERS:
            raise group.error(None, f"has too many entries; the limit is {MAX_REGISTERS:,}")
        registers[name] = _read_register(name, group.table(name), registers.get(name))
    ordered = sorted(registers.values(), key=lambda register: register.offset)
    for lower, upper in itertools.pairwise(ordered):
        if lower.offset + lower.size_bytes > upper.offset:
            pair = f"{quote(lower.name)} and {quote(upper.name)}"
            raise group.error(None, f"{pair} overlap at offset {upper.offset:#x}")
    others = table.choice("others", ("fault", "zero", "store"), "fault" if ordered else "zero")
    table.finish()
    return StubSettings(tuple(ordered), others)


def extent_bytes(settings: StubSettings) -> int:
    """To the end of the word that holds the last register."""
    end = max((register.offset + register.size_bytes for register in settings.registers), default=0)
    return end + -end % 4


def _read_register(name: str, table: Table, base: StubRegister | None) -> StubRegister:
    offset = table.integer("offset", base.offset if base else None)
    base = base or StubRegister(name.upper(), offset)
    size_bytes = table.size("size", base.size_bytes, minimum=1, maximum=8)
    if size_bytes not in (1, 2, 4, 8):
        raise table.error("size", f"must be 1, 2, 4 or 8 bytes, not {size_bytes}")
    all_bits = (1 << 8 * size_bytes) - 1
    bits: dict[str, Any] = {"value": table.integer("value", base.value, maximum=all_bits)}
    for key in MASKS:
        if key in table and isinstance(table.value(key), bool):
            bits[key] = all_bits * table.boolean(key)
        else:
            bits[key] = table.integer(key, getattr(base, key), maximum=all_bits)
    table.finish()
    return dataclasses.replace(base, offset=offset, size_bytes=size_bytes, **bits)
