"""Any disturbance, on any kind of work in flight. A new one of either meets all of the other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from ringcheck.scenario import MarkStart, Repeat, Run, Step, Trigger
from ringcheck.targets.npu.fuzzing.builders import (
    CORE,
    NOP,
    WAIT,
    Builders,
    Strategy,
    counter_readings,
    new_name,
    submit,
    with_deadline,
)
from ringcheck.targets.npu.fuzzing.faults import PAUSE_CYCLES
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.requests import some_request
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Reset, SendRequest, SetTimer
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.objects import WriteCommands
from ringcheck.targets.npu.steps.queues import RestartQueue, RingDoorbell, Submit
from ringcheck.targets.npu.steps.services import ResumeDevice, Trace
from ringcheck_models.events import JobStarted
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_RING_ENTRIES, Feature
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.trace import MIN_TRACE_ENTRIES

_LANDING_CYCLES = 30_000


@dataclass(frozen=True)
class InFlight:
    steps: list[Step]
    """They end while `work` is likely to be unfinished."""
    work: Submit
    release: tuple[Step, ...] = ()
    """What lets it finish."""


_Work = Callable[[Builders, Tenant, Random], InFlight]
_Disturbance = Callable[[Builders, Tenant, InFlight, Random], list[Step]]


def _named(owner: Tenant, command: CommandSpec, random: Random) -> Submit:
    work = submit(random.choice(owner.queues).name, command)
    work = with_deadline(work, random) if random.random() < 0.15 else work
    return replace(work, name=new_name("work", random))


def _other_queue(owner: Tenant, work: Submit) -> str:
    return next((queue.name for queue in owner.queues if queue.name != work.queue), work.queue)


def _landing(random: Random) -> Run:
    return Run(random.randrange(_LANDING_CYCLES))


def _quick(build: Builders, owner: Tenant, random: Random) -> InFlight:
    work = _named(owner, build.command(build.shapes, owner, random).command, random)
    return InFlight([WAIT, work, build.faults.pause(random, engines=None)], work)


def _slow(build: Builders, owner: Tenant, random: Random) -> InFlight:
    return InFlight(*build.slow_work(owner, random))


def _faulty(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """Its job hangs, fails or sticks, or its interrupt is late or lost."""
    fault = build.faults.engine_fault(random)
    assert fault.after is not None
    shapes = build.computations if fault.after.source.startswith("core") else []
    work = _named(owner, build.command(shapes or build.transfers, owner, random).command, random)
    fault = replace(fault, after=replace(fault.after, count=1))
    return InFlight([WAIT, fault, work, _landing(random)], work)


def _in_a_call(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """Slow or hung jobs at any depth. They may fill every engine of their kind."""
    shapes, is_compute = build.one_kind_of_work(random)
    shapes = build.engine_shapes if random.random() < 0.3 else shapes
    builder = build.call_builder(owner, random)
    records = [builder.job_record(random.choice(shapes)) for _ in range(random.randint(1, 3))]
    if random.random() < 0.4:
        records = builder.async_records(
            shapes, build.engine_count(is_compute) + random.randint(0, 1)
        )
    work = _named(owner, builder.nested_call(records), random)
    pick = build.faults.mixed_fates if random.random() < 0.3 else build.faults.slow_engines
    faults = pick(random, is_compute)
    if random.random() < 0.4:
        faults.append(build.faults.engine_fault(random))
    in_job = Trigger(JobStarted.kind, "*", random.randint(1, len(records)), random.randrange(4000))
    pause = Run(PAUSE_CYCLES, in_job) if random.random() < 0.7 else _landing(random)
    return InFlight([WAIT, *builder.writes, *faults, work, pause], work)


def _awaiting_a_token(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """In a descriptor, or in a call that may have a job running."""
    token = random.choice(owner.tokens)
    fields: dict[str, Value] = {
        "token": token.name,
        "value": (token.value + random.randint(5, 1000)) % 2**32,
    }
    command, builder = CommandSpec(Opcode.TOKEN_WAIT, fields), build.call_builder(owner, random)
    faults: list[Step] = []
    if Feature.COMMAND_BUFFERS in owner.features and random.random() < 0.5:
        first, last = (builder.job_record(random.choice(build.transfers)) for _ in range(2))
        command = builder.nested_call([first, command, last])
        faults += [build.faults.delay(random, is_compute=False)] * (random.random() < 0.7)
    work = _named(owner, command, random)
    signal = submit(_other_queue(owner, work), CommandSpec(Opcode.TOKEN_SIGNAL, fields))
    return InFlight([WAIT, *builder.writes, *faults, work, _landing(random)], work, (signal,))


def _awaiting_an_engine(build: Builders, owner: Tenant, random: Random) -> InFlight:
    shapes, is_compute = build.one_kind_of_work(random)
    work = _named(owner, build.command(shapes, owner, random).command, random)
    rivals = [
        replace(build.command(shapes, each, random), queue=queue.name)
        for each in build.fixture.owners
        for queue in each.queues
        if queue.name != work.queue
    ]
    slow = build.faults.slow_engines(random, is_compute)
    return InFlight([WAIT, *slow, *rivals, _landing(random), work, _landing(random)], work)


def _awaiting_a_slot(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """The host has stopped collecting, and the completion ring is full."""
    queue = min(owner.queues, key=lambda each: each.completion_entries or each.entries)
    if (slots := queue.completion_entries or queue.entries) > 8:
        return _slow(build, owner, random)
    work = _named(owner, build.engine_work(owner, random).command, random)
    work, release = replace(work, queue=queue.name), RingDoorbell(queue.name, "consumed")
    filling = [replace(release, hold=True), *[submit(queue.name, NOP)] * slots]
    return InFlight([WAIT, *filling, work, Run(_LANDING_CYCLES)], work, (release,))


def _cancel(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    work = flight.work
    command = CommandSpec(Opcode.CANCEL, {"queue": work.queue, "sequence": str(work.name)})
    return [submit(_other_queue(owner, work), command)]


def _take_away(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    """A buffer or token that it names, directly or in its records."""
    commands = [flight.work.command]
    commands += [r for s in flight.steps if isinstance(s, WriteCommands) for r in s.records]
    named = [value for command in commands for value in command.fields.values()]
    buffers = [memory.name for memory in (*owner.data, owner.code)]
    tokens = [token.name for token in owner.tokens]
    used = [name for name in (*buffers, *tokens) if name in named]
    name = random.choice(used if used and random.random() < 0.8 else buffers)
    code = RequestCode.DESTROY_TOKEN if name in tokens else RequestCode.UNMAP_BUFFER
    return [SendRequest(code, {"handle": name})]


def _reset_queue(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    work = flight.work
    return [RestartQueue(work.queue if random.random() < 0.8 else _other_queue(owner, work))]


def _reset_chip(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [Reset(random.choice(("warm", "warm", "cold")))]


def _interrupt(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [build.faults.stray_interrupt(random) for _ in range(random.randint(1, 3))]


def _suspend(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [SendRequest(RequestCode.SUSPEND), Run(random.randrange(2000)), ResumeDevice()]


def _change_clock(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    faults = build.services.fault(random.choice(("throttle", "throttle", "set_mhz")), random)
    return [*faults, _landing(random), *build.services.fault("throttle", random, 1)]


def _move_trace(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [Trace(random.choice((0, MIN_TRACE_ENTRIES)), random.random() < 0.6)]


def _flip_bit(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    address = random.choice(random.choice((build.services.tensor, build.services.code)))
    return [*build.services.fault(random.choice(("correctable", "uncorrectable")), random, address)]


def _bad_doorbell(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    sequence_offset, epoch_offset = random.choice(((0x8000, 0), (1, -1)))
    return [RingDoorbell(flight.work.queue, "submitted", None, sequence_offset, epoch_offset, 5000)]


def _request(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [some_request(build.fixture, random)]


def _more_work(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    step = build.command(build.shapes, owner, random)
    return [build.mutated(step, random, owner) if random.random() < 0.4 else step]


_WORK: tuple[tuple[_Work, float, Feature], ...] = (
    (_quick, 1, CORE),
    (_slow, 3, CORE),
    (_faulty, 2, CORE),
    (_in_a_call, 3, Feature.COMMAND_BUFFERS),
    (_awaiting_a_token, 3, Feature.TOKENS),
    (_awaiting_an_engine, 1.5, CORE),
    (_awaiting_a_slot, 1, CORE),
)
_DISTURBANCES: tuple[tuple[_Disturbance, float, Feature], ...] = (
    (_cancel, 4, Feature.CANCEL),
    (_take_away, 3, CORE),
    (_reset_queue, 3, CORE),
    (_reset_chip, 0.5, CORE),
    (_interrupt, 2, CORE),
    (_suspend, 1.5, Feature.SUSPEND),
    (_change_clock, 1, Feature.THROTTLING),
    (_move_trace, 0.5, Feature.TRACE),
    (_flip_bit, 0.5, Feature.ECC),
    (_bad_doorbell, 0.7, CORE),
    (_request, 1, CORE),
    (_more_work, 1, CORE),
)


def work_in_flight(build: Builders, owner: Tenant, random: Random) -> InFlight:
    """Of any kind. The command in question may be queued behind it."""
    weights = [weight * (feature in owner.features) for _, weight, feature in _WORK]
    flight = random.choices(_WORK, weights)[0][0](build, owner, random)
    if random.random() < 0.8:
        return flight
    queued = _named(owner, build.engine_work(owner, random).command, random)
    queued = replace(queued, queue=flight.work.queue)
    return replace(flight, steps=[*flight.steps, queued], work=queued)


def disturbed_work(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Afterwards the same queue, buffers and engines are used again, to show what was left."""
    flight = work_in_flight(build, owner, random)
    steps, queue = list(flight.steps), flight.work.queue
    weights = [weight * (feature in owner.features) for _, weight, feature in _DISTURBANCES]
    for disturb, _, _ in random.choices(_DISTURBANCES, weights, k=random.choice((1, 1, 2, 3))):
        steps += disturb(build, owner, flight, random)
        steps += [_landing(random)] * (random.random() < 0.5)
    steps += [*flight.release, WAIT]
    if random.random() < 0.4:
        steps.append(RestartQueue(queue))
    roll = random.random()
    if roll < 0.4:
        steps.append(replace(flight.work, name=None))
    elif roll < 0.6:
        steps += _take_away(build, owner, flight, random)
    elif roll < 0.7:
        steps += counter_readings(owner)[1:]
    return [*steps, replace(build.engine_work(owner, random), queue=queue)]


