"""Commands and requests on either side of the rules."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.fuzz.ring.kit import WAIT, Kit, Move, new_name, submit, with_deadline
from ringcheck.fuzz.ring.mutation import Mutation
from ringcheck.fuzz.ring.requests import some_request
from ringcheck.fuzz.ring.world import Owner
from ringcheck.scenario import Run, Step
from ringcheck.verify.ring_target.commands import CommandSpec
from ringcheck.verify.ring_target.device_steps import Request
from ringcheck.verify.ring_target.fields import Value
from ringcheck.verify.ring_target.object_steps import MakeAlias
from ringcheck.verify.ring_target.queue_steps import ResetQueue, Wait
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.mailbox import RequestCode

_MUTATED_SHARE = 0.55


def command(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    step = kit.command(kit.shapes, owner, random)
    if random.random() < _MUTATED_SHARE:
        step = kit.mutated(step, random)
        if random.random() < 0.1:
            step = kit.mutated(step, random)
    return [step]


def near_miss(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    step = kit.engine_work(owner, random)
    return [submit(step.queue, Mutation(step.command, owner, kit.world, random).break_a_rule())]


def call(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    builder = kit.call_builder(owner, random)
    step = submit(random.choice(owner.queues).name, builder.call())
    return [*builder.writes, kit.mutated(step, random) if random.random() < 0.35 else step]


def longest_call(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    builder = kit.call_builder(owner, random)
    step = submit(random.choice(owner.queues).name, builder.longest_call())
    return [WAIT, ResetQueue(step.queue), *builder.writes, step, Wait(required=False)]


def request(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    return [some_request(kit.world, random)]


def token_chain(kit: Kit, owner: Owner, random: Random) -> list[Step]:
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
        steps.append(Request(RequestCode.DESTROY_TOKEN, {"handle": token.name}))
    if not others or random.random() < 0.2:
        return [*steps, WAIT, ResetQueue(waiter.name)]
    if random.random() < 0.25:
        steps += kit.faults.slow_engines(random, is_compute=False)[:1]
        steps.append(replace(kit.command(kit.transfers, owner, random), queue=others[0].name))
    return [*steps, submit(others[0].name, CommandSpec(Opcode.TOKEN_SIGNAL, fields))]


def cancel(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    steps, work = kit.slow_work(owner, random)
    if random.random() < 0.5:
        queued = kit.engine_work(owner, random)
        work = replace(queued, queue=work.queue, name=new_name("work", random))
        steps.append(work)
    command = CommandSpec(Opcode.CANCEL, {"queue": work.queue, "sequence": str(work.name)})
    others = [queue.name for queue in owner.queues if queue.name != work.queue]
    return [*steps, submit((*others, work.queue)[0], command)]


def overlapping_buffers(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    """Copies between two buffers over the same bytes, whose spans touch or just meet."""
    if not kit.world.spare_buffers:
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


MOVES = (
    Move(command, 45),
    Move(near_miss, 35),
    Move(call, 13, Feature.COMMAND_BUFFERS),
    Move(request, 30),
    Move(token_chain, 2.5, Feature.TOKENS),
    Move(cancel, 1.5, Feature.CANCEL),
    Move(overlapping_buffers, 0.7),
)
