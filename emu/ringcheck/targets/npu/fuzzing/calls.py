"""Command buffers: records, loops and nested calls."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.targets.npu.engine_kinds import CHANNELS, KIND_OF_OPCODE
from ringcheck.targets.npu.fuzzing.fixture import Fixture, Tenant
from ringcheck.targets.npu.fuzzing.mutation import Mutation
from ringcheck.targets.npu.fuzzing.valid import valid_command
from ringcheck.targets.npu.steps.commands import CommandSpec, records_bytes
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.objects import WriteCommands
from ringcheck_protocol import commands
from ringcheck_protocol.commands import CommandFlag, NpuCommand, Opcode
from ringcheck_protocol.constants import (
    MAX_BINDINGS,
    MAX_DEPTH,
    MAX_RECORDS,
    STARVATION_BOUND,
)

_SLOT_BYTES = 512
_MUTATED_SHARE = 0.1
_ITERATIONS = (1, 2, 2, 2, 5)
_STEPS = (0, 0, 1, 1, 16, 16, -8, -8, 0x100, 0x1_0000, -1 << 31)


class CallBuilder:
    """Builds one CALL. `writes` then holds the steps that must come before it."""

    def __init__(
        self, shapes: list[type[NpuCommand]], owner: Tenant, fixture: Fixture, random: Random
    ) -> None:
        self.writes: list[WriteCommands] = []
        self._shapes = shapes
        self._owner = owner
        self._fixture = fixture
        self._random = random
        self._bound = [memory.name for memory in owner.data]
        if len(self._bound) < MAX_BINDINGS and random.random() < 0.3:
            self._bound.append(owner.code.name)

    def call(self, depth: int = 1) -> CommandSpec:
        random = self._random
        roll = random.random()
        records = self._tower(depth) if roll < 0.1 else self._body(depth, random.randint(1, 4))
        call = self.call_of(records, depth)
        if roll > 0.92:
            short_bytes = records_bytes(records) - random.choice((1, 4, 4))
            return replace(call, fields={**call.fields, "body_bytes": short_bytes})
        return call

    def longest_call(self) -> CommandSpec:
        """One record too many."""
        loop = CommandSpec(Opcode.LOOP, {"iterations": MAX_RECORDS}, body_records=1)
        return self.call_of([loop, CommandSpec(Opcode.NOP)])

    def overlapping_call(self, shapes: list[type[NpuCommand]], engines: int) -> CommandSpec:
        """ASYNC records of these shapes, and sometimes a record of any kind after them."""
        random = self._random
        records = self.async_records(shapes, max(engines + random.randint(0, 2), 2))
        return self.call_of(records + self._body(1, random.randint(0, 1)))

    def greedy_call(self) -> CommandSpec:
        """More jobs in a row than another queue may be kept waiting for."""
        loop = CommandSpec(Opcode.LOOP, {"iterations": STARVATION_BOUND + 8}, body_records=1)
        return self.call_of([loop, self._async_record(commands.Fill)])

    def nested_call(self, records: list[CommandSpec]) -> CommandSpec:
        """These records, inside any number of loops and calls."""
        random = self._random
        for depth in range(random.randint(1, MAX_DEPTH), 1, -1):
            if random.random() < 0.5:
                records = [self.call_of(records, depth)]
            else:
                fields = self._loop_steps() | {"iterations": random.choice(_ITERATIONS)}
                records = [CommandSpec(Opcode.LOOP, fields, body_records=len(records)), *records]
        return self.call_of(records)

    def long_call(self) -> CommandSpec:
        """More iterations, or more records, than 8 bits can count."""
        random, count = self._random, 256 + self._random.randint(0, 4)
        if random.random() < 0.3:
            return self.call_of([CommandSpec(Opcode.NOP)] * count)
        body = CommandSpec(Opcode.NOP)
        if random.random() < 0.3:
            fill: dict[str, Value] = {"destination": "tensor", "row_bytes": 1, "pattern": 1}
            body = CommandSpec(Opcode.FILL, fill, {"flags": CommandFlag.STEPPED.value})
        fields: dict[str, Value] = {"iterations": count, "destination_step": 1}
        return self.call_of([CommandSpec(Opcode.LOOP, fields, body_records=1), body])

    def runaway_call(self) -> CommandSpec:
        """A count that no narrow type holds, on a loop that soon steps out of the share."""
        random = self._random
        fields: dict[str, Value] = {
            "iterations": (1 << random.choice((8, 16, 16, 31))) + random.randint(-1, 1),
            "destination_step": self._owner.share.size_bytes // 3 + 1,
        }
        fill: dict[str, Value] = {"destination": "tensor", "row_bytes": 1}
        body = CommandSpec(Opcode.FILL, fill, {"flags": CommandFlag.STEPPED.value})
        return self.call_of([CommandSpec(Opcode.LOOP, fields, body_records=1), body])

    def stepping_call(self) -> CommandSpec:
        """A copy that has room for every one of its steps, in either direction."""
        random, owner = self._random, self._owner
        memories = random.sample((owner.share, owner.data[0]), 2)
        copy: dict[str, Value] = {"row_bytes": 1}
        loop: dict[str, Value] = {"iterations": random.choice((2, 3, 5, 9))}
        for side, memory in zip(commands.Copy.handle_fields, memories, strict=True):
            copy |= {side: memory.name, f"{side}_offset": memory.size_bytes // 2}
            loop[f"{side}_step"] = random.choice((-1, 1)) * random.choice(
                (1, memory.size_bytes // 18)
            )
        flags = CommandFlag.STEPPED.value | CommandFlag.ASYNC.value * (random.random() < 0.3)
        body = CommandSpec(Opcode.COPY, copy, {"flags": flags})
        return self.call_of([CommandSpec(Opcode.LOOP, loop, body_records=1), body])

    def call_with_wrong_loop(self) -> CommandSpec:
        """At any depth, the deepest included, where it is also one too many."""
        loop, body = self._loop([CommandSpec(Opcode.NOP)])
        mutation = Mutation(loop, self._owner, self._fixture, self._random)
        loop = mutation.break_a_rule() if self._random.random() < 0.7 else mutation.apply()
        return self.nested_call([loop, body])

    def async_records(self, shapes: list[type[NpuCommand]], count: int) -> list[CommandSpec]:
        return [self._async_record(self._random.choice(shapes)) for _ in range(count)]

    def job_record(self, shape: type[NpuCommand]) -> CommandSpec:
        record = self._async_record(shape)
        return record if self._random.random() < 0.5 else replace(record, header={})

    def _async_record(self, shape: type[NpuCommand]) -> CommandSpec:
        record = valid_command(shape, self._owner, self._random, in_call=True)
        return replace(record, header={"flags": CommandFlag.ASYNC.value})

    def call_of(self, records: list[CommandSpec], depth: int = 1) -> CommandSpec:
        owner, random, body_bytes = self._owner, self._random, records_bytes(records)
        code_bytes = owner.code.size_bytes
        offset = min(random.randrange(0, code_bytes, _SLOT_BYTES), code_bytes - body_bytes)
        self.writes.append(WriteCommands(owner.code.name, tuple(records), offset))
        code = self._name_at(depth, owner.code.name)
        bindings = [self._name_at(depth, name) for name in self._bound]
        if (roll := random.random()) < 0.15:
            random.shuffle(bindings)
        elif roll < 0.3:
            bindings = (bindings * MAX_BINDINGS)[: random.choice((0, 1, 2, MAX_BINDINGS))]
        fields: dict[str, Value] = {"buffer": code, "offset": offset, "body_bytes": body_bytes}
        return CommandSpec(Opcode.CALL, fields | {"bindings": tuple(bindings)})

    def _name_at(self, depth: int, buffer: str) -> str:
        if depth > 1 and buffer in self._bound and self._random.random() < 0.6:
            return f"binding{self._bound.index(buffer)}"
        return buffer

    def _body(self, depth: int, count: int, in_loop: bool = False) -> list[CommandSpec]:
        random = self._random
        records: list[CommandSpec] = []
        for _ in range(count):
            roll = random.random() if depth < MAX_DEPTH - 1 else 1
            if roll < 0.25:
                first, *body = self._loop(self._body(depth + 1, random.randint(1, 2), True))
            else:
                first, body = self.call(depth + 1) if roll < 0.32 else self.record(in_loop), []
            if random.random() < _MUTATED_SHARE * (1 + bool(body)):
                first = Mutation(first, self._owner, self._fixture, random).apply()
            records += [first, *body]
        return records

    def _tower(self, depth: int) -> list[CommandSpec]:
        """Nested as deep as is allowed, or one deeper."""
        records = [CommandSpec(Opcode.NOP)]
        for _ in range(MAX_DEPTH - depth + self._random.randint(0, 1)):
            is_loop = self._random.random() < 0.7
            records = self._loop(records) if is_loop else [self.call_of(records, depth + 1)]
        return records

    def _loop(self, body: list[CommandSpec]) -> list[CommandSpec]:
        random = self._random
        fields: dict[str, Value] = {
            "iterations": random.randint(1, 3),
            "body_bytes": records_bytes(body) + random.choice((0,) * 12 + (4, -4, 2)),
        }
        return [CommandSpec(Opcode.LOOP, fields | self._loop_steps()), *body]

    def _loop_steps(self) -> dict[str, Value]:
        return {f"{side}_step": self._random.choice(_STEPS) for side in ("source", "destination")}

    def record(self, in_loop: bool, shape: type[NpuCommand] | None = None) -> CommandSpec:
        random = self._random
        shape = shape or random.choice(self._shapes)
        # These are allowed only in a descriptor, so they are seldom worth a call.
        if shape in (commands.Cancel, commands.ReadCounter):
            shape = random.choice(self._shapes)
        record = valid_command(shape, self._owner, random, in_call=True)
        is_transfer, flags = shape in (commands.Copy, commands.Fill), 0
        if (is_transfer or KIND_OF_OPCODE[shape.opcode] is not CHANNELS) and random.random() < 0.3:
            flags |= CommandFlag.ASYNC.value
        if is_transfer and random.random() < (0.6 if in_loop else 0.1):
            flags |= CommandFlag.STEPPED.value
        if is_transfer and len(self._bound) < MAX_BINDINGS and random.random() < 0.08:
            unbound = {random.choice(shape.handle_fields): f"binding{len(self._bound)}"}
            record = replace(record, fields={**record.fields, **unbound})
        return replace(record, header={"flags": flags}) if flags else record