def lap_after_disturbance(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Then enough commands to come back to the same place in the largest ring."""
    steps = [step for _ in range(3) for step in disturbed_work(build, owner, random)]
    nops = [submit(queue.name, NOP) for queue in owner.queues]
    return [*steps, MarkStart(), *nops, Repeat(MAX_RING_ENTRIES), WAIT]


def wait_beside_disturbance(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """No signal comes, so its timeout shows when the device takes the context to fall quiet."""
    waiter, *others = random.sample(owner.queues, len(owner.queues))
    if not others:
        return []
    token = random.choice(owner.tokens)
    fields: dict[str, Value] = {"token": token.name, "value": (token.value + (1 << 20)) % 2**32}
    vain = submit(waiter.name, CommandSpec(Opcode.TOKEN_WAIT, fields))
    wait, *steps = disturbed_work(build, replace(owner, queues=tuple(others)), random)
    return [wait, vain, *steps, RestartQueue(waiter.name)]


def timer_wrap(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """The timer wraps, or its sign changes, while work is timed."""
    wait, *steps = (flight := work_in_flight(build, owner, random)).steps
    ahead_cycles = random.randint(1, random.choice((8000, 30_000, 1_500_000)))
    timer = SetTimer(random.choice((1 << 32, 1 << 32, 1 << 31)) - ahead_cycles)
    timed = with_deadline(build.engine_work(owner, random), random)
    return [wait, timer, *steps, timed, *flight.release]


STRATEGIES = (
    Strategy(disturbed_work, 18, repeats=3),
    Strategy(lap_after_disturbance, 0.06, repeats=0),
    Strategy(wait_beside_disturbance, 2.5, Feature.TOKENS, repeats=0),
    Strategy(timer_wrap, 1, repeats=0),
)
