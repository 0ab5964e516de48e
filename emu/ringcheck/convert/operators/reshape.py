"""RESHAPE."""

from ringcheck.convert.operands import Operands
from ringcheck.convert.step import Step
from ringcheck.convert.transfers import copy_bytes
from ringcheck_protocol.constants import TENSOR_HANDLE


def lower_reshape(operands: Operands) -> Step:
    # As in TFLite Micro, the output tensor gives the new shape, and the second input is not read.
    source, output = operands.activations(max_inputs=2)
    if output.elements != source.elements:
        raise operands.refusal(f"cannot reshape {list(source.shape)} to {list(output.shape)}")
    shape_index = operands.optional(1)
    if shape_index is not None and output.shape and not operands.model.tensors[shape_index].data:
        raise operands.refusal(f"has a dynamic shape: tensor {shape_index} is not a constant")
    return Step(
        (source,),
        output,
        lambda at: copy_bytes(
            TENSOR_HANDLE, at.inputs[0], TENSOR_HANDLE, at.output, output.size_bytes
        ),
    )
