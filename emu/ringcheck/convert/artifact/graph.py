"""Makes a new TFLite file from some of another's operators, and custom ones."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringcheck.convert.artifact.npu_operator import CUSTOM_CODE
from ringcheck.convert.artifact.resource_variables import (
    ResourceVariable,
    expose_variables,
    find_variables,
)
from ringcheck.convert.reader import MAX_MODEL_BYTES, MAX_OPERATORS, MAX_TENSORS, parse_model
from ringcheck_protocol.errors import InputError

_MAX_SUBGRAPHS = 256
_BUFFER_ALIGNMENT = 16


@dataclass(frozen=True)
class Custom:
    options: bytes
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Graph:
    """A TFLite file's tables. Tensors and operators are named by their indices in it."""

    def __init__(self, data: bytes, source: str) -> None:
        self.model = parse_model(data, source)
        import flatbuffers
        from ai_edge_litert import schema_py_generated as schema

        self._flatbuffers, self._schema = flatbuffers, schema
        self._data = data

    @functools.cached_property
    def handles(self) -> dict[int, int]:
        """By tensor, the operator that makes it the handle of a resource variable."""
        return {
            tensor: position
            for position, operator in enumerate(self.model.operators)
            if operator.name == "VAR_HANDLE"
            for tensor in operator.outputs
        }

    @functools.cached_property
    def resource_variables(self) -> tuple[ResourceVariable, ...]:
        with self._refusing():
            old = self._schema.Model.GetRootAs(self._data)
            if not self.handles and old.SubgraphsLength() == 1:
                return ()
            every = range(len(self.model.operators))
            root = _Rewriter(self._schema, self._data).root(every, (), ())
            return find_variables(self._schema, root, self.model.source)

    def rewrite(
        self,
        operators: Sequence[int | Custom],
        inputs: Sequence[int],
        outputs: Sequence[int],
        variables: Sequence[ResourceVariable] = (),
    ) -> tuple[bytes, list[int]]:
        """The new file, and the old index of each of its tensors. What is unused is left out.

        The values of `variables` follow its inputs, and its outputs.
        """
        with self._refusing():
            rewriter = _Rewriter(self._schema, self._data)
            root = rewriter.root(operators, inputs, outputs)
            if variables:
                expose_variables(self._schema, root, variables)
            builder = self._flatbuffers.Builder()
            builder.Finish(root.Pack(builder), b"TFL3")
        return bytes(builder.Output()), list(rewriter.tensors)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # The generated code raises many kinds for a bad offset.
            cause = error if isinstance(error, _TooLarge) else "the file is truncated or corrupt"
            raise InputError(f"{self.model.source}: {cause}") from None


class _TooLarge(Exception):
    pass


class _AlignedBuffer:
    """LiteRT reads constants in place, and the generated `BufferT` aligns them to only 4 bytes."""

    def __init__(self, schema: Any, data: bytes) -> None:
        self._table = schema.BufferT(data=np.frombuffer(data, np.uint8))
        self._size_bytes = len(data)

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_BUFFER_ALIGNMENT, self._size_bytes)
        return self._table.Pack(builder)


