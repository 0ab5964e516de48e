"""Commands, as they stand in a descriptor and in a command buffer."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum, IntFlag
from typing import ClassVar

from ringcheck_protocol.constants import MAX_BINDINGS, Feature
from ringcheck_protocol.record import I16, I32, U8, U16, U32, Record, reserved, wire


class Opcode(IntEnum):
    """Zero is no opcode, so that cleared memory is never a command."""

    NOP = 0x01
    COPY = 0x02
    FILL = 0x03
    BARRIER = 0x04
    DECODE = 0x05
    DECRYPT = 0x06
    TOKEN_WAIT = 0x10
    TOKEN_SIGNAL = 0x11
    READ_COUNTER = 0x12
    CANCEL = 0x13
    CALL = 0x20
    LOOP = 0x21
    CONV_2D = 0x40
    DEPTHWISE_CONV_2D = 0x41
    FULLY_CONNECTED = 0x42
    AVERAGE_POOL_2D = 0x43
    SOFTMAX = 0x44
    MAX_POOL_2D = 0x45
    ADD = 0x46
    MEAN = 0x47
    PAD = 0x48
    CONCATENATION = 0x49
    RESHAPE = 0x4A
    RELU = 0x4B
    MUL = 0x4C
    PRELU = 0x4D
    LOOKUP = 0x4E
    PICTURE = 0x60
    RESAMPLE = 0x61


class CommandFlag(IntFlag):
    ASYNC = 1 << 0
    STEPPED = 1 << 1


class Precision(IntEnum):
    INT8 = 0
    INT16 = 1
    INT16_BIAS32 = 2


class Counter(IntEnum):
    TIME = 0
    QUEUE_COMMANDS = 1
    CONTEXT_DMA_JOBS = 2
    CONTEXT_COMPUTE_JOBS = 3


class PixelFormat(IntEnum):
    RGB = 0
    BGR = 1
    GRAY = 2
    NV12 = 3


class PictureOption(IntFlag):
    PLANAR = 1 << 0
    SIGNED = 1 << 1
    ANTIALIAS = 1 << 2


class CommandHeader(Record):
    opcode: int = wire(U8, "What to do.", names=Opcode)
    flags: int = wire(U8, "Zero in a descriptor.", names=CommandFlag)
    length_bytes: int = wire(U16, "The size of this header and the payload after it.")


class NpuCommand(Record):
    """The payload of a command."""

    opcode: ClassVar[Opcode]
    feature: ClassVar[Feature] = Feature(0)
    """All of these must be granted."""

    def encode(self, flags: int = 0) -> bytes:
        """The header and payload: one record of a command buffer."""
        length_bytes = CommandHeader.size_bytes + self.size_bytes
        header = CommandHeader(opcode=self.opcode, flags=flags, length_bytes=length_bytes)
        return header.pack() + self.pack()


class Nop(NpuCommand):
    opcode = Opcode.NOP


class Barrier(NpuCommand):
    opcode = Opcode.BARRIER


class Copy(NpuCommand):
    opcode = Opcode.COPY
    source: int = wire(U32, "A buffer, a binding or `TENSOR_HANDLE`.", handle=True)
    source_offset: int = wire(U32, "Of the first row's first byte.")
    source_row_stride: int = wire(I32, "Bytes from one row to the next.")
    source_plane_stride: int = wire(I32, "Bytes from one plane to the next.")
    destination: int = wire(U32, "A buffer, a binding or `TENSOR_HANDLE`.", handle=True)
    destination_offset: int = wire(U32, "Of the first row's first byte.")
    destination_row_stride: int = wire(I32, "Bytes from one row to the next.")
    destination_plane_stride: int = wire(I32, "Bytes from one plane to the next.")
    row_bytes: int = wire(U32, "The length of each row.")
    rows: int = wire(U16, "Rows in each plane.", default=1)
    planes: int = wire(U16, "The number of planes.", default=1)


class Fill(NpuCommand):
    opcode = Opcode.FILL
    destination: int = wire(U32, "A buffer, a binding or `TENSOR_HANDLE`.", handle=True)
    destination_offset: int = wire(U32, "Of the first row's first byte.")
    destination_row_stride: int = wire(I32, "Bytes from one row to the next.")
    destination_plane_stride: int = wire(I32, "Bytes from one plane to the next.")
    row_bytes: int = wire(U32, "The length of each row.")
    rows: int = wire(U16, "Rows in each plane.", default=1)
    planes: int = wire(U16, "The number of planes.", default=1)
    pattern: int = wire(U32, "Byte i of each row becomes byte i mod 4 of this.")


class Decode(NpuCommand):
    opcode = Opcode.DECODE
    feature = Feature.COMPRESSION
    source: int = wire(U32, "A buffer or a binding.", handle=True)
    source_offset: int = wire(U32, "Of the stream.")
    encoded_bytes: int = wire(U32, "The stream's length, with its nonce if it has one.")
    destination_offset: int = wire(U32, "In the context's share of tensor TCM.")
    decoded_bytes: int = wire(U32, "The length of the result.")


class Decrypt(Decode):
    opcode = Opcode.DECRYPT
    feature = Feature.COMPRESSION | Feature.ENCRYPTION


class TokenCommand(NpuCommand):
    feature = Feature.TOKENS
    token: int = wire(U32, "A token of the queue's context.", handle=True)
    value: int = wire(U32, "A point on its timeline.")


class TokenWait(TokenCommand):
    opcode = Opcode.TOKEN_WAIT


class TokenSignal(TokenCommand):
    opcode = Opcode.TOKEN_SIGNAL


class ReadCounter(NpuCommand):
    opcode = Opcode.READ_COUNTER
    feature = Feature.COUNTERS
    counter: int = wire(U32, "Which counter to return in the completion.", names=Counter)


class Cancel(NpuCommand):
    opcode = Opcode.CANCEL
    feature = Feature.CANCEL
    queue: int = wire(U32, "A queue of the same context.", handle=True)
    queue_generation: int = wire(U16, "That queue's generation.")
    sequence: int = wire(U16, "The command to cancel.")


class Call(NpuCommand):
    opcode = Opcode.CALL
    feature = Feature.COMMAND_BUFFERS
    buffer: int = wire(U32, "A buffer or a binding, with the EXECUTE permission.", handle=True)
    offset: int = wire(U32, "Of the first record.")
    body_bytes: int = wire(U32, "The length of all the records.")
    binding_count: int = wire(U32, "How many of `bindings` are used.")
    bindings: tuple[int, ...] = wire(
        U32, "Buffers or bindings; unused ones are zero.", count=MAX_BINDINGS, handle=True
    )


class Loop(NpuCommand):
    opcode = Opcode.LOOP
    feature = Feature.COMMAND_BUFFERS
    iterations: int = wire(U32, "How many times the body runs.", default=1)
    body_bytes: int = wire(U32, "The length of the records that follow and form the body.")
    source_step: int = wire(I32, "Added to a STEPPED source offset on each iteration.")
    destination_step: int = wire(I32, "Added to a STEPPED destination offset on each iteration.")


class WindowCommand(NpuCommand):
    feature = Feature.COMPUTE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as are the next three.")
    output_offset: int = wire(U32, "Of the result.")
    weights_offset: int = wire(U32, "Zero for a pool.")
    scales_offset: int = wire(U32, "Of a `ChannelScale` for each output channel; zero for a pool.")
    input_height: int = wire(U16, "Rows of the input.")
    input_width: int = wire(U16, "Columns of the input.")
    input_channels: int = wire(U16, "Channels of the input.")
    output_height: int = wire(U16, "Rows of the output.")
    output_width: int = wire(U16, "Columns of the output.")
    output_channels: int = wire(U16, "Channels of the output.")
    kernel_height: int = wire(U8, "Rows of the window.", default=1)
    kernel_width: int = wire(U8, "Columns of the window.", default=1)
    stride_height: int = wire(U8, "Input rows between windows.", default=1)
    stride_width: int = wire(U8, "Input columns between windows.", default=1)
    dilation_height: int = wire(U8, "Input rows between the window's rows.", default=1)
    dilation_width: int = wire(U8, "Input columns between the window's columns.", default=1)
    pad_top: int = wire(U8, "Rows above the input at which the first window starts.")
    pad_left: int = wire(U8, "Columns left of the input at which the first window starts.")
    input_zero_point: int = wire(I16, "Zero for a pool.")
    output_zero_point: int = wire(I16, "Zero for a pool.")
    output_min: int = wire(I16, "The lowest result.", default=-128)
    output_max: int = wire(I16, "The highest result.", default=127)
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)
    reserved1: int = reserved(U16)


class Conv2d(WindowCommand):
    opcode = Opcode.CONV_2D


class DepthwiseConv2d(WindowCommand):
    opcode = Opcode.DEPTHWISE_CONV_2D


class AveragePool2d(WindowCommand):
    opcode = Opcode.AVERAGE_POOL_2D


class MaxPool2d(WindowCommand):
    opcode = Opcode.MAX_POOL_2D


class FullyConnected(NpuCommand):
    opcode = Opcode.FULLY_CONNECTED
    feature = Feature.COMPUTE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as are the next three.")
    output_offset: int = wire(U32, "Of the result.")
    weights_offset: int = wire(U32, "Of the weights.")
    scales_offset: int = wire(U32, "Of a `ChannelScale` for each output channel.")
    rows: int = wire(U16, "Independent input vectors.", default=1)
    input_channels: int = wire(U16, "Elements of each input vector.")
    output_channels: int = wire(U16, "Elements of each output vector.")
    input_zero_point: int = wire(I16, "Subtracted from each input.")
    output_zero_point: int = wire(I16, "Added to each result.")
    output_min: int = wire(I16, "The lowest result.", default=-128)
    output_max: int = wire(I16, "The highest result.", default=127)
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)


class Softmax(NpuCommand):
    opcode = Opcode.SOFTMAX
    feature = Feature.COMPUTE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as are the next two.")
    output_offset: int = wire(U32, "Of the result.")
    table_offset: int = wire(U32, "Of 256 32-bit exponentials.")
    rows: int = wire(U16, "Independent input vectors.", default=1)
    channels: int = wire(U16, "Elements of each vector.")
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)
    reserved1: int = reserved(U16)


class Add(NpuCommand):
    opcode = Opcode.ADD
    feature = Feature.COMPUTE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as are the next three.")
    output_offset: int = wire(U32, "Of the result.")
    addend_offset: int = wire(U32, "Of the second input.")
    scales_offset: int = wire(U32, "Of the `ChannelScale` records.")
    height: int = wire(U16, "Rows of the input and the output.", default=1)
    width: int = wire(U16, "Their columns.", default=1)
    channels: int = wire(U16, "Their channels.")
    addend_height: int = wire(U16, "`height`, or 1 to broadcast.", default=1)
    addend_width: int = wire(U16, "`width`, or 1 to broadcast.", default=1)
    addend_channels: int = wire(U16, "`channels`, or 1 to broadcast.", default=1)
    input_zero_point: int = wire(I16, "Subtracted from each input.")
    addend_zero_point: int = wire(I16, "Subtracted from each element of the addend.")
    output_zero_point: int = wire(I16, "Added to each result.")
    output_min: int = wire(I16, "The lowest result.", default=-128)
    output_max: int = wire(I16, "The highest result.", default=127)
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)


class Mul(Add):
    """The addend's fields hold the second factor."""

    opcode = Opcode.MUL
    feature = Feature.COMPUTE | Feature.ELEMENTWISE


