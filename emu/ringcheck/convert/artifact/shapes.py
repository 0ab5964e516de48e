"""Gives each tensor the shape that LiteRT would, and folds the arithmetic on shapes.

A stored shape is only what the exporter last saw. It stands if nothing before it has changed and
the operator's lowering confirms it. For any other operator LiteRT is asked, so no kernel's rule for
shapes is written twice.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.artifact.graph import Graph
from ringcheck.convert.artifact.table_edits import add_code, add_tensor
from ringcheck.convert.graph import check_graph
from ringcheck.convert.litert.process import LiteRtError, LiteRtProcess
from ringcheck.convert.model import NUMBER_TYPES, Model, Options, Shape, Tensor
from ringcheck.convert.operands import MAX_BUFFER_BYTES, OperatorView
from ringcheck.convert.operators import LOWERINGS
from ringcheck.convert.operators.mean import reduced_axes
from ringcheck.convert.unsigned import lower_operator
from ringcheck_protocol.errors import InputError

# Constant inputs do not make these give the same result each time.
_RANDOM = frozenset({"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"})


def resolve_shapes(graph: Graph, input_shapes: Sequence[Shape] = ()) -> Graph:
    """An input takes its given shape if that differs only on axes that the model leaves open."""
    check_graph(graph.model)
    with contextlib.ExitStack() as cleanup:
        model = _Resolver(graph, cleanup, expects_scalars=True).model(input_shapes)
        if not _keeps_its_scalars(graph, model):
            model = _Resolver(graph, cleanup, expects_scalars=False).model(input_shapes)
    return graph.with_model(model)


class _Resolver:
    def __init__(self, graph: Graph, cleanup: contextlib.ExitStack, expects_scalars: bool) -> None:
        self._graph, self._cleanup, self._expects_scalars = graph, cleanup, expects_scalars
        self._model = graph.model
        self._changed: set[int] = set()
        """Tensors that are not as the file has them."""
        self._prepared: set[int] = set()
        self._constant_bytes_left = MAX_BUFFER_BYTES

    def model(self, input_shapes: Sequence[Shape]) -> Model:
        given = dict(zip(self._model.inputs, input_shapes, strict=False))
        for index, tensor in enumerate(self._model.tensors):
            if index in given and tensor.accepts(given[index]):
                self._set(index, shape=given[index], dynamic=False)
            elif index in self._model.inputs or tensor.data is not None or tensor.storage:
                self._set(index, dynamic=False)
        folded = frozenset(filter(self._resolve, range(len(self._model.operators))))
        return replace(self._model, folded=folded, prepared=frozenset(self._prepared))

    def _resolve(self, position: int) -> bool:
        """Settle an operator's outputs. True if they have become constants."""
        operator, tensors = self._model.operators[position], self._model.tensors
        outputs = [at for at in operator.outputs if tensors[at].dtype != "resource"]
        if not outputs:
            return False
        inputs = [at for at in operator.inputs if at is not None]
        is_changed = not self._changed.isdisjoint(inputs)
        shapes: list[Shape] | None = None
        if not any(tensors[at].dynamic for at in inputs):
            if not is_changed and self._is_confirmed(position):
                return False
            try:
                shapes = self._output_shapes(position, outputs)
                self._prepared.add(position)
                if values := self._constant_outputs(position, shapes):
                    for index, array in zip(operator.outputs, values, strict=True):
                        self._set(index, shape=array.shape, data=array.tobytes(), dynamic=False)
                    return True
            except LiteRtError:
                # Routing or the runtime reports it. Another runtime may have the operator.
                if not is_changed:
                    return False
        for number, index in enumerate(outputs):
            if shapes is None:
                self._set(index, dynamic=True)
            else:
                self._set(index, shape=shapes[number], dynamic=False)
        return False

    def _is_confirmed(self, position: int) -> bool:
        operands = OperatorView(self._model, position)
        if operands.operator.name not in LOWERINGS:
            return False
        try:
            lower_operator(operands)
        except InputError:
            return False
        return _has_the_stored_axes(operands)

    def _output_shapes(self, position: int, outputs: Sequence[int]) -> list[Shape] | None:
        """None if only a run can tell."""
        operator, tensors = self._model.operators[position], self._model.tensors
        if operator.name == "READ_VARIABLE" and not tensors[outputs[0]].shape:
            # LiteRT cannot tell a scalar from an unknown shape, but the values assigned can.
            return [()] if self._expects_scalars and self._graph.uses_a_scalar(operator) else None
        inputs = dict.fromkeys(
            at for at in operator.inputs if at is not None and not tensors[at].is_stored
        )
        self._load(position, list(inputs), outputs, _output_their_shapes)
        # LiteRT stops preparing at a dynamic tensor, so the SHAPE operators then have no result.
        return [tuple(each.tolist()) for each in self._litert.peek(0)] or None

    def _constant_outputs(self, position: int, shapes: list[Shape] | None) -> list[NDArray[Any]]:
        """Empty unless it can be folded."""
        operator, tensors = self._model.operators[position], self._model.tensors
        inputs = [at for at in operator.inputs if at is not None]
        dtypes = [tensors[at].dtype for at in operator.outputs]
        if shapes is None or not NUMBER_TYPES.issuperset(dtypes):
            return []
        if operator.name in ("SHAPE", "RANK"):  # LiteRT has checked their operands.
            shape = tensors[inputs[0]].shape
            return [np.array(shape if operator.name == "SHAPE" else len(shape), dtypes[0])]
        size_bytes = sum(
            math.prod(shape) * np.dtype(dtype).itemsize
            for shape, dtype in zip(shapes, dtypes, strict=True)
        )
        if (
            (self._changed.isdisjoint(inputs) and operator.name != "DENSIFY")
            or not all(_is_constant(tensors[at]) for at in inputs)
            or operator.name in _RANDOM
            or self._graph.calls_subgraphs(position)
            or size_bytes > self._constant_bytes_left
        ):
            return []
        self._constant_bytes_left -= size_bytes
        self._load(position, (), operator.outputs)
        return self._litert.run(0, ())

    def _load(
        self, position: int, inputs: Sequence[int], outputs: Sequence[int], edit: Any = None
    ) -> None:
        graph = self._graph.with_model(self._model)
        self._litert.load(0, graph.rewrite([position], inputs, outputs, edit)[0])

    @functools.cached_property
    def _litert(self) -> LiteRtProcess:
        process = LiteRtProcess()
        self._cleanup.callback(process.close)
        return process

    def _set(self, index: int, **changes: Any) -> None:
        tensors, old = self._model.tensors, self._model.tensors[index]
        if (new := replace(old, **changes)) != old:
            self._changed.add(index)
            tensors = (*tensors[:index], new, *tensors[index + 1 :])
            self._model = replace(self._model, tensors=tensors)


