"""What the vision and audio units share: they read their sources whole, then land one result."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.block import Placement, Soc
from ringcheck_models.data_mover.reach import Reach
from ringcheck_models.engine import Engine, EngineSettings, JobError
from ringcheck_models.footprint import Footprint, FootprintRows
from ringcheck_models.job_run import JobWork
from ringcheck_models.settings import check_range
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.jobs import AddressSpace, UnitJob


@frozen
class MediaUnitSettings(EngineSettings):
    memory: str = "tensor"
    iommu: str = "iommu"
    bytes_per_cycle: int = 8
    multiplies_per_cycle: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("bytes_per_cycle", self.bytes_per_cycle, 1)
        check_range("multiplies_per_cycle", self.multiplies_per_cycle, 1)


class UnitPlan(NamedTuple):
    operands: dict[str, tuple[int, str]]
    """For each handle field in order, the count of its elements and their NumPy type."""
    multiplies: int


class MediaUnit(Engine[UnitJob]):
    settings_type = MediaUnitSettings
    reset_bit: ClassVar[int]
    """Its mask in ENGINE_RESET."""

    def __init__(self, soc: Soc, placement: Placement, settings: MediaUnitSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings

    @abstractmethod
    def plan(self, command: Any) -> UnitPlan:
        """Check the fields. Raises JobError."""

    @abstractmethod
    def compute(self, command: Any, *sources: NDArray[Any]) -> NDArray[Any]: ...

    def connect(self) -> None:
        super().connect()
        memories = (self._settings.memory,)
        self._reach = Reach(self.soc, memories, memories, self._settings.iommu)

    def prepare(self, job: UnitJob) -> JobWork:
        command, settings = job.command, self._settings
        if command.reserved0:
            raise JobError("a reserved field is not zero")
        plan, places, sources = self.plan(command), [], []
        for name, (count, element) in plan.operands.items():
            address, item_bytes = getattr(command, f"{name}_offset"), np.dtype(element).itemsize
            place = _Place(getattr(command, name), job.context_id, address, count * item_bytes)
            if not 0 < place.length_bytes <= MAX_TRANSFER_BYTES:
                raise JobError(f"the {name} is {place.length_bytes:,} bytes long")
            memory, start = self._reach.find(*place, name == "destination")
            places.append((place, memory.name))
            if name != "destination":
                sources.append(memory.view(start, place.length_bytes).view(element))
        result = self.compute(command, *sources).astype(plan.operands["destination"][1])
        moved_bytes = sum(place.length_bytes for place, _ in places)
        cycles = 1 + max(
            moved_bytes // settings.bytes_per_cycle,
            plan.multiplies // settings.multiplies_per_cycle,
        )
        return _UnitResult(self._reach, places, result.tobytes(), cycles)


def find_units(soc: Soc) -> list[MediaUnit]:
    """By their type, since a chip need have none."""
    units = [block for block in soc.blocks.values() if isinstance(block, MediaUnit)]
    if len({unit.reset_bit for unit in units}) < len(units):
        raise ValueError("the chip may have only one vision unit and one audio unit")
    return units


class _Place(NamedTuple):
    space: int
    context_id: int
    address: int
    length_bytes: int

    def on_the_bus(self) -> tuple[FootprintRows, ...]:
        return (FootprintRows(self.address, self.length_bytes),) * (self.space == AddressSpace.BUS)


class _UnitResult(NamedTuple):
    reach: Reach
    places: list[tuple[_Place, str]]
    """Each with its memory's name. The last is written."""
    data: bytes
    cycles: int

    def bytes_after(self, cycles: int) -> int:
        return len(self.data) * cycles // self.cycles

    def land(self, start: int, end: int) -> None:
        # The IOMMU's mappings may have changed since the start.
        memory, address = self.reach.find(*self.places[-1][0], True)
        memory.write(address + start, self.data[start:end])

    def footprint(self, cycles: int) -> Footprint:
        *reads, write = (place.on_the_bus() for place, _ in self.places)
        return Footprint(cycles, sum(reads, ()), write)

    def add_to(self, tally: dict[str, int], written_bytes: int) -> None:
        for place, name in self.places[:-1]:
            tally[name + "_read_bytes"] += place.length_bytes
        tally[self.places[-1][1] + "_written_bytes"] += written_bytes
