"""What an engine is asked to do, in one form for commands and for job records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from ringcheck.targets.npu.engine_kinds import KIND_OF_JOB
from ringcheck.targets.npu.reference.layer import LayerSpec
from ringcheck.targets.npu.reference.operation import OperandSpan, Operation
from ringcheck.targets.npu.reference.operations import BY_JOB_OPERATION
from ringcheck.targets.npu.reference.rows import Rows, dense, strided
from ringcheck.targets.npu.reference.units import UnitCommand, unit_operands
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import CORE_LANES
from ringcheck_protocol.jobs import AddressSpace, ComputeJob, DmaJob, DmaOperation, JobTag, UnitJob

BUS, IOMMU = AddressSpace.BUS, AddressSpace.IOMMU

_ADDRESS_FIELDS = {f"{name}_offset": f"{name}_address" for name in ("input", "output", "scales")}
"""A job holds any other operand in `weights_address`."""


class Operand(NamedTuple):
    space: int
    """An `AddressSpace`."""
    rows: Rows

    def __str__(self) -> str:
        return f"{self.rows}{' through the IOMMU' if self.space else ''}"


class Work(NamedTuple):
    opcode: Opcode
    destination: Operand
    sources: tuple[Operand, ...] = ()
    """For compute: the input, then the weights, table or second input, then the scales."""
    pattern: int = 0
    layer: LayerSpec | None = None
    unit: UnitCommand | None = None
    """For the vision or audio unit: the command, with zero for its handles and offsets."""

    def spans(self) -> Iterator[tuple[range, bool, int]]:
        """Each operand's addresses, whether they are written, and their address space."""
        for number, (space, rows) in enumerate((*self.sources, self.destination)):
            yield range(rows.low, rows.high), number == len(self.sources), space

    def __str__(self) -> str:
        sources = f" from {', '.join(map(str, self.sources))}" if self.sources else ""
        pattern = f" with {self.pattern:#010x}" if self.opcode == Opcode.FILL else ""
        return f"{self.opcode.name}{sources} to {self.destination}{pattern}"


# A network's jobs come again with each inference, and differ only in whose they are.
_REMEMBERED_JOBS = 1024
_WORK_FIELDS = {
    kind: attrgetter(*(name for name in kind.fields if name not in JobTag.fields))
    for kind in KIND_OF_JOB
}
_recent_work: dict[tuple[int, ...], Work | None] = {}


def compute_work(
    operation: Operation,
    layer: LayerSpec,
    spans: Sequence[OperandSpan],
    address_of: Callable[[str], int],
) -> Work:
    """`address_of` gives an operand's bus address, from the name of its field in the command."""
    output, *sources = [Operand(BUS, dense(address_of(name), size)) for name, size, _ in spans]
    return Work(operation.command.opcode, output, tuple(sources), 0, layer)


def unit_work(command: UnitCommand, operands: Sequence[Operand]) -> Work:
    places = [each for name in command.handle_fields for each in (name, f"{name}_offset")]
    unit = command.replace(**dict.fromkeys(places, 0))
    return Work(command.opcode, operands[-1], tuple(operands[:-1]), unit=unit)


def work_of_job(job: JobTag) -> Work | None:
    """None if the operation is unknown."""
    key = _WORK_FIELDS[type(job)](job)
    if (work := _recent_work.get(key)) is None:
        if len(_recent_work) == _REMEMBERED_JOBS:
            _recent_work.clear()
        if isinstance(job, DmaJob):
            work = _transfer_of_job(job)
        elif isinstance(job, ComputeJob):
            work = _compute_of_job(job)
        elif isinstance(job, UnitJob):
            work = work_of_payload(job.command)
        _recent_work[key] = work
    return work


def _transfer_of_job(job: DmaJob) -> Work | None:
    shape = (job.row_bytes, job.rows, job.planes)
    written = strided(
        job.destination_address, job.destination_row_stride, job.destination_plane_stride, *shape
    )
    destination = Operand(job.destination_space, written)
    if job.operation == DmaOperation.FILL:
        return Work(Opcode.FILL, destination, (), job.pattern)
    if job.operation == DmaOperation.COPY:
        read = strided(job.source_address, job.source_row_stride, job.source_plane_stride, *shape)
        return Work(Opcode.COPY, destination, (Operand(job.source_space, read),))
    if job.operation in (DmaOperation.DECODE, DmaOperation.DECRYPT):
        stream = Operand(job.source_space, dense(job.source_address, job.encoded_bytes))
        return Work(Opcode[job.title], destination, (stream,))
    return None


def work_of_payload(payload: UnitCommand) -> Work:
    """As in a job: it has an address space for each handle, and an address for each offset."""
    fields = vars(payload)
    operands = [
        Operand(fields[name], dense(fields[span.offset_field], span.size_bytes))
        for name, span in unit_operands(payload).items()
    ]
    return unit_work(payload, operands)


def _compute_of_job(job: ComputeJob) -> Work | None:
    operation = BY_JOB_OPERATION.get(job.operation)
    if operation is None:
        return None
    channels = (job.channel_groups - 1) * CORE_LANES + job.last_group_lanes
    fields = {**vars(job), "output_channels": channels}
    layer = operation.layer_of_job(fields)
    return compute_work(
        operation,
        layer,
        operation.spans(layer),
        lambda name: fields[_ADDRESS_FIELDS.get(name, "weights_address")],
    )
