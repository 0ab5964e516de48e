"""One channel: checks a job, and finds the memory behind each of its sides."""

from __future__ import annotations

from ringcheck_models.block import Placement, Soc
from ringcheck_models.data_mover.decoder import Decoding
from ringcheck_models.data_mover.footprint import transfer_footprint
from ringcheck_models.data_mover.reach import Reach
from ringcheck_models.data_mover.rows import Layout, Shape, copy_rows, fill_rows
from ringcheck_models.engine import Engine, EngineSettings, JobError
from ringcheck_models.footprint import Footprint
from ringcheck_models.job_run import JobWork
from ringcheck_models.key_store.model import find_key_store
from ringcheck_models.settings import check_range
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.jobs import AddressSpace, DmaJob, DmaOperation

_COPY, _FILL = DmaOperation.COPY, DmaOperation.FILL
_DECRYPT = DmaOperation.DECRYPT
_DECODINGS = (DmaOperation.DECODE, _DECRYPT)
_IOMMU = AddressSpace.IOMMU


@frozen
class DataMoverSettings(EngineSettings):
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    iommu: str | None = None
    bytes_per_cycle: int = 8
    row_cycles: int = 4
    decodes: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("bytes_per_cycle", self.bytes_per_cycle, 1)
        check_range("row_cycles", self.row_cycles, 0)


class DataMover(Engine[DmaJob]):
    settings_type = DataMoverSettings
    job_type = DmaJob

    def __init__(self, soc: Soc, placement: Placement, settings: DataMoverSettings) -> None:
        super().__init__(soc, placement, settings)
        self.settings = settings

    def connect(self) -> None:
        super().connect()
        soc, settings = self.soc, self.settings
        self._reach = Reach(soc, settings.reads, settings.writes, settings.iommu)
        self._key_store = find_key_store(soc)

    def prepare(self, job: DmaJob) -> JobWork:
        is_transfer = job.operation == _COPY or job.operation == _FILL
        if not is_transfer and not (job.operation in _DECODINGS and self.settings.decodes):
            raise JobError(f"operation {job.operation} is unknown")
        if job.reserved0 or job.reserved3 or job.reserved4:
            raise JobError("a reserved field is not zero")
        if (job.encoded_bytes and is_transfer) or (job.key_slot and job.operation != _DECRYPT):
            raise JobError("a field that is reserved in this operation is not zero")
        total_bytes = job.planes * job.rows * job.row_bytes
        if not 0 < total_bytes <= MAX_TRANSFER_BYTES:
            raise JobError(f"it moves {total_bytes:,} bytes, not from 1 to {MAX_TRANSFER_BYTES:,}")
        return _Transfer(self, job) if is_transfer else self._decoding(job)

    def _decoding(self, job: DmaJob) -> Decoding:
        key, settings = None, self.settings
        if job.operation == _DECRYPT:
            key = self._key_store.key_in(job.key_slot) if self._key_store else None
            if key is None:
                raise JobError(f"key slot {job.key_slot} is empty")
        beats = -(-max(job.row_bytes, job.encoded_bytes) // settings.bytes_per_cycle)
        return Decoding(job, self._reach, key, settings.row_cycles + beats)

    def locate(self, job: DmaJob, writing: bool) -> Layout:
        """Where one side of a job lies now. Raises JobError if any of it is out of reach."""
        if writing:
            space, address = job.destination_space, job.destination_address
            row_stride, plane_stride = job.destination_row_stride, job.destination_plane_stride
        else:
            space, address = job.source_space, job.source_address
            row_stride, plane_stride = job.source_row_stride, job.source_plane_stride
        low, span_bytes = address, job.row_bytes
        if job.rows > 1 or job.planes > 1:
            for reach in ((job.rows - 1) * row_stride, (job.planes - 1) * plane_stride):
                low += min(reach, 0)
                span_bytes += abs(reach)
        memory, found = self._reach.find(space, job.context_id, low, span_bytes, writing)
        return memory, found + address - low, row_stride, plane_stride


class _Transfer:
    __slots__ = ("_channel", "_cycles_per_row", "_destination", "_job", "_source", "cycles")

    def __init__(self, channel: DataMover, job: DmaJob) -> None:
        self._source = channel.locate(job, False) if job.operation == _COPY else None
        self._destination = channel.locate(job, True)
        settings = channel.settings
        self._channel = channel
        self._job = job
        self._cycles_per_row = settings.row_cycles - (-job.row_bytes // settings.bytes_per_cycle)
        self.cycles = job.planes * job.rows * self._cycles_per_row

    def bytes_after(self, cycles: int) -> int:
        settings = self._channel.settings
        whole_rows, into_row = divmod(cycles, self._cycles_per_row)
        beats = into_row - settings.row_cycles
        partial_bytes = beats * settings.bytes_per_cycle if beats > 0 else 0
        return whole_rows * self._job.row_bytes + partial_bytes

    def footprint(self, cycles: int) -> Footprint:
        return transfer_footprint(self._job, cycles)

    def add_to(self, tally: dict[str, int], written_bytes: int) -> None:
        if self._source is not None:
            tally[self._source[0].name + "_read_bytes"] += written_bytes
        tally[self._destination[0].name + "_written_bytes"] += written_bytes

    def land(self, start: int, end: int) -> None:
        channel, job = self._channel, self._job
        shape: Shape = (job.planes, job.rows, job.row_bytes)
        source, destination = self._source, self._destination
        # The IOMMU's mappings may have changed since the start.
        if source is not None and job.source_space == _IOMMU:
            source = channel.locate(job, False)
        if job.destination_space == _IOMMU:
            destination = channel.locate(job, True)
        if source is None:
            fill_rows(job.pattern, destination, shape, start, end)
        else:
            copy_rows(source, destination, shape, start, end)
