"""Spells out an int8 LSTM in operators for which LiteRT gives TFLite Micro's results.

LiteRT's own LSTM approximates its gates in another way, and the state carries each difference on.
TFLite Micro's is made of plain int16 products, sums and functions.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.artifact.table_edits import add_buffer, add_code, add_tensor
from ringcheck.convert.model import Model, Tensor
from ringcheck.convert.operands import Activation, OperatorView
from ringcheck_protocol.errors import InputError

MAX_STEPS = 1024
"""Of all the LSTMs of a partition, since each step becomes operators of its own."""

# Positions among the operator's inputs. Gates are in the order input, forget, cell and output.
_INPUT_WEIGHTS, _STATE_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _CELL = 18, 19
_USED = {0, *_INPUT_WEIGHTS, *_STATE_WEIGHTS, *_BIASES, _HIDDEN, _CELL}
_GATE_INPUT_SCALE, _GATE_OUTPUT_SCALE = 2.0**-12, 2.0**-15


def is_plain_lstm(model: Model, position: int) -> bool:
    """Whether TFLite Micro has it: no peepholes, projection, normalisation or coupled gates."""
    operands = OperatorView(model, position)
    operator = operands.operator
    given = {at for at, index in enumerate(operator.inputs) if index is not None}
    if (operator.name, given, len(operator.outputs)) != ("UNIDIRECTIONAL_SEQUENCE_LSTM", _USED, 1):
        return False
    hidden, cell = (operands.input(at, "state").tensor for at in (_HIDDEN, _CELL))
    try:
        source, _ = operands.activations(max_inputs=24, rank=3)
        weights = [_matrix(operands, at) for at in (*_INPUT_WEIGHTS, *_STATE_WEIGHTS)]
        biases = [operands.input(at, "bias").integers(("int32",)) for at in _BIASES]
    except InputError:
        return False
    units = len(biases[0])
    return (
        (source.dtype, hidden.dtype, cell.dtype) == ("int8", "int8", "int16")
        and hidden.storage == cell.storage == "variable"
        and _scale(hidden) > 0
        and math.frexp(_scale(cell))[0] == 0.5
        and [each.shape for each in weights] == [(units, source.shape[2])] * 4 + [(units,) * 2] * 4
        and all(each.data and each.dtype == "int8" and not each.zero_point for each in weights)
        and all(len(each) == units for each in biases)
    )


def expand_lstms(schema: Any, root: Any, model: Model, positions: Mapping[int, int]) -> None:
    """`positions` gives each plain LSTM's place in the model, by its place in `root`."""
    main, steps_left = root.subgraphs[0], MAX_STEPS
    operators, main.operators = main.operators, []
    for node, table in enumerate(operators):
        options = table.builtinOptions
        if (
            node in positions
            and isinstance(options, schema.UnidirectionalSequenceLSTMOptionsT)
            and options.fusedActivationFunction == schema.ActivationFunctionType.TANH
        ):
            lstm = _Expansion(schema, root, table, OperatorView(model, positions[node]))
            if lstm.steps <= steps_left:
                steps_left -= lstm.steps
                lstm.write()
                continue
        main.operators.append(table)


def _matrix(operands: OperatorView, position: int) -> Activation:
    return operands.input(position, "weights").activation(rank=2)


def _scale(tensor: Tensor) -> float:
    found = tensor.quantization
    return found.scales[0] if found and len(found.scales) == len(found.zero_points) == 1 else 0.0


