"""Operators that stay in TFLite's own form, for the CPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ringcheck.convert.artifact.graph import Graph
from ringcheck.convert.artifact.soundness import NUMBER_TYPES
from ringcheck.host.network import CpuLayer, CpuStage
from ringcheck.host.program import TensorSpec


@dataclass(frozen=True)
class CpuPartition:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: tuple[CpuLayer, ...]

    def stage(
        self,
        graph: Graph,
        operators: Sequence[int],
        index_in_graph: Callable[[int], int],
        keep_layers: bool,
    ) -> CpuStage:
        """`operators` are its own, in the graph, whose tensors may be numbered anew."""
        outputs = self.outputs
        if keep_layers:
            every = (spec for layer in self.layers for spec in layer.outputs)
            outputs = tuple(dict.fromkeys((*outputs, *filter(_holds_numbers, every))))
        model, _ = graph.rewrite(
            operators,
            [index_in_graph(spec.index) for spec in self.inputs],
            [index_in_graph(spec.index) for spec in outputs],
        )
        return CpuStage(model, self.inputs, outputs, self.layers)


def _holds_numbers(spec: TensorSpec) -> bool:
    return spec.dtype in NUMBER_TYPES and 0 not in spec.shape
