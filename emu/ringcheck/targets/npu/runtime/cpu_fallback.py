"""Runs the operators that the NPU cannot, in LiteRT."""

import importlib.util
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from ringcheck.convert.litert.process import LiteRtError, LiteRtProcess
from ringcheck.convert.network import DYNAMIC_SHAPE, CpuStage, Network, form_of, name_of
from ringcheck.convert.program import TensorSpec
from ringcheck.targets.npu.runtime.npu_stages import Tensors
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint


class CpuFallback:
    """Loads every CPU stage of a network, and refuses one that LiteRT cannot prepare."""

    def __init__(self, network: Network) -> None:
        if importlib.util.find_spec("ai_edge_litert") is None:
            raise InputError(
                f"{network.source}: running operators on the CPU needs ai-edge-litert",
                install_hint("models"),
            )
        self._network = network
        self._for_npu = {spec.index for each in network.programs for spec in each.inputs}
        self._used: set[int] = set()
        self._litert = LiteRtProcess()
        self.close = self._litert.close
        try:
            for position, stage in enumerate(network.stages):
                if isinstance(stage, CpuStage):
                    with self._refusing(stage):
                        self._litert.load(position, stage.model)
                        if all(spec.shape != DYNAMIC_SHAPE for spec in stage.inputs):
                            self._litert.prepare(position)
        except BaseException:
            self.close()
            raise

    def run(self, position: int, tensors: Tensors, is_first: bool) -> Tensors:
        """A stage's outputs and new state. `is_first` runs it as if it had just been loaded."""
        stage = self._network.stages[position]
        assert isinstance(stage, CpuStage)
        with self._refusing(stage):
            if is_first and position in self._used:  # Or its CALL_ONCE would do nothing.
                self._litert.load(position, stage.model)
            self._used.add(position)
            inputs = (tensors[spec.index] for spec in (*stage.inputs, *stage.state))
            arrays = self._litert.run(position, inputs)
            arrays[: len(stage.outputs)] = map(self._fitted, stage.outputs, arrays)
        specs = (*stage.outputs, *stage.state)
        return {spec.index: array for spec, array in zip(specs, arrays, strict=True)}

    def _fitted(self, spec: TensorSpec, array: NDArray[Any]) -> NDArray[Any]:
        """A converted file may have a shape that its source only stored. The NPU relies on it."""
        dtype = "string" if array.dtype == object else array.dtype.name
        fits = spec.shape != DYNAMIC_SHAPE and array.size == math.prod(spec.shape)
        if dtype != spec.dtype or (not fits and spec.index in self._for_npu):
            raise LiteRtError(
                f"{name_of(spec)} is {form_of(spec)}, "
                f"but it gave {dtype} of shape {list(array.shape)}"
            )
        return array.reshape(spec.shape) if fits else array

    @contextmanager
    def _refusing(self, stage: CpuStage) -> Iterator[None]:
        try:
            yield
        except LiteRtError as error:
            layers = stage.layers
            node = re.search(r"Node number (\d+)", str(error))
            position = (
                int(node[1]) - stage.first_node if node and stage.first_node is not None else -1
            )
            if position in range(len(layers)):
                layers = (layers[position],)
            ends = dict.fromkeys((*layers[:1], *layers[-1:]))
            place = " to ".join(f"operator {at.operator_index} ({at.operator_name})" for at in ends)
            raise InputError(
                f"{self._network.source}: {place or 'its outputs'}: "
                f"needs the CPU, and LiteRT cannot run it: {error}",
                *(f"NPU: {each.cause}" for layer in layers[:1] for each in layer.violations),
            ) from None
