"""Running out: of ring slots, engines, queues and objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from ringcheck.scenario import MarkStart, Repeat, Run, Step
from ringcheck.targets.npu.fuzzing.builders import (
    LINGER,
    NOP,
    WAIT,
    Builders,
    Strategy,
    new_name,
    submit,
    with_deadline,
)
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.requests import exhausting_requests
from ringcheck.targets.npu.steps.device import Reset
from ringcheck.targets.npu.steps.objects import Free, MakeBuffer, MakeContext, MakeQueue, MakeToken
from ringcheck.targets.npu.steps.queues import RestartQueue, RingDoorbell
from ringcheck_protocol.constants import (
    MAX_RING_ENTRIES,
    PRIORITY_LEVELS,
    RESPONSE_CYCLES,
    STARVATION_BOUND,
    Feature,
)

_SETTLING_CYCLES = 30_000
_MOST_OBJECTS = 256


def new_queue(build: Builders, context: str, random: Random) -> MakeQueue:
    """With short rings, and its counters next to a carry."""
    has_priorities = Feature.PRIORITIES in build.fixture.features
    return MakeQueue(
        new_name("queue", random),
        context,
        random.randrange(PRIORITY_LEVELS) if has_priorities else 0,
        random.choice((2, 2, 4, MAX_RING_ENTRIES)),
        random.choice((2, 2, 4, MAX_RING_ENTRIES)),
        (1 << random.choice((7, 8, 15, 16))) - random.randint(1, 3),
        random.choice((1, 0xFF, 0x7FFF, 0xFFFF)),
    )


def full_ring(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """One doorbell is held back until its ring is full, and may then get a value at its limit."""
    steps: list[Step] = []
    queue = build.fixture.spare_queue
    if build.fixture.unused_queues and random.random() < 0.4:
        queue = replace(new_queue(build, owner.name, random), entries=2, completion_entries=2)
        steps.append(queue)
    register = random.choice(("submitted", "consumed", "consumed"))
    slots = queue.completion_entries or queue.entries
    count = queue.entries if register == "submitted" else slots + random.randint(1, 2)
    steps += [RingDoorbell(queue.name, register, hold=True), *[submit(queue.name, NOP)] * count]
    steps.append(Run(_SETTLING_CYCLES))
    if register == "consumed" and random.random() < 0.5:
        steps.append(_doorbell_at_limit(queue, count - slots, random))
    steps += [RingDoorbell(queue.name, register), WAIT]
    return steps if queue is build.fixture.spare_queue else [*steps, Free(queue.name)]


def _doorbell_at_limit(queue: MakeQueue, unfinished: int, random: Random) -> RingDoorbell:
    """It may submit old descriptors again, so it is not for the queue that checks progress."""
    register = random.choice(("submitted", "consumed"))
    room = queue.entries - unfinished if register == "submitted" else 0
    offset, epoch_offset = random.choice(((0, 0), (1, 0), (1, 0), (0, random.choice((-1, 0x100)))))
    return RingDoorbell(queue.name, register, None, room + offset, epoch_offset, _SETTLING_CYCLES)


def bad_doorbell(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Values that must submit and free nothing, so that the driver keeps its place."""
    queue = random.choice(owner.queues)
    register = random.choice(("submitted", "submitted", "consumed"))
    too_far = queue.entries + 1 if register == "submitted" else 2 * MAX_RING_ENTRIES
    sequence_offset, epoch_offset = random.choice(
        ((-1, 0), (too_far, 0), (0x8000, 0), (0, 0), (1, -1), (1, 0x100))
    )
    hold_cycles = random.choice((300, 10_000))
    doorbell = RingDoorbell(queue.name, register, None, sequence_offset, epoch_offset, hold_cycles)
    steps: list[Step] = [doorbell]
    if sequence_offset > 1 and random.random() < 0.5:  # Each new value is a fault of its own.
        steps += [replace(doorbell, sequence_offset=0x4000, restore_after_cycles=10_000), LINGER]
    return steps + [RestartQueue(queue.name)] * (random.random() < 0.67)


