"""What an engine is asked to do, in one form for commands and for job records."""

from __future__ import annotations

from operator import itemgetter
from typing import NamedTuple

from ringcheck.verify.reference.rows import Rows, dense, strided
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import CORE_LANES, SOFTMAX_TABLE_BYTES
from ringcheck_protocol.jobs import (
    AddressSpace,
    ChannelScale,
    ComputeJob,
    ComputeOperation,
    DmaJob,
    DmaOperation,
)

BUS, IOMMU = AddressSpace.BUS, AddressSpace.IOMMU


class Layer(NamedTuple):
    """A compute operation's shape. Fields that it does not use keep their defaults."""

    input_height: int
    input_width: int
    input_channels: int
    output_height: int
    output_width: int
    output_channels: int
    kernel_height: int = 1
    kernel_width: int = 1
    stride_height: int = 1
    stride_width: int = 1
    dilation_height: int = 1
    dilation_width: int = 1
    pad_top: int = 0
    pad_left: int = 0
    input_zero_point: int = 0
    output_zero_point: int = 0
    output_min: int = -128
    output_max: int = 127
    precision: int = 0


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
    """For compute: the input, then the weights or table, then the scales."""
    pattern: int = 0
    layer: Layer | None = None

    def __str__(self) -> str:
        sources = f" from {', '.join(map(str, self.sources))}" if self.sources else ""
        pattern = f" with {self.pattern:#010x}" if self.opcode == Opcode.FILL else ""
        return f"{self.opcode.name}{sources} to {self.destination}{pattern}"


_layer_fields = itemgetter(*Layer._fields)
_OPCODES: dict[int, Opcode] = {
    ComputeOperation.CONVOLVE: Opcode.CONV_2D,
    ComputeOperation.DEPTHWISE: Opcode.DEPTHWISE_CONV_2D,
    ComputeOperation.MATRIX: Opcode.FULLY_CONNECTED,
    ComputeOperation.AVERAGE: Opcode.AVERAGE_POOL_2D,
    ComputeOperation.SOFTMAX: Opcode.SOFTMAX,
}


def matrix_layer(rows: int, input_channels: int, output_channels: int, **more: int) -> Layer:
    """FULLY_CONNECTED and SOFTMAX, seen as an image one column wide."""
    return Layer(rows, 1, input_channels, rows, 1, output_channels, **more)


def layer_from(fields: dict[str, int]) -> Layer:
    """Window commands and job records give these fields the same names."""
    return Layer._make(_layer_fields(fields))


def weights_per_channel(opcode: Opcode, layer: Layer) -> int:
    """Also the multiplies for each element of the output."""
    taps = layer.kernel_height * layer.kernel_width
    mixes_channels = opcode in (Opcode.CONV_2D, Opcode.FULLY_CONNECTED)
    return taps * layer.input_channels if mixes_channels else taps


def compute_work(
    opcode: Opcode, layer: Layer, source: int, destination: int, weights: int, scales: int
) -> Work:
    """The last four are bus addresses."""
    channels = layer.output_channels
    sources = [dense(source, layer.input_height * layer.input_width * layer.input_channels)]
    if opcode == Opcode.SOFTMAX:
        sources.append(dense(weights, SOFTMAX_TABLE_BYTES))
    elif opcode != Opcode.AVERAGE_POOL_2D:
        sources.append(dense(weights, channels * weights_per_channel(opcode, layer)))
        sources.append(dense(scales, channels * ChannelScale.size_bytes))
    output = dense(destination, layer.output_height * layer.output_width * channels)
    operands = tuple([Operand(BUS, rows) for rows in sources])
    return Work(opcode, Operand(BUS, output), operands, 0, layer)


def work_of_job(job: DmaJob | ComputeJob) -> Work | None:
    """None if the operation is unknown."""
    return _transfer_of_job(job) if isinstance(job, DmaJob) else _compute_of_job(job)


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
    return None


def _compute_of_job(job: ComputeJob) -> Work | None:
    opcode = _OPCODES.get(job.operation)
    if opcode is None:
        return None
    channels = (job.channel_groups - 1) * CORE_LANES + job.last_group_lanes
    if opcode == Opcode.SOFTMAX:
        layer = matrix_layer(job.input_height, channels, channels, precision=job.precision)
    elif opcode == Opcode.FULLY_CONNECTED:
        arithmetic = {name: getattr(job, name) for name in ARITHMETIC_FIELDS}
        layer = matrix_layer(job.input_height, job.input_channels, channels, **arithmetic)
    else:
        layer = layer_from({**vars(job), "output_channels": channels})
        if opcode == Opcode.AVERAGE_POOL_2D:
            layer = layer._replace(input_zero_point=0, output_zero_point=0)
    addresses = (job.input_address, job.output_address, job.weights_address, job.scales_address)
    return compute_work(opcode, layer, *addresses)


ARITHMETIC_FIELDS = Layer._fields[Layer._fields.index("input_zero_point") :]