class Prelu(Add):
    """The addend's fields hold the slopes."""

    opcode = Opcode.PRELU
    feature = Feature.COMPUTE | Feature.ELEMENTWISE


class Mean(NpuCommand):
    opcode = Opcode.MEAN
    feature = Feature.COMPUTE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as are the next two.")
    output_offset: int = wire(U32, "Of the result.")
    scales_offset: int = wire(U32, "Of one `ChannelScale`, which also divides by `terms`.")
    rows: int = wire(U16, "The size of the axis before the one that is reduced.", default=1)
    terms: int = wire(U16, "The size of the axis that is reduced.", default=1)
    channels: int = wire(U16, "The size of the axis after it.")
    input_zero_point: int = wire(I16, "Subtracted from each input.")
    output_zero_point: int = wire(I16, "Added to each result.")
    output_min: int = wire(I16, "The lowest result.", default=-128)
    output_max: int = wire(I16, "The highest result.", default=127)
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)


class Pad(NpuCommand):
    opcode = Opcode.PAD
    feature = Feature.COMPUTE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as is the next.")
    output_offset: int = wire(U32, "Of the result.")
    input_height: int = wire(U16, "Rows of the input.")
    input_width: int = wire(U16, "Columns of the input.")
    input_channels: int = wire(U16, "Channels of the input.")
    output_height: int = wire(U16, "Rows of the output.")
    output_width: int = wire(U16, "Columns of the output.")
    output_channels: int = wire(U16, "Channels of the output.")
    rows_before: int = wire(U16, "Rows of padding above the input.")
    columns_before: int = wire(U16, "Columns of padding left of it.")
    channels_before: int = wire(U16, "Channels of padding before its first.")
    value: int = wire(I16, "Of each element of the padding.")
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)
    reserved1: int = reserved(U16)


