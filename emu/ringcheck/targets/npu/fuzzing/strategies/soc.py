"""Work on a busy SoC: contention, the clock, power, memory errors, caches and the trace ring."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.scenario import Fault, Run, Step, Trigger
from ringcheck.targets.npu.fuzzing.builders import (
    LINGER,
    NOP,
    WAIT,
    Builders,
    Strategy,
    new_name,
    submit,
    token_command,
    with_deadline,
)
from ringcheck.targets.npu.fuzzing.faults import PAUSE_CYCLES
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.requests import some_request
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Reset, SendRequest, SetTimer
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.objects import Free, MakeContext, MakeQueue, MakeToken, Write
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.steps.services import ResumeDevice, Trace
from ringcheck.targets.npu.steps.trace import ConsumeTrace
from ringcheck_models.events import ChipReset, JobStarted, PowerChanged
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature, Permission
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.trace import MAX_TRACE_ENTRIES, MIN_TRACE_ENTRIES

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


def slow_clock(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """At 1 MHz, the reference count carries into its high half before the next sync."""
    slow, usual = (build.services.fault("set_mhz", random, mhz) for mhz in (1, None))
    return [*slow, LINGER, LINGER, *usual, build.engine_work(owner, random)]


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
    if random.random() < 0.4:
        fault = build.faults.chip_fault(random, random.choice(("", "reset")))
        step_of_gating = Trigger(PowerChanged.kind, "*", random.randint(1, 7), random.randrange(8))
        steps.append(replace(fault, after=step_of_gating))
    steps += [SendRequest(RequestCode.SUSPEND), build.engine_work(owner, random)]
    if random.random() < 0.5:
        steps += [SendRequest(RequestCode.SUSPEND), some_request(build.fixture, random)]
    if random.random() < 0.5:
        steps.append(Run(random.choice((random.randrange(2000), PAUSE_CYCLES))))
    return [*steps, ResumeDevice()] if random.random() < 0.7 else steps


def corrupted_operand(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    shapes, kind = build.one_kind_of_work(random)
    work = build.command(shapes, owner, random)
    in_job = Trigger(JobStarted.kind, kind.blocks, 1, random.randrange(16))
    faults = [replace(each, after=in_job) for each in build.services.fault("spoil_operand", random)]
    steps = [*faults, work, WAIT, RestartQueue(work.queue)]
    if random.random() < 0.5:
        return [*steps, work]
    # A failure with another cause, on another engine, while the ECC unit still shows this one.
    error = Fault("error", None, 0, Trigger(JobStarted.kind, "dma*"))
    return [*steps, error, build.command(build.transfers, owner, random)]


def memory_error(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    services = build.services
    address = random.choice(random.choice((services.tensor, services.code)))
    names = random.choice((("uncorrectable",), ("correctable",), ("correctable",) * 2))
    faults = [fault for name in names for fault in services.fault(name, random, address)]
    return [*_timed(build, faults, random), build.engine_work(owner, random), WAIT]


def news_in_a_boot(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """An error or a change of clock comes around a reset, which may swallow its interrupt."""
    address = random.choice(build.services.tensor)
    faults = build.services.fault(random.choice(("correctable", "uncorrectable")), random, address)
    faults += build.services.fault(random.choice(("set_mhz", "throttle")), random)
    if random.random() < 0.5:
        in_boot = Trigger(ChipReset.kind, "*", 1, random.randrange(20_000))
        faults = [replace(fault, after=in_boot) for fault in faults]
    return [*faults, Reset(), LINGER, *build.services.calm(random)]


def corrupted_free_memory(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """An error outside every share, then a new share that is read whole."""
    likely = build.services.tensor[-1024:][:_NEW_SHARE_BYTES]
    address = random.choice((likely[0], likely[-1], random.choice(likely)))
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
    """The host changes a buffer between two reads, even of one call. The mode stays."""
    steps: list[Step] = [*build.services.fault("non_coherent", random), Reset()]
    source = owner.data[0]
    # Whether the cache is emptied may depend on where either copy goes.
    targets = [owner.share, *(m for m in owner.data[1:] if Permission.WRITE in m.permissions)]
    can_pause = Feature.COMMAND_BUFFERS in owner.features and owner.tokens and owner.queues[1:]
    token = MakeToken(new_name("token", random), owner.name)  # The reset ended the others.
    steps += [token] * bool(can_pause)
    for turn in (1, 2, 3):
        pair = random.choices(targets, k=2)
        size_bytes = min(each.size_bytes for each in (source, *pair))
        first, second = (
            submit(random.choice(owner.queues).name, _copy(source.name, each.name, size_bytes))
            for each in pair
        )
        data = random.randbytes(min(size_bytes, 8))
        change = Write(source.name, data, random.randint(0, size_bytes - len(data)))
        if random.random() < 0.6 or not can_pause:
            steps += [first, WAIT, change, second, WAIT]
            continue
        builder, point = build.call_builder(owner, random), (token, turn)
        records = [first.command, token_command(Opcode.TOKEN_WAIT, *point), second.command]
        call = submit(owner.queues[0].name, builder.call_of(records))
        signal = submit(owner.queues[1].name, token_command(Opcode.TOKEN_SIGNAL, *point))
        steps += [*builder.writes, call, Run(PAUSE_CYCLES), change, signal, WAIT]
    return steps


def _copy(source: str, destination: str, size_bytes: int, at: int = 0, to: int = 0) -> CommandSpec:
    fields: dict[str, Value] = {"source": source, "source_offset": at, "row_bytes": size_bytes}
    return CommandSpec(Opcode.COPY, fields | {"destination": destination, "destination_offset": to})


def new_trace_ring(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Of any size. The host may then claim to have read what was never written."""
    entries = random.choice((0, *[MIN_TRACE_ENTRIES] * 2, 32, 256, MAX_TRACE_ENTRIES))
    first_count = random.choice((0, 0xFFFA, 0x7FFF_FFFA, 0xFFFF_FFFA))
    ring = Trace(entries, random.random() < 0.5, first_count)
    steps: list[Step] = [ring, build.engine_work(owner, random), WAIT]
    if entries and not ring.drain:
        unread = (entries - 1, entries, entries + 1, 1 << 16, 1 << 31, (1 << 32) - 1)
        steps.append(ConsumeTrace(random.choice(unread)))
    return [*steps, build.engine_work(owner, random)]


