"""Makes a new TFLite file from some of another's operators, and custom ones."""

import copy
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from ringcheck.convert.artifact.associated_files import with_associated_files
from ringcheck.convert.artifact.npu_operator import CUSTOM_CODE
from ringcheck.convert.artifact.resource_variables import (
    ResourceVariable,
    find_variables,
    variable_name,
)
from ringcheck.convert.artifact.table_edits import TableEdit, add_buffer
from ringcheck.convert.model import Model, Operator
from ringcheck.convert.reader import (
    MAX_MODEL_BYTES,
    MAX_OPERATORS,
    MAX_SUBGRAPHS,
    MAX_TENSORS,
    parse_model,
)
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

_TABLE_BYTES = 4096
"""What a small table counts as, so that a list of them is bounded in time too."""
# These list tensors or operators by position, so they are wrong for any other graph.
_POSITIONAL_METADATA = frozenset(
    {b"COMPRESSION_METADATA", b"OfflineMemoryAllocation", b"model_control_dependencies"}
)


@frozen
class Custom:
    options: bytes
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Graph:
    """A subgraph of a TFLite file. Tensors and operators are named by their indices in it."""

    def __init__(self, data: bytes, source: str, subgraph: int = 0) -> None:
        self.model = self._stored = parse_model(data, source, subgraph)
        import flatbuffers
        from ai_edge_litert import schema_py_generated as schema

        self._flatbuffers, self._schema = flatbuffers, schema
        self._data, self._subgraph = data, subgraph

    def with_model(self, model: Model) -> Self:
        """What it writes has that model's shapes and constants, in place of the file's."""
        graph = copy.copy(self)
        graph.model = model
        return graph

    def calls_subgraphs(self, position: int) -> bool:
        with self._refusing():
            return _calls_subgraphs(self._operator_table(position))

    def uses_a_scalar(self, operator: Operator) -> bool:
        """Whether every value of the variable that it reads or assigns is stored as one."""
        handle = next(iter(operator.inputs), None)
        if handle is None or handle not in self.handles:
            return False
        with self._refusing():
            name = variable_name(self._operator_table(self.handles[handle]))
        variables = self.resource_variables
        return any(
            each.is_scalar for each in variables if (each.container, each.shared_name) == name
        )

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
            rewriter = self._rewriter()
            root = rewriter.root(every, (), ())
            rewriter.add_other_subgraphs()
            return find_variables(self._schema, root, self.model.source)

    def rewrite(
        self,
        operators: Sequence[int | Custom],
        inputs: Sequence[int],
        outputs: Sequence[int],
        edit: TableEdit | None = None,
        is_whole: bool = False,
    ) -> tuple[bytes, list[int]]:
        """The new file, and the old index of each of its tensors. What is unused is left out.

        One that `is_whole` stands for the model, so it keeps the signatures and the metadata.
        """
        with self._refusing():
            rewriter = self._rewriter()
            root = rewriter.root(operators, inputs, outputs)
            if is_whole:
                rewriter.add_signatures()
                rewriter.add_metadata()
            if edit:
                edit(self._schema, root)
            builder = self._flatbuffers.Builder()
            builder.Finish(root.Pack(builder), b"TFL3")
        data = bytes(builder.Output())
        if is_whole:
            data = with_associated_files(data, self._data, self.model.source)
        return data, list(rewriter.tensors)

    def _rewriter(self) -> "_Rewriter":
        return _Rewriter(self._schema, self._data, self._subgraph, self._stored, self.model)

    def _operator_table(self, position: int) -> Any:
        subgraph = self._schema.Model.GetRootAs(self._data).Subgraphs(self._subgraph)
        return self._schema.OperatorT.InitFromObj(subgraph.Operators(position))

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


def _calls_subgraphs(operator: Any) -> bool:
    tables = filter(None, (operator.builtinOptions, operator.builtinOptions2))
    return any("subgraph" in field.lower() for table in tables for field in vars(table))


