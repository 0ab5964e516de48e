"""All that the host knows before it starts the remote: the `host` keys, and where things lie."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ringcheck import InputError
from ringcheck.describe.headers import CTypes
from ringcheck.describe.messages import Message, read_message
from ringcheck.machine.image import Image, Segment
from ringcheck.machine.platform import PAGE_BYTES, Platform
from ringcheck.targets.rpmsg.requirements import ESSENTIAL, HOSTILE, REQUIREMENTS, Feature
from ringcheck.targets.rpmsg.resource_table import (
    ADDRESS_ANY,
    Request,
    ResourceTable,
    VringRequest,
    read_resource_table,
    vring_request,
)
from ringcheck.tomlfile import Table, quote, suggestion

MAX_BUFFERS = 256
"""In each direction, however large the ring is."""

_types_of = functools.lru_cache(maxsize=4)(CTypes)


@dataclass(frozen=True)
class Service:
    """What the platform file or a subclass says of an endpoint."""

    address: int | None = None
    replies: str = "any"
    payload: Message | None = None


@dataclass(frozen=True)
class Layout:
    features: Feature
    vdev_address: int | None
    vrings: tuple[VringRequest, ...]
    carveouts: tuple[Request, ...]
    traces: tuple[Request, ...]
    pool: range
    """The buffers, at steps that leave a gap after each if there is room, so that overruns show."""
    buffer_bytes: int
    private: tuple[range, ...]
    """The image's own memory."""
    services: Mapping[str, Service]
    waived: tuple[str, ...]
    start_cycles: int
    boot_cycles: int
    result_cycles: int


def overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def read_layout(
    keys: Table, image: Image, platform: Platform, payloads: Mapping[str, Any]
) -> Layout:
    table = _table_of(keys, image)
    segments = image.segments_at(platform.boot_address)
    private = (*(range(each.address, each.end) for each in segments), *image.zeroed)
    taken = [*private, *(_span(e) for e in (*table.carveouts, *table.vrings, *table.traces))]
    memory_name = keys.choice("memory", platform.memories) if "memory" in keys else "shared"

    def room_for(size_bytes: int, align: int = PAGE_BYTES) -> int | None:
        if memory := platform.memories.get(memory_name):
            for start in sorted(s + -s % align for s in (memory.base, *(t.stop for t in taken))):
                span = range(start, start + size_bytes)
                if memory.holds(start, size_bytes) and not any(overlap(span, t) for t in taken):
                    taken.append(span)
                    return start
        return None

    def placed(request: Any, align: int = PAGE_BYTES) -> Any:
        address, size_bytes = request.address, request.size_bytes
        if address == ADDRESS_ANY and (address := room_for(size_bytes, align)) is None:
            cause = f"no memory {quote(memory_name)} has room for its {size_bytes:,} bytes"
            raise InputError(f"{request.place}: {cause}", "hint: host.memory names the one to use")
        if not any(each.holds(address, size_bytes) for each in platform.storage):
            cause = f"da: {size_bytes:,} bytes at {address:#010x} are not in one memory"
            raise InputError(f"{request.place}: {cause}", f"platform: {platform.source}")
        return replace(request, address=address)

    carveouts = tuple(map(placed, table.carveouts))
    named, vrings = {each.name: each for each in carveouts}, []
    for number, vring in enumerate(table.vrings):
        if (home := named.get(f"vdev0vring{number}")) and vring.address == ADDRESS_ANY:
            if home.size_bytes < vring.size_bytes:
                raise InputError(
                    f"{home.place}: len: is less than the {vring.size_bytes:,} of its vring"
                )
            vring = replace(vring, address=home.address)
        vrings.append(placed(vring, max(vring.align, PAGE_BYTES)))
    buffer_bytes = keys.size("buffer_size", 512, minimum=64, maximum=1 << 16)
    if buffer_bytes % 4:
        raise keys.error("buffer_size", "must be a multiple of 4")
    pool_bytes = buffer_bytes * sum(min(each.entries, MAX_BUFFERS) for each in vrings)
    if "buffers" in keys:
        home = Request(keys.place("buffers"), keys.integer("buffers"), pool_bytes)
    elif not (home := named.get("vdev0buffer")):
        roomy = room_for(2 * pool_bytes)
        sizes = (ADDRESS_ANY, pool_bytes) if roomy is None else (roomy, 2 * pool_bytes)
        home = Request(f"{platform.source}: the buffers", *sizes)
    if (home := placed(home)).size_bytes < pool_bytes:
        raise InputError(f"{home.place}: len: is less than the {pool_bytes:,} bytes of the buffers")
    spread = 2 if home.size_bytes >= 2 * pool_bytes else 1
    pool = range(home.address, home.address + spread * pool_bytes, spread * buffer_bytes)
    for one, other in (
        (vrings[1], vrings[0]),
        *((replace(home, size_bytes=spread * pool_bytes), v) for v in vrings),
    ):
        if overlap(_span(one), _span(other)):
            raise InputError(f"{one.place}: da: overlaps the vring at {other.address:#010x}")
    return Layout(
        Feature(table.features & sum(Feature)),
        table.vdev_address,
        tuple(vrings),
        carveouts,
        tuple(placed(each) for each in table.traces if each.address != ADDRESS_ANY),
        pool,
        buffer_bytes,
        private,
        _services(keys.table("endpoints"), image, payloads),
        _waived(keys),
        keys.integer("start_cycles", 100_000),
        keys.integer("boot_cycles", 5_000_000, minimum=1),
        keys.integer("result_cycles", 1_000_000, minimum=1),
    )


