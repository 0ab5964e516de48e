"""Small changes that take a command to the edge of a rule, or just over it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from random import Random

from ringcheck.targets.npu.fuzzing.fixture import FIRST_EPOCH, Fixture, Tenant
from ringcheck.targets.npu.fuzzing.near_misses import near_misses
from ringcheck.targets.npu.fuzzing.operands import OperandFields, operands_of
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.fields import (
    FIRST,
    SPECIAL_HANDLES,
    Element,
    Value,
    integer_ranges,
)
from ringcheck.targets.npu.steps.objects import WriteCommands
from ringcheck_protocol import constants
from ringcheck_protocol.commands import COMMANDS, CommandFlag, CommandHeader, Opcode
from ringcheck_protocol.rings import COMMAND_BYTES

_LIMITS = sorted({value for name, value in vars(constants).items() if name.startswith("MAX_")})
_MOST_ITERATIONS = 64
"""A long loop costs as much as hundreds of cases, so only the generator makes one, and seldom."""


def wrapped(number: int, values: range) -> int:
    return (number - values.start) % (values.stop - values.start) + values.start


def fitted(name: str, number: int, values: range) -> int:
    """What the field of this name holds in place of any number."""
    number = wrapped(number, values)
    return min(number, _MOST_ITERATIONS) if name == "iterations" else number


def with_record(step: WriteCommands, index: int, record: CommandSpec) -> WriteCommands:
    """Long loops are cut too, since the old record may have been what ended one early."""
    records = [*step.records[:index], record, *step.records[index + 1 :]]
    for place, each in enumerate(records):
        if isinstance(count := each.fields.get("iterations"), int) and count > _MOST_ITERATIONS:
            records[place] = replace(each, fields={**each.fields, "iterations": _MOST_ITERATIONS})
    return replace(step, records=tuple(records))


def edge_value(current: int, values: range, random: Random) -> int:
    """A neighbour of the current value, of an end of the type, of a power of two, or of a limit."""
    bits = (values.stop - values.start).bit_length() - 1
    centre = random.choice(
        (
            current,
            current,
            0,
            0,
            random.choice((values.start, values.stop - 1, -current, 2 * current)),
            random.choice((1, -1)) << random.choice((7, 8, bits - 1, random.randrange(bits))),
            random.choice(_LIMITS),
        )
    )
    return wrapped(centre + random.choice((-1, 0, 0, 1)), values)


class Mutation:
    """One change to one command of this owner. One that does not apply leaves it as it is."""

    def __init__(
        self, command: CommandSpec, owner: Tenant, fixture: Fixture, random: Random
    ) -> None:
        self._command = command
        self._owner = owner
        self._fixture = fixture
        self._random = random
        self._shape = COMMANDS.get(command.opcode)
        self._ranges = integer_ranges(self._shape) if self._shape else {}

    @cached_property
    def _operands(self) -> list[OperandFields]:
        return operands_of(self._command.opcode, self._command.fields)

    def apply(self) -> CommandSpec:
        choices: list[Callable[[], CommandSpec]] = [self.change_header, self._add_raw_bytes]
        if self._ranges:
            choices += [self._change_field] * 4 + [self.break_a_rule] * 3 + [self._inflate]
        if self._shape and self._shape.handle_fields:
            choices += [self.change_handle] * 3
        if self._operands:
            choices += [self.move_to_edge] * 4 + [self._wrap_a_sum] * 2
        if len(self._operands) > 1:
            choices += [self.bring_together] * 3
        return self._random.choice(choices)()

    def break_a_rule(self) -> CommandSpec:
        misses = near_misses(self._command, self._owner)
        return self._with(self._random.choice(misses)) if misses else self._change_field()

    def set_reserved(self) -> CommandSpec:
        command = self._command
        options = [self._with({name: 1}) for name in self._ranges if name.startswith("reserved")]
        if room_bytes := COMMAND_BYTES - command.size_bytes:
            zeros = bytes(self._random.choice((0, room_bytes - 1)))
            options.append(replace(command, trailing=command.trailing + zeros + b"\x01"))
        return self._random.choice(options or [command])

    def forbid(self) -> CommandSpec:
        """An operand goes in a memory that lacks the permission."""
        owner = self._owner
        options: list[dict[str, Value]] = [
            {side: name}
            for side in (each.handle_field for each in self._operands)
            for name in owner.by_name
            if side and name not in owner.names_by_side.get(side, [owner.code.name])
        ]
        return self._with(self._random.choice(options or [{}]))

    def misalign(self) -> CommandSpec:
        options: list[dict[str, Value]] = [
            {each.offset_field: self._number(each.offset_field) | each.alignment // 2}
            for each in self._operands
            if each.alignment > 1
        ]
        return self._with(self._random.choice(options or [{}]))

    def _with(self, changes: dict[str, Value]) -> CommandSpec:
        for name, value in changes.items():
            if isinstance(value, int):
                changes[name] = fitted(name, value, self._ranges[name])
        return replace(self._command, fields={**self._command.fields, **changes})

    def _number(self, name: str) -> int:
        value = self._command.fields.get(name, getattr(self._shape, name))
        return value if isinstance(value, int) else 0

    def _numeric_fields(self) -> list[str]:
        handles = self._shape.handle_fields if self._shape else ()
        return [name for name in self._ranges if name not in handles]

    def _change_field(self) -> CommandSpec:
        if not (names := self._numeric_fields()):
            return self._command
        name = self._random.choice(names)
        return self._with({name: edge_value(self._number(name), self._ranges[name], self._random)})

    def _inflate(self) -> CommandSpec:
        """Several counts at once, so that their product passes a limit or wraps."""
        random = self._random
        counts = [name for name in self._numeric_fields() if self._ranges[name] == range(1 << 16)]
        size = random.choice((0xFFFF, 0x8000, 0x4000, 4095, 2048, 256))
        return self._with(
            {
                name: random.choice((size, size, 0xFFFF))
                for name in counts
                if not name.startswith("reserved") and random.random() < 0.8
            }
        )

    def change_handle(self) -> CommandSpec:
        if not (self._shape and self._shape.handle_fields):
            return self._command
        random, name = self._random, self._random.choice(self._shape.handle_fields)
        candidates: list[Element] = [
            *(random.choice(self._owner.memories).name for _ in range(4)),
            *(random.choice(self._fixture.names) for _ in range(2)),
            random.choice(self._fixture.names) + FIRST,
            *self._fixture.lookalikes(self._command.fields.get(name), random) * 2,
            random.choice(list(SPECIAL_HANDLES)),
            random.choice((0, 0x108, 0xFFFF_FFFF, FIRST_EPOCH << 16 | random.getrandbits(10))),
        ]
        handle = random.choice(candidates)
        if (count := self._shape.fields[name].count) is None:
            return self._with({name: handle})
        current = self._command.fields.get(name, ())
        handles = list(current) if isinstance(current, tuple) else []
        index = random.randrange(min(len(handles) + 1, count))
        handles[index : index + 1] = [handle]
        return self._with({name: tuple(handles)})

    def _size_of(self, operand: OperandFields) -> int:
        return self._owner.size_of(self._command.fields.get(operand.handle_field or "", "tensor"))

    def move_to_edge(self) -> CommandSpec:
        if not self._operands:
            return self._command
        operand = self._random.choice(self._operands)
        past = operand.alignment * self._random.choice((0, 1, 1, 1, 64))
        offset = self._size_of(operand) - operand.bytes_above + past
        if operand.bytes_below and self._random.random() < 0.6:
            offset = operand.bytes_below - past
        return self._with({operand.offset_field: offset})

    def _wrap_a_sum(self) -> CommandSpec:
        """Out of range in exact arithmetic, but back inside in 32 bits."""
        random = self._random
        operand = random.choice(self._operands)
        stride = f"{operand.handle_field}_{random.choice(('row', 'plane'))}_stride"
        if stride in self._ranges and random.random() < 0.5:
            shift = random.randint(1, 4)
            counter = "rows" if "_row_" in stride else "planes"
            changes: dict[str, Value] = {counter: (1 << shift) + 1, stride: 1 << 32 - shift}
            if random.random() < 0.3:
                changes |= {counter: 1 << shift, "row_bytes": (1 << 32 - shift) + 1}
            return self._with(changes)
        return self._with({operand.offset_field: 4 * random.randint(0, 1) - operand.bytes_above})

    def bring_together(self) -> CommandSpec:
        """The written operand touches another, or meets it by a byte, at either end."""
        if len(self._operands) < 2:
            return self._command
        random = self._random
        written, other = self._operands[0], random.choice(self._operands[1:])
        anchor, shared_bytes = self._number(other.offset_field), random.choice((0, 1, 1))
        offset = random.choice(
            (
                anchor + other.bytes_above + written.bytes_below - shared_bytes,
                anchor - other.bytes_below - written.bytes_above + shared_bytes,
                anchor - other.bytes_below + written.bytes_below,
            )
        )
        changes: dict[str, Value] = {written.offset_field: offset}
        if written.handle_field and other.handle_field:
            changes[written.handle_field] = self._command.fields.get(other.handle_field, 0)
        return self._with(changes)

    def change_header(self, name: str | None = None) -> CommandSpec:
        random, command = self._random, self._command
        length = edge_value(command.size_bytes, range(1 << 16), random)
        values = {
            "flags": (
                random.choice(list(CommandFlag)).value,
                random.getrandbits(2) | 1 << random.randrange(8),
            ),
            "length_bytes": (length, command.size_bytes + random.choice((4, 4, 0x100))),
            "opcode": (random.choice(list(Opcode)), random.getrandbits(8)),
        }
        name = name or random.choice(("flags", *values))
        return replace(command, header={**command.header, name: int(random.choice(values[name]))})

    def _add_raw_bytes(self) -> CommandSpec:
        random, command = self._random, replace(self._command, trailing=b"")
        room_bytes = COMMAND_BYTES - command.size_bytes
        if room_bytes and random.random() < 0.6:
            return replace(command, trailing=bytes(random.randrange(room_bytes)) + b"\x01")
        noise = random.randbytes(random.randint(0, COMMAND_BYTES - CommandHeader.size_bytes))
        header = {"opcode": int(command.opcode), "length_bytes": command.size_bytes}
        return CommandSpec(0, header=header, trailing=noise)
