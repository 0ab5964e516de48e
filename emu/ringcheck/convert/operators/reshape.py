"""RESHAPE."""

from ringcheck.convert.operands import OperatorView
from ringcheck.convert.step import Alias, Lowered


def lower_reshape(operands: OperatorView) -> Lowered:
    # As in TFLite Micro, the output tensor gives the new shape, and the second input is not read.
    source, output = operands.activations(max_inputs=2)
    shape_index = operands.optional(1)
    if shape_index is not None and output.shape and not operands.model.tensors[shape_index].data:
        cause = f"has a dynamic shape: tensor {shape_index} is not a constant"
        raise operands.unsupported("shape", cause, "freeze it on export")
    if output.elements != source.elements:
        raise operands.malformed(f"cannot reshape {list(source.shape)} to {list(output.shape)}")
    return Alias(source, output)