def _span(request: Request) -> range:
    return range(request.address, request.address + request.size_bytes)


def _table_of(keys: Table, image: Image) -> ResourceTable:
    if "vrings" in keys:
        if len(addresses := keys.integers("vrings")) != 2:
            raise keys.error("vrings", "must have two addresses")
        shape = keys.integer("vring_align", PAGE_BYTES), keys.integer("vring_entries")
        vrings = [vring_request(keys.place("vrings"), each, *shape) for each in addresses]
        return ResourceTable(keys.boolean("name_service", True), None, vrings)
    section = image.section(".resource_table")
    if "resource_table" in keys:
        at = keys.integer("resource_table")
        if not (around := next((s for s in image.segments if s.address <= at < s.end), None)):
            raise keys.error("resource_table", f"{image.name} loads nothing at {at:#010x}")
        section = Segment(at, around.data[at - around.address :], "")
    if section is None:
        hint = "hint: in the platform file, give host.resource_table or host.vrings"
        raise InputError(
            f"{image.name}: resource table: is missing: no .resource_table section", hint
        )
    return read_resource_table(section, image.name)


def _services(tables: Table, image: Image, payloads: Mapping[str, Any]) -> dict[str, Service]:
    typed = {n.lower(): read_message(each, f"payloads.{n}") for n, each in payloads.items()}
    services = {name: Service(payload=each) for name, each in typed.items()}
    for name in tables:
        keys = tables.table(name)
        if "payload" in keys:
            try:
                record = _types_of(Path(image.name), image.data)[keys.string("payload").strip()]
                typed[name] = read_message(record, keys.place("payload"))
            except (AttributeError, ValueError) as error:
                raise keys.error("payload", str(error)) from None
        address = keys.integer("address", maximum=ADDRESS_ANY - 1) if "address" in keys else None
        replies = keys.choice("replies", ("any", "one", "echo"), "any")
        services[name] = Service(address, replies, typed.get(name))
        keys.finish()
    return services


def _waived(keys: Table) -> tuple[str, ...]:
    waived = tuple(each.strip().upper() for each in keys.strings("waive", ()))
    for id_ in waived:
        if id_ not in REQUIREMENTS:
            raise keys.error("waive", f"{quote(id_)} is unknown", suggestion(id_, REQUIREMENTS))
        if id_ in ESSENTIAL:
            raise keys.error("waive", f"the host cannot go on without {id_}")
    return tuple(dict.fromkeys(waived + HOSTILE * keys.boolean("trusted", False)))
