"""AVERAGE_POOL_2D."""

from ringcheck.convert.operands import Operands
from ringcheck.convert.step import Step, check_multiplies
from ringcheck.convert.window import for_each_image, window_command
from ringcheck_protocol.commands import AveragePool2d

# A pool cannot rescale. This is the difference that TFLite Micro overlooks.
_SCALE_TOLERANCE = 1e-6


def lower_average_pool(operands: Operands) -> Step:
    source, output = operands.activations(max_inputs=1, rank=4)
    if (
        abs(source.scale - output.scale) > _SCALE_TOLERANCE
        or source.zero_point != output.zero_point
    ):
        raise operands.refusal(
            f"output has scale {output.scale:.9g} and zero point {output.zero_point}; "
            f"expected the input's, {source.scale:.9g} and {source.zero_point}"
        )
    window = operands.options.window
    command = window_command(AveragePool2d, operands, source, output, window, source.shape[3])
    check_multiplies(operands, output.elements // output.shape[0] * window[0] * window[1])
    return Step((source,), output, lambda at: for_each_image(command, source, output, at))
