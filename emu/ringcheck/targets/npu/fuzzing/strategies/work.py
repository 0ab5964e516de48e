"""Commands and requests on either side of the rules."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.scenario import Run, Step
from ringcheck.targets.npu.fuzzing.builders import (
    WAIT,
    Builders,
    Strategy,
    new_name,
    submit,
    with_deadline,
)
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.mutation import Mutation
from ringcheck.targets.npu.fuzzing.requests import some_request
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


def job(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    return [build.engine_work(owner, random)]


def large_command(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    step = build.engine_work(replace(owner, stretch=0.25), random)
    return [build.mutated(step, random, owner) if random.random() < 0.2 else step]


def near_miss(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    step = build.engine_work(owner, random)
    return [submit(step.queue, Mutation(step.command, owner, build.fixture, random).break_a_rule())]


def call(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    builder = build.call_builder(owner, random)
    step = submit(random.choice(owner.queues).name, builder.call())
    return [*builder.writes, build.mutated(step, random, owner) if random.random() < 0.35 else step]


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


def token_chain(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """A wait that needs a later signal, which may come late, behind slow work, or not at all."""
    token = random.choice(owner.tokens)
    fields: dict[str, Value] = {
        "token": token.name,
        "value": (token.value + random.randint(1, 8)) % 2**32,
    }
    waiter, *others = random.sample(owner.queues, len(owner.queues))
    wait = submit(waiter.name, CommandSpec(Opcode.TOKEN_WAIT, fields))
    steps: list[Step] = [with_deadline(wait, random) if random.random() < 0.3 else wait]
    steps.append(Run(random.randrange(20_000)))
    if random.random() < 0.35:
        steps.append(SendRequest(RequestCode.DESTROY_TOKEN, {"handle": token.name}))
    if not others or random.random() < 0.2:
        return [*steps, WAIT, RestartQueue(waiter.name)]
    if random.random() < 0.25:
        steps += build.faults.slow_engines(random, is_compute=False)[:1]
        steps.append(replace(build.command(build.transfers, owner, random), queue=others[0].name))
    return [*steps, submit(others[0].name, CommandSpec(Opcode.TOKEN_SIGNAL, fields))]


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
    Strategy(command, 40, repeats=1),
    Strategy(job, 1, repeats=3),
    Strategy(near_miss, 30, repeats=1),
    Strategy(large_command, 12),
    Strategy(call, 13, Feature.COMMAND_BUFFERS, repeats=2),
    Strategy(long_call, 0.25, Feature.COMMAND_BUFFERS, repeats=0),
    Strategy(request, 24, repeats=2),
    Strategy(token_chain, 2.5, Feature.TOKENS, repeats=1),
    Strategy(overlapping_buffers, 0.7, repeats=0),
)
