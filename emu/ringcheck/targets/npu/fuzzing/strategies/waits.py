"""Tokens, and the clocks that end a wait or a job."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.scenario import Run, Step
from ringcheck.targets.npu.engine_kinds import (
    CHANNELS,
)
from ringcheck.targets.npu.fuzzing.builders import (
    LINGER,
    NOP,
    WAIT,
    Builders,
    Strategy,
    submit,
    token_command,
    token_readings,
    with_deadline,
)
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.in_flight import held_up_work
from ringcheck.targets.npu.fuzzing.strategies.interference import disturbed_work
from ringcheck.targets.npu.fuzzing.strategies.pressure import new_queue
from ringcheck.targets.npu.steps.device import SendRequest, SetTimer
from ringcheck.targets.npu.steps.objects import Free
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_DEADLINE_CYCLES, STALL_CYCLES, Feature
from ringcheck_protocol.mailbox import RequestCode

_NEVER = 1 << 20
_DISTANCES = (-1, 0, 1, 1 << 8, 1 << 16, (1 << 31) - 1, 1 << 31, 1 << 31, (1 << 31) + 1)


def token_chain(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """A wait that needs a later signal, which may come late, behind slow work, or not at all."""
    point = random.choice(owner.tokens), random.randint(1, 8)
    waiter, *others = random.sample(owner.queues, len(owner.queues))
    wait = submit(waiter.name, token_command(Opcode.TOKEN_WAIT, *point))
    steps: list[Step] = [with_deadline(wait, random) if random.random() < 0.3 else wait]
    steps.append(Run(random.randrange(20_000)))
    if random.random() < 0.35:
        steps.append(SendRequest(RequestCode.DESTROY_TOKEN, {"handle": point[0].name}))
    if not others or random.random() < 0.2:
        return [*steps, WAIT, RestartQueue(waiter.name)]
    if random.random() < 0.25:
        steps += build.faults.slow_engines(random, CHANNELS)[:1]
        steps.append(replace(build.command(build.transfers, owner, random), queue=others[0].name))
    return [*steps, submit(others[0].name, token_command(Opcode.TOKEN_SIGNAL, *point))]


def far_token_values(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Either side of the token's value, and of the point half way round from it."""
    token, queue = random.choice(owner.tokens), random.choice(owner.queues).name
    signal, wait = (
        submit(queue, token_command(opcode, token, random.choice(_DISTANCES)))
        for opcode in (Opcode.TOKEN_SIGNAL, Opcode.TOKEN_WAIT)
    )
    steps = [
        *[signal] * (random.random() < 0.7),
        replace(wait, descriptor={"deadline_cycles": 100}),
    ]
    return [*steps, WAIT, *token_readings(owner), RestartQueue(queue)]


def several_waiters(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """On the same token or not. The signal may satisfy some of them."""
    queues = [new_queue(build, owner.name, random) for _ in range(build.fixture.unused_queues)]
    queues = queues[: random.randint(1, 3)]
    steps: list[Step] = [*queues]
    for queue in (*queues, *owner.queues[1:]):
        token = random.choice((owner.tokens[0], *owner.tokens))
        wait = submit(queue.name, token_command(Opcode.TOKEN_WAIT, token, random.randint(9, 11)))
        steps += [with_deadline(wait, random) if random.random() < 0.3 else wait]
        steps.append(Run(random.randrange(random.choice((5000, STALL_CYCLES // 2)))))
    signal = submit(owner.queues[0].name, token_command(Opcode.TOKEN_SIGNAL, owner.tokens[0], 10))
    restarts = (RestartQueue(queue.name) for queue in owner.queues[1:])
    return [*steps, signal, WAIT, *restarts, *(Free(queue.name) for queue in queues)]


def wait_in_vain(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """No signal comes, so the timeout shows from when the device counts, and what is quiet.

    Meanwhile another queue, of any context, has work that is disturbed, held up or slow.
    """
    waiter, *others = random.sample(owner.queues, len(owner.queues))
    command = token_command(Opcode.TOKEN_WAIT, random.choice(owner.tokens), _NEVER)
    steps: list[Step] = [WAIT]
    if Feature.COMMAND_BUFFERS in owner.features and random.random() < 0.3:
        builder = build.call_builder(owner, random)
        command = builder.nested_call([builder.job_record(build.transfers[-1]), command])
        steps += [*builder.writes, *build.faults.slow_engines(random, CHANNELS)[:1]]
    wait = submit(waiter.name, command)
    steps.append(with_deadline(wait, random) if random.random() < 0.35 else wait)
    neighbour = replace(owner, queues=tuple(others))
    if not others or random.random() < 0.2:
        neighbour = build.fixture.other_than(owner)
    if (roll := random.random()) < 0.3:
        steps += disturbed_work(build, neighbour, random)[1:]
    elif roll < 0.65:
        flight = held_up_work(build, neighbour, random)
        steps += [*flight.steps[1:], LINGER, *flight.release]
    else:
        shapes, kind = build.one_kind_of_work(random)
        work = build.command(shapes, neighbour, random)
        steps += [*build.faults.slow_engines(random, kind, 3 * STALL_CYCLES), work]
        if random.random() < 0.6:
            steps += [Run(random.randrange(2 * STALL_CYCLES)), RestartQueue(work.queue)]
    return [*steps, WAIT, RestartQueue(waiter.name)]


def long_job(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """It advances or hangs for longer than a stall, when the chip's clocks no longer agree."""
    shapes, kind = build.one_kind_of_work(random)
    work = build.command(shapes, owner, random)
    steps: list[Step] = [WAIT]
    if (roll := random.random()) < 0.4:
        steps.append(SetTimer(random.getrandbits(32)))
    elif roll < 0.7 and Feature.THROTTLING in owner.features:
        steps += build.services.fault("throttle", random, 2)
    steps += build.faults.slow_engines(random, kind, random.choice((2, 3)) * STALL_CYCLES)
    if random.random() < 0.5:
        steps.append(build.faults.hang(random, kind, 2 * STALL_CYCLES))
    if random.random() < 0.4:
        work = replace(work, descriptor={"deadline_cycles": random.randrange(4 * STALL_CYCLES)})
    return [*steps, work, WAIT, RestartQueue(work.queue)]


def longest_silence(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """The longest deadlines run out, and the trace comes to owe a sync."""
    owner, limit = build.fixture.owners[0], {"deadline_cycles": MAX_DEADLINE_CYCLES}
    work = [replace(build.command(build.transfers, owner, random), queue=owner.queues[0].name)]
    if owner.tokens:
        wait = token_command(Opcode.TOKEN_WAIT, owner.tokens[0], _NEVER)
        work.append(submit(owner.queues[-1].name, wait))
    restarts = [RestartQueue(queue.name) for queue in owner.queues]
    return [
        WAIT,
        *restarts,
        build.faults.hang(random, CHANNELS, 1),
        *(replace(step, descriptor=limit) for step in work),
        Run(MAX_DEADLINE_CYCLES),
        LINGER,
        *restarts,
        submit(owner.queues[0].name, NOP),
    ]


STRATEGIES = (
    Strategy(token_chain, 2, Feature.TOKENS, repeats=1),
    Strategy(far_token_values, 1.2, Feature.TOKENS),
    Strategy(several_waiters, 0.6, Feature.TOKENS, repeats=0),
    Strategy(wait_in_vain, 4, Feature.TOKENS, repeats=0),
    Strategy(long_job, 1, repeats=0),
)