class _Expansion:
    """Its tensors are int16 of four axes, with time and the batch in the middle."""

    def __init__(self, schema: Any, root: Any, table: Any, operands: OperatorView) -> None:
        self._schema, self._root, self._main = schema, root, root.subgraphs[0]
        self._table, self._operands = table, operands
        self._source = operands.input(0, "input").tensor
        self._time_axis = 1 if table.builtinOptions.timeMajor else 2
        self.steps = self._source.shape[self._time_axis - 1]
        self._codes: dict[str, int] = {}

    def write(self) -> None:
        inputs, operands, axis = self._table.inputs, self._operands, self._time_axis
        hidden_scale, cell_scale = (
            _scale(operands.input(at, "state").tensor) for at in (_HIDDEN, _CELL)
        )
        biases = np.concatenate([operands.input(at, "bias").integers() for at in _BIASES])
        sizes = [1, *self._source.shape[:2], len(biases) // 4]
        output_shape = sizes[1:]
        sizes[axis] = 1

        source = self._reshape(inputs[0], (1, *self._source.shape))
        wide = self._apply("QUANTIZE", [source], _scale(self._source))
        driven = self._gates(wide, self._weights(_INPUT_WEIGHTS), self._constant(biases))
        feedback = self._weights(_STATE_WEIGHTS), self._constant(np.zeros_like(biases))
        hidden, cell = (self._reshape(inputs[at], sizes) for at in (_HIDDEN, _CELL))
        results = []
        for of_input in self._split(driven, axis, self.steps):
            of_state = self._gates(self._apply("QUANTIZE", [hidden], hidden_scale), *feedback)
            sums = self._split(self._apply("ADD", [of_input, of_state], _GATE_INPUT_SCALE), 3, 4)
            admit, forget, candidate, emit = (
                self._apply(name, [each], _GATE_OUTPUT_SCALE)
                for name, each in zip(
                    ("LOGISTIC", "LOGISTIC", "TANH", "LOGISTIC"), sums, strict=True
                )
            )
            terms = [
                self._apply("MUL", at, cell_scale) for at in ([forget, cell], [admit, candidate])
            ]
            cell = self._clip(self._apply("ADD", terms, cell_scale), cell_scale)
            squashed = self._apply("TANH", [cell], _GATE_OUTPUT_SCALE)
            product = self._apply("MUL", [squashed, emit], hidden_scale)
            hidden = self._operator("QUANTIZE", [product], self._like(hidden))
            results.append(hidden)

        options = self._schema.ConcatenationOptionsT(axis)
        joined = self._operator("CONCATENATION", results, self._like(hidden), options)
        self._reshape(joined, output_shape, self._table.outputs[0])
        for value, at in ((hidden, _HIDDEN), (cell, _CELL)):
            self._reshape(value, operands.input(at, "state").tensor.shape, inputs[at])

    def _weights(self, positions: range) -> int:
        """Those of the four gates, as one convolution's."""
        matrices = [_matrix(self._operands, at) for at in positions]
        units, depth = matrices[0].shape
        values = np.frombuffer(b"".join(each.data or b"" for each in matrices), np.int8)
        scales = [each.scale for each in matrices for _ in range(units)]
        return self._constant(values.reshape(4 * units, 1, 1, depth), scales)

    def _gates(self, source: int, weights: int, biases: int) -> int:
        """A convolution rounds as TFLite Micro's FULLY_CONNECTED does, and LiteRT's does not."""
        options = self._schema.Conv2DOptionsT(strideW=1, strideH=1)
        return self._apply("CONV_2D", [source, weights, biases], _GATE_INPUT_SCALE, options)

    def _clip(self, cell: int, scale: float) -> int:
        if not (clip := self._table.builtinOptions.cellClip) > 0:
            return cell
        limit = int(min(clip / scale, np.iinfo(np.int16).max))
        for name, bound in (("MINIMUM", limit), ("MAXIMUM", -limit)):
            cell = self._apply(name, [cell, self._constant(np.array(bound, "<i2"), [scale])], scale)
        return cell

    def _split(self, source: int, axis: int, count: int) -> list[int]:
        parts = [self._like(source) for _ in range(count)]
        inputs = [self._constant(np.array(axis, "<i4")), source]
        self._operator("SPLIT", inputs, parts[0], self._schema.SplitOptionsT(count))
        self._main.operators[-1].outputs = parts
        return parts

    def _reshape(self, source: int, shape: Sequence[int], output: int | None = None) -> int:
        inputs = [source, self._constant(np.array(shape, "<i4"))]
        return self._operator("RESHAPE", inputs, self._like(source) if output is None else output)

    def _apply(self, name: str, inputs: list[int], scale: float, options: Any = None) -> int:
        return self._operator(name, inputs, self._tensor("int16", (), [scale]), options)

    def _operator(self, name: str, inputs: list[int], output: int, options: Any = None) -> int:
        if name not in self._codes:
            self._codes[name] = add_code(self._schema, self._root, name)
        kind = getattr(self._schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        table = self._schema.OperatorT(self._codes[name], inputs, [output], kind, options)
        self._main.operators.append(table)
        return output

    def _like(self, index: int) -> int:
        old = self._main.tensors[index]
        self._main.tensors.append(self._schema.TensorT([], old.type, quantization=old.quantization))
        return len(self._main.tensors) - 1

    def _constant(self, values: NDArray[Any], scales: Sequence[float] = (1.0,)) -> int:
        index = self._tensor(values.dtype.name, values.shape, scales)
        self._main.tensors[index].buffer = add_buffer(self._schema, self._root, values.tobytes())
        return index

    def _tensor(self, dtype: str, shape: Sequence[int], scales: Sequence[float]) -> int:
        index = add_tensor(self._schema, self._main, dtype, shape)
        self._main.tensors[index].quantization = self._schema.QuantizationParametersT(
            scale=list(scales), zeroPoint=[0] * len(scales)
        )
        return index
