"""The register map of a whole chip, which the platform key `register_map` names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import field, replace

from ringcheck.machine.register_files import Peripheral, read_register_file
from ringcheck.machine.systemrdl_registers import IGNORABLE
from ringcheck.tomlfile import Table, quote, suggestion
from ringcheck_models.stub.model import StubRegister
from ringcheck_protocol.frozen import frozen


@frozen
class MappedRegister:
    peripheral: str
    base: int
    """The peripheral's."""
    register: StubRegister

    def name_at(self, address: int) -> str:
        register = self.register
        name = ".".join(filter(None, (self.peripheral, register.name)))
        entry = (address - self.base - register.offset) // register.size_bytes
        return name if register.entries == 1 else f"{name}[{entry}]"


@frozen
class ChipMap:
    file_name: str = ""
    """Empty if the platform has no map."""
    peripherals: Mapping[str, Peripheral] = field(default_factory=dict)
    """Each has a base. Registers that are in none are under the empty name, from address 0."""

    def find(self, address: int) -> MappedRegister | None:
        for name, peripheral in self.peripherals.items():
            base = peripheral.base or 0
            for register in peripheral.registers:
                if register.offset <= address - base < register.end:
                    return MappedRegister(name, base, register)
        return None


def read_chip_map(root: Table) -> ChipMap:
    if "register_map" not in root:
        return ChipMap()
    path = root.file("register_map").parent / root.string("register_map")
    found = read_register_file(path, read_ignored(root))
    return ChipMap(path.name, _by_first_name(found[""].registers) if "" in found else found)


def read_ignored(table: Table) -> tuple[str, ...]:
    ignored = table.strings("ignore", ())
    for name in ignored:
        if name not in IGNORABLE:
            raise table.error("ignore", f"unknown value {quote(name)}", suggestion(name, IGNORABLE))
    return ignored


def _by_first_name(registers: list[StubRegister]) -> dict[str, Peripheral]:
    """SystemRDL and IP-XACT give one list, in which `uart.ctrl` has its address as its offset."""
    groups: dict[str, list[StubRegister]] = defaultdict(list)
    for register in registers:
        groups[register.name.partition(".")[0] if "." in register.name else ""].append(register)
    peripherals = {}
    for name, members in groups.items():
        base, prefix = min(each.offset for each in members) & ~3 if name else 0, f"{name}."
        moved = [
            replace(
                each,
                name=each.name.removeprefix(prefix),
                primary=each.primary.removeprefix(prefix),
                offset=each.offset - base,
            )
            for each in members
        ]
        peripherals[name] = Peripheral(base, moved)
    return peripherals
