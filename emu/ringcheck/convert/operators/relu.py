"""RELU, RELU6 and RELU_N1_TO_1 as operators of their own, and QUANTIZE, which has no limits."""

from dataclasses import replace

from ringcheck.convert.operands import Activation, OperatorView
from ringcheck.convert.requantization import checked_split, output_limits, pack_scales
from ringcheck.convert.step import Constants, Lowered, PlanStep, StepInput, Tile
from ringcheck_protocol.commands import NpuCommand, Relu


def lower_relu(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=1)
    return _lower(operands, source, output, operands.operator.name)


def lower_quantize(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=1)
    return _lower(operands, source, output, "NONE")


def lower_relu6(operands: OperatorView) -> Lowered:
    """TFLite Micro clamps in the input's scale and zero point, whatever the output's are."""
    source, output = operands.activations(max_inputs=1)
    output = replace(output, scale=source.scale, zero_point=source.zero_point)
    return _lower(operands, source, output, "RELU6")


def _lower(
    operands: OperatorView, source: Activation, output: Activation, activation: str
) -> Lowered:
    operands.expect_shape(output, source.shape)
    factor = source.scale / output.scale
    scale = Constants(pack_scales(*checked_split(operands, "input scale / output scale", factor)))
    output_min, output_max = output_limits(operands, activation, output)

    def command(tile: Tile) -> NpuCommand:
        return Relu(
            input_offset=tile.input_offsets[0],
            output_offset=tile.output_offset,
            scales_offset=tile.constants_offset,
            channels=tile.shape[3],
            input_zero_point=source.zero_point,
            output_zero_point=output.zero_point,
            output_min=output_min,
            output_max=output_max,
            precision=source.precision,
        )

    shape = (1, 1, 1, source.elements)
    return (PlanStep((StepInput(source, shape),), output, shape, command, constants=scale),)
