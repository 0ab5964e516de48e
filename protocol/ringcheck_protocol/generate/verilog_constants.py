"""The constants that the Verilog twins include. They are macros, so unused ones lint clean."""

from collections.abc import Iterator

from ringcheck_protocol import jobs
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.control import ResetCause
from ringcheck_protocol.generate import inventory
from ringcheck_protocol.generate.inventory import snake_case

_ENUMERATIONS = (ResetCause, Precision, jobs.EngineState, jobs.DmaOperation, jobs.AddressSpace)
_RECORDS = (jobs.DmaJob,)

_OPENING = """\
// Generated from registers.rdl and the construct definitions. Do not edit.
// A name that ends in _BITS is a bit range: of a register, or of a record held as one vector
// with its first byte lowest. Offsets are in bytes.
`ifndef RINGCHECK_CONSTANTS_VH
`define RINGCHECK_CONSTANTS_VH
"""


def constants_header() -> str:
    groups = [
        "".join(f"`define RC_{name} {value}\n" for name, value in group.items())
        for group in _groups()
    ]
    return "\n".join((_OPENING, *groups, "`endif\n"))


def _groups() -> Iterator[dict[str, object]]:
    yield dict(inventory.numbers())
    for enumeration in _ENUMERATIONS:
        stem = snake_case(enumeration.__name__).upper()
        yield {f"{stem}_{member.name}": member.value for member in enumeration}
    for record in _RECORDS:
        stem = snake_case(record.spec_name).upper()
        macros: dict[str, object] = {f"SIZEOF_{stem}": record.size_bytes}
        for field in record.fields.values():
            name = f"{stem}_{field.name.upper()}"
            macros[f"{name}_OFFSET"] = field.offset
            macros[f"{name}_BITS"] = _bit_range(8 * field.offset, 8 * field.size_bytes)
        yield macros
    for block in inventory.register_blocks(inventory.instances()):
        yield dict(_register_macros(block))


def _register_macros(block: inventory.RegisterListing) -> Iterator[tuple[str, object]]:
    for register in block.registers:
        name = f"{block.name.upper()}_{register.name}"
        yield name, f"'h{register.offset:02x}"
        if register.count:
            yield f"{name}_COUNT", register.count
        for bits in register.bits:
            yield f"{name}_{bits.name}_BITS", _bit_range(bits.low, bits.width)


def _bit_range(low: int, width: int) -> str:
    return f"{low + width - 1}:{low}"
