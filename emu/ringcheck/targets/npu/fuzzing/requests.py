"""Raw mailbox requests. None takes away what the driver needs, whatever its status."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.scenario import Step
from ringcheck.targets.npu.fuzzing.fixture import Fixture
from ringcheck.targets.npu.fuzzing.mutation import edge_value, wrapped
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.fields import BARE, Value, integer_ranges
from ringcheck_protocol.constants import ABI_MAJOR, MAX_RING_ENTRIES, PRIORITY_LEVELS, Feature
from ringcheck_protocol.mailbox import REQUEST_PAYLOAD_BYTES, REQUESTS, RequestCode
from ringcheck_protocol.rings import Completion, Descriptor
from ringcheck_protocol.trace import MAX_TRACE_ENTRIES, MIN_TRACE_ENTRIES, TraceHeader, TraceRecord

_MOST_OBJECTS = 256
_RING_ENTRY_BYTES = {"descriptor": Descriptor.size_bytes, "completion": Completion.size_bytes}
_SPARE_BYTES = 1 << 16
"""At the top of DDR, which the driver uses last."""
_CREATORS = (RequestCode.CREATE_CONTEXT, RequestCode.MAP_BUFFER, RequestCode.CREATE_QUEUE)


def some_request(fixture: Fixture, random: Random) -> SendRequest:
    code = random.choice(_CREATORS if random.random() < 0.75 else list(REQUESTS))
    shape, fields = REQUESTS[code], _valid_fields(code, fixture, random)
    request, roll = SendRequest(code, fields, undo=True), random.random()
    if roll < 0.03:
        unknown = random.choice([each for each in range(0x70) if each not in REQUESTS])
        return SendRequest(random.choice((unknown, code | 1 << random.randint(7, 15))))
    names = list(integer_ranges(shape))
    if roll < 0.45:  # Several at once, to show which the device checks first.
        names = [name for name in names if random.random() < 0.5]
    else:
        names = random.sample(names, 1) if names and roll < 0.9 else []
    # Lengths go first, since the edges of an address depend on them.
    for name in reversed(names):
        fields[name] = _wrong_value(code, name, fields, fixture, random)
    if random.random() < 0.04:
        request = replace(request, header={"epoch": random.choice((0, 1, 0x8000, 0xFFFE))})
    if random.random() < 0.06:
        room_bytes = REQUEST_PAYLOAD_BYTES - shape.size_bytes
        zeros = bytes(random.choice((0, room_bytes - 1, random.randrange(room_bytes))))
        request = replace(request, trailing=zeros + b"\x01")
    return request


def _wrong_value(
    code: int, name: str, fields: dict[str, Value], fixture: Fixture, random: Random
) -> Value:
    shape = REQUESTS[code]
    values = integer_ranges(shape)[name]
    if shape.fields[name].is_handle:
        handles: list[Value] = [0, 1, 0x8000_0001, random.choice(_harmless_names(code, fixture))]
        return random.choice([*handles, handles[-1], f"{fields[name]}{BARE}"])
    # The device writes a trace ring at once, so only a spare address will do.
    if (edges := _edges(name, fields, fixture)) and (name == "address" or random.random() < 0.7):
        return wrapped(random.choice(edges), values)
    return edge_value(_number(fields, name), values, random)


def exhausting_requests(fixture: Fixture, random: Random) -> list[Step]:
    """Enough buffers or tokens to pass the device's limit."""
    capabilities = fixture.capabilities
    steps: list[Step] = []
    if fixture.tokens and random.random() < 0.5:
        count = capabilities.max_tokens - len(fixture.tokens) + 1
        steps += [SendRequest(RequestCode.CREATE_TOKEN, {"context": "a"})] * min(
            count, _MOST_OBJECTS
        )
        return [*steps, SendRequest(RequestCode.CREATE_TOKEN, {"context": 0})]
    count = capabilities.max_buffers - len(fixture.buffers)
    for index in range(min(count, _MOST_OBJECTS)):
        address = fixture.ddr.stop - 2 * _SPARE_BYTES + 64 * index
        place = {"device_address": address, "physical_address": address, "length_bytes": 64}
        steps.append(
            SendRequest(RequestCode.MAP_BUFFER, {"context": "a", "permissions": 3, **place})
        )
    return steps + [some_request(fixture, random) for _ in range(8)]


