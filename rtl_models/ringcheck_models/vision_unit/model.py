"""Crops a picture, converts its colours, resizes it, and makes a tensor of it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.engine import JobError
from ringcheck_models.media_unit import MediaUnit, UnitPlan
from ringcheck_protocol.commands import Picture, PictureOption, PixelFormat
from ringcheck_protocol.constants import MAX_PICTURE_SIDE
from ringcheck_protocol.jobs import VisionJob
from ringcheck_protocol.registers import ResetControllerRegisters

# In halves of a byte.
_PIXEL_SIZES = {PixelFormat.RGB: 6, PixelFormat.BGR: 6, PixelFormat.GRAY: 2, PixelFormat.NV12: 3}
_LUMA_GAIN = 76309
_CHROMA_GAINS = np.array([[0, -25675, 132201], [104597, -53279, 0]], np.int32)
_GRAY_WEIGHTS = np.array([[19595], [38470], [7471]], np.int32)
_STRIP_PIXELS = 1 << 19


class VisionUnit(MediaUnit):
    job_type = VisionJob
    reset_bit = ResetControllerRegisters.ENGINE_RESET_VISION

    def plan(self, command: Picture) -> UnitPlan:
        width, height = command.source_width, command.source_height
        if command.source_format > PixelFormat.NV12 or command.output_format >= PixelFormat.NV12:
            raise JobError("a format is unknown")
        if command.options & ~sum(PictureOption):
            raise JobError("an option is unknown")
        axes = (
            (width, command.crop_left, command.crop_width, command.output_width),
            (height, command.crop_top, command.crop_height, command.output_height),
        )
        for whole, start, used, output in axes:
            if not (0 < used <= whole - start and output) or max(whole, output) > MAX_PICTURE_SIDE:
                raise JobError("a size is 0 or too large, or the crop leaves the picture")
            if command.source_format == PixelFormat.NV12 and whole % 2:
                raise JobError("a side of an NV12 picture is odd")
        channels = 1 if command.output_format == PixelFormat.GRAY else 3
        source_bytes = width * height * _PIXEL_SIZES[PixelFormat(command.source_format)] // 2
        outputs = command.output_width * command.output_height * channels
        element = "i1" if command.options & PictureOption.SIGNED else "u1"
        inputs = command.crop_width * command.crop_height * channels
        operands = {"source": (source_bytes, "u1"), "destination": (outputs, element)}
        return UnitPlan(operands, 2 * inputs + 3 * outputs)

    def compute(self, command: Picture, *sources: NDArray[Any]) -> NDArray[Any]:
        pixels = _cropped_rgb(command, sources[0])
        if command.output_format == PixelFormat.GRAY:
            pixels = (pixels @ _GRAY_WEIGHTS + 0x8000 >> 16).astype(np.uint8)
        elif command.output_format == PixelFormat.BGR:
            pixels = pixels[..., ::-1]
        pixels = _resize(pixels, command)
        channels = pixels.shape[2]
        gains = np.array((command.gain0, command.gain1, command.gain2)[:channels], np.int32)
        biases = np.array((command.bias0, command.bias1, command.bias2)[:channels], np.int32)
        least = -128 if command.options & PictureOption.SIGNED else 0
        result: NDArray[Any] = np.clip(
            pixels * gains + (biases << 8) + 0x800 >> 12, least, least + 255
        )
        return np.moveaxis(result, 2, 0 if command.options & PictureOption.PLANAR else 2)


def _cropped_rgb(command: Picture, source: NDArray[np.uint8]) -> NDArray[Any]:
    width, height = command.source_width, command.source_height
    rows = np.arange(command.crop_height)[:, None] + command.crop_top
    columns = np.arange(command.crop_width) + command.crop_left
    if command.source_format != PixelFormat.NV12:
        pixels = source.reshape(height, width, -1)[rows, columns]
        if command.source_format == PixelFormat.GRAY:
            return pixels.repeat(3, axis=2)
        return pixels[..., ::-1] if command.source_format == PixelFormat.BGR else pixels
    luma = source[: width * height].reshape(height, width, 1)[rows, columns].astype(np.int32)
    chroma = source[width * height :].reshape(height // 2, width // 2, 2)[rows >> 1, columns >> 1]
    total = np.maximum(luma - 16, 0) * _LUMA_GAIN + (chroma.astype(np.int32) - 128) @ _CHROMA_GAINS
    return np.asarray(np.clip(total + 0x8000 >> 16, 0, 255), np.uint8)


def _resize(pixels: NDArray[Any], command: Picture) -> NDArray[np.uint8]:
    """In strips, since between the passes a picture can be far larger than at either end."""
    width, height = command.output_width, command.output_height
    is_wide = bool(command.options & PictureOption.ANTIALIAS)
    turned = np.ascontiguousarray(pixels.swapaxes(0, 1))
    strips = []
    for columns in np.array_split(np.arange(width), -(-width * len(pixels) // _STRIP_PIXELS)):
        across = np.ascontiguousarray(_resize_rows(turned, width, columns, is_wide).swapaxes(0, 1))
        strips.append(_resize_rows(across, height, np.arange(height), is_wide))
    return np.concatenate(strips, axis=1)


def _resize_rows(
    pixels: NDArray[Any], size: int, wanted: NDArray[Any], is_wide: bool
) -> NDArray[np.uint8]:
    """One tap of every wanted row at a time. Distances are in parts of 2 * size to a row."""
    rows = len(pixels)
    reach = 2 * (max(rows, size) if is_wide else size)
    centres = (2 * wanted + 1) * rows
    first = np.maximum((centres - reach) // (2 * size), 0)
    sums = np.zeros((len(wanted), *pixels.shape[1:]), np.int64)
    totals = np.zeros((len(wanted), 1, 1), np.int64)
    for tap in range(min(reach // size + 2, rows)):
        taken = first + tap
        weights = np.maximum(reach - abs((2 * taken + 1) * size - centres), 0) * (taken < rows)
        sums += weights[:, None, None] * pixels[np.minimum(taken, rows - 1)]
        totals += weights[:, None, None]
    return ((sums + totals // 2) // totals).astype(np.uint8)
