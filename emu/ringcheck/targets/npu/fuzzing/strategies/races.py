"""Host actions that come at a chosen cycle of the firmware's work."""

from __future__ import annotations

from random import Random

from ringcheck.scenario import Step
from ringcheck.targets.npu.fuzzing.builders import (
    NOP,
    WAIT,
    Builders,
    Strategy,
    submit,
)
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.mutation import Mutation
from ringcheck.targets.npu.steps.commands import CommandSpec, records_bytes
from ringcheck.targets.npu.steps.queues import Rewrite
from ringcheck_protocol.commands import COMMANDS, CommandHeader
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.rings import Descriptor


def doorbell_race(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """A doorbell while the firmware attends to something else. Nothing follows to wake it."""
    steps: list[Step] = [WAIT]
    for _ in range(2):
        if random.random() < 0.5:
            first, pause = build.command(build.transfers, owner, random), build.faults.pause(random)
        else:
            first = submit(random.choice(owner.queues).name, NOP)
            pause = build.faults.pause(random, engines=None)
        steps += [first, pause, submit(random.choice(build.fixture.queues), NOP), WAIT]
    return steps


def rewritten_descriptor(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    work = build.engine_work(owner, random)
    start = Descriptor.offset_of("command")
    return [*_rewrites(build, owner, random, work.command, work.queue, start), work]


def rewritten_record(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    builder = build.call_builder(owner, random)
    call = submit(random.choice(owner.queues).name, builder.call())
    written = builder.writes[-1]
    index = random.randrange(len(written.records))
    start = written.offset + records_bytes(written.records[:index])
    rewrites = _rewrites(build, owner, random, written.records[index], written.buffer, start)
    return [*builder.writes, *rewrites, call]


def _rewrites(
    build: Builders, owner: Tenant, random: Random, command: CommandSpec, name: str, start: int
) -> list[Step]:
    """Each turns a field that has passed its check into one that would not have."""
    if (shape := COMMANDS.get(command.opcode)) is None:
        return []
    steps: list[Step] = []
    for key, value in Mutation(command, owner, build.fixture, random).apply().fields.items():
        field = shape.fields[key]
        if isinstance(value, int) and value != command.fields.get(key):
            data = value.to_bytes(field.size_bytes, "little", signed=field.is_signed)
            steps.append(Rewrite(name, data, start + CommandHeader.size_bytes + field.offset))
    return steps


STRATEGIES = (
    Strategy(doorbell_race, 5),
    Strategy(rewritten_descriptor, 1.5),
    Strategy(rewritten_record, 1, Feature.COMMAND_BUFFERS),
)
