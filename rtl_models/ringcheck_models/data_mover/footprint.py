"""What a transfer's record says that it touches, whether the model or its twin runs it."""

from ringcheck_models.footprint import Footprint, FootprintRows
from ringcheck_protocol.jobs import AddressSpace, DmaJob, DmaOperation

_BUS, _COPY = int(AddressSpace.BUS), int(DmaOperation.COPY)


def transfer_footprint(job: DmaJob, cycles: int) -> Footprint:
    row_bytes, rows, planes = job.row_bytes, job.rows, job.planes
    reads: tuple[FootprintRows, ...] = ()
    writes: tuple[FootprintRows, ...] = ()
    is_copy = job.operation == _COPY
    if is_copy and job.source_space == _BUS:
        row_stride, plane_stride = job.source_row_stride, job.source_plane_stride
        reads = (
            FootprintRows(job.source_address, row_bytes, rows, row_stride, planes, plane_stride),
        )
    if job.destination_space == _BUS:
        row_stride, plane_stride = job.destination_row_stride, job.destination_plane_stride
        writes = (
            FootprintRows(
                job.destination_address, row_bytes, rows, row_stride, planes, plane_stride
            ),
        )
    mapped_sides = 1 + is_copy - len(reads) - len(writes)
    return Footprint(
        cycles, reads, writes, mapped_sides * planes * rows * row_bytes + job.encoded_bytes
    )
