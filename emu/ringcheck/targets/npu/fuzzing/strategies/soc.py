"""Work on a busy SoC: contention, the clock, power, memory errors, caches and the trace ring."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.scenario import Fault, Run, Step, Trigger
from ringcheck.targets.npu.fuzzing.builders import (
    WAIT,
    Builders,
    Strategy,
    new_name,
    submit,
    with_deadline,
)
from ringcheck.targets.npu.fuzzing.faults import PAUSE_CYCLES
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Reset, SendRequest
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.objects import Free, MakeContext, MakeQueue, Write
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.steps.services import ResumeDevice, Trace
from ringcheck_models.events import JobStarted, PowerChanged
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.trace import MIN_TRACE_ENTRIES

_NEW_SHARE_BYTES = 512


def contention(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    names = random.choice((("traffic", "traffic_priority"), ("busy_banks",), ("set_mhz",)))
    faults = [fault for name in names for fault in build.services.fault(name, random)]
    return _work_under(build, _timed(build, faults, random), owner, random)


def throttling(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    faults = build.services.fault("throttle", random)
    if random.random() < 0.4:
        faults += build.services.fault("throttle", random, 1)
    steps = _timed(build, faults, random)
    if random.random() < 0.2:
        steps.append(build.faults.engine_fault(random))
    return _work_under(build, steps, owner, random)


def _work_under(build: Builders, steps: list[Step], owner: Tenant, random: Random) -> list[Step]:
    for _ in range(2):
        work = build.engine_work(owner, random)
        steps.append(with_deadline(work, random) if random.random() < 0.3 else work)
    return [*steps, WAIT, *build.services.calm(random)] if random.random() < 0.7 else steps


def _timed(build: Builders, faults: list[Fault], random: Random) -> list[Step]:
    return [
        replace(fault, after=build.faults.moment(random)) if random.random() < 0.5 else fault
        for fault in faults
    ]


def suspend(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """As a raw request, since BUSY is a right answer here."""
    steps: list[Step] = [WAIT] if random.random() < 0.8 else [build.engine_work(owner, random)]
    if random.random() < 0.3:
        steps += build.services.fault("slow_supply", random)
    if random.random() < 0.25:
        step_of_gating = Trigger(PowerChanged.kind, "*", random.randint(1, 8), random.randrange(8))
        steps.append(replace(build.faults.chip_fault(random), after=step_of_gating))
    steps += [SendRequest(RequestCode.SUSPEND), build.engine_work(owner, random)]
    if random.random() < 0.5:
        steps.append(Run(random.choice((random.randrange(2000), PAUSE_CYCLES))))
    return [*steps, ResumeDevice()] if random.random() < 0.7 else steps


def corrupted_operand(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    work = build.engine_work(owner, random)
    in_job = Trigger(JobStarted.kind, random.choice(("core*", "dma*")), 1, random.randrange(64))
    faults = [replace(each, after=in_job) for each in build.services.fault("spoil_operand", random)]
    return [*faults, work, WAIT, RestartQueue(work.queue), work]


def memory_error(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    services = build.services
    address = random.choice(random.choice((services.tensor, services.code)))
    names = random.choice((("uncorrectable",), ("correctable",), ("correctable",) * 2))
    faults = [fault for name in names for fault in services.fault(name, random, address)]
    return [*_timed(build, faults, random), build.engine_work(owner, random), WAIT]


def corrupted_free_memory(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """An error outside every share, then a new share that is read whole."""
    address = random.choice(build.services.tensor[-1024:][:_NEW_SHARE_BYTES])
    context, queue = new_name("context", random), new_name("queue", random)
    if not build.fixture.unused_queues:
        return []
    half = _NEW_SHARE_BYTES // 2
    return [
        *build.services.fault("uncorrectable", random, address),
        MakeContext(context, _NEW_SHARE_BYTES),
        MakeQueue(queue, context),
        *(submit(queue, _copy("tensor", "tensor", half, at, half - at)) for at in (0, half)),
        WAIT,
        Free(context),
    ]


def non_coherent(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """The host changes a buffer between two reads of it. The mode outlasts the move."""
    source, queue = owner.data[0], random.choice(owner.queues).name
    read = submit(queue, _copy(source.name, "tensor", source.size_bytes))
    change = Write(source.name, random.randbytes(8), random.randrange(source.size_bytes - 8))
    return [*build.services.fault("non_coherent", random), Reset(), read, WAIT, change, read, WAIT]


def _copy(source: str, destination: str, size_bytes: int, at: int = 0, to: int = 0) -> CommandSpec:
    fields: dict[str, Value] = {"source": source, "source_offset": at, "row_bytes": size_bytes}
    return CommandSpec(Opcode.COPY, fields | {"destination": destination, "destination_offset": to})


def small_trace_ring(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    entries = random.choice((0, MIN_TRACE_ENTRIES, MIN_TRACE_ENTRIES, 4 * MIN_TRACE_ENTRIES))
    ring = Trace(entries, random.random() < 0.6, random.choice((0, 0xFFFF_FFFA)))
    return [ring, build.engine_work(owner, random), build.engine_work(owner, random)]


STRATEGIES = (
    Strategy(contention, 0.8),
    Strategy(throttling, 0.8, Feature.THROTTLING),
    Strategy(suspend, 0.8, Feature.SUSPEND, repeats=1.5),
    Strategy(corrupted_operand, 0.5, Feature.ECC),
    Strategy(memory_error, 0.6, Feature.ECC),
    Strategy(corrupted_free_memory, 0.2, Feature.ECC),
    Strategy(non_coherent, 0.2, Feature.NON_COHERENT, repeats=0),
    Strategy(small_trace_ring, 0.5, Feature.TRACE),
)
