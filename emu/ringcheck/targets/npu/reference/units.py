"""The commands of the vision and audio units: their rules, their operands and their results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.targets.npu.reference.fixed_point import Bytes
from ringcheck.targets.npu.reference.operation import OperandSpan
from ringcheck_protocol.commands import Picture, PictureOption, PixelFormat, Resample
from ringcheck_protocol.constants import MAX_MULTIPLIES, MAX_PICTURE_SIDE, MAX_TRANSFER_BYTES

UnitCommand = Picture | Resample

_OUTPUT_FORMATS = (PixelFormat.RGB, PixelFormat.BGR, PixelFormat.GRAY)
_STRIP_COLUMNS = 256
"""Resized together. All of a tall picture made wide would take hundreds of megabytes."""


def picture_bytes(width: int, height: int, pixel_format: int) -> int:
    if pixel_format == PixelFormat.NV12:
        return width * height * 3 // 2
    return width * height * (1 if pixel_format == PixelFormat.GRAY else 3)


def unit_operands(command: UnitCommand) -> dict[str, OperandSpan]:
    """By their handle fields, in order. The last is written."""
    if isinstance(command, Picture):
        source = picture_bytes(command.source_width, command.source_height, command.source_format)
        output = picture_bytes(command.output_width, command.output_height, command.output_format)
        sizes = [(source, 1), (output, 1)]
    else:
        source = 2 * command.source_frames * command.channels
        sizes = [(source, 2), (4 * command.taps, 4), (2 * command.output_frames, 2)]
    pairs = zip(command.handle_fields, sizes, strict=True)
    return {name: OperandSpan(f"{name}_offset", *size) for name, size in pairs}


def broken_unit_rule(command: UnitCommand) -> tuple[str, str] | None:
    """The fields at fault, and why."""
    if isinstance(command, Picture):
        width, height = command.source_width, command.source_height
        if command.source_format > max(PixelFormat) or command.output_format not in _OUTPUT_FORMATS:
            return "format", "a format is unknown, or is not one of a result"
        if command.options > sum(PictureOption):
            return "options", "an option is unknown"
        if max(width, height, command.output_width, command.output_height) > MAX_PICTURE_SIDE:
            return "sides", f"a side is longer than {MAX_PICTURE_SIDE:,} pixels"
        if not (
            command.crop_left < command.crop_left + command.crop_width <= width
            and command.crop_top < command.crop_top + command.crop_height <= height
        ):
            return "crop", "the crop is empty, or leaves the picture"
        if command.source_format == PixelFormat.NV12 and (width % 2 or height % 2):
            return "NV12", "a side of an NV12 picture is odd"
    elif 0 in (command.up, command.down):
        return "ratio", "up or down is 0"
    elif command.output_frames * -(-command.taps // command.up) > MAX_MULTIPLIES:
        return "multiplies", f"it needs more than {MAX_MULTIPLIES:,} multiplies"
    for name, span in unit_operands(command).items():
        if not 0 < span.size_bytes <= MAX_TRANSFER_BYTES:
            return "size", f"the {name} is empty, or over {MAX_TRANSFER_BYTES:,} bytes"
    return None


def unit_result(command: UnitCommand, sources: Sequence[Bytes]) -> Bytes:
    if isinstance(command, Resample):
        samples, taps = sources[0].view("<i2"), sources[1].view("<i4")
        frames = samples.reshape(-1, command.channels)
        return resampled(frames, taps, command.up, command.down, command.output_frames).view("u1")
    pixels = resized_pixels(command, sources[0]).astype(np.int64)
    fields = vars(command)
    for channel in range(pixels.shape[2]):
        gain, bias = fields[f"gain{channel}"], fields[f"bias{channel}"]
        pixels[..., channel] = (pixels[..., channel] * gain + bias * 256 + 2**11) >> 12
    limits = (-128, 127) if command.options & PictureOption.SIGNED else (0, 255)
    result = pixels.clip(*limits).astype(np.uint8)
    return (np.moveaxis(result, 2, 0) if command.options & PictureOption.PLANAR else result).ravel()


def resized_pixels(command: Picture, source: Bytes) -> Bytes:
    """By row, column and channel, before the gains. It has no limit on sizes."""
    rows = slice(command.crop_top, command.crop_top + command.crop_height)
    columns = slice(command.crop_left, command.crop_left + command.crop_width)
    channels = [plane[rows, columns] for plane in _planes(command, source)]
    if command.source_format == PixelFormat.NV12:
        y, u, v = (plane.astype(np.int32) for plane in channels)
        luma, u, v = 76309 * (y - 16).clip(0) + 2**15, u - 128, v - 128
        sums = (luma + 104597 * v, luma - 25675 * u - 53279 * v, luma + 132201 * u)
        channels = [(each >> 16).clip(0, 255).astype(np.uint8) for each in sums]
    if command.output_format == PixelFormat.GRAY:
        red, green, blue = (plane.astype(np.int32) for plane in channels)
        channels = [((19595 * red + 38470 * green + 7471 * blue + 2**15) >> 16).astype(np.uint8)]
    elif command.output_format == PixelFormat.BGR:
        channels.reverse()
    antialias = bool(command.options & PictureOption.ANTIALIAS)
    pixels, width, height = np.stack(channels, axis=2), command.output_width, command.output_height
    result = np.empty((height, width, len(channels)), np.uint8)
    for left in range(0, width, _STRIP_COLUMNS):
        strip = range(width)[left : left + _STRIP_COLUMNS]
        across = _resized(pixels, 1, width, strip, antialias)
        result[:, left : strip.stop] = _resized(across, 0, height, range(height), antialias)
    return result


def resampled(
    frames: NDArray[Any], taps: NDArray[Any], up: int, down: int, output_frames: int
) -> NDArray[Any]:
    """`frames` is by frame and channel. It has no limit on sizes."""
    channels = frames.shape[1]
    mono = (frames.astype(np.int64).sum(axis=1) + channels // 2) // channels
    result = np.zeros(output_frames, "<i2")
    for number in range(output_frames):
        centre = number * down + (len(taps) - 1) // 2
        first, last = max(-((len(taps) - 1 - centre) // up), 0), min(centre // up, len(mono) - 1)
        if first >= len(mono):
            break
        weights = taps[centre - last * up :: up][: max(last - first + 1, 0)]
        total = int(mono[first : last + 1][::-1] @ weights)
        result[number] = min(max((total + 2**23) >> 24, -32768), 32767)
    return result


def _planes(command: Picture, source: Bytes) -> list[Bytes]:
    """Red, green and blue, or else Y, U and V, each of the picture's size."""
    shape = command.source_height, command.source_width
    if command.source_format == PixelFormat.GRAY:
        return [source.reshape(shape)] * 3
    if command.source_format == PixelFormat.NV12:
        luma, pairs = np.split(source, [shape[0] * shape[1]])
        halves = (pairs[first::2].reshape(shape[0] // 2, -1) for first in (0, 1))
        return [luma.reshape(shape), *(each.repeat(2, 0).repeat(2, 1) for each in halves)]
    order = (0, 1, 2) if command.source_format == PixelFormat.RGB else (2, 1, 0)
    return [source[first::3].reshape(shape) for first in order]


def _resized(pixels: Bytes, axis: int, outputs: int, numbers: range, antialias: bool) -> Bytes:
    lines, inputs = np.moveaxis(pixels, axis, 2), pixels.shape[axis]
    support = max(inputs, outputs) if antialias else outputs
    places = (2 * np.arange(inputs) + 1) * outputs
    result = np.empty((*lines.shape[:2], len(numbers)), np.uint8)
    for place, number in enumerate(numbers):
        weights = 2 * support - abs(places - (2 * number + 1) * inputs)
        near = np.flatnonzero(weights > 0)
        used = slice(near[0], near[-1] + 1)
        total = int(weights[used].sum())
        result[..., place] = (lines[..., used] @ weights[used] + total // 2) // total
    return np.moveaxis(result, 2, axis)
