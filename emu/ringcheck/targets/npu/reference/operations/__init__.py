"""The compute operations. A new one is a subclass of `Operation`, and an entry here."""

from ringcheck.targets.npu.reference.operation import Operation
from ringcheck.targets.npu.reference.operations import (
    binary,
    layout,
    lookup,
    mean,
    pools,
    relu,
    softmax,
    weighted,
)

_ALL = (
    weighted.Convolution(),
    weighted.DepthwiseConvolution(),
    weighted.FullyConnectedOperation(),
    pools.AveragePool(),
    pools.MaxPool(),
    softmax.SoftmaxOperation(),
    binary.AddOperation(),
    binary.MulOperation(),
    binary.PreluOperation(),
    lookup.LookupOperation(),
    mean.MeanOperation(),
    relu.ReluOperation(),
    layout.PadOperation(),
    layout.ConcatenationOperation(),
    layout.ReshapeOperation(),
)
BY_OPCODE: dict[int, Operation] = {each.command.opcode: each for each in _ALL}
BY_JOB_OPERATION: dict[int, Operation] = {each.job_operation: each for each in _ALL}