class Concatenation(NpuCommand):
    opcode = Opcode.CONCATENATION
    feature = Feature.COMPUTE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as are the next two.")
    output_offset: int = wire(U32, "Of the result.")
    second_offset: int = wire(U32, "Of the second input.")
    rows: int = wire(U16, "Rows of both inputs and the output.", default=1)
    input_channels: int = wire(U16, "Elements of each row of the first input.")
    output_channels: int = wire(U16, "Elements of each output row; the second input has the rest.")
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)


class Reshape(NpuCommand):
    opcode = Opcode.RESHAPE
    feature = Feature.COMPUTE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as is the next.")
    output_offset: int = wire(U32, "Of the result.")
    rows: int = wire(U16, "Rows of the input and the output.", default=1)
    channels: int = wire(U16, "Elements of each row.")
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)
    reserved1: int = reserved(U16)


class Relu(NpuCommand):
    opcode = Opcode.RELU
    feature = Feature.COMPUTE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as are the next two.")
    output_offset: int = wire(U32, "Of the result.")
    scales_offset: int = wire(U32, "Of one `ChannelScale`.")
    rows: int = wire(U16, "Rows of the input and the output.", default=1)
    channels: int = wire(U16, "Elements of each row.")
    input_zero_point: int = wire(I16, "Subtracted from each input.")
    output_zero_point: int = wire(I16, "Added to each result.")
    output_min: int = wire(I16, "The lowest result.", default=-128)
    output_max: int = wire(I16, "The highest result.", default=127)
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)
    reserved1: int = reserved(U16)


