"""Commands and requests on either side of the rules."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.scenario import Step
from ringcheck.targets.npu.fuzzing.builders import (
    WAIT,
    Builders,
    Strategy,
    new_name,
    submit,
)
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.mutation import Mutation
from ringcheck.targets.npu.fuzzing.requests import some_request
from ringcheck.targets.npu.fuzzing.valid import vast_command
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.objects import MakeAlias
from ringcheck.targets.npu.steps.queues import RestartQueue, Wait
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.mailbox import RequestCode

_MUTATED_SHARE = 0.55


def command(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    step = build.command(build.shapes, owner, random)
    if random.random() < _MUTATED_SHARE:
        step = build.mutated(step, random, owner)
        if random.random() < 0.1:
            step = build.mutated(step, random, owner)
    return [step]


def wrong_handle(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Each kind of handle has an equal share, however few commands take it."""
    by_fields = {shape.handle_fields: shape for shape in build.shapes if shape.handle_fields}
    step = build.command(list(by_fields.values()), owner, random)
    command = Mutation(step.command, owner, build.fixture, random).change_handle()
    return [replace(step, command=command)]


def job(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    return [build.engine_work(owner, random)]


def large_command(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    step = build.engine_work(replace(owner, stretch=0.25), random)
    return [build.mutated(step, random, owner) if random.random() < 0.2 else step]


def oversized_command(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    command = vast_command(random.choice(build.engine_shapes), owner, random)
    step = submit(random.choice(owner.queues).name, command)
    return [build.barely_wrong(step, owner, random) if random.random() < 0.3 else step]


def several_mistakes(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    builder, step = build.call_builder(owner, random), build.engine_work(owner, random)
    roll = random.random() if Feature.COMMAND_BUFFERS in owner.features else 1
    if roll < 0.15:
        step = replace(step, command=builder.call())
    step = build.very_wrong(step, owner, random)
    if 0.15 <= roll < 0.3:
        step = submit(step.queue, builder.nested_call([step.command]))
    return [*builder.writes, step]


def near_miss(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    return [build.barely_wrong(build.engine_work(owner, random), owner, random)]


def call(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    builder = build.call_builder(owner, random)
    step = submit(random.choice(owner.queues).name, builder.call())
    return [*builder.writes, build.mutated(step, random, owner) if random.random() < 0.35 else step]


def nested_transfers(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Their bindings and steps must come from the right frames."""
    builder = build.call_builder(owner, random)
    records = [builder.record(True, random.choice(build.transfers)) for _ in range(2)]
    step = submit(random.choice(owner.queues).name, builder.nested_call(records))
    return [*builder.writes, step]


def loop(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    builder = build.call_builder(owner, random)
    kinds = (builder.runaway_call, builder.stepping_call, *[builder.call_with_wrong_loop] * 3)
    step = submit(random.choice(owner.queues).name, random.choice(kinds)())
    return [*builder.writes, step]


def long_call(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    builder = build.call_builder(owner, random)
    step = submit(random.choice(owner.queues).name, builder.long_call())
    return [WAIT, *builder.writes, step, WAIT]


def longest_call(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    builder = build.call_builder(owner, random)
    step = submit(random.choice(owner.queues).name, builder.longest_call())
    return [WAIT, RestartQueue(step.queue), *builder.writes, step, Wait(required=False)]


def request(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    return [some_request(build.fixture, random)]


def request_numbers(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Sequence numbers that differ in only one bit. The next may wrap or carry."""
    last = random.choice((0xFFFF, 0x7FFF_FFFF, 0xFFFF_FFFF, random.getrandbits(32)))
    numbers = (last ^ 1 << random.randrange(32), last)
    steps = [SendRequest(RequestCode.HELLO, header={"sequence": number}) for number in numbers]
    return [*steps, some_request(build.fixture, random)]


def overlapping_buffers(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Copies between two buffers over the same bytes, whose spans touch or just meet."""
    if not build.fixture.spare_buffers:
        return []
    whole, start, row_bytes = owner.data[0].name, 4 * random.randint(16, 64), random.randint(1, 64)
    alias = MakeAlias(new_name("alias", random), whole, 256, start)
    steps: list[Step] = [alias]
    for _ in range(2):
        offset = start + random.choice((-1, 1)) * (row_bytes - random.choice((0, 1, row_bytes)))
        near, far = random.sample(("source", "destination"), 2)
        fields: dict[str, Value] = {near: alias.name, far: whole, f"{far}_offset": offset}
        copy = CommandSpec(Opcode.COPY, fields | {"row_bytes": row_bytes})
        steps.append(submit(random.choice(owner.queues).name, copy))
    return steps


STRATEGIES = (
    Strategy(command, 26, repeats=1),
    Strategy(wrong_handle, 5, repeats=0, unusual=0.3),
    Strategy(several_mistakes, 16, repeats=0, unusual=0.3),
    Strategy(oversized_command, 8, repeats=0),
    Strategy(nested_transfers, 6, Feature.COMMAND_BUFFERS, repeats=0),
    Strategy(loop, 4, Feature.COMMAND_BUFFERS, repeats=0),
    Strategy(request_numbers, 0.5, repeats=0),
    Strategy(job, 1, repeats=3),
    Strategy(near_miss, 30, repeats=1, unusual=0.3),
    Strategy(large_command, 12, unusual=2),
    Strategy(call, 11, Feature.COMMAND_BUFFERS, repeats=2),
    Strategy(long_call, 0.3, Feature.COMMAND_BUFFERS, repeats=0),
    Strategy(request, 20, repeats=2),
    Strategy(overlapping_buffers, 0.7, repeats=0),
)
