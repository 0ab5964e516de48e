"""What Linux's remoteproc does for an image: it places its resources, and shows its trace."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

from ringcheck.describe.resource_table import (
    ADDRESS_ANY,
    ResourceTable,
    TableArea,
    Vdev,
    c_string,
    read_resource_table,
)
from ringcheck.machine.image import Segment
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.machine.state import Shared
from ringcheck.target.chip import Chip
from ringcheck.tomlfile import quote
from ringcheck_protocol.errors import InputError

DRIVER, DRIVER_OK, NEEDS_RESET = 0x03, 0x07, 0x40
"""Values of a vdev's status. Each of the first two has the bits that come before it."""

_FEATURES_OFFSET, _STATUS_OFFSET, _NOTIFY_ID_OFFSET = 16, 24, 12


def overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


class Remoteproc(Shared):
    """Make it in a target's `__init__`. It reads the `host` keys `resource_table` and `memory`."""

    def __init__(self, chip: Chip, table: ResourceTable | None = None) -> None:
        """`table` stands in for the image's own."""
        keys, image, platform = chip.host_keys, chip.setup.image, chip.setup.platform
        table = table or _table_of(chip)
        loaded = (
            range(each.address, each.end) for each in image.segments_at(platform.boot_address)
        )
        self.private: tuple[range, ...] = (*loaded, *image.zeroed)
        """The image's own memory."""
        self._chip, self._platform = chip, platform
        self._memory = keys.choice("memory", platform.memories) if "memory" in keys else "shared"
        fixed = (*table.carveouts, *table.traces, *(v for each in table.vdevs for v in each.vrings))
        self._taken = [*self.private, *(each.span for each in fixed)]
        self.carveouts: tuple[TableArea, ...] = tuple(map(self.placed, table.carveouts))
        self.traces = tuple(self.placed(e) for e in table.traces if e.address != ADDRESS_ANY)
        self.vdevs: tuple[Vdev, ...] = tuple(map(self._with_vrings, table.vdevs, range(1 << 16)))
        self._vrings = [vring for vdev in self.vdevs for vring in vdev.vrings]
        for one, other in combinations(self._vrings, 2):
            _require_apart(other, one)

    def placed(self, area: TableArea) -> TableArea:
        """With an address, if it had none. Raises InputError unless it lies in a memory."""
        address, size_bytes = area.address, area.size_bytes
        if address == ADDRESS_ANY and (address := self._room(area)) == ADDRESS_ANY:
            cause = f"no memory {quote(self._memory)} has room for its {size_bytes:,} bytes"
            raise InputError(f"{area.place}: {cause}", "hint: host.memory names the one to use")
        if not any(each.holds(address, size_bytes) for each in self._platform.storage):
            cause = f"da: {size_bytes:,} bytes at {address:#010x} are not in one memory"
            raise InputError(f"{area.place}: {cause} of {self._platform.source}")
        return replace(area, address=address)

    def buffer_pool(self, vdev: Vdev, count: int, size_bytes: int, at: TableArea | None) -> range:
        """The addresses of its buffers: `at` an area, in its carve-out, or where there is room.

        If they fit, each has a gap after it, so that an overrun lands in no neighbour.
        """
        needed = count * size_bytes
        home = at or self._carveout(f"vdev{self.vdevs.index(vdev)}buffer", needed)
        if home is None:
            home = TableArea(f"{self._platform.source}: the buffers", ADDRESS_ANY, 2 * needed)
            address = self._room(home)
            home = replace(home, address=address, size_bytes=needed << (address != ADDRESS_ANY))
        step = size_bytes << (home.size_bytes >= 2 * needed)
        home = self.placed(replace(home, size_bytes=count * step))
        for vring in self._vrings:
            _require_apart(home, vring)
        self._require_blank(home)
        return home.span[::step]

    def fill_table(self) -> None:
        """Before the remote starts: where each thing is, and each vring's notifyid."""
        for area in (*self.carveouts, *self._vrings):
            for slot in area.slots:
                self._chip.write(slot, area.address.to_bytes(4, "little"))
        for number, vring in enumerate(self._vrings):
            for slot in vring.slots:
                self._chip.write(slot + _NOTIFY_ID_OFFSET, number.to_bytes(4, "little"))

    def set_status(self, vdev: Vdev, status: int, features: int) -> None:
        if vdev.address is not None:
            self._chip.write(vdev.address + _FEATURES_OFFSET, features.to_bytes(4, "little"))
            self._chip.write(vdev.address + _STATUS_OFFSET, bytes([status]))

    def status(self, vdev: Vdev) -> int:
        return 0 if vdev.address is None else self._chip.read(vdev.address + _STATUS_OFFSET, 1)[0]

    def trace_lines(self) -> list[str]:
        """Each buffer up to its first zero, as debugfs shows it."""
        read = (self._chip.machine or self._chip).read
        texts = (c_string(read(each.address, each.size_bytes)) for each in self.traces)
        return [line for text in texts for line in text.splitlines()]

    def _room(self, area: TableArea) -> int:
        if (memory := self._platform.memories.get(self._memory)) is not None:
            align, starts = max(area.align, PAGE_BYTES), (t.stop for t in self._taken)
            for start in sorted(each + -each % align for each in (memory.base, *starts)):
                span = range(start, start + area.size_bytes)
                is_free = not any(overlap(span, each) for each in self._taken)
                if is_free and memory.holds(start, area.size_bytes):
                    self._taken.append(span)
                    return start
        return ADDRESS_ANY

    def _require_blank(self, area: TableArea) -> None:
        """The host is to overwrite it. An image may reserve it with zeros."""
        image, span = self._chip.setup.image, area.span
        for segment in image.segments_at(self._platform.boot_address):
            start, end = (max(each - segment.address, 0) for each in (span.start, span.stop))
            if any(segment.data[start:end]):
                cause = f"overlaps what {image.name} loads at {segment.address:#010x}"
                raise InputError(f"{area.place}: da: {cause}")

    def _carveout(self, name: str, needed_bytes: int) -> TableArea | None:
        found = next((each for each in self.carveouts if each.name == name), None)
        if found is not None and found.size_bytes < needed_bytes:
            raise InputError(f"{found.place}: len: must be at least {needed_bytes:,}, for {name}")
        return found

    def _with_vrings(self, vdev: Vdev, index: int) -> Vdev:
        vrings = []
        for number, vring in enumerate(vdev.vrings):
            home = self._carveout(f"vdev{index}vring{number}", vring.size_bytes)
            if home is not None and vring.address == ADDRESS_ANY:
                vring = replace(vring, address=home.address)
            vrings.append(self.placed(vring))
            self._require_blank(vrings[-1])
        return replace(vdev, vrings=tuple(vrings))


def _require_apart(area: TableArea, vring: TableArea) -> None:
    if overlap(area.span, vring.span):
        raise InputError(f"{area.place}: da: overlaps the vring at {vring.address:#010x}")


def _table_of(chip: Chip) -> ResourceTable:
    keys, image = chip.host_keys, chip.setup.image
    section = image.section(".resource_table")
    if "resource_table" in keys:
        at, segments = (
            keys.integer("resource_table"),
            image.segments_at(chip.setup.platform.boot_address),
        )
        if (around := next((s for s in segments if s.address <= at < s.end), None)) is None:
            raise keys.error("resource_table", f"{image.name} loads nothing at {at:#010x}")
        section = Segment(at, around.data[at - around.address :], "")
    if section is None:
        raise InputError(
            f"{image.name}: resource table: is missing: there is no .resource_table section",
            "hint: in the platform file, host.resource_table gives its address, and host.vrings"
            " does without it",
        )
    if not any(m.holds(section.address, len(section.data)) for m in chip.setup.platform.storage):
        cause = f"lies at {section.address:#010x}, which is in no memory, so it cannot be filled in"
        raise InputError(f"{image.name}: resource table: {cause}")
    return read_resource_table(section, image.name)