def bare_requests(fixture: Fixture, context: str, random: Random) -> list[Step]:
    """For an epoch that the driver has not greeted: HELLO in any form, and what it grants."""
    hello: dict[str, Value] = {"abi_minor": random.choice((0, 0xFFFF)), "abi_major": ABI_MAJOR}
    foreign = hello | {"abi_major": ABI_MAJOR + random.choice((-1, 1, 0x100))}
    queue = _valid_fields(RequestCode.CREATE_QUEUE, fixture, random) | {"context": context}
    return [
        SendRequest(RequestCode.CREATE_CONTEXT, {"context_id": 1}, undo=True),
        *[SendRequest(RequestCode.HELLO, foreign)] * (random.random() < 0.5),
        *(
            SendRequest(RequestCode.HELLO, hello | {"features": random.getrandbits(32)})
            for _ in range(2)
        ),
        SendRequest(RequestCode.CREATE_CONTEXT, {"context_id": 1}, name=context),
        *(
            SendRequest(RequestCode.CREATE_QUEUE, queue | {"priority": priority}, undo=True)
            for priority in range(PRIORITY_LEVELS + 1)
        ),
        SendRequest(RequestCode.SET_TRACE),
        SendRequest(RequestCode.RESUME),
        SendRequest(RequestCode.CREATE_TOKEN, {"context": context}, undo=True),
        SendRequest(RequestCode.DESTROY_CONTEXT, {"handle": context}),
    ]


def _harmless_names(code: int, fixture: Fixture) -> list[str]:
    needed = {
        RequestCode.DESTROY_CONTEXT: fixture.contexts,
        RequestCode.DESTROY_QUEUE: fixture.queues,
        RequestCode.RESET_QUEUE: fixture.queues,
    }.get(RequestCode(code), [])
    return [name for name in fixture.names if name not in needed]


def _valid_fields(code: int, fixture: Fixture, random: Random) -> dict[str, Value]:
    capabilities, spare = fixture.capabilities, fixture.ddr.stop - _SPARE_BYTES
    context = random.choice(fixture.contexts)
    has_priorities = Feature.PRIORITIES in fixture.features
    match code:
        case RequestCode.CREATE_CONTEXT:
            return {
                "context_id": random.randint(1, max(capabilities.max_contexts, 1)),
                "tensor_bytes": 64 * random.randint(0, 16),
            }
        case RequestCode.MAP_BUFFER:
            return {
                "context": context,
                "device_address": spare,
                "physical_address": spare,
                "length_bytes": 4 * random.randint(2, 1024),
                "permissions": random.randint(1, 7),
            }
        case RequestCode.CREATE_QUEUE:
            return {
                "context": context,
                "descriptor_address": spare,
                "completion_address": spare + _SPARE_BYTES // 2,
                "descriptor_entries": 2 << random.randrange(8),
                "completion_entries": 2 << random.randrange(8),
                "index": random.randrange(max(capabilities.max_queues, 1)) % 256,
                "priority": random.randrange(PRIORITY_LEVELS) if has_priorities else 0,
            }
        case RequestCode.SET_TRACE:
            return {"address": spare, "entries": MIN_TRACE_ENTRIES << random.randrange(8)}
    names = _harmless_names(code, fixture)
    return {
        name: context if name == "context" else random.choice(names)
        for name in REQUESTS[code].handle_fields
    }


def _number(fields: dict[str, Value], name: str) -> int:
    value = fields.get(name, 0)
    return value if isinstance(value, int) else 0


def _edges(name: str, fields: dict[str, Value], fixture: Fixture) -> tuple[int, ...]:
    """Values on either side of the specification's limits for this field."""
    capabilities, ddr = fixture.capabilities, fixture.ddr
    length_bytes, unit_bytes = _number(fields, "length_bytes"), 4
    if (ring := name.removesuffix("_address")) in _RING_ENTRY_BYTES:
        unit_bytes = _RING_ENTRY_BYTES[ring]
        length_bytes = _number(fields, f"{ring}_entries") * unit_bytes
    elif name == "address":
        unit_bytes = TraceHeader.size_bytes
        length_bytes = unit_bytes + _number(fields, "entries") * TraceRecord.size_bytes
    match name:
        case "device_address":
            return (-length_bytes, 1 - length_bytes, -1)
        case "physical_address" | "descriptor_address" | "completion_address" | "address":
            last = ddr.stop - length_bytes
            misaligned = last - unit_bytes // 2
            return (last, last + unit_bytes, ddr.start - unit_bytes, -unit_bytes, misaligned)
        case "length_bytes":
            return (0, _SPARE_BYTES, _SPARE_BYTES + 1, 4 - ddr.stop + _SPARE_BYTES)
        case "tensor_bytes":
            free_bytes = fixture.spare_tensor_bytes
            return (free_bytes, free_bytes + 64, capabilities.tensor_bytes + 64, -64, 32)
        case "context_id":
            return (0, capabilities.max_contexts, capabilities.max_contexts + 1, 0x103)
        case "index":
            return (capabilities.max_queues - 1, capabilities.max_queues)
        case "priority":
            return (PRIORITY_LEVELS - 1, PRIORITY_LEVELS)
        case "descriptor_entries" | "completion_entries":
            return (0, 1, 3, MAX_RING_ENTRIES, 2 * MAX_RING_ENTRIES)
        case "entries":
            return (0, MIN_TRACE_ENTRIES // 2, MIN_TRACE_ENTRIES + 1, 2 * MAX_TRACE_ENTRIES)
        case "permissions":
            return (0, 8, 0x101)
    return ()
