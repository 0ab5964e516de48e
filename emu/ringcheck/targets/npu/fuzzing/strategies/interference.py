"""Any disturbance, on any kind of work in flight. A new one of either meets all of the other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from random import Random

from ringcheck.scenario import MarkStart, Repeat, Run, Step
from ringcheck.targets.npu.engine_kinds import CHANNELS
from ringcheck.targets.npu.fuzzing.builders import (
    CORE,
    NOP,
    WAIT,
    Builders,
    Strategy,
    counter_readings,
    submit,
    token_readings,
    with_deadline,
)
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.in_flight import InFlight, landing, other_queue, work_in_flight
from ringcheck.targets.npu.fuzzing.requests import some_request
from ringcheck.targets.npu.fuzzing.strategies.pressure import new_queue
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Reset, SendRequest, SetTimer
from ringcheck.targets.npu.steps.objects import Free, IommuUnmap, WriteCommands
from ringcheck.targets.npu.steps.queues import RestartQueue, RingDoorbell
from ringcheck.targets.npu.steps.services import ResumeDevice, Trace
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_RING_ENTRIES, Feature
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.trace import MIN_TRACE_ENTRIES

_SHARING_ATTEMPTS = 8
_Disturbance = Callable[[Builders, Tenant, InFlight, Random], list[Step]]


def _cancel(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    work = flight.work
    command = CommandSpec(Opcode.CANCEL, {"queue": work.queue, "sequence": str(work.name)})
    if random.random() < 0.1:  # It differs only in a bit that a narrow type would drop.
        generation = next(each.generation for each in owner.queues if each.name == work.queue)
        fields = {**command.fields, "queue_generation": generation ^ 1 << random.randint(7, 15)}
        command = replace(command, fields=fields)
    return [submit(other_queue(owner, work), command)] * random.choice((1, 1, 1, 2))


def _take_away(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    """The tokens and some of the buffers that it names, directly or in its records."""
    buffers, tokens = _objects_of(owner, flight)
    buffers = buffers if random.random() < 0.8 else []
    names = buffers or [random.choice(owner.data).name]
    return [
        *(SendRequest(RequestCode.DESTROY_TOKEN, {"handle": name}) for name in tokens),
        *(
            SendRequest(RequestCode.UNMAP_BUFFER, {"handle": name})
            for name in random.sample(names, random.randint(not tokens, len(names)))
        ),
    ]


def _share_buffers(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    """Another queue uses one of its buffers, and is done first."""
    buffers = _objects_of(owner, flight)[0]
    rivals = (build.engine_work(owner, random).command for _ in range(_SHARING_ATTEMPTS))
    rival = next((each for each in rivals if any(b in each.fields.values() for b in buffers)), NOP)
    sharing = submit(other_queue(owner, flight.work), rival)
    return [sharing, landing(random), *_take_away(build, owner, flight, random)]


def _unmap_in_iommu(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [IommuUnmap(random.choice(_objects_of(owner, flight)[0] or [owner.data[0].name]))]


def _read_tokens(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return token_readings(owner)


def _objects_of(owner: Tenant, flight: InFlight) -> tuple[list[str], list[str]]:
    """Its buffers, and its tokens."""
    commands = [flight.work.command]
    commands += [r for s in flight.steps if isinstance(s, WriteCommands) for r in s.records]
    named = [value for command in commands for value in command.fields.values()]
    named += [name for value in named if isinstance(value, tuple) for name in value]
    buffers = [memory.name for memory in (*owner.data, owner.code) if memory.name in named]
    return buffers, [token.name for token in owner.tokens if token.name in named]


def _reset_queue(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    work = flight.work
    return [RestartQueue(work.queue if random.random() < 0.8 else other_queue(owner, work))]


def _reset_chip(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [Reset(random.choice(("warm", "warm", "cold")))]


def _interrupt(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [build.faults.stray_interrupt(random) for _ in range(random.randint(1, 3))]


def _fail_engine(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [build.faults.engine_fault_now(random)]


def _suspend(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [SendRequest(RequestCode.SUSPEND), Run(random.randrange(2000)), ResumeDevice()]


def _change_clock(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    faults = build.services.fault(random.choice(("throttle", "throttle", "set_mhz")), random)
    return [*faults, landing(random), *build.services.fault("throttle", random, 1)]


def _move_trace(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [Trace(random.choice((0, MIN_TRACE_ENTRIES)), random.random() < 0.6)]


def _flip_bit(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    address = random.choice(random.choice((build.services.tensor, build.services.code)))
    return [*build.services.fault(random.choice(("correctable", "uncorrectable")), random, address)]


def _bad_doorbell(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    register, offset, epoch_offset = random.choice(
        (("submitted", 0x8000, 0), ("submitted", 1, -1), ("consumed", 0, -1))
    )
    return [RingDoorbell(flight.work.queue, register, None, offset, epoch_offset, 5000)]


def _request(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    return [some_request(build.fixture, random)]


def _more_work(build: Builders, owner: Tenant, flight: InFlight, random: Random) -> list[Step]:
    step = build.command(build.shapes, owner, random)
    return [build.mutated(step, random, owner) if random.random() < 0.4 else step]


_DISTURBANCES: tuple[tuple[_Disturbance, float, Feature], ...] = (
    (_cancel, 4, Feature.CANCEL),
    (_take_away, 3, CORE),
    (_share_buffers, 1, CORE),
    (_reset_queue, 3, CORE),
    (_reset_chip, 0.5, CORE),
    (_interrupt, 2, CORE),
    (_fail_engine, 2.5, CORE),
    (_suspend, 1.5, Feature.SUSPEND),
    (_change_clock, 1, Feature.THROTTLING),
    (_move_trace, 0.5, Feature.TRACE),
    (_flip_bit, 0.5, Feature.ECC),
    (_bad_doorbell, 1.2, CORE),
    (_unmap_in_iommu, 0.3, CORE),
    (_read_tokens, 1.2, Feature.TOKENS),
    (_request, 1, CORE),
    (_more_work, 1, CORE),
)


def disturbed_work(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Afterwards the same queue, buffers and engines are used again, to show what was left."""
    flight = work_in_flight(build, owner, random)
    steps, queue = list(flight.steps), flight.work.queue
    weights = [weight * (feature in owner.features) for _, weight, feature in _DISTURBANCES]
    for disturb, _, _ in random.choices(_DISTURBANCES, weights, k=random.choice((1, 1, 2, 3))):
        steps += disturb(build, owner, flight, random)
        steps += [landing(random)] * (random.random() < 0.5)
    if random.random() < 0.25:  # A disturbance must not change what is in use.
        steps += _take_away(build, owner, flight, random)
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


