"""Every kind of unfinished work, for strategies to disturb."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from random import Random

from ringcheck.scenario import MarkStart, Repeat, Run, Step, Trigger
from ringcheck.targets.npu.engine_kinds import (
    CHANNELS,
    KINDS,
)
from ringcheck.targets.npu.fuzzing.builders import (
    CORE,
    LINGER,
    NOP,
    WAIT,
    Builders,
    new_name,
    submit,
    token_command,
    with_deadline,
)
from ringcheck.targets.npu.fuzzing.decoding import key_of, valid_decoding
from ringcheck.targets.npu.fuzzing.faults import PAUSE_CYCLES
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.mutation import Mutation
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.queues import RingDoorbell, Submit
from ringcheck.targets.npu.steps.services import ResumeDevice
from ringcheck_models.events import JobStarted
from ringcheck_protocol import commands
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import STALL_CYCLES, Feature
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.mailbox import RequestCode

_LANDING_CYCLES = 30_000
_READING_CYCLES = 30_000
"""Enough to page in the code for a record."""


@frozen
class InFlight:
    steps: list[Step]
    """They end while `work` is likely to be unfinished."""
    work: Submit
    release: tuple[Step, ...] = ()
    """What lets it finish."""


_Work = Callable[[Builders, Tenant, Random], InFlight]


def _named(owner: Tenant, command: CommandSpec, random: Random) -> Submit:
    work = submit(random.choice(owner.queues).name, command)
    work = with_deadline(work, random) if random.random() < 0.15 else work
    return replace(work, name=new_name("work", random))


def other_queue(owner: Tenant, work: Submit) -> str:
    return next((queue.name for queue in owner.queues if queue.name != work.queue), work.queue)


def landing(random: Random) -> Run:
    return LINGER if random.random() < 0.06 else Run(random.randrange(_LANDING_CYCLES))


def _quick(build: Builders, owner: Tenant, random: Random) -> InFlight:
    work = _named(owner, build.command(build.shapes, owner, random).command, random)
    return InFlight([WAIT, work, build.faults.pause(random, engines=None)], work)


def _slow(build: Builders, owner: Tenant, random: Random) -> InFlight:
    return InFlight(*build.slow_work(owner, random))


def _faulty(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """Its job hangs, fails or sticks, or its interrupt is late or lost."""
    fault = build.faults.engine_fault(random)
    assert fault.after is not None
    kind = next((each for each in KINDS if each.blocks == fault.after.source), CHANNELS)
    shapes = build.shapes_of[kind]
    work = _named(owner, build.command(shapes or build.transfers, owner, random).command, random)
    fault = replace(fault, after=replace(fault.after, count=1))
    return InFlight([WAIT, fault, work, landing(random)], work)


def _in_a_call(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """Slow or hung jobs at any depth. They may fill every engine of their kind."""
    shapes, kind = build.one_kind_of_work(random)
    shapes = build.engine_shapes if random.random() < 0.3 else shapes
    builder = build.call_builder(owner, random)
    records = [builder.job_record(random.choice(shapes)) for _ in range(random.randint(1, 3))]
    if random.random() < 0.4:
        records = builder.async_records(shapes, build.engine_count(kind) + random.randint(0, 1))
    jobs = len(records)
    records += [builder.record(in_loop=False)] * (random.random() < 0.4)
    work = _named(owner, builder.nested_call(records), random)
    pick = build.faults.mixed_fates if random.random() < 0.3 else build.faults.slow_engines
    faults = pick(random, kind)
    if random.random() < 0.4:
        faults.append(build.faults.engine_fault(random))
    in_job = Trigger(JobStarted.kind, "*", random.randint(1, jobs), random.randrange(4000))
    pause = Run(PAUSE_CYCLES, in_job) if random.random() < 0.7 else landing(random)
    return InFlight([WAIT, *builder.writes, *faults, work, pause], work)


def _behind_a_job(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """A call has read a record of any kind, which must wait for the ASYNC job before it."""
    builder, release = build.call_builder(owner, random), []
    shapes, kind = build.one_kind_of_work(random)
    last = builder.record(False, random.choice((commands.Barrier, *build.transfers, None)))
    if (roll := random.random()) < 0.25:
        last = Mutation(last, owner, build.fixture, random).apply()
    elif owner.tokens and roll < 0.8:
        point = random.choice(owner.tokens), random.randint(5, 1000)
        last = token_command(random.choice((Opcode.TOKEN_WAIT, Opcode.TOKEN_SIGNAL)), *point)
        release = [token_command(Opcode.TOKEN_SIGNAL, *point)]
    call = builder.nested_call([*builder.async_records(shapes, 1), last])
    work = _named(owner, call, random)
    slow = build.faults.slow_engines(random, kind, 4 * PAUSE_CYCLES)
    in_job = Trigger(JobStarted.kind, kind.blocks, 1, _READING_CYCLES)
    steps = [WAIT, *builder.writes, *slow, work, Run(PAUSE_CYCLES, in_job)]
    return InFlight(steps, work, tuple(submit(other_queue(owner, work), each) for each in release))


def _in_a_stream(build: Builders, owner: Tenant, random: Random) -> InFlight:
    key = key_of(owner) if Feature.ENCRYPTION in owner.features and random.random() < 0.5 else None
    (write, work), builder = valid_decoding(owner, key, random), build.call_builder(owner, random)
    is_called = Feature.COMMAND_BUFFERS in owner.features and random.random() < 0.5
    work = _named(owner, builder.nested_call([work.command]) if is_called else work.command, random)
    steps = [WAIT, *filter(None, [key]), write, *builder.writes]
    return InFlight([*steps, build.faults.delay(random, CHANNELS), work, landing(random)], work)


def _awaiting_a_token(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """In a descriptor, or between two jobs of a call."""
    point = random.choice(owner.tokens), random.randint(5, 1000)
    command, builder = token_command(Opcode.TOKEN_WAIT, *point), build.call_builder(owner, random)
    if Feature.COMMAND_BUFFERS in owner.features and random.random() < 0.4:
        first, last = (builder.job_record(random.choice(build.transfers)) for _ in range(2))
        command = builder.nested_call([first, command, last])
    work = _named(owner, command, random)
    signal = submit(other_queue(owner, work), token_command(Opcode.TOKEN_SIGNAL, *point))
    return InFlight([WAIT, *builder.writes, work, landing(random)], work, (signal,))


def _awaiting_an_engine(build: Builders, owner: Tenant, random: Random) -> InFlight:
    shapes, kind = build.one_kind_of_work(random)
    work = _named(owner, build.command(shapes, owner, random).command, random)
    cycles = random.choice((0, 3 * STALL_CYCLES))
    slow, writes = build.faults.slow_engines(random, kind, cycles), []
    if Feature.COMMAND_BUFFERS in owner.features and random.random() < 0.6:
        rival = build.fixture.other_than(owner)
        builder = build.call_builder(rival, random)
        call = builder.call_of(builder.async_records(shapes, build.engine_count(kind)))
        writes, rivals = builder.writes, [submit(rival.queues[0].name, call)]
    else:
        rivals = [
            replace(build.command(shapes, each, random), queue=queue.name)
            for each in build.fixture.owners
            for queue in each.queues
            if queue.name != work.queue
        ]
    return InFlight([WAIT, *writes, *slow, *rivals, landing(random), work, landing(random)], work)


def _awaiting_a_slot(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """The host has stopped collecting, and the completion ring is full."""
    queue = min(owner.queues, key=lambda each: each.completion_entries or each.entries)
    if (slots := queue.completion_entries or queue.entries) > 8:
        return _slow(build, owner, random)
    work = _named(owner, build.engine_work(owner, random).command, random)
    work, release = replace(work, queue=queue.name), RingDoorbell(queue.name, "consumed")
    filling: list[Step] = [replace(release, hold=True), *[submit(queue.name, NOP)] * slots]
    if Feature.SUSPEND in owner.features and random.random() < 0.2:
        filling += [WAIT, SendRequest(RequestCode.SUSPEND)]
        return InFlight([WAIT, *filling, work, LINGER], work, (ResumeDevice(), release))
    return InFlight([WAIT, *filling, work, Run(_LANDING_CYCLES)], work, (release,))


def _awaiting_resume(build: Builders, owner: Tenant, random: Random) -> InFlight:
    work = _named(owner, build.command(build.shapes, owner, random).command, random)
    steps = [WAIT, SendRequest(RequestCode.SUSPEND), work, landing(random)]
    return InFlight(steps, work, (ResumeDevice(),))


_WORK: tuple[tuple[_Work, float, Feature], ...] = (
    (_quick, 1, CORE),
    (_slow, 3, CORE),
    (_faulty, 2, CORE),
    (_in_a_call, 3, Feature.COMMAND_BUFFERS),
    (_behind_a_job, 3, Feature.COMMAND_BUFFERS),
    (_in_a_stream, 1, Feature.COMPRESSION),
    (_awaiting_resume, 0.5, Feature.SUSPEND),
    (_awaiting_a_token, 2.5, Feature.TOKENS),
    (_awaiting_an_engine, 1.5, CORE),
    (_awaiting_a_slot, 1, CORE),
)


def held_up_work(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """It waits for what only the host or another context can give it."""
    return random.choice((_awaiting_an_engine, _awaiting_a_slot))(build, owner, random)


def work_in_flight(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """Of any kind. The command in question may be queued behind it, as far as can be."""
    weights = [weight * (feature in owner.features) for _, weight, feature in _WORK]
    flight = random.choices(_WORK, weights)[0][0](build, owner, random)
    if random.random() < 0.8:
        return flight
    queued = _named(owner, build.engine_work(owner, random).command, random)
    queued = replace(queued, queue=flight.work.queue)
    room = next(each.entries for each in owner.queues if each.name == queued.queue) - 2
    count = random.choice((0, 0, min(room, 1), room))
    nop = submit(queued.queue, NOP)
    between = [MarkStart(), nop, Repeat(count - 1)] if count > 16 else [nop] * count
    return replace(flight, steps=[*flight.steps, *between, queued], work=queued)
