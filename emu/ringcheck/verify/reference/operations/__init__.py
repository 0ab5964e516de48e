"""The compute operations. A new one is a subclass of `Operation`, and an entry here."""

from ringcheck.verify.reference.operation import Operation
from ringcheck.verify.reference.operations import add, layout, mean, pools, relu, softmax, weighted

_ALL = (
    weighted.Convolution(),
    weighted.DepthwiseConvolution(),
    weighted.FullyConnected(),
    pools.AveragePool(),
    pools.MaxPool(),
    softmax.Softmax(),
    add.Add(),
    mean.Mean(),
    relu.Relu(),
    layout.Pad(),
    layout.Concatenation(),
    layout.Reshape(),
)
BY_OPCODE: dict[int, Operation] = {each.command.opcode: each for each in _ALL}
BY_JOB_OPERATION: dict[int, Operation] = {each.job_operation: each for each in _ALL}
