"""The platform keys of a register stub."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ringcheck.machine.chip_map import ChipMap, read_ignored
from ringcheck.machine.register_files import Peripheral, read_register_file
from ringcheck.machine.systemrdl import read_systemrdl
from ringcheck.machine.systemrdl_registers import MAX_REGISTERS
from ringcheck.tomlfile import Table, quote, suggestion
from ringcheck_models.stub.model import MASKS, StubRegister, StubSettings


def read_stub(table: Table, described: list[StubRegister]) -> StubSettings:
    """Entries of `registers` add to those of a register file, or change them by name."""
    registers = {register.name: register for register in described}
    spellings: dict[str, list[str]] = {}  # Keys ignore case, and SystemRDL does not.
    for name in registers:
        spellings.setdefault(name.lower(), []).append(name)
    group = table.table("registers")
    for key in group:
        name, *others = spellings.get(key, [key.upper()])
        if others:
            raise group.error(key, f"could be either of {quote(name)} and {quote(others[0])}")
        if len(registers) == MAX_REGISTERS and name not in registers:
            raise group.error(None, f"has too many entries; the limit is {MAX_REGISTERS:,}")
        entry = group.table(key)
        register = registers[name] = _read_register(name, entry, registers.get(name))
        if "value" in entry:
            holder = registers[register.primary or name]
            registers[holder.name] = replace(holder, value=register.value, survives_reset=0)
    rest = table.choice("others", ("fault", "zero", "store"), "fault" if registers else "zero")
    settings = StubSettings(tuple(registers.values()), rest)
    for side in settings.sides:
        for lower, upper in itertools.pairwise(side):
            if lower.end > upper.offset:
                pair = f"{quote(lower.name)} and {quote(upper.name)}"
                raise group.error(None, f"{pair} overlap at offset {upper.offset:#x}")
    table.finish()
    return settings


def extent_bytes(settings: StubSettings) -> int:
    """To the end of the word that holds the last register."""
    end = max((register.end for register in settings.registers), default=0)
    return end + -end % 4


def read_described(block_name: str, table: Table, chip_map: ChipMap) -> Peripheral:
    """From the file that the key `systemrdl` or `register_map` names, or else the chip's map."""
    if "systemrdl" not in table and "register_map" not in table:
        if chip_map.file_name and "peripheral" in table:
            return _peripheral(block_name, table, chip_map.file_name, chip_map.peripherals)
        return Peripheral(None, [])
    ignored = read_ignored(table)
    if "systemrdl" in table:
        path = table.file("systemrdl").parent / table.string("systemrdl")
        return Peripheral(None, read_systemrdl(path, table.string("addrmap", "") or None, ignored))
    path = table.file("register_map").parent / table.string("register_map")
    return _peripheral(block_name, table, path.name, read_register_file(path, ignored))


def _peripheral(
    block_name: str, table: Table, file_name: str, peripherals: Mapping[str, Peripheral]
) -> Peripheral:
    found = {name.lower(): each for name, each in peripherals.items()}
    name = table.string("peripheral", "" if "" in found else block_name).strip().lower()
    if name not in found:
        cause = f"{file_name} has no peripheral {quote(name)}"
        raise table.error("peripheral", cause, suggestion(name, found))
    return found[name]


def _read_register(name: str, table: Table, base: StubRegister | None) -> StubRegister:
    offset = table.integer("offset", base.offset if base else None)
    base = base or StubRegister(name, offset)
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
    return replace(base, offset=offset, size_bytes=size_bytes, **bits)
