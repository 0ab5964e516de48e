"""Another set-up: a context with the largest and smallest objects, in the last free slots."""

from __future__ import annotations

from random import Random

from ringcheck.scenario import MarkStart, Repeat, Step
from ringcheck.targets.npu.fuzzing.builders import WAIT, Builders, Strategy, new_name
from ringcheck.targets.npu.fuzzing.fixture import CODE_BYTES, Fixture, MemoryArea, Tenant
from ringcheck.targets.npu.fuzzing.strategies import interference, work
from ringcheck.targets.npu.fuzzing.strategies.pressure import new_queue
from ringcheck.targets.npu.steps.objects import Free, MakeBuffer, MakeContext, MakeQueue, MakeToken
from ringcheck_protocol.constants import (
    MAX_BINDINGS,
    MAX_TRANSFER_BYTES,
    TENSOR_SHARE_ALIGNMENT,
    Feature,
    Permission,
)

_READ_WRITE = Permission.READ | Permission.WRITE
_MOST_RANDOM_BYTES = 1 << 18
_MOST_FILLERS = 256
_TOKEN_VALUES = (0, 0xFFFD, 0x7FFF_FFFD, 0xFFFF_FFFD)
_USES = (
    Strategy(work.command, 3),
    Strategy(work.job, 4),
    Strategy(work.large_command, 4),
    Strategy(work.call, 2, Feature.COMMAND_BUFFERS),
    Strategy(work.token_chain, 0.5, Feature.TOKENS),
    Strategy(interference.disturbed_work, 2),
)


def unusual_context(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """The usual strategies then work in it. It may be freed under any kind of work."""
    fixture = build.fixture
    if not fixture.unused_queues or fixture.spare_buffers < 2:
        return []
    tenant = _tenant(build, random)
    steps, others = _crowd(fixture, tenant, random)
    steps += [*tenant.queues, *tenant.tokens]
    for each in (*tenant.data, tenant.code):
        is_random = each is not tenant.code and each.size_bytes <= _MOST_RANDOM_BYTES
        steps.append(
            MakeBuffer(each.name, tenant.name, each.size_bytes, each.permissions, random=is_random)
        )
    weights = [use.weight * (use.feature in fixture.features) for use in _USES]
    for use in random.choices(_USES, weights, k=8):
        steps += use.make(build, tenant, random)
    steps.append(WAIT)
    if random.random() < 0.5:
        steps += interference.work_in_flight(build, tenant, random).steps
    return [*steps, *map(Free, (tenant.name, *others))]


def _tenant(build: Builders, random: Random) -> Tenant:
    fixture, name = build.fixture, new_name("unusual", random)
    spare_bytes = fixture.spare_tensor_bytes - fixture.spare_tensor_bytes % TENSOR_SHARE_ALIGNMENT
    shares = (TENSOR_SHARE_ALIGNMENT, 2048, 4096 + 64, 65536 + 4096, 1 << 18, 1 << 18)
    share_bytes = spare_bytes if random.random() < 0.05 else min(random.choice(shares), spare_bytes)
    count = min(random.choice((1, 2, 2, MAX_BINDINGS)), fixture.spare_buffers - 1)
    sizes = [_buffer_bytes(random) for _ in range(count)]
    if random.random() < 0.1:
        sizes[0] = MAX_TRANSFER_BYTES + 4096
    most_bytes = len(fixture.ddr) // 3
    code_bytes = random.choice((CODE_BYTES, 1 << 17))
    tokens = [MakeToken(f"{name}_token", name, random.choice(_TOKEN_VALUES))]
    return Tenant(
        name,
        MemoryArea("tensor", share_bytes, _READ_WRITE),
        tuple(
            MemoryArea(f"{name}_{index}", min(size, most_bytes), _READ_WRITE)
            for index, size in enumerate(sizes)
        ),
        MemoryArea(f"{name}_code", code_bytes, Permission.EXECUTE),
        tuple(new_queue(build, name, random) for _ in range(min(fixture.unused_queues, 2))),
        tuple(tokens if Feature.TOKENS in fixture.features else ()),
        fixture.features,
        random.choice((0, 0.2)),
    )


def _buffer_bytes(random: Random) -> int:
    return random.choice((1, 3, 64, 1024, 4096, 1 << 16, (1 << 16) + 1024, 1 << 17, (1 << 20) + 1))


def _crowd(fixture: Fixture, tenant: Tenant, random: Random) -> tuple[list[Step], list[str]]:
    """Makes the context, and may leave it the last objects of a kind. Names any other contexts."""
    capabilities, name = fixture.capabilities, tenant.name
    context, filler = MakeContext(name, tenant.share.size_bytes), f"{name}_filler"
    if (roll := random.random()) < 0.2:
        count = min(capabilities.max_contexts - len(fixture.contexts) - 1, _MOST_FILLERS)
        others = [f"{filler}{index}" for index in range(count)]
        share_bytes = 64 * (fixture.spare_tensor_bytes - context.tensor_bytes >= 64 * count)
        return [*(MakeContext(other, share_bytes) for other in others), context], others
    make: Step
    if roll < 0.35:
        make, count = MakeQueue(filler, name), fixture.unused_queues - len(tenant.queues)
    elif roll < 0.5:
        make, count = MakeBuffer(filler, name, 4), fixture.spare_buffers - len(tenant.data) - 1
    elif roll < 0.6 and tenant.tokens:
        make, count = MakeToken(filler, name), capabilities.max_tokens - len(fixture.tokens) - 1
    else:
        return [context], []
    if count < 2:
        return [context], []
    return [context, MarkStart(), make, Repeat(min(count, _MOST_FILLERS) - 1)], []


STRATEGIES = (Strategy(unusual_context, 1.2, repeats=0),)
