"""AVERAGE_POOL_2D and MAX_POOL_2D."""

from ringcheck.convert.operands import OperatorView
from ringcheck.convert.step import SAME, Lowered, PlanStep
from ringcheck.convert.window import slide_window
from ringcheck_protocol.commands import AveragePool2d, MaxPool2d, WindowCommand


def lower_average_pool(operands: OperatorView) -> Lowered:
    return _lower(AveragePool2d, operands)


def lower_max_pool(operands: OperatorView) -> Lowered:
    return _lower(MaxPool2d, operands)


def _lower(kind: type[WindowCommand], operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=1, rank=4)
    kernel = operands.options.window
    window = slide_window(kind, operands, source, output, kernel, source.shape[3], SAME)
    operands.expect_same_quantization(source, output)
    return (
        PlanStep((window.source,), output, output.shape, window.command, kernel[0] * kernel[1]),
    )
