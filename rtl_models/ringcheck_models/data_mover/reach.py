"""The memories that one channel reaches, whether it is the model or its twin."""

from __future__ import annotations

from ringcheck_models.block import Memory, Soc
from ringcheck_models.engine import JobError
from ringcheck_models.iommu.model import Iommu
from ringcheck_models.settings import find_memory, unknown_name
from ringcheck_protocol.jobs import AddressSpace

_BUS, _IOMMU = AddressSpace.BUS, AddressSpace.IOMMU


class Reach:
    def __init__(
        self, soc: Soc, reads: tuple[str, ...], writes: tuple[str, ...], iommu: str | None
    ) -> None:
        self._readable = tuple(find_memory(soc, "reads", name) for name in reads)
        self._writable = tuple(find_memory(soc, "writes", name) for name in writes)
        iommus = {name: block for name, block in soc.blocks.items() if isinstance(block, Iommu)}
        if iommu and iommu not in iommus:
            raise unknown_name("iommu", iommu, "IOMMU", iommus)
        self._iommu = iommus[iommu] if iommu else None

    def name_of(self, space: int, address: int) -> str:
        """The memory behind a side that `find` has accepted."""
        if space == _IOMMU and self._iommu is not None:
            return self._iommu.memory.name
        memories = self._readable + self._writable
        return next((each.name for each in memories if each.holds(address, 1)), "unknown")

    def find(
        self, space: int, context_id: int, low: int, span_bytes: int, writing: bool
    ) -> tuple[Memory, int]:
        """Where a span starts now. Raises JobError if any of it is out of reach."""
        if space == _BUS:
            for memory in self._writable if writing else self._readable:
                if memory.holds(low, span_bytes):
                    return memory, low
            problem = "is out of this channel's reach"
        elif space == _IOMMU and self._iommu is not None:
            translated = self._iommu.translate(context_id, low, span_bytes, writing)
            if translated is not None:
                return self._iommu.cache or self._iommu.memory, translated
            problem = f"is refused by the IOMMU for context {context_id}"
        else:
            problem = f"is in space {space}, which this channel lacks"
        side = "destination" if writing else "source"
        raise JobError(f"the {side} ({span_bytes:,} bytes at {low:#010x}) {problem}")