def _is_constant(tensor: Tensor) -> bool:
    return tensor.data is not None and tensor.storage != "variable"


def _keeps_its_scalars(graph: Graph, resolved: Model) -> bool:
    """A value that is stored with no shape may be no scalar, once its shape is worked out."""
    return not any(
        graph.uses_a_scalar(operator)
        for operator in resolved.operators
        if operator.name == "ASSIGN_VARIABLE"
        for at in operator.inputs[1:]
        if at is not None and (resolved.tensors[at].dynamic or resolved.tensors[at].shape)
    )


def _has_the_stored_axes(operands: OperatorView) -> bool:
    """As in TFLite Micro, three lowerings take several shapes that have the right elements."""
    model, operator = operands.model, operands.operator
    given, stored = operands.source().tensor.shape, model.tensors[operator.outputs[0]].shape
    options = operator.options or Options()
    if operator.name == "MEAN":
        return len(stored) == len(given) - (0 if options.keep_dims else len(reduced_axes(operands)))
    if operator.name == "FULLY_CONNECTED":
        return stored[:-1] == given[:-1] if options.keep_num_dims else len(stored) == 2
    if operator.name != "RESHAPE":
        return True
    if len(operator.inputs) != 2 or operator.inputs[1] is None:
        return False
    sizes = model.tensors[operator.inputs[1]]
    if sizes.dtype != "int32" or len(sizes.data or b"") != 4 * len(stored):
        return False
    asked = np.frombuffer(sizes.data or b"", "<i4").tolist()
    return all(size in (-1, found) for size, found in zip(asked, stored, strict=True))


def _output_their_shapes(schema: Any, root: Any) -> None:
    main, code = root.subgraphs[0], add_code(schema, root, "SHAPE")
    for number, measured in enumerate(main.outputs):
        main.outputs[number] = add_tensor(schema, main, "int32", (1,))
        main.operators.append(
            schema.OperatorT(
                opcodeIndex=code,
                inputs=[measured],
                outputs=[main.outputs[number]],
                builtinOptionsType=schema.BuiltinOptions.ShapeOptions,
                builtinOptions=schema.ShapeOptionsT(schema.TensorType.INT32),
            )
        )
