"""Reads an untrusted TFLite file into a `Model`.

This checks the file's structure and nothing of its meaning, so that any model can be listed.
"""

import dataclasses
import functools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ringcheck.convert.model import Model, Operator, Options, Quantization, Tensor
from ringcheck.files import StrPath, read_file
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint

MAX_MODEL_BYTES = 256 << 20
MAX_SUBGRAPHS = 256
MAX_OPERATORS = 4096
MAX_TENSORS = 16384
MAX_RANK = 16
MAX_TENSOR_USES = 65536
MAX_NAME_BYTES = 1024
MAX_QUANTIZATION_VALUES = 1 << 22

_SCHEMA_VERSION = 3
# A flatbuffer's tables can share a string or a vector, so a small file can unfold to any size.
_MAX_SHARED_BYTES = 1 << 20
_OPTIONS_TABLES = {
    "ADD": "AddOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "MUL": "MulOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "SOFTMAX": "SoftmaxOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "UNPACK": "UnpackOptions",
}
# The schema has these under the same names.
_PLAIN_OPTIONS = (
    *("depth_multiplier", "alpha", "beta", "axis", "align_corners", "half_pixel_centers"),
    *("begin_mask", "end_mask", "shrink_axis_mask", "ellipsis_mask", "new_axis_mask", "offset"),
    *("keep_dims", "keep_num_dims"),
)


def is_model(data: bytes) -> bool:
    """Whether these first bytes of a file mark it as TFLite."""
    return data[4:8] == b"TFL3"


def read_model(path: StrPath) -> Model:
    return parse_model(read_file(path, MAX_MODEL_BYTES), str(path))


def parse_model(data: bytes, source: str = "model", subgraph: int = 0) -> Model:
    """`source` is what messages call the model."""
    with _reading(source):
        return _reader(data, source).model(subgraph)


def parse_signatures(data: bytes, source: str) -> dict[str, int]:
    """By name, the subgraph that each signature runs."""
    with _reading(source):
        return _reader(data, source).signatures()


def parse_subgraphs(data: bytes, source: str) -> list[Model]:
    with _reading(source):
        count = _reader(data, source).subgraph_count()
    return [parse_model(data, source, subgraph) for subgraph in range(count)]


def _reader(data: bytes, source: str) -> "_Reader":
    if not is_model(data):
        cause = "it lacks the mark TFL3" if data else "it is empty"
        raise InputError(f"{source}: is not a TFLite model: {cause}")
    try:
        from ai_edge_litert import schema_py_generated as schema
    except ImportError as error:
        raise InputError(
            f"{source}: reading a TFLite model needs ai-edge-litert ({error})",
            install_hint("models"),
        ) from None
    return _Reader(schema, data, source)


class _Malformed(Exception):
    """The cause of a refusal, to which `_reading` adds the place."""


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except _Malformed as error:
        raise InputError(f"{place}: {error}") from None
    # These are how the flatbuffers package and NumPy report a bad offset or length.
    except (struct.error, TypeError, ValueError):
        raise InputError(
            f"{place}: the file is truncated or corrupt: an offset points outside it"
        ) from None