def full_trace_ring(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """What the device comes to owe while the ring is full is due once there is room."""
    filling = [submit(random.choice(owner.queues).name, NOP)] * (MIN_TRACE_ENTRIES // 2)
    changes: list[Step] = [*build.services.fault("set_mhz", random)]
    changes += [SetTimer(random.getrandbits(32)), build.engine_work(owner, random)]
    return [
        Trace(MIN_TRACE_ENTRIES, drain=False),
        *filling,
        WAIT,
        random.choice(changes),
        Run(random.randrange(random.choice((2000, 3 * RESPONSE_CYCLES)))),
        ConsumeTrace(random.choice((0, 0, MIN_TRACE_ENTRIES - 2, MIN_TRACE_ENTRIES - 1))),
        build.engine_work(owner, random),
        WAIT,
    ]


STRATEGIES = (
    Strategy(contention, 0.8),
    Strategy(slow_clock, 0.25, Feature.TRACE, repeats=0),
    Strategy(throttling, 0.8, Feature.THROTTLING),
    Strategy(suspend, 1.5, Feature.SUSPEND, repeats=1.5),
    Strategy(corrupted_operand, 0.8, Feature.ECC),
    Strategy(memory_error, 0.6, Feature.ECC),
    Strategy(corrupted_free_memory, 0.4, Feature.ECC),
    Strategy(non_coherent, 0.7, Feature.NON_COHERENT, repeats=0),
    Strategy(news_in_a_boot, 0.3, repeats=0),
    Strategy(new_trace_ring, 1, Feature.TRACE),
    Strategy(full_trace_ring, 0.6, Feature.TRACE, repeats=0),
)
