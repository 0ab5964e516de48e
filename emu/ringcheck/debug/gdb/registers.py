"""The controller's registers, by gdb's numbers."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, tostring

from ringcheck.machine.machine import Machine

PC = 32
FIRST_CSR = 65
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
    for kind, names in (
        ("cpu", dict(enumerate(_NAMES))),
        ("csr", csrs),
        ("virtual", {PRIVILEGE: "priv"}),
    ):
        feature = SubElement(target, "feature", name=f"org.gnu.gdb.riscv.{kind}")
        for number, name in names.items():
            keys = {"name": name, "bitsize": "32", "regnum": str(number)}
            keys["type"] = _TYPES.get(name, "int") if kind == "cpu" else "uint32"
            # After calling a function, gdb would otherwise put back the counters too.
            SubElement(feature, "reg", keys | ({} if kind == "cpu" else {"save-restore": "no"}))
    description: bytes = tostring(target)
    return description


def read_register(machine: Machine, number: int) -> int | None:
    if number <= PC:
        return (*machine.registers, machine.pc)[number]
    if FIRST_CSR <= number < PRIVILEGE:
        return machine.debug.read_csr(number - FIRST_CSR)
    return machine.debug.privilege if number == PRIVILEGE else None


def is_writable(number: int) -> bool:
    """A CSR is read-only if both of its top bits are set."""
    return number <= PC or FIRST_CSR <= number < FIRST_CSR + 0xC00


def write_register(machine: Machine, number: int, value: int) -> None:
    if number < PC:
        machine.debug.set_register(number, value)
    elif number == PC:
        machine.debug.set_pc(value)
    else:
        machine.debug.write_csr(number - FIRST_CSR, value)
