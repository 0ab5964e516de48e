"""The resource table of an image that Linux's remoteproc starts, whatever protocol it speaks."""

import struct
from typing import Any

from ringcheck.machine.image import Segment
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

ADDRESS_ANY = 0xFFFF_FFFF
MAX_ENTRIES = 256

_CARVEOUT, _DEVMEM, _TRACE, _VDEV = range(4)
_VDEV_BYTES, _VRING_BYTES, _MAX_VRINGS = 28, 20, 2
_MEMORY_FIELDS = {"da": "I", "pa": "I", "len": "I", "flags": "I", "reserved": "I", "name": "32s"}
_TRACE_FIELDS = {"da": "I", "len": "I", "reserved": "I", "name": "32s"}
_VDEV_FIELDS = {
    **dict.fromkeys(("id", "notifyid", "dfeatures", "gfeatures", "config_len"), "I"),
    **{"status": "B", "num_of_vrings": "B", "reserved": "H"},
}
_VRING_FIELDS = dict.fromkeys(("da", "align", "num", "notifyid", "pa"), "I")


@frozen
class TableArea:
    """Memory that the remote asks for."""

    place: str
    """What errors call it."""
    address: int
    """`ADDRESS_ANY` leaves it to the host."""
    size_bytes: int
    slots: tuple[int, ...] = ()
    """The words of the table in which the host puts its address."""
    name: str = ""
    entries: int = 0
    """Of a vring, as is `align`."""
    align: int = 1

    @property
    def span(self) -> range:
        return range(self.address, self.address + self.size_bytes)


@frozen
class Vdev:
    """A virtio device."""

    place: str
    device_id: int
    features: int
    vrings: tuple[TableArea, ...]
    address: int | None = None
    """Of its entry, if it has one."""


@frozen
class ResourceTable:
    """Like Linux, it leaves out entries of other types."""

    vdevs: tuple[Vdev, ...] = ()
    carveouts: tuple[TableArea, ...] = ()
    traces: tuple[TableArea, ...] = ()


def vring_area(place: str, address: int, align: int, entries: int, *slots: int) -> TableArea:
    """In virtio's legacy layout, which ends with the used ring."""
    if entries.bit_count() != 1 or entries > 32768:
        raise InputError(f"{place}: num: is {entries:,}, not a power of two up to 32,768")
    if align.bit_count() != 1 or align < 4:
        raise InputError(f"{place}: align: is {align:,}, not a power of two from 4")
    if address != ADDRESS_ANY and address % max(align, 16):
        raise InputError(f"{place}: da: {address:#010x} is not a multiple of {max(align, 16):,}")
    size_bytes = -(-(18 * entries + 6) // align) * align + 8 * entries + 6
    return TableArea(place, address, size_bytes, slots, "", entries, align)


def read_resource_table(section: Segment, image_name: str) -> ResourceTable:
    """It refuses what Linux would, and names the entry and the field."""
    top, vdevs, carveouts, traces = f"{image_name}: resource table", [], [], []
    version, count = _unpack(section, top, 0, {"ver": "I", "num": "I", "reserved": "Q"})
    if version != 1:
        raise InputError(f"{top}: ver: is {version:,}, and Linux knows only version 1")
    if count > MAX_ENTRIES:
        raise InputError(f"{top}: num: is {count:,}; the limit is {MAX_ENTRIES}")
    for index in range(count):
        place = f"{top}: entry {index}"
        (offset,) = _unpack(section, place, 16 + 4 * index, {"offset": "I"})
        if offset < 16 + 4 * count:
            raise InputError(f"{place}: offset: is {offset}, which is inside the table's header")
        (kind,), start = _unpack(section, place, offset, {"type": "I"}), offset + 4
        if kind == _CARVEOUT:
            place, at = f"{place} (carveout)", section.address + start
            address, _, size_bytes, _, name = _unpack(section, place, start, _MEMORY_FIELDS)
            carveouts.append(TableArea(place, address, size_bytes, (at, at + 4), c_string(name)))
        elif kind == _DEVMEM:
            _unpack(section, f"{place} (devmem)", start, _MEMORY_FIELDS)
        elif kind == _TRACE:
            place += " (trace)"
            traces.append(TableArea(place, *_unpack(section, place, start, _TRACE_FIELDS)[:2]))
        elif kind == _VDEV:
            vdevs.append(_read_vdev(section, f"{place} (vdev)", offset))
    return ResourceTable(tuple(vdevs), tuple(carveouts), tuple(traces))


def c_string(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def _read_vdev(section: Segment, place: str, offset: int) -> Vdev:
    device, _, features, _, config_bytes, _, count = _unpack(
        section, place, offset + 4, _VDEV_FIELDS
    )
    if count > _MAX_VRINGS:
        raise InputError(f"{place}: num_of_vrings: is {count}, and Linux takes {_MAX_VRINGS}")
    vrings, at = [], offset + _VDEV_BYTES
    for number in range(count):
        own = f"{place}: vring {number}"
        address, align, entries, *_ = _unpack(section, own, at, _VRING_FIELDS)
        vrings.append(vring_area(own, address, align, entries, section.address + at))
        at += _VRING_BYTES
    _unpack(section, place, at, {"config_len": f"{config_bytes}s"})
    return Vdev(place, device, features, tuple(vrings), section.address + offset)


def _unpack(section: Segment, place: str, offset: int, fields: dict[str, str]) -> list[Any]:
    values = []
    for name, code in fields.items():
        if (end := offset + struct.calcsize(f"<{code}")) > len(section.data):
            cause = f"ends at byte {end:,} of a table of {len(section.data):,}"
            raise InputError(f"{place}: {name}: is truncated: it {cause}")
        (value,), offset = struct.unpack_from(f"<{code}", section.data, offset), end
        if name == "reserved" and value:
            raise InputError(f"{place}: reserved: must be zero")
        values += [value] * (name != "reserved")
    return values
