"""A model's preprocessing contract: what its input means, which its shape and type do not say."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ringcheck.convert.program import TensorSpec
from ringcheck.tomlfile import Table
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

MAX_SAMPLE_RATE = 384_000
_CHOICES = {
    "color": ("rgb", "bgr", "gray"),
    "layout": ("nhwc", "nchw"),
    "resize": ("stretch", "center_crop"),
}
_LEAST_STD = 1e-9
_LEAST_LEVELS = 16


@frozen
class PictureContract:
    """A sample p, from 0 to 255, stands for `(p - mean) / std`."""

    color: str
    layout: str
    mean: tuple[float, ...]
    """One for each channel, in the order of `color`, as is `std`."""
    std: tuple[float, ...]
    resize: str
    antialias: bool

    @property
    def channels(self) -> int:
        return 1 if self.color == "gray" else 3

    def sides(self, spec: TensorSpec) -> tuple[int, int] | None:
        """The height and width of the picture that this input holds, if it holds one."""
        pixel, has_planes = (self.channels,), self.layout == "nchw"
        for batch in ((1,), ()):
            for axis in (pixel, ()) if self.channels == 1 else (pixel,):
                start = len(batch) + len(axis) * has_planes
                sides = spec.shape[start : start + 2]
                shape = (*batch, *axis, *sides) if has_planes else (*batch, *sides, *axis)
                if len(sides) == 2 and min(sides) > 0 and shape == spec.shape:
                    return sides[0], sides[1]
        return None

    def misfit(self, spec: TensorSpec) -> str | None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                return f"{name} is unknown"
        if not len(self.mean) == len(self.std) == self.channels:
            return f"mean and std need {self.channels} values each"
        if min(self.std) < _LEAST_STD:
            return "std must be above 0"
        if (sides := self.sides(spec)) is None:
            return f"it is not one {self.color} picture in the layout {self.layout}"
        if min(sides) == 1:
            return (
                f"every picture would become {sides[1]:,} by {sides[0]:,} pixels; "
                "`convert --input-shape` sizes axes that are open"
            )
        return None if spec.dtype == "float32" else self._lost_levels(spec)

    def _lost_levels(self, spec: TensorSpec) -> str | None:
        """A mean and a std that are for another model can leave it a blank picture."""
        limits, scale = np.iinfo(spec.dtype), spec.scale or 1
        low, high = limits.min - spec.zero_point, limits.max - spec.zero_point
        for mean, std in zip(self.mean, self.std, strict=True):
            steps = ((np.arange(256) - mean) / std / scale).round().clip(low, high)
            if (levels := len(set(steps.tolist()))) < _LEAST_LEVELS:
                return (
                    f"with mean {mean:g} and std {std:g}, samples from 0 to 255 would take only "
                    f"{levels} of its values, "
                    f"which stand for {low * scale:.4g} to {high * scale:.4g}"
                )
        return None


@frozen
class SoundContract:
    """One channel. A 16-bit sample s stands for `s / 32768`."""

    sample_rate: int
    trim: bool
    """Whether a sound that is too long is cut, and not refused."""

    def misfit(self, spec: TensorSpec) -> str | None:
        if not 0 < self.sample_rate <= MAX_SAMPLE_RATE:
            return "sample_rate is out of range"
        if not 0 < math.prod(spec.shape) == max(spec.shape, default=0):
            return "it is not one row of samples"
        return None


@frozen
class Contract:
    """It has one or the other."""

    picture: PictureContract | None = None
    sound: SoundContract | None = None

    def require_fit(self, inputs: Sequence[TensorSpec], place: str) -> None:
        kind = self.picture or self.sound
        if kind is None or (self.picture and self.sound):
            raise InputError(f"{place}: is for neither a picture nor a sound")
        if len(inputs) != 1:
            raise InputError(f"{place}: needs a model with one input, not {len(inputs)}")
        (spec,) = inputs
        # Samples may go in as they are, with no scale.
        is_plain = spec.dtype == ("int16" if self.sound else "uint8")
        is_real = spec.dtype == "float32" or (
            spec.dtype in ("int8", "uint8", "int16") and spec.scale
        )
        cause = kind.misfit(spec) if is_real or is_plain else "it is neither quantized nor float32"
        if cause:
            form = f"{spec.dtype} of shape {list(spec.shape)}"
            raise InputError(f"{place}: does not fit the model's input, {form}: {cause}")

    def require_same(self, stored: "Contract", place: str, model: str) -> None:
        ours, theirs = (
            {"kind": "picture" if each.picture else "sound"}
            | dataclasses.asdict(each.picture or each.sound or each)
            for each in (self, stored)
        )
        for key, value in ours.items():
            if theirs[key] != value:
                raise InputError(
                    f"{place}: {key} is {value}, but {model} is converted for {theirs[key]}",
                    "hint: leave [preprocess] out, to use the model's own",
                )


def parse_contract(table: Table) -> Contract:
    if table.choice("kind", ("picture", "sound")) == "sound":
        rate = table.integer("sample_rate", minimum=1, maximum=MAX_SAMPLE_RATE)
        contract = Contract(sound=SoundContract(rate, table.boolean("trim", False)))
    else:
        # The colour order and the normalisation have no default, since any guess looks plausible.
        color = table.choice("color", _CHOICES["color"])
        mean, std = (
            values * 3 if len(values) == 1 and color != "gray" else values
            for values in (table.numbers("mean"), table.numbers("std"))
        )
        layout = table.choice("layout", _CHOICES["layout"], "nhwc")
        resize = table.choice("resize", _CHOICES["resize"], "stretch")
        antialias = table.boolean("antialias", True)
        contract = Contract(PictureContract(color, layout, mean, std, resize, antialias))
    table.finish()
    return contract
