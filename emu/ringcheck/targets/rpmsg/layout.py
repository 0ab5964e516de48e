"""All that the host knows before it starts the remote: the `host` keys, and where things lie."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ringcheck import InputError
from ringcheck.describe.headers import CTypes
from ringcheck.describe.messages import Message, read_message
from ringcheck.describe.resource_table import ResourceTable, TableArea, Vdev, vring_area
from ringcheck.machine.image import Image
from ringcheck.machine.state import Shared
from ringcheck.target.chip import Chip
from ringcheck.target.remoteproc import Remoteproc
from ringcheck.targets.rpmsg.requirements import ESSENTIAL, HOSTILE, REQUIREMENTS, VdevFeature
from ringcheck.tomlfile import Table, quote, suggestion

DEVICE_ID, MAX_BUFFERS = 7, 256

_types_of = functools.lru_cache(maxsize=4)(CTypes)


class ServiceKeys(NamedTuple):
    address: int | None = None
    replies: str = "any"
    payload: Message | None = None


class HostLayout(Shared):
    def __init__(self, chip: Chip, payloads: Mapping[str, Any]) -> None:
        keys, image = chip.host_keys, chip.setup.image
        self.remoteproc = Remoteproc(chip, _stand_in(keys) if "vrings" in keys else None)
        if not (vdevs := [each for each in self.remoteproc.vdevs if each.device_id == DEVICE_ID]):
            raise InputError(f"{image.name}: resource table: no vdev has the id 7, of RPMsg")
        self.vdev, self.features = vdevs[0], VdevFeature(vdevs[0].features & sum(VdevFeature))
        if len(self.vdev.vrings) != 2:
            raise InputError(f"{self.vdev.place}: num_of_vrings: must be 2, for RPMsg")
        self.buffer_bytes = size = keys.size("buffer_size", 512, minimum=64, maximum=1 << 16)
        if size % 4:
            raise keys.error("buffer_size", "must be a multiple of 4")
        rx, tx = (min(each.entries, MAX_BUFFERS) for each in self.vdev.vrings)
        at = (
            TableArea(keys.place("buffers"), keys.integer("buffers"), 0)
            if "buffers" in keys
            else None
        )
        self.pool = self.remoteproc.buffer_pool(self.vdev, rx + tx, size, at)
        self.slots = self.pool[:rx], self.pool[rx:]
        self.held_buffers = keys.integer("held_buffers", 0, maximum=tx - 1)
        self.services = _services(keys.table("endpoints"), image, payloads)
        self.start_cycles = keys.integer("start_cycles", 100_000)
        self.boot_cycles = keys.integer("boot_cycles", 5_000_000, minimum=1)
        self.result_cycles = keys.integer("result_cycles", 1_000_000, minimum=1)
        waived = tuple(each.strip().upper() for each in keys.strings("waive", ()))
        for id_ in waived:
            if id_ not in REQUIREMENTS:
                raise keys.error("waive", f"{quote(id_)} is unknown", suggestion(id_, REQUIREMENTS))
            if id_ in ESSENTIAL:
                raise keys.error("waive", f"the host cannot go on without {id_}")
        self.waived = tuple(dict.fromkeys(waived + HOSTILE * keys.boolean("trusted", False)))


def _stand_in(keys: Table) -> ResourceTable:
    place, has_names = keys.place("vrings"), keys.boolean("name_service", True)
    shape = keys.integer("vring_align", 4096), keys.integer("vring_entries")
    vrings = tuple(vring_area(place, address, *shape) for address in keys.integers("vrings"))
    return ResourceTable((Vdev(place, DEVICE_ID, has_names, vrings),))


def _services(tables: Table, image: Image, payloads: Mapping[str, Any]) -> dict[str, ServiceKeys]:
    typed = {n.lower(): read_message(each, f"payloads.{n}") for n, each in payloads.items()}
    services = {name: ServiceKeys(payload=each) for name, each in typed.items()}
    for name in tables:
        if "payload" in (keys := tables.table(name)):
            try:
                record = _types_of(Path(image.name), image.data)[keys.string("payload").strip()]
                typed[name] = read_message(record, keys.place("payload"))
            except (AttributeError, ValueError) as error:
                raise keys.error("payload", str(error)) from None
        address = keys.integer("address") if "address" in keys else None
        replies = keys.choice("replies", ("any", "one", "echo"), "any")
        services[name] = ServiceKeys(address, replies, typed.get(name))
        keys.finish()
    return services
