"""Reads an image's resource table as remoteproc does, and refuses one that Linux would."""

import struct
from dataclasses import dataclass, field
from typing import Any

from ringcheck import InputError
from ringcheck.machine.image import Segment

ADDRESS_ANY = 0xFFFF_FFFF
MAX_ENTRIES = 256
VDEV_FEATURES, VDEV_STATUS, VDEV_BYTES, VRING_BYTES = 16, 24, 28, 20

_CARVEOUT, _DEVMEM, _TRACE, _VDEV = range(4)
_RPMSG_DEVICE = 7


@dataclass(frozen=True)
class Request:
    """Memory that the remote asks for. The host writes its address to each of the `slots`."""

    place: str
    address: int
    size_bytes: int
    slots: tuple[int, ...] = ()
    name: str = ""


@dataclass(frozen=True)
class VringRequest(Request):
    entries: int = 0
    align: int = 0

    @property
    def used_offset(self) -> int:
        return -(-(18 * self.entries + 6) // self.align) * self.align


@dataclass
class ResourceTable:
    features: int
    vdev_address: int | None = None
    vrings: list[VringRequest] = field(default_factory=list)
    carveouts: list[Request] = field(default_factory=list)
    traces: list[Request] = field(default_factory=list)


def vring_request(place: str, address: int, align: int, entries: int, *slots: int) -> VringRequest:
    if entries.bit_count() != 1 or entries > 32768:
        raise InputError(f"{place}: num: is {entries:,}, not a power of two up to 32,768")
    if align.bit_count() != 1 or align < 4:
        raise InputError(f"{place}: align: is {align:,}, not a power of two from 4")
    if address != ADDRESS_ANY and address % max(align, 16):
        raise InputError(f"{place}: da: {address:#010x} is not a multiple of {max(align, 16):,}")
    size_bytes = VringRequest("", 0, 0, (), "", entries, align).used_offset + 8 * entries + 6
    return VringRequest(place, address, size_bytes, slots, "", entries, align)


def read_resource_table(section: Segment, image_name: str) -> ResourceTable:
    """Of several RPMsg devices it takes the first. Like Linux, it skips entries of other types."""
    top, table = f"{image_name}: resource table", ResourceTable(0)

    def unpack(place: str, offset: int, /, **formats: str) -> list[Any]:
        values = []
        for name, code in formats.items():
            if (end := offset + struct.calcsize(f"<{code}")) > len(section.data):
                cause = f"ends at byte {end:,} of a table of {len(section.data):,}"
                raise InputError(f"{place}: {name}: is truncated: it {cause}")
            (value,), offset = struct.unpack_from(f"<{code}", section.data, offset), end
            if name == "reserved" and value:
                raise InputError(f"{place}: reserved: must be zero")
            values += [value] * (name != "reserved")
        return values

    version, count = unpack(top, 0, ver="I", num="I", reserved="Q")
    if version != 1:
        raise InputError(f"{top}: ver: is {version:,}, and Linux knows only version 1")
    if count > MAX_ENTRIES:
        raise InputError(f"{top}: num: is {count:,}; the limit is {MAX_ENTRIES}")
    for index in range(count):
        place = f"{top}: entry {index}"
        (offset,) = unpack(place, 16 + 4 * index, offset="I")
        if offset < 16 + 4 * count:
            raise InputError(f"{place}: offset: is {offset}, which is inside the table's header")
        (kind,), start, at = unpack(place, offset, type="I"), offset + 4, section.address + offset
        if kind in (_CARVEOUT, _DEVMEM):
            place += " (carveout)" if kind == _CARVEOUT else " (devmem)"
            keys = {"da": "I", "pa": "I", "len": "I", "flags": "I", "reserved": "I", "name": "32s"}
            address, _, size_bytes, _, name = unpack(place, start, **keys)
            request = Request(place, address, size_bytes, (at + 4, at + 8), c_string(name))
            table.carveouts += [request] * (kind == _CARVEOUT)
        elif kind == _TRACE:
            place += " (trace)"
            address, size_bytes, _ = unpack(place, start, da="I", len="I", reserved="I", name="32s")
            table.traces.append(Request(place, address, size_bytes))
        elif kind == _VDEV:
            place += " (vdev)"
            keys = dict.fromkeys(("id", "notifyid", "dfeatures", "gfeatures", "config_len"), "I")
            keys |= {"status": "B", "num_of_vrings": "B", "reserved": "H"}
            device, _, features, _, config_bytes, _, vring_count = unpack(place, start, **keys)
            if device != _RPMSG_DEVICE or table.vrings:
                continue
            if vring_count != 2:
                raise InputError(f"{place}: num_of_vrings: is {vring_count}, and RPMsg has 2")
            table.features, table.vdev_address = features, at
            for number, shift in enumerate((VDEV_BYTES, VDEV_BYTES + VRING_BYTES)):
                own = f"{place}: vring {number}"
                values = unpack(own, offset + shift, da="I", align="I", num="I", notifyid="Q")
                table.vrings.append(vring_request(own, *values[:3], at + shift))
            unpack(place, offset + VDEV_BYTES + 2 * VRING_BYTES, config_len=f"{config_bytes}s")
    if not table.vrings:
        raise InputError(f"{top}: has no vdev entry whose id is {_RPMSG_DEVICE}, for RPMsg")
    return table


def c_string(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")
