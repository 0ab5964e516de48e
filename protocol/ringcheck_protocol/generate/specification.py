"""The generated tables of the specification, and the requirements taken from it.

A table stands between `<!-- generated: WHAT -->` and `<!-- end -->`. WHAT is `numbers`,
`registers`, `commands`, `requests`, or the names of records and enumerations.
"""

import json
import re
from collections.abc import Iterable, Sequence
from enum import Enum, Flag

from ringcheck_protocol.commands import COMMANDS, CommandHeader, NpuCommand
from ringcheck_protocol.generate import inventory
from ringcheck_protocol.mailbox import REQUESTS, Request
from ringcheck_protocol.record import Field, Record

MARKED = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
REQUIREMENT = re.compile(
    r"- \*\*([A-Z]+-\d{3})\*\* \((host|device), (MUST|SHOULD)(?:, (\w+))?\) (.+)"
)


def requirements_json(document: str) -> str:
    rows = {}
    for line in document.splitlines():
        if re.match(r"- \*\*[A-Z]+-\d", line):
            match = REQUIREMENT.fullmatch(line)
            assert match, f"malformed requirement: {line}"
            assert match[1] not in rows, f"{match[1]} stands twice"
            rows[match[1]] = json.dumps(match.groups())
    return "[\n" + ",\n".join(rows.values()) + "\n]\n"


def with_fresh_tables(document: str) -> str:
    def refill(match: re.Match[str]) -> str:
        return match[1] + "\n".join(_section(name) for name in match[2].split()) + match[3]

    return MARKED.sub(refill, document)


def _section(name: str) -> str:
    if name == "numbers":
        rows = ((f"`{name}`", _number(name, value)) for name, value in inventory.numbers().items())
        return _table(("Name", "Value"), rows)
    if name == "registers":
        return _registers()
    if name == "commands":
        return _table(
            ("Opcode", "Value", "Feature", "Payload", "`length_bytes`"),
            (
                (command.opcode.name, f"{opcode:#04x}", *_feature_and_payload(command), length)
                for opcode, command in COMMANDS.items()
                for length in [str(CommandHeader.size_bytes + command.size_bytes)]
            ),
        )
    if name == "requests":
        return _table(
            ("Request", "Code", "Feature", "Payload"),
            (
                (request.code.name, f"{code:#04x}", *_feature_and_payload(request))
                for code, request in REQUESTS.items()
            ),
        )
    for enumeration in inventory.enumerations():
        if enumeration.__name__ == name:
            return _enumeration(enumeration)
    return _record({record.spec_name: record for record in inventory.records()}[name])


def _number(name: str, value: int) -> str:
    return f"{value:#x}" if name.endswith(("MAGIC", "HANDLE", "BASE")) else f"{value:,}"


def _feature_and_payload(message: type[NpuCommand] | type[Request]) -> tuple[str, str]:
    payload = f"`{inventory.layout_owner(message).spec_name}`" if message.fields else "none"
    return ", ".join(str(each.name) for each in message.feature) or "core", payload


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _enumeration(enumeration: type[Enum]) -> str:
    kind = "bits" if issubclass(enumeration, Flag) else "values"
    members = ", ".join(f"{member.name} {member.value:#04x}" for member in enumeration)
    return f"`{enumeration.__name__}` {kind}: {members}.\n"


def _record(record: type[Record]) -> str:
    rows = (
        (
            str(field.offset),
            f"`{field.name}`",
            _type_name(field),
            field.doc + (f" See `{field.names.__name__}`." if field.names else ""),
        )
        for field in record.fields.values()
    )
    table = _table(("Offset", "Field", "Type", "Meaning"), rows)
    return f"`{record.spec_name}`, {record.size_bytes} bytes:\n\n{table}"


def _type_name(field: Field) -> str:
    if field.is_record:
        element = f"`{field.element.spec_name}`"
    elif field.is_integer:
        element = f"{'i' if field.is_signed else 'u'}{8 * field.element_bytes}"
    else:
        return f"{field.size_bytes} bytes"
    return element + (f"[{field.count}]" if field.count else "")


def _registers() -> str:
    placed = inventory.instances()
    parts = [
        _table(
            ("Block", "Address", "Registers", "First line"),
            (
                (
                    instance.name + ("[n]" if instance.stride else ""),
                    f"{instance.base:#x}"
                    + (f" + {instance.stride:#x} n" if instance.stride else ""),
                    f"`{instance.block.name}`",
                    "" if instance.interrupt_line is None else str(instance.interrupt_line),
                )
                for instance in placed
            ),
        )
    ]
    for block in inventory.register_blocks(placed):
        rows = (
            (
                f"{register.offset:#04x}",
                register.name + (f"[{register.count}]" if register.count else ""),
                register.access,
                " ".join([register.doc, *map(_bits, register.bits)]),
            )
            for register in block.registers
        )
        table = _table(("Offset", "Register", "Access", "Meaning"), rows)
        parts.append(f"`{block.name}`. {block.doc}\n\n{table}")
    return "\n".join(parts)


def _bits(bits: inventory.Bits) -> str:
    place = f"bits {bits.low + bits.width - 1}:{bits.low}" if bits.width > 1 else f"bit {bits.low}"
    return f"{bits.name} ({place}): {bits.doc}"
