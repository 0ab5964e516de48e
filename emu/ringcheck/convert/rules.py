"""Holds a sound operator against the limits that a profile sets for it."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ringcheck.convert.operands import OperatorView
from ringcheck.convert.operators.mean import reduced_axes
from ringcheck.convert.profile import Limits
from ringcheck.convert.step import Shape
from ringcheck.convert.violation import RuleViolation

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")


def broken_limits(
    operands: OperatorView, limits: Limits, is_first: bool
) -> Iterator[RuleViolation]:
    """`is_first` says that no earlier operator has this one's name."""
    name, source = operands.operator.name, operands.source().tensor
    output = operands.model.tensors[operands.operator.outputs[0]]
    if source.dtype not in limits.precisions:
        allowed = " or ".join(limits.precisions)
        yield RuleViolation(
            "precisions",
            f"is {source.dtype}; the profile allows {allowed}",
            f"quantize its activations to {allowed}",
        )

    channels = {"input": (1, *source.shape)[-1], "output": (1, *output.shape)[-1]}
    if name == "FULLY_CONNECTED":
        channels["input"] = operands.input(1, "weights").tensor.shape[1]
    if is_first and (first := limits.first) and channels["input"] == first.input_channels:
        del channels["input"]
        limits = replace(
            limits,
            max_kernel_height=first.max_kernel_height,
            max_kernel_width=first.max_kernel_width,
        )
    yield from _channel_limits(channels, limits.channel_multiple or 1)

    if name in _CONVOLUTIONS:
        yield from _window_limits(operands, operands.input(1, "weights").tensor.shape[1:3], limits)
    if (most := limits.max_depth_multiplier) and output.shape[3] > most * source.shape[3]:
        yield RuleViolation(
            "max_depth_multiplier",
            f"has a depth multiplier of {output.shape[3] // source.shape[3]}; the limit is {most}",
            f"use a multiplier of at most {most}, or a CONV_2D",
        )
    if name in _POOLS:
        window = operands.options.window
        yield from _window_limits(operands, window, limits)
        covers = all(taps >= size for taps, size in zip(window, source.shape[1:3], strict=True))
        is_global = covers and output.shape[1:3] == (1, 1)
        terms = math.prod(map(min, window, source.shape[1:3]))
        yield from _pool_limits(is_global, terms, limits)
    if name == "MEAN":
        is_global = len(source.shape) == 4 and reduced_axes(operands) == [1, 2]
        yield from _pool_limits(is_global, source.elements // output.elements, limits)
    if name == "FULLY_CONNECTED" and channels["input"] < (least := limits.min_inputs or 0):
        yield RuleViolation(
            "min_inputs",
            f"has {_count(channels['input'], 'input')}; the profile needs at least {least}",
            f"widen the layer before it to {least} outputs, or pad its input with zeros",
        )


def _channel_limits(channels: dict[str, int], multiple: int) -> Iterator[RuleViolation]:
    for role, count in channels.items():
        if count % multiple:
            yield RuleViolation(
                "channel_multiple",
                f"has {_count(count, f'{role} channel')}, which is not a multiple of {multiple}",
                f"pad the {role} to {count + -count % multiple} channels",
            )


def _window_limits(
    operands: OperatorView, kernel: Shape, limits: Limits
) -> Iterator[RuleViolation]:
    for rule, extent, size, most in (
        ("max_kernel_height", "high", kernel[0], limits.max_kernel_height),
        ("max_kernel_width", "wide", kernel[1], limits.max_kernel_width),
    ):
        if most and size > most:
            yield RuleViolation(
                rule,
                f"has a kernel {size} {extent}; the limit is {most}",
                f"make it at most {most} {extent}, or stack layers with smaller kernels",
            )
    stride, dilation = operands.options.stride, operands.options.dilation
    if limits.strides and stride not in limits.strides:
        yield RuleViolation(
            "strides",
            f"has the stride {_pair(stride)}, which the profile does not allow",
            f"use one of the strides {', '.join(map(_pair, limits.strides))}",
        )
    if (most := limits.max_dilation) and max(dilation) > most:
        yield RuleViolation(
            "max_dilation",
            f"has the dilation {_pair(dilation)}; the limit is {most}",
            "use a larger kernel, with zeros between its taps",
        )


def _pool_limits(is_global: bool, terms: int, limits: Limits) -> Iterator[RuleViolation]:
    if limits.global_only and not is_global:
        yield RuleViolation(
            "global_only",
            "does not reduce each image's whole height and width to one pixel",
            "pool globally, or use a convolution with a stride",
        )
    if terms < (least := limits.min_inputs or 0):
        yield RuleViolation(
            "min_inputs",
            f"pools {_count(terms, 'element')}; the profile needs at least {least}",
            f"pool at least {least}, or remove the layer",
        )


def _pair(pair: Shape) -> str:
    return f"{pair[0]}x{pair[1]}"


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