class Lookup(NpuCommand):
    opcode = Opcode.LOOKUP
    feature = Feature.COMPUTE | Feature.ELEMENTWISE
    input_offset: int = wire(U32, "In the context's share of tensor TCM, as are the next two.")
    output_offset: int = wire(U32, "Of the result.")
    table_offset: int = wire(U32, "Of the 256 results, for the inputs from -128 up.")
    rows: int = wire(U16, "Rows of the input and the output.", default=1)
    channels: int = wire(U16, "Elements of each row.")
    precision: int = wire(U8, "Of the activations.", names=Precision)
    reserved0: int = reserved(U8)
    reserved1: int = reserved(U16)


class Picture(NpuCommand):
    opcode = Opcode.PICTURE
    feature = Feature.VISION
    source: int = wire(U32, "A buffer, a binding or `TENSOR_HANDLE`.", handle=True)
    source_offset: int = wire(U32, "Of the whole picture.")
    destination: int = wire(U32, "A buffer, a binding or `TENSOR_HANDLE`.", handle=True)
    destination_offset: int = wire(U32, "Of the result.")
    source_width: int = wire(U16, "Columns of the picture.")
    source_height: int = wire(U16, "Its rows.")
    crop_left: int = wire(U16, "The first column that is used.")
    crop_top: int = wire(U16, "The first row that is used.")
    crop_width: int = wire(U16, "How many columns are used.")
    crop_height: int = wire(U16, "How many rows are used.")
    output_width: int = wire(U16, "Columns of the result.")
    output_height: int = wire(U16, "Its rows.")
    gain0: int = wire(I16, "Of the result's first channel, in 4096ths.", default=4096)
    gain1: int = wire(I16, "Of its second.", default=4096)
    gain2: int = wire(I16, "Of its third.", default=4096)
    bias0: int = wire(I16, "Added to the first channel after its gain, in 16ths.")
    bias1: int = wire(I16, "To the second.")
    bias2: int = wire(I16, "To the third.")
    source_format: int = wire(U8, "Of the picture.", names=PixelFormat)
    output_format: int = wire(U8, "Of the result; not NV12.", names=PixelFormat)
    options: int = wire(U8, "The result's layout and type, and the filter.", names=PictureOption)
    reserved0: int = reserved(U8)


class Resample(NpuCommand):
    opcode = Opcode.RESAMPLE
    feature = Feature.AUDIO
    source: int = wire(U32, "A buffer, a binding or `TENSOR_HANDLE`.", handle=True)
    source_offset: int = wire(U32, "Of the 16-bit samples, with their channels interleaved.")
    filter: int = wire(U32, "A buffer, a binding or `TENSOR_HANDLE`.", handle=True)
    filter_offset: int = wire(U32, "Of the 32-bit taps, in which 2 to the 24th stands for 1.")
    destination: int = wire(U32, "A buffer, a binding or `TENSOR_HANDLE`.", handle=True)
    destination_offset: int = wire(U32, "Of the result, which has one channel.")
    source_frames: int = wire(U32, "Samples in each channel of the source.")
    output_frames: int = wire(U32, "Samples in the result.")
    up: int = wire(U16, "Multiplies the rate.", default=1)
    down: int = wire(U16, "Divides the rate.", default=1)
    taps: int = wire(U16, "The filter's length.", default=1)
    channels: int = wire(U8, "Channels of the source.", default=1)
    reserved0: int = reserved(U8)


COMMANDS: dict[int, type[NpuCommand]] = {
    command.opcode: command
    for command in (
        Nop,
        Copy,
        Fill,
        Barrier,
        Decode,
        Decrypt,
        TokenWait,
        TokenSignal,
        ReadCounter,
        Cancel,
        Call,
        Loop,
        Conv2d,
        DepthwiseConv2d,
        FullyConnected,
        AveragePool2d,
        Softmax,
        MaxPool2d,
        Add,
        Mean,
        Pad,
        Concatenation,
        Reshape,
        Relu,
        Mul,
        Prelu,
        Lookup,
        Picture,
        Resample,
    )
}


def encode_commands(commands: Iterable[NpuCommand]) -> bytes:
    """A command buffer that runs the commands one after another."""
    return b"".join(command.encode() for command in commands)
