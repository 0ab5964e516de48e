"""The C headers that firmware includes."""

from collections.abc import Iterator

from ringcheck_protocol import model_file
from ringcheck_protocol.generate import inventory
from ringcheck_protocol.generate.inventory import snake_case
from ringcheck_protocol.record import Field, Record


def protocol_header() -> str:
    return _header("RINGCHECK_PROTOCOL_H", "the construct definitions", _protocol_lines())


def registers_header() -> str:
    return _header("RINGCHECK_REGISTERS_H", "registers.rdl", _register_lines())


def model_file_header() -> str:
    return _header("RINGCHECK_MODEL_FILE_H", "the construct definitions", _model_file_lines())


def _header(guard: str, origin: str, lines: Iterator[str]) -> str:
    opening = f"// Generated from {origin}. Do not edit.\n#ifndef {guard}\n#define {guard}\n\n"
    return opening + "\n".join(lines) + "\n#endif\n"


def _protocol_lines() -> Iterator[str]:
    for name, value in inventory.numbers().items():
        yield f"#define RC_{name} {value}"
    for record in inventory.records():
        yield f"#define RC_SIZEOF_{snake_case(record.spec_name).upper()} {record.size_bytes}"
    yield "\n#ifndef __ASSEMBLER__\n#include <stddef.h>\n#include <stdint.h>\n"
    for enumeration in inventory.enumerations():
        name = snake_case(enumeration.__name__)
        yield f"enum rc_{name} {{"
        for member in enumeration:
            yield f"    RC_{name.upper()}_{member.name} = {member.value:#04x},"
        yield "};\n"
    for record in inventory.records():
        yield from _struct_lines(record)
    yield "#endif"


def _model_file_lines() -> Iterator[str]:
    yield "#include <stddef.h>\n#include <stdint.h>\n"
    for name, value in vars(model_file).items():
        if type(value) is int:
            yield f"#define RC_{name} {value}"
    yield ""
    for record in (model_file.TensorEntry, model_file.LoadTable, model_file.ModelSeal):
        yield f"// {record.__doc__}"
        yield from _struct_lines(record)


def _struct_name(record: type[Record]) -> str:
    return f"struct rc_{snake_case(record.spec_name)}"


def _struct_lines(record: type[Record]) -> Iterator[str]:
    name = _struct_name(record)
    yield f"{name} {{"
    for field in record.fields.values():
        comment = f" // {field.doc}" if field.doc else ""
        yield f"    {_declaration(field)};{comment}"
    yield "};"
    yield f'_Static_assert(sizeof({name}) == {record.size_bytes}, "size");'
    for field in record.fields.values():
        yield f'_Static_assert(offsetof({name}, {field.name}) == {field.offset}, "offset");'
    yield ""


def _declaration(field: Field) -> str:
    if field.is_record:
        element = _struct_name(field.element)
    elif field.is_integer:
        element = f"{'' if field.is_signed else 'u'}int{8 * field.element_bytes}_t"
    else:
        return f"uint8_t {field.name}[{field.size_bytes}]"
    return f"{element} {field.name}" + (f"[{field.count}]" if field.count else "")


def _register_lines() -> Iterator[str]:
    yield "#include <stddef.h>\n#include <stdint.h>\n"
    placed = inventory.instances()
    for block in inventory.register_blocks(placed):
        name = f"struct rc_{block.name}_registers"
        yield f"// {block.doc}\n{name} {{"
        offset = 0
        for register in block.registers:
            if register.offset > offset:
                yield f"    uint32_t gap_{offset:02x}[{(register.offset - offset) // 4}];"
            array = f"[{register.count}]" if register.count else ""
            yield f"    uint32_t {register.name.lower()}{array}; // {register.doc}"
            offset = register.offset + 4 * (register.count or 1)
        yield "};"
        for register in block.registers:
            place = f"offsetof({name}, {register.name.lower()})"
            yield f'_Static_assert({place} == {register.offset:#04x}, "offset");'
            for bits in register.bits:
                stem = f"RC_{block.name.upper()}_{register.name}_{bits.name}"
                yield f"#define {stem} {bits.mask:#010x}u\n#define {stem}_SHIFT {bits.low}"
        yield ""
    for instance in placed:
        pointer = f"(volatile struct rc_{instance.block.name}_registers *)"
        if instance.stride:
            address = f"({instance.base:#x}u + {instance.stride:#x}u * (index))"
            yield f"#define RC_{instance.name}(index) ({pointer}{address})"
        else:
            yield f"#define RC_{instance.name} ({pointer}{instance.base:#x}u)"
        if instance.interrupt_line is not None:
            yield f"#define RC_{instance.name}_LINE {instance.interrupt_line}"