class _Reader:
    def __init__(self, schema: Any, data: bytes, source: str) -> None:
        self._schema = schema
        self._data = data
        self._source = source
        self._root = schema.Model.GetRootAs(data)
        self._buffers: dict[int, bytes | None] = {}
        self._tensors: dict[int, Tensor] = {}
        self._bytes_left = len(data) + _MAX_SHARED_BYTES
        self._quantization_values = 0
        self._tensor_uses = 0

    def subgraph_count(self) -> int:
        return _within(self._root.SubgraphsLength(), MAX_SUBGRAPHS, "subgraphs")

    def signatures(self) -> dict[str, int]:
        count = _within(self._root.SignatureDefsLength(), MAX_SUBGRAPHS, "signatures")
        tables = map(self._root.SignatureDefs, range(count))
        return {self._text(each.SignatureKey()): each.SubgraphIndex() for each in tables}

    def model(self, subgraph: int) -> Model:
        if (version := self._root.Version()) != _SCHEMA_VERSION:
            raise _Malformed(f"has schema version {version}; Ringcheck reads {_SCHEMA_VERSION}")
        if not self._root.SubgraphsLength():
            raise _Malformed("has no subgraph")
        _check_index(subgraph, self._root.SubgraphsLength(), "subgraph")
        graph = self._root.Subgraphs(subgraph)
        tensor_count = _within(graph.TensorsLength(), MAX_TENSORS, "tensors")
        operator_count = _within(graph.OperatorsLength(), MAX_OPERATORS, "operators")
        # Operators come first, so that a bad tensor is reported with the first one that uses it.
        operators = tuple(self._operator(graph, index) for index in range(operator_count))
        inputs = self._indices(graph, "Inputs")
        outputs = self._indices(graph, "Outputs")
        for index in (*inputs, *outputs, *range(tensor_count)):
            self._load_tensor(graph, index, self._source)
        tensors = tuple(self._tensors[index] for index in range(tensor_count))
        codes = range(_within(self._root.OperatorCodesLength(), MAX_OPERATORS, "operator codes"))
        has_tables = any(self._builtin_name(code) == "HASHTABLE" for code in codes)
        return Model(self._source, tensors, operators, inputs, outputs, has_hash_tables=has_tables)

    def _operator(self, graph: Any, index: int) -> Operator:
        place = f"{self._source}: operator {index}"
        with _reading(place):
            table = graph.Operators(index)
            name = self._operator_name(table.OpcodeIndex())
        place += f" ({name})"
        with _reading(place):
            inputs = tuple(None if at == -1 else at for at in self._indices(table, "Inputs"))
            outputs = self._indices(table, "Outputs")
            for operand in (*inputs, *outputs):
                if operand is not None:
                    self._load_tensor(graph, operand, place)
            return Operator(name, inputs, outputs, self._options(table, name))

    def _operator_name(self, code_index: int) -> str:
        _check_index(code_index, self._root.OperatorCodesLength(), "operator code")
        if (name := self._builtin_name(code_index)) != "CUSTOM":
            return name
        return f"CUSTOM:{self._text(self._root.OperatorCodes(code_index).CustomCode())}"

    def _builtin_name(self, code_index: int) -> str:
        code = self._root.OperatorCodes(code_index)
        # Old files fill only the 8-bit field, and new ones cap it at 127.
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        return _name(self._schema.BuiltinOperator, number)

    def _options(self, operator: Any, name: str) -> Options | None:
        schema = self._schema
        kind = _name(schema.BuiltinOptions, operator.BuiltinOptionsType())
        if kind != _OPTIONS_TABLES.get(name) or (union := operator.BuiltinOptions()) is None:
            return None
        table = getattr(schema, kind)()
        table.Init(union.Bytes, union.Pos)
        found: dict[str, Any] = {}
        if hasattr(table, "FusedActivationFunction"):
            number = table.FusedActivationFunction()
            found["activation"] = _name(schema.ActivationFunctionType, number)
        if hasattr(table, "Padding"):
            found["padding"] = _name(schema.Padding, table.Padding())
            found["stride"] = (table.StrideH(), table.StrideW())
        if hasattr(table, "DilationHFactor"):
            found["dilation"] = (table.DilationHFactor(), table.DilationWFactor())
        if hasattr(table, "FilterHeight"):
            found["window"] = (table.FilterHeight(), table.FilterWidth())
        if hasattr(table, "WeightsFormat"):
            formats = schema.FullyConnectedOptionsWeightsFormat
            found["weights_format"] = _name(formats, table.WeightsFormat())
        for option in _PLAIN_OPTIONS:
            if read := getattr(table, option.title().replace("_", ""), None):
                found[option] = read()
        return Options(**found)

    def _load_tensor(self, graph: Any, index: int, place: str) -> None:
        if index not in self._tensors:
            _check_index(index, graph.TensorsLength(), "tensor")
            with _reading(f"{place}: tensor {index}"):
                self._tensors[index] = self._tensor(graph.Tensors(index))

    def _tensor(self, table: Any) -> Tensor:
        shape = self._vector(table, "Shape", MAX_RANK, "dimensions")
        signature = self._vector(table, "ShapeSignature", MAX_RANK, "dimensions")
        tensor = Tensor(
            name=self._text(table.Name()),
            shape=shape,
            dtype=_name(self._schema.TensorType, table.Type()).lower(),
            quantization=self._quantization(table.Quantization()),
            data=self._buffer(table.Buffer()),
            # Most converters leave the batch open in the signature, and fix it in the shape.
            dynamic=any(size < 0 for size in (*shape, *signature[1:])),
            open_axes=tuple(axis for axis, size in enumerate(signature) if size < 0),
        )
        for storage, applies in (
            ("sparse", table.Sparsity() is not None),
            ("variable", table.IsVariable()),
            ("external", table.ExternalBuffer()),
        ):
            if applies:
                return dataclasses.replace(tensor, storage=storage)
        return tensor

    def _quantization(self, table: Any) -> Quantization | None:
        if table is None or not table.ScaleLength():
            return None
        self._quantization_values += table.ScaleLength() + table.ZeroPointLength()
        limit = MAX_QUANTIZATION_VALUES
        _within(self._quantization_values, limit, "scales and zero points in the model so far")
        return Quantization(
            self._vector(table, "Scale", limit, "scales"),
            self._vector(table, "ZeroPoint", limit, "zero points"),
            table.QuantizedDimension(),
        )

    def _buffer(self, index: int) -> bytes | None:
        # Buffer 0 stands for no data.
        if index and index not in self._buffers:
            _check_index(index, self._root.BuffersLength(), "buffer")
            table = self._root.Buffers(index)
            values = memoryview(b"")
            if table.DataLength():
                values = memoryview(table.DataAsNumpy())
            # The data may follow the flatbuffer instead. An offset of 1 is a placeholder.
            elif (start := table.Offset()) > 1:
                values = memoryview(self._data)[start : start + table.Size()]
                if len(values) != table.Size():
                    raise _Malformed(f"the file is truncated: buffer {index} passes its end")
            self._spend(len(values))
            self._buffers[index] = bytes(values) or None
        return self._buffers.get(index)

    def _indices(self, table: Any, field: str) -> tuple[int, ...]:
        indices = self._vector(table, field, MAX_TENSOR_USES, field.lower())
        self._tensor_uses += len(indices)
        _within(self._tensor_uses, MAX_TENSOR_USES, "inputs and outputs in the model so far")
        return indices

    def _vector(self, table: Any, field: str, limit: int, what: str) -> tuple[Any, ...]:
        if not _within(getattr(table, f"{field}Length")(), limit, what):
            return ()
        return tuple(getattr(table, f"{field}AsNumpy")().tolist())

    def _text(self, raw: bytes | None) -> str:
        """A name, cut short and made safe to print."""
        self._spend(len(raw or b""))
        text = (raw or b"")[:MAX_NAME_BYTES].decode(errors="replace")
        return text if text.isprintable() else text.encode("unicode_escape").decode()

    def _spend(self, size_bytes: int) -> None:
        self._bytes_left -= size_bytes
        if self._bytes_left < 0:
            raise _Malformed("the file is corrupt: its names and buffers overlap")


def _within(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise _Malformed(f"has {count:,} {what}; the limit is {limit:,}")
    return count


def _check_index(index: int, count: int, what: str) -> None:
    if not 0 <= index < count:
        raise _Malformed(f"refers to {what} {index}, but the model has {count}")


def _name(enumeration: type, number: int) -> str:
    return _names(enumeration).get(number, f"UNKNOWN_{number}")


@functools.cache
def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name[0] != "_"}
