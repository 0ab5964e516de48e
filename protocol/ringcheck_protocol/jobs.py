"""Engine programming: the job records that firmware hands to the data mover and compute cores."""

from collections.abc import Iterator
from enum import IntEnum, IntFlag
from typing import Any

from ringcheck_protocol.commands import Picture, Precision, Resample
from ringcheck_protocol.record import I8, I16, I32, I64, U8, U16, U32, Record, reserved, wire


class EngineState(IntEnum):
    IDLE = 0
    BUSY = 1
    DONE = 2
    ERROR = 3
    ABORTED = 4


class DmaOperation(IntEnum):
    COPY = 1
    FILL = 2
    DECODE = 3
    DECRYPT = 4


class BlockMode(IntFlag):
    """The first byte of a stream's block. Its low four bits hold the width."""

    SPARSE = 1 << 4
    UNARY = 1 << 5


class AddressSpace(IntEnum):
    BUS = 0
    IOMMU = 1


class ComputeOperation(IntEnum):
    CONVOLVE = 1
    DEPTHWISE = 2
    MATRIX = 3
    AVERAGE = 4
    SOFTMAX = 5
    MAXIMUM = 6
    ADD = 7
    MEAN = 8
    PAD = 9
    CONCATENATE = 10
    MOVE = 11
    RESCALE = 12
    MULTIPLY = 13
    RECTIFY = 14
    LOOKUP = 15


class JobTag(Record):
    """The start of every job: whom it serves."""

    spec_name = "Job"

    context_id: int = wire(U8, "The command's context; zero for the firmware's own work.")
    queue: int = wire(U8, "The command's queue index.")
    sequence: int = wire(U16, "The command's sequence number.")
    correlation_id: int = wire(U32, "From the command's descriptor.")

    @property
    def title(self) -> str:
        """What it does, in the specification's word."""
        field = self.fields["operation"]
        names = {each.value: each.name for each in field.names or ()}
        return names.get(number := getattr(self, field.name), f"{number:#x}")

    def spans(self) -> tuple[list[range], list[range]]:
        """The addresses that a transfer reads and writes, from the lowest to the highest."""
        return [], []

    def bus_reads(self) -> Iterator[range]:
        """Bus addresses in `spans` of which every byte is read. It may read others too."""
        return iter(())


class DmaJob(JobTag):
    operation: int = wire(U8, "What to do.", names=DmaOperation)
    source_space: int = wire(U8, "How to read `source_address`.", names=AddressSpace)
    destination_space: int = wire(U8, "How to read `destination_address`.", names=AddressSpace)
    reserved0: int = reserved(U8)
    source_address: int = wire(U32, "Of the first row. A fill ignores the source fields.")
    source_row_stride: int = wire(I32, "Bytes from one row to the next.")
    source_plane_stride: int = wire(I32, "Bytes from one plane to the next.")
    destination_address: int = wire(U32, "Of the first row.")
    destination_row_stride: int = wire(I32, "Bytes from one row to the next.")
    destination_plane_stride: int = wire(I32, "Bytes from one plane to the next.")
    row_bytes: int = wire(U32, "The length of each row.")
    rows: int = wire(U16, "Rows in each plane.", default=1)
    planes: int = wire(U16, "The number of planes.", default=1)
    pattern: int = wire(U32, "What a fill writes. A copy ignores it.")
    encoded_bytes: int = wire(U32, "The source's length for DECODE and DECRYPT; otherwise zero.")
    key_slot: int = wire(U32, "For DECRYPT; otherwise zero.")
    reserved3: int = reserved(U32)
    reserved4: int = reserved(U32)

    def spans(self) -> tuple[list[range], list[range]]:
        def span(address: int, row_stride: int, plane_stride: int) -> list[range]:
            reaches = ((self.rows - 1) * row_stride, (self.planes - 1) * plane_stride)
            low, high = (address + sum(pick(each, 0) for each in reaches) for pick in (min, max))
            return [range(low, high + self.row_bytes)] * all(
                (self.row_bytes, self.rows, self.planes)
            )

        reads = span(self.source_address, self.source_row_stride, self.source_plane_stride)
        strides = self.destination_row_stride, self.destination_plane_stride
        if self.operation in (DmaOperation.DECODE, DmaOperation.DECRYPT):
            stream = range(self.source_address, self.source_address + self.encoded_bytes)
            return [stream], span(self.destination_address, *strides)
        is_copy = self.operation == DmaOperation.COPY
        return reads * is_copy, span(self.destination_address, *strides)

    def bus_reads(self) -> Iterator[range]:
        if self.source_space == AddressSpace.BUS and not self.encoded_bytes and self.spans()[0]:
            for plane in range(self.planes):
                first = self.source_address + plane * self.source_plane_stride
                for row in range(self.rows):
                    start = first + row * self.source_row_stride
                    yield range(start, start + self.row_bytes)


class ComputeJob(JobTag):
    operation: int = wire(U8, "What to do.", names=ComputeOperation)
    precision: int = wire(U8, "Of the activations.", names=Precision)
    last_group_lanes: int = wire(U8, "Output channels in the last group: 1 to `CORE_LANES`.")
    reserved0: int = reserved(U8)
    input_address: int = wire(U32, "A bus address in tensor TCM, as are the next three.")
    output_address: int = wire(U32, "Of the result.")
    weights_address: int = wire(U32, "Of the weights, a table or a second input.")
    scales_address: int = wire(U32, "Of the `ChannelScale` records.")
    input_height: int = wire(U16, "Rows of the input.")
    input_width: int = wire(U16, "Columns of the input.")
    input_channels: int = wire(U16, "Channels of the input.")
    output_height: int = wire(U16, "Rows of the output.")
    output_width: int = wire(U16, "Columns of the output.")
    channel_groups: int = wire(U16, "Groups of `CORE_LANES` output channels, the last included.")
    kernel_height: int = wire(U8, "As in the command, as are all that follow.")
    kernel_width: int = wire(U8, "")
    stride_height: int = wire(U8, "")
    stride_width: int = wire(U8, "")
    dilation_height: int = wire(U8, "")
    dilation_width: int = wire(U8, "")
    pad_top: int = wire(U8, "")
    pad_left: int = wire(U8, "")
    input_zero_point: int = wire(I16, "")
    output_zero_point: int = wire(I16, "")
    output_min: int = wire(I16, "")
    output_max: int = wire(I16, "")
    addend_zero_point: int = wire(I16, "")
    rows_before: int = wire(U16, "")
    columns_before: int = wire(U16, "")
    channels_before: int = wire(U16, "")


class UnitJob(JobTag):
    """For the vision or the audio unit. A subclass has the field `payload`."""

    @property
    def command(self) -> Any:
        return vars(self)["payload"]

    @property
    def title(self) -> str:
        return str(self.command.opcode.name)


_PAYLOAD = "The command's, with an `AddressSpace` for each handle and an address for each offset."


class VisionJob(UnitJob):
    payload: Picture = wire(Picture, _PAYLOAD)


class AudioJob(UnitJob):
    payload: Resample = wire(Resample, _PAYLOAD)


class ChannelScale(Record):
    bias: int = wire(I64, "Added before scaling. Only its low 32 bits count, or 48 in `wide`.")
    multiplier: int = wire(I32, "The scale's fraction, times 2 to the 31st.")
    shift: int = wire(I8, "The scale's power of two.")
    unused0: int = wire(U8, "Ignored.")
    unused1: int = wire(U16, "Ignored.")