class _Rewriter:
    def __init__(self, schema: Any, data: bytes) -> None:
        self._schema, self._data = schema, data
        self._old = schema.Model.GetRootAs(data)
        self._new = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[])
        # Each maps an old index to the new one.
        self.tensors: dict[int, int] = {}
        self._buffers: dict[int, int] = {0: 0}
        self._codes: dict[int | None, int] = {}
        self._bytes_left = MAX_MODEL_BYTES

    def root(
        self, operators: Sequence[int | Custom], inputs: Sequence[int], outputs: Sequence[int]
    ) -> Any:
        schema, old = self._schema, self._old.Subgraphs(0)
        main = schema.SubGraphT(name=b"main", inputs=self._renumber(inputs), operators=[])
        for each in operators:
            if isinstance(each, Custom):
                table = schema.OperatorT(
                    opcodeIndex=self._code(None),
                    inputs=each.inputs,
                    outputs=each.outputs,
                    customOptions=np.frombuffer(each.options, np.uint8),
                )
            else:
                table = self._operator(old.Operators(each))
            table.inputs, table.outputs = map(self._renumber, (table.inputs, table.outputs))
            if table.intermediates is not None:
                table.intermediates = self._renumber(table.intermediates)
            main.operators.append(table)
        main.outputs = self._renumber(outputs)
        if not all(0 <= index < old.TensorsLength() for index in self.tensors):
            raise IndexError
        main.tensors = [self._tensor(old.Tensors(index)) for index in self.tensors]
        self._new.subgraphs = [main]
        if not all(isinstance(each, Custom) for each in operators):  # A WHILE names subgraphs.
            self._new.subgraphs += self._other_subgraphs()
        return self._new

    def _other_subgraphs(self) -> list[Any]:
        count = self._old.SubgraphsLength()
        if count > _MAX_SUBGRAPHS:
            raise _TooLarge(f"has {count:,} subgraphs; the limit is {_MAX_SUBGRAPHS}")
        graphs = [self._old.Subgraphs(index) for index in range(1, count)]
        if (
            sum(graph.TensorsLength() for graph in graphs) > MAX_TENSORS
            or sum(graph.OperatorsLength() for graph in graphs) > MAX_OPERATORS
        ):
            raise _TooLarge(
                f"its other subgraphs pass {MAX_TENSORS:,} tensors or {MAX_OPERATORS:,} operators"
            )
        return [
            self._schema.SubGraphT(
                name=old.Name(),
                inputs=old.InputsAsNumpy() if old.InputsLength() else [],
                outputs=old.OutputsAsNumpy() if old.OutputsLength() else [],
                tensors=[self._tensor(old.Tensors(n)) for n in range(old.TensorsLength())],
                operators=[self._operator(old.Operators(n)) for n in range(old.OperatorsLength())],
            )
            for old in graphs
        ]

    def _renumber(self, indices: Sequence[int] | None) -> list[int]:
        return [
            -1 if index == -1 else self.tensors.setdefault(int(index), len(self.tensors))
            for index in (() if indices is None else indices)
        ]

    def _operator(self, old: Any) -> Any:
        self._spend(old.CustomOptionsLength())
        self._spend(4 * (old.InputsLength() + old.OutputsLength() + old.IntermediatesLength()))
        table = self._schema.OperatorT.InitFromObj(old)
        table.opcodeIndex = self._code(table.opcodeIndex)
        table.debugMetadataIndex = -1
        return table

    def _code(self, old_index: int | None) -> int:
        """None is our own operator."""
        schema = self._schema
        if old_index not in self._codes:
            if old_index is None:
                custom = schema.BuiltinOperator.CUSTOM
                code = schema.OperatorCodeT(
                    builtinCode=custom, deprecatedBuiltinCode=custom, customCode=CUSTOM_CODE
                )
            else:
                code = schema.OperatorCodeT.InitFromObj(self._old.OperatorCodes(old_index))
            self._codes[old_index] = len(self._new.operatorCodes)
            self._new.operatorCodes.append(code)
        return self._codes[old_index]

    def _tensor(self, old: Any) -> Any:
        self._spend(len(old.Name() or b"") + 4 * (old.ShapeLength() + old.ShapeSignatureLength()))
        if (scales := old.Quantization()) is not None:
            self._spend(4 * (scales.ScaleLength() + scales.MinLength() + scales.MaxLength()))
            self._spend(8 * scales.ZeroPointLength())
        table = self._schema.TensorT.InitFromObj(old)
        table.buffer = self._buffer(table.buffer)
        if scales is not None and old.ShapeLength() == 1:
            # Old converters name an axis that a bias lacks. LiteRT refuses that.
            table.quantization.quantizedDimension = 0
        return table

    def _buffer(self, old_index: int) -> int:
        if old_index not in self._buffers:
            old, data = self._old.Buffers(old_index), b""
            if old.DataLength():
                data = old.DataAsNumpy().tobytes()
            elif old.Offset() > 1:
                data = self._data[old.Offset() : old.Offset() + old.Size()]
            self._spend(len(data))
            self._buffers[old_index] = len(self._new.buffers) if data else 0
            if data:
                self._new.buffers.append(_AlignedBuffer(self._schema, data))
        return self._buffers[old_index]

    def _spend(self, size_bytes: int) -> None:
        """Tables can share a vector, so a small file can unfold to any size."""
        self._bytes_left -= size_bytes
        if self._bytes_left < 0:
            raise _TooLarge(f"unfolds to more than {MAX_MODEL_BYTES:,} bytes")
