"""Objects that end, by a request or a reset, and what is left of them for the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from random import Random

from ringcheck.scenario import Run, Step
from ringcheck.targets.npu.engine_kinds import (
    CHANNELS,
    CORES,
)
from ringcheck.targets.npu.fuzzing.builders import (
    NOP,
    WAIT,
    Builders,
    Strategy,
    counter_readings,
    new_name,
    submit,
    token_readings,
)
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.in_flight import work_in_flight
from ringcheck.targets.npu.fuzzing.requests import some_request
from ringcheck.targets.npu.fuzzing.strategies.interference import disturbed_work
from ringcheck.targets.npu.fuzzing.strategies.pressure import new_queue
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Reset, SendRequest
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.objects import Free, MakeBuffer, MakeContext, MakeQueue, MakeToken
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.mailbox import RequestCode

_BUFFER_BYTES = 256
_TURNS = 12
_WIDE_FEATURES = (Feature.TOKENS, Feature.COMPUTE, Feature.INT16, Feature.INT16)
"""One of these is always withheld, since they have most commands."""


def short_lived_context(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """It is freed under its work. Another takes its ID and its share, and names its objects."""
    fixture = build.fixture
    if not (fixture.unused_queues and fixture.spare_buffers):
        return []
    first = MakeContext(new_name("context", random), 64 * random.randint(4, 32))
    heir = MakeContext(new_name("context", random), 64 * random.randint(4, 32))
    queue, heirs_queue = new_queue(build, first.name, random), new_queue(build, heir.name, random)
    buffer = MakeBuffer(f"{first.name}_data", first.name, _BUFFER_BYTES, random=True)
    fields: dict[str, Value] = {"source": buffer.name, "destination": "tensor"}
    copy = CommandSpec(Opcode.COPY, fields | {"row_bytes": _BUFFER_BYTES})
    steps: list[Step] = [first, queue, buffer]
    probes: list[Step] = [SendRequest(RequestCode.UNMAP_BUFFER, {"handle": buffer.name})]
    if fixture.tokens and random.random() < 0.5:
        token = MakeToken(f"{first.name}_token", first.name)
        steps.append(token)
        probes = [SendRequest(RequestCode.READ_TOKEN, {"handle": token.name})]
    if random.random() < 0.3:
        steps.append(build.faults.delay(random, CHANNELS))
    steps += [
        submit(queue.name, copy),
        WAIT if random.random() < 0.5 else build.faults.pause(random),
    ]
    # The driver cannot free a buffer that a request has unmapped, so a move has only one of those.
    if random.random() < 0.5:
        steps += [Free(random.choice((queue.name, buffer.name)))] * (random.random() < 0.5)
        probes = [heirs_queue, submit(heirs_queue.name, copy), WAIT]
    return [*steps, Free(first.name), heir, *probes, Free(heir.name)]


def state_across_a_reset(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Every queue has moved on, waits or works at the reset, and is used again after it."""
    steps: list[Step] = [WAIT]
    for queue in owner.queues:
        if random.random() < 0.3:
            steps.append(RestartQueue(queue.name))
        if owner.tokens and random.random() < 0.5:
            steps.append(_token_command(queue.name, Opcode.TOKEN_WAIT, owner.tokens[0].name))
        else:
            steps += build.slow_work(owner, random)[0][1:3]
    steps += [Run(random.randrange(30_000)), Reset(random.choice(("warm", "warm", "cold")))]
    if owner.tokens:
        token = MakeToken(new_name("token", random), owner.name)
        queue_name = random.choice(owner.queues).name
        steps += [token, _token_command(queue_name, Opcode.TOKEN_SIGNAL, token.name), WAIT]
        steps.append(SendRequest(RequestCode.DESTROY_TOKEN, {"handle": token.name}))
    return [*steps, *(build.command(build.shapes, owner, random) for _ in owner.queues)]


def _token_command(queue: str, opcode: Opcode, token: str) -> Step:
    return submit(queue, CommandSpec(opcode, {"token": token, "value": 100}))


