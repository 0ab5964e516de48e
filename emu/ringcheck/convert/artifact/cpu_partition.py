"""Operators that stay in TFLite's own form, for the CPU."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ringcheck.convert.artifact.graph import Graph
from ringcheck.convert.artifact.lstm import expand_lstms, is_plain_lstm
from ringcheck.convert.artifact.resource_variables import NODES_PER_VARIABLE, expose_variables
from ringcheck.convert.model import HOST_TYPES, Tensor
from ringcheck.convert.network import DYNAMIC_SHAPE, CpuLayer, CpuStage
from ringcheck.convert.program import TensorSpec
from ringcheck_protocol.frozen import frozen


@frozen
class CpuPartition:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: tuple[CpuLayer, ...]

    def stage(
        self,
        graph: Graph,
        operators: Sequence[int],
        source_tensors: Sequence[int],
        keep_layers: bool,
    ) -> CpuStage:
        """`operators` are its own, in the graph, whose tensors have those indices in the source."""
        outputs, model = self.outputs, graph.model
        if keep_layers:
            every = (spec for layer in self.layers for spec in layer.outputs)
            outputs += tuple(at for at in every if at.dtype in HOST_TYPES and at not in outputs)
        own = [model.operators[position] for position in operators]
        named = sorted({at for each in own for at in each.inputs + each.outputs if at is not None})
        in_graph = {index: at for at, index in enumerate(source_tensors)}
        state = [
            tensor_spec(replace(tensor, dynamic=False), source_tensors[at])
            for at in sorted({*named, *(in_graph[spec.index] for spec in outputs)})
            if (tensor := model.tensors[at]).storage == "variable" and tensor.elements
        ]
        # A handle means nothing to another interpreter, so each partition makes those that it uses.
        earlier = sorted({graph.handles[at] for at in named if at in graph.handles} - {*operators})
        variables = graph.resource_variables
        lstms = {
            node: position
            for node, (position, layer) in enumerate(
                zip(operators, self.layers, strict=True), len(earlier)
            )
            if is_plain_lstm(model, position)
            and all(at.shape != DYNAMIC_SHAPE for at in layer.outputs)
        }

        def edit(schema: Any, root: Any) -> None:
            expand_lstms(schema, root, model, lstms)
            if variables:
                expose_variables(schema, root, variables)

        rewritten, _ = graph.rewrite(
            [*earlier, *operators],
            [in_graph[spec.index] for spec in (*self.inputs, *state)],
            [in_graph[spec.index] for spec in (*outputs, *state)],
            edit,
        )
        state += (each.spec for each in variables)
        first_node = None if lstms else NODES_PER_VARIABLE * len(variables) + len(earlier)
        return CpuStage(rewritten, self.inputs, outputs, self.layers, tuple(state), first_node)


def tensor_spec(tensor: Tensor, index: int) -> TensorSpec:
    """A scale of zero stands for a tensor that has no single one."""
    found, scale, zero_point = tensor.quantization, 0.0, 0
    if found and len(found.scales) == len(found.zero_points) == 1:
        scale = found.scales[0] if math.isfinite(found.scales[0]) else 0.0
        zero_point = found.zero_points[0]
    shape = DYNAMIC_SHAPE if tensor.dynamic else tensor.shape
    return TensorSpec(tensor.name, index, shape, tensor.dtype, scale, zero_point, None)