def cancels_in_a_backlog(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """They aim at either end of a held-up queue, just outside it, and a lap or a wrap away."""
    if not build.fixture.unused_queues:
        return []
    entries = random.choice((8, 8, 16, MAX_RING_ENTRIES))
    queue = replace(new_queue(build, owner.name, random), entries=entries)
    count = random.randint(4, min(entries - 2, 72))

    def cancel(sender: str) -> Step:
        place = random.choice((0, count - 1, count, count + 1, -1, *random.sample(range(count), 3)))
        place += random.choice((0,) * 6 + (entries, 1 << 15))
        sequence = (queue.first_sequence + place) % 2**16
        return submit(
            sender, CommandSpec(Opcode.CANCEL, {"queue": queue.name, "sequence": sequence})
        )

    head = replace(build.command(build.transfers, owner, random), queue=queue.name)
    backlog = [head, cancel(queue.name), *[submit(queue.name, NOP)] * (count - 2)]
    cancels = [cancel(owner.queues[0].name) for _ in range(3)]
    steps = [WAIT, queue, build.faults.delay(random, CHANNELS), *backlog, *cancels]
    steps += [Run(20_000), RestartQueue(queue.name)] if random.random() < 0.35 else [WAIT]
    lap: list[Step] = [submit(queue.name, NOP)] * (entries if entries < MAX_RING_ENTRIES else 8)
    if random.random() < 0.1:  # State may be sized for the largest ring, whatever this one's size.
        lap = [MarkStart(), lap[0], Repeat(MAX_RING_ENTRIES)]
    return [*steps, *lap, WAIT, Free(queue.name)]


def timer_wrap(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """The timer wraps, or its sign changes, while work is timed."""
    wait, *steps = (flight := work_in_flight(build, owner, random)).steps
    ahead_cycles = random.randint(1, random.choice((8000, 30_000, 1_500_000)))
    timer = SetTimer(random.choice((1 << 32, 1 << 32, 1 << 31)) - ahead_cycles)
    timed = with_deadline(build.engine_work(owner, random), random)
    return [wait, timer, *steps, timed, *flight.release]


STRATEGIES = (
    Strategy(disturbed_work, 20, repeats=3),
    Strategy(lap_after_disturbance, 0.06, repeats=0),
    Strategy(cancels_in_a_backlog, 1.5, Feature.CANCEL, repeats=0),
    Strategy(timer_wrap, 1, repeats=0),
)