def short_lived_object(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """One is made, used and freed, by itself or with its context, and then named again."""
    context = MakeContext(new_name("context", random), 64 * random.randint(0, 8))
    is_own = random.random() < 0.5
    parent, name = context.name if is_own else owner.name, new_name("object", random)
    queue = random.choice(owner.queues).name
    fill = CommandSpec(Opcode.FILL, {"destination": name, "row_bytes": 4})
    kinds: list[tuple[Step, Step]] = [
        (MakeBuffer(name, parent, 64), submit(queue, fill)),
        (replace(new_queue(build, parent, random), name=name), submit(name, NOP)),
    ]
    if owner.tokens:
        kinds.append((MakeToken(name, parent), _token_command(queue, Opcode.TOKEN_SIGNAL, name)))
    make, use = random.choice(kinds)
    steps = [context, make, Free(parent)] if is_own else [make, use, WAIT, Free(name)]
    return steps + [use] * (not isinstance(make, MakeQueue) and random.random() < 0.3)


def objects_in_any_order(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Of mixed sizes, so that there are holes, and the order of IDs is not that of addresses."""
    fixture = build.fixture
    contexts = fixture.capabilities.max_contexts - len(fixture.contexts)
    share_units = min(fixture.spare_tensor_bytes // 64 // _TURNS, 16)
    kinds: list[tuple[int, Callable[[str], Step]]] = [
        (contexts, lambda name: MakeContext(name, 64 * random.randint(0, share_units))),
        (fixture.spare_buffers, lambda name: MakeBuffer(name, owner.name, random.randint(1, 256))),
        (fixture.unused_queues, lambda name: MakeQueue(name, owner.name)),
        (2 * bool(owner.tokens), lambda name: MakeToken(name, owner.name)),
    ]
    ((room, make),) = random.choices(kinds, (3, 1, 1, 1))
    steps: list[Step] = []
    live: list[str] = []
    for _ in range(_TURNS if room > 1 else 0):
        if len(live) == room or (len(live) > 1 and random.random() < 0.4):
            steps.append(Free(live.pop(random.randrange(len(live)))))
        else:
            live.append(new_name("object", random))
            steps.append(make(live[-1]))
    return [*steps, *map(Free, live)]


def guest_context(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """It has other rings, may have no share, and may be freed at work. Its heir starts clean."""
    fixture, name = build.fixture, new_name("context", random)
    if not fixture.unused_queues or fixture.spare_buffers < 2 or fixture.spare_tensor_bytes < 2048:
        return []
    model = fixture.owners[1]
    data, code = (replace(m, name=f"{name}_{m.name}") for m in (model.data[0], model.code))
    count = fixture.unused_queues if random.random() < 0.4 else min(fixture.unused_queues, 2)
    queues = [new_queue(build, name, random) for _ in range(count)]
    guest = replace(
        model,
        name=name,
        data=(data,),
        code=code,
        queues=tuple(queues[-2:]),
        tokens=(MakeToken(f"{name}_token", name, random.choice((0, 7, 0xFFFF_FFFE))),)
        * bool(owner.tokens),
    )
    share_bytes = guest.share.size_bytes if random.random() < 0.85 else 0
    steps: list[Step] = [MakeContext(name, share_bytes), *queues, *guest.tokens]
    steps += [MakeBuffer(m.name, name, m.size_bytes, m.permissions) for m in (data, code)]
    steps += [build.engine_work(guest, random) for _ in range(2)]
    if random.random() < 0.5:
        steps += disturbed_work(build, guest, random)
    else:
        steps += work_in_flight(build, guest, random).steps
        steps += [Free(guest.queues[0].name)] * (random.random() < 0.4)
    steps += [Free(name), build.engine_work(owner, random)]
    if random.random() < 0.5:
        return steps
    heir = MakeContext(f"{name}_heir", 64)
    queue = new_queue(build, heir.name, random)
    readings = counter_readings(replace(guest, queues=(queue,)))
    tokens = (MakeToken(f"{heir.name}_token", heir.name),) * bool(owner.tokens)
    readings += token_readings(replace(guest, tokens=tokens))
    return [*steps, heir, queue, *tokens, *readings, WAIT, Free(heir.name)]


def chip_reset(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    return [Reset(random.choice(("warm", "warm", "cold")))]


def queue_reset(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    return [RestartQueue(random.choice(owner.queues).name)]


def withheld_features(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """PRIORITIES stays, since the driver must make its queues again."""
    withheld = Feature(random.getrandbits(len(Feature)) & random.getrandbits(len(Feature)))
    features = ~(withheld | random.choice(_WIDE_FEATURES)) | Feature.PRIORITIES
    steps: list[Step] = [Reset(features=features)]
    shapes = [shape for shape in build.shapes if shape.feature not in features]
    shapes += build.shapes_of[CORES] * (Feature.INT16 not in features) * 4
    for _ in range(12 * bool(shapes)):
        step, builder = build.command(shapes, owner, random), build.call_builder(owner, random)
        if (roll := random.random()) < 0.2:
            step = replace(step, command=builder.call_of([step.command]))
        elif roll < 0.5:
            step = build.barely_wrong(step, owner, random)
        elif roll < 0.75:
            step = build.very_wrong(step, owner, random)
        steps += [*builder.writes, step]
    return [
        *steps,
        *(some_request(build.fixture, random) for _ in range(3)),
        *token_readings(owner),
    ]


STRATEGIES = (
    Strategy(short_lived_context, 1, repeats=2),
    Strategy(short_lived_object, 0.5, repeats=6),
    Strategy(objects_in_any_order, 1.5),
    Strategy(guest_context, 3, repeats=1),
    Strategy(chip_reset, 0.05, repeats=0.7),
    Strategy(state_across_a_reset, 0.7, repeats=0),
    Strategy(queue_reset, 0.6, repeats=1.5),
    Strategy(withheld_features, 0.5, repeats=0),
)