class _Rewriter:
    def __init__(
        self, schema: Any, data: bytes, subgraph: int, stored: Model, resolved: Model
    ) -> None:
        self._schema, self._data = schema, data
        self._stored, self._resolved = stored, resolved
        self._old = schema.Model.GetRootAs(data)
        self._old_main = self._old.Subgraphs(subgraph)
        self._new = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[])
        # Each maps an old index to the new one.
        self.tensors: dict[int, int] = {}
        self._buffers: dict[int, int] = {0: 0}
        self._codes: dict[int | None, int] = {}
        self._bytes_left = MAX_MODEL_BYTES

    def root(
        self, operators: Sequence[int | Custom], inputs: Sequence[int], outputs: Sequence[int]
    ) -> Any:
        schema, old = self._schema, self._old_main
        main = schema.SubGraphT(name=old.Name(), inputs=self._renumber(inputs), operators=[])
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
        main.tensors = list(map(self._main_tensor, self.tensors))
        self._new.subgraphs = [main]
        if any(map(_calls_subgraphs, main.operators)):
            self.add_other_subgraphs()
        return self._new

    def add_signatures(self) -> None:
        """Those of other subgraphs bring them along, as they are."""
        self._new.signatureDefs = []
        for position in range(self._old.SignatureDefsLength()):
            old = self._old.SignatureDefs(position)
            self._spend(_TABLE_BYTES * (1 + old.InputsLength() + old.OutputsLength()))
            self._spend(len(old.SignatureKey() or b""))
            for kind, count in (
                (old.Inputs, old.InputsLength()),
                (old.Outputs, old.OutputsLength()),
            ):
                for number in range(count):
                    self._spend(len(kind(number).Name() or b""))
            signature = self._schema.SignatureDefT.InitFromObj(old)
            if signature.subgraphIndex:
                self.add_other_subgraphs()
            else:
                for each in (*(signature.inputs or ()), *(signature.outputs or ())):
                    each.tensorIndex = self.tensors[each.tensorIndex]
            self._new.signatureDefs.append(signature)

    def add_metadata(self) -> None:
        old, new = self._old, self._new
        new.description, new.metadata = old.Description(), []
        for entry in map(old.Metadata, range(old.MetadataLength())):
            self._spend(_TABLE_BYTES + len(entry.Name() or b""))
            if entry.Name() not in _POSITIONAL_METADATA:
                kept = self._schema.MetadataT(entry.Name(), self._buffer(entry.Buffer()))
                new.metadata.append(kept)
        if count := old.MetadataBufferLength():
            self._spend(_TABLE_BYTES * count)
            new.metadataBuffer = [self._buffer(old.MetadataBuffer(n)) for n in range(count)]

    def add_other_subgraphs(self) -> None:
        """They keep their indices."""
        if len(self._new.subgraphs) > 1:
            return
        count = self._old.SubgraphsLength()
        if count > MAX_SUBGRAPHS:
            raise _TooLarge(f"has {count:,} subgraphs; the limit is {MAX_SUBGRAPHS}")
        graphs = [self._old.Subgraphs(index) for index in range(1, count)]
        if (
            sum(graph.TensorsLength() for graph in graphs) > MAX_TENSORS
            or sum(graph.OperatorsLength() for graph in graphs) > MAX_OPERATORS
        ):
            raise _TooLarge(
                f"its other subgraphs pass {MAX_TENSORS:,} tensors or {MAX_OPERATORS:,} operators"
            )
        self._new.subgraphs += [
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
        if (start := table.largeCustomOptionsOffset) > 1:  # They follow the flatbuffer.
            self._spend(size_bytes := table.largeCustomOptionsSize)
            table.customOptions = np.frombuffer(self._data, np.uint8, size_bytes, start)
            table.largeCustomOptionsOffset = table.largeCustomOptionsSize = 0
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

    def _main_tensor(self, index: int) -> Any:
        table = self._tensor(self._old_main.Tensors(index))
        stored, resolved = self._stored.tensors[index], self._resolved.tensors[index]
        if not resolved.dynamic:
            table.shape = list(resolved.shape)
            # LiteRT lets a caller resize any input. This tells the delegate to refuse that.
            is_fixed = self._resolved.folded and index in self._resolved.inputs
            table.shapeSignature = table.shape if is_fixed else None
        if resolved.data and stored.data is None:
            table.buffer = self._new_buffer(resolved.data)
        return table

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
            self._buffers[old_index] = self._new_buffer(data) if data else 0
        return self._buffers[old_index]

    def _new_buffer(self, data: bytes) -> int:
        self._spend(len(data))
        return add_buffer(self._schema, self._new, data)

    def _spend(self, size_bytes: int) -> None:
        """Tables can share a vector, so a small file can unfold to any size."""
        self._bytes_left -= size_bytes
        if self._bytes_left < 0:
            raise _TooLarge(f"unfolds to more than {MAX_MODEL_BYTES:,} bytes")
