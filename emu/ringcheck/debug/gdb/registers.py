"""The controller's registers, by gdb's numbers."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, tostring

from ringcheck.debug.mnemonics import FLOAT_NAMES
from ringcheck.machine.machine import Machine

PC = 32
FIRST_FLOAT, FIRST_CSR = 33, 65
PRIVILEGE = FIRST_CSR + 4096

_NAMES = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "fp", "s1"),
    *(f"a{number}" for number in range(8)),
    *(f"s{number}" for number in range(2, 12)),
    *("t3", "t4", "t5", "t6", "pc"),
)
_TYPES = dict.fromkeys(("ra", "pc"), "code_ptr") | dict.fromkeys(
    ("sp", "gp", "tp", "fp"), "data_ptr"
)


def target_description(machine: Machine) -> bytes:
    target = Element("target", version="1.0")
    SubElement(target, "architecture").text = "riscv:rv32"
    # Otherwise gdb assumes Linux, where it steps with breakpoints of its own.
    SubElement(target, "osabi").text = "none"
    csrs = {FIRST_CSR + number: name for number, name in machine.platform.cpu.csr_names.items()}
    floats = dict(enumerate(FLOAT_NAMES[: len(machine.float_registers)], FIRST_FLOAT))
    floats |= {
        FIRST_CSR + n: csrs.pop(FIRST_CSR + n)
        for n in (1, 2, 3)
        if floats and FIRST_CSR + n in csrs
    }
    for kind, names in (
        ("cpu", dict(enumerate(_NAMES))),
        *([("fpu", floats)] if floats else []),
        ("csr", csrs),
        ("virtual", {PRIVILEGE: "priv"}),
    ):
        feature = SubElement(target, "feature", name=f"org.gnu.gdb.riscv.{kind}")
        for number, name in names.items():
            size_bytes = register_bytes(machine, number)
            keys = {"name": name, "bitsize": str(8 * size_bytes), "regnum": str(number)}
            keys["type"] = _TYPES.get(name, "int") if kind == "cpu" else "uint32"
            if FIRST_FLOAT <= number < FIRST_CSR:
                keys["type"] = "ieee_double" if size_bytes == 8 else "ieee_single"
            # After calling a function, gdb would otherwise put back the counters too.
            SubElement(
                feature, "reg", keys | ({} if kind in ("cpu", "fpu") else {"save-restore": "no"})
            )
    description: bytes = tostring(target)
    return description


def register_bytes(machine: Machine, number: int) -> int:
    return 8 if FIRST_FLOAT <= number < FIRST_CSR and "d" in machine.platform.cpu.extensions else 4


def read_register(machine: Machine, number: int) -> int | None:
    if number < FIRST_CSR:
        values = (*machine.registers, machine.pc, *machine.float_registers)
        return values[number] if number < len(values) else None
    if FIRST_CSR <= number < PRIVILEGE:
        return machine.debug.read_csr(number - FIRST_CSR)
    return machine.debug.privilege if number == PRIVILEGE else None


def is_writable(number: int) -> bool:
    """A CSR is read-only if both of its top bits are set."""
    return number < FIRST_CSR + 0xC00


def write_register(machine: Machine, number: int, value: int) -> None:
    if number < PC:
        machine.debug.set_register(number, value)
    elif number == PC:
        machine.debug.set_pc(value)
    elif number < FIRST_CSR:
        data = value.to_bytes(register_bytes(machine, number), "little")
        machine.debug.set_float_register(number - FIRST_FLOAT, data)
    else:
        machine.debug.write_csr(number - FIRST_CSR, value)
