"""A contract and a source, as one command for a unit, and as the same work on the CPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.contract import Contract, PictureContract, SoundContract
from ringcheck.convert.program import TensorSpec
from ringcheck.targets.npu.pipeline.sources import PictureFrame, Sound, Source
from ringcheck.targets.npu.reference.units import (
    UnitCommand,
    resampled,
    resized_pixels,
    unit_result,
)
from ringcheck_protocol.commands import Picture, PictureOption, PixelFormat, Resample
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

MAX_SOURCE_FRAMES = 1 << 26

_PCM_SCALE = 1 / 32768
_ZERO_CROSSINGS = 10
_KAISER_BETA = 5.0

Crop = tuple[int, int, int, int]
"""Left, top, width and height."""


@frozen
class Preprocessing:
    command: UnitCommand
    """It names no memory yet."""
    operands: tuple[NDArray[Any], ...]
    """What it reads."""
    obstacle: str | None
    """Why no unit can give this model its input."""
    on_cpu: Callable[[], NDArray[Any]]


def preprocessing(
    contract: Contract, spec: TensorSpec, source: Source, crop: Crop | None
) -> Preprocessing:
    if contract.picture and isinstance(source, PictureFrame):
        return _of_picture(contract.picture, spec, source, crop)
    if contract.sound and isinstance(source, Sound):
        return _of_sound(contract.sound, spec, source)
    kinds = ("sound", "picture") if contract.picture else ("picture", "sound")
    raise InputError(
        f"{source.origin}: is a {kinds[0]}, and the model's contract is for a {kinds[1]}"
    )


def lowpass_taps(up: int, down: int) -> NDArray[np.int32]:
    """A windowed sinc that stops at the lower of the two Nyquist frequencies."""
    if (ratio := max(up, down)) == 1:
        return np.array([1 << 24], np.int32)
    places = np.arange(-_ZERO_CROSSINGS * ratio, _ZERO_CROSSINGS * ratio + 1)
    taps = np.sinc(places / ratio) * np.kaiser(len(places), _KAISER_BETA)
    return np.asarray(np.round(taps * (up << 24) / taps.sum()), np.int32)


def _of_picture(
    contract: PictureContract, spec: TensorSpec, frame: PictureFrame, crop: Crop | None
) -> Preprocessing:
    sides = contract.sides(spec)
    assert sides is not None
    height, width = sides
    left, top, crop_width, crop_height = crop or (0, 0, frame.width, frame.height)
    if left + crop_width > frame.width or top + crop_height > frame.height:
        size = f"{frame.width:,} by {frame.height:,} pixels"
        raise InputError(f"{frame.origin}: is {size}, too small for the crop {list(crop or ())}")
    if contract.resize == "center_crop":
        kept_width = min(crop_width, max(round(crop_height * width / height), 1))
        kept_height = min(crop_height, max(round(crop_width * height / width), 1))
        left, top = left + (crop_width - kept_width) // 2, top + (crop_height - kept_height) // 2
        crop_width, crop_height = kept_width, kept_height
    options = (
        PictureOption.PLANAR * (contract.layout == "nchw")
        | PictureOption.SIGNED * (spec.dtype == "int8")
        | PictureOption.ANTIALIAS * contract.antialias
    )
    command = Picture(
        source_width=frame.width,
        source_height=frame.height,
        crop_left=left,
        crop_top=top,
        crop_width=crop_width,
        crop_height=crop_height,
        output_width=width,
        output_height=height,
        source_format=frame.pixel_format,
        output_format=PixelFormat[contract.color.upper()],
        options=options,
    )
    obstacle, mean, std = None, np.array(contract.mean), np.array(contract.std)
    if spec.dtype not in ("int8", "uint8"):
        obstacle = f"the model takes {spec.dtype}, and the unit writes 8-bit integers"
    else:
        gains = 1 / (std * (spec.scale or 1))
        fixed = {"gain": gains * 4096, "bias": (spec.zero_point - mean * gains) * 16}
        if all(abs(values).max() < 32767 for values in fixed.values()):
            fields = {f"{k}{n}": round(x) for k, xs in fixed.items() for n, x in enumerate(xs)}
            command = command.replace(**fields)
        else:
            obstacle = "the normalisation needs a gain or a bias outside the unit's range"

    def on_cpu() -> NDArray[Any]:
        if obstacle is None:  # The result then does not depend on where it was made.
            return unit_result(command, [frame.data]).view(spec.dtype).reshape(spec.shape)
        values = (resized_pixels(command, frame.data) - mean) / std
        return _stored(np.moveaxis(values, 2, 0 if contract.layout == "nchw" else 2), spec)

    return Preprocessing(command, (frame.data,), obstacle, on_cpu)


def _of_sound(contract: SoundContract, spec: TensorSpec, sound: Sound) -> Preprocessing:
    common = math.gcd(contract.sample_rate, sound.sample_rate)
    up, down = contract.sample_rate // common, sound.sample_rate // common
    outputs = math.prod(spec.shape)
    if outputs * down // up > MAX_SOURCE_FRAMES:
        raise InputError(
            f"{sound.origin}: at its rate, the model's {outputs / contract.sample_rate:.6g} s "
            f"would pass the limit of {MAX_SOURCE_FRAMES:,} frames",
            f"hint: is the contract's sample_rate of {contract.sample_rate:,} right?",
        )
    taps = lowpass_taps(up, down)
    if len(sound.frames) > -(-outputs * down // up) and not contract.trim:
        raise InputError(
            f"{sound.origin}: lasts {len(sound.frames) / sound.sample_rate:.6g} s, "
            f"and the model takes {outputs / contract.sample_rate:.6g} s",
            "hint: set `trim = true` in [preprocess], to use only the start",
        )
    # Always all that the filter reaches, so that one program serves sounds of any length.
    frames = sound.frames[: (reach := (outputs * down + len(taps)) // up + 1)]
    frames = np.pad(frames, ((0, reach - len(frames)), (0, 0)))
    command = Resample(
        source_frames=reach,
        output_frames=outputs,
        up=up,
        down=down,
        taps=len(taps),
        channels=frames.shape[1],
    )
    is_pcm = (spec.dtype, spec.zero_point) == ("int16", 0) and spec.scale in (0, _PCM_SCALE)
    obstacle = None if is_pcm else f"the model takes {spec.dtype} that is not 16-bit PCM"
    if len(taps) not in Resample.fields["taps"].values:
        obstacle = obstacle or f"a ratio of {up:,} to {down:,} needs too long a filter"

    def on_cpu() -> NDArray[Any]:
        samples = resampled(frames, taps, up, down, outputs)
        return samples.reshape(spec.shape) if is_pcm else _stored(samples * _PCM_SCALE, spec)

    return Preprocessing(command, (frames, taps), obstacle, on_cpu)


def _stored(values: NDArray[Any], spec: TensorSpec) -> NDArray[Any]:
    if spec.dtype != "float32":
        limits = np.iinfo(spec.dtype)
        steps = np.round(values / (spec.scale or 1))
        values = (steps + spec.zero_point).clip(limits.min, limits.max)
    return values.astype(spec.dtype).reshape(spec.shape)