def busy_engines(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """More queues want one kind of engine than there are engines, and the jobs are slow."""
    shapes, kind = build.one_kind_of_work(random)
    work = [
        replace(build.command(shapes, each, random), queue=queue.name)
        for each in build.fixture.owners
        for queue in each.queues
    ]
    random.shuffle(work)
    last = with_deadline(work[-1], random) if random.random() < 0.6 else work[-1]
    slow = build.faults.slow_engines(random, kind)
    return [WAIT, *slow, *work[:-1], Run(random.randrange(_SETTLING_CYCLES)), last, WAIT]


def overlapping_jobs(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """A call whose ASYNC jobs are slow enough to run together. Any of them may fail."""
    shapes, kind = build.one_kind_of_work(random)
    builder = build.call_builder(owner, random)
    call = submit(
        random.choice(owner.queues).name,
        builder.overlapping_call(shapes, build.engine_count(kind)),
    )
    pick = random.choice((build.faults.slow_engines, build.faults.mixed_fates))
    faults = pick(random, kind)
    if random.random() < 0.3:
        faults.append(build.faults.engine_fault(random))
    return [
        *builder.writes,
        *faults,
        with_deadline(call, random) if random.random() < 0.3 else call,
    ]


def every_engine(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """All of one kind have a job, and one of them a fault. A reset may come before the recovery."""
    shapes, kind = build.one_kind_of_work(random)
    builder, queue = build.call_builder(owner, random), random.choice(owner.queues).name
    call = builder.call_of(builder.async_records(shapes, build.engine_count(kind)))
    steps = [WAIT, *builder.writes, *build.faults.one_fate(random, kind), submit(queue, call)]
    if random.random() < 0.3:
        steps += [Run(2 * _SETTLING_CYCLES), Reset()]
    return [*steps, WAIT, RestartQueue(queue)]


def every_queue(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    queues = [new_queue(build, owner.name, random) for _ in range(build.fixture.unused_queues)]
    shapes, kind = build.one_kind_of_work(random)
    work = [replace(build.command(shapes, owner, random), queue=queue.name) for queue in queues]
    slow = build.faults.slow_engines(random, kind)
    return [*queues, *slow, *work, WAIT, *(Free(queue.name) for queue in queues)]


def starvation(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """One queue starts more jobs than the others, which are ready together, may wait for."""
    builder, greedy = build.call_builder(owner, random), owner.queues[-1].name
    call = submit(greedy, builder.greedy_call())
    victims = [
        replace(build.command(build.transfers, each, random), queue=queue.name)
        for each in build.fixture.owners
        for queue in each.queues
        if queue.name != greedy
    ]
    return [WAIT, *builder.writes, call, *_some(victims, random), WAIT]


def flood(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """As `starvation`, with commands that need no engine. They may lap the longest rings."""
    if not build.fixture.unused_queues:
        return []
    queue = new_queue(build, owner.name, random)
    queue = replace(queue, entries=MAX_RING_ENTRIES, completion_entries=MAX_RING_ENTRIES)
    count = STARVATION_BOUND if random.random() < 0.7 else MAX_RING_ENTRIES
    nops = [MarkStart(), submit(queue.name, NOP), Repeat(count + 8)]
    victims = _some([submit(name, NOP) for name in build.fixture.queues], random)
    return [WAIT, queue, *nops, *victims, WAIT, Free(queue.name)]


def _some(steps: Sequence[Step], random: Random) -> list[Step]:
    return random.sample(steps, random.choice((len(steps), random.randint(1, len(steps)))))


def greedy_context(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """It takes all that is left of one kind of object, and its heir must get as much."""
    fixture, name = build.fixture, new_name("context", random)
    kinds: list[tuple[MakeBuffer | MakeQueue | MakeToken, int]] = [
        (MakeBuffer(f"{name}_buffer", name, 4), fixture.spare_buffers),
        (MakeQueue(f"{name}_queue", name), fixture.unused_queues),
        (MakeToken(f"{name}_token", name), fixture.spare_tokens),
    ]
    make, count = random.choice(kinds)
    if count < 2:
        return []
    taking = [MarkStart(), make, Repeat(min(count, _MOST_OBJECTS) - 1), Free(name)]
    heir = f"{name}_heir"
    again = [MarkStart(), replace(make, name=f"{heir}_object", context=heir), taking[2], Free(heir)]
    return [MakeContext(name), *taking, MakeContext(heir), *again]


def largest_share(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """It takes all that is left. Before it may lie a hole, which the next must fill exactly."""
    spare_bytes, hole_bytes = build.fixture.spare_tensor_bytes, random.choice((0, 64, 192))
    first, last = (MakeContext(new_name("context", random), hole_bytes) for _ in range(2))
    large = MakeContext(new_name("context", random), max(spare_bytes // 64 * 64 - hole_bytes, 0))
    pause = Run(random.randrange(RESPONSE_CYCLES))
    return [pause, first, large, Free(first.name), last, Free(large.name), Free(last.name)]


def every_object(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    return exhausting_requests(build.fixture, random)


STRATEGIES = (
    Strategy(full_ring, 2.5),
    Strategy(bad_doorbell, 1.5),
    Strategy(busy_engines, 1),
    Strategy(overlapping_jobs, 2, Feature.COMMAND_BUFFERS),
    Strategy(every_engine, 0.5, Feature.COMMAND_BUFFERS, repeats=0, unusual=8),
    Strategy(every_queue, 0.2, repeats=0, unusual=2),
    Strategy(starvation, 0.25, Feature.COMMAND_BUFFERS, repeats=0),
    Strategy(flood, 0.4, repeats=0),
    Strategy(greedy_context, 0.25, repeats=0),
    Strategy(largest_share, 0.2, repeats=0, unusual=4),
    Strategy(every_object, 0.2, repeats=0),
)
