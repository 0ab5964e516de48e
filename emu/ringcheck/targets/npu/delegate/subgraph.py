"""One subgraph of an interpreter, through the context that LiteRT hands to a delegate."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_int, c_void_p
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.program import TensorSpec
from ringcheck.targets.npu.delegate import layouts
from ringcheck.targets.npu.delegate.layouts import (
    IntArray,
    TfLiteContext,
    TfLiteDelegateParams,
    TfLiteNode,
    TfLiteRegistration,
    TfLiteTensor,
)
from ringcheck_protocol.errors import RingcheckError
from ringcheck_protocol.frozen import frozen


@frozen
class CustomNode:
    index: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: bytes = field(repr=False)


class LiteRtSubgraph:
    """Nodes can be listed and replaced only while LiteRT applies the delegate."""

    def __init__(self, address: int) -> None:
        self._address = address
        self._context = TfLiteContext.from_address(address)

    def report(self, message: str) -> None:
        """It becomes part of the RuntimeError that the interpreter raises."""
        text = f"{message}\n".encode(errors="backslashreplace").replace(b"\0", b"\\x00")
        for start in range(0, len(text), layouts.MESSAGE_BYTES):
            piece = text[start : start + layouts.MESSAGE_BYTES]
            self._context.report_error(self._address, piece.replace(b"%", b"%%"))

    def is_primary(self) -> bool:
        primary = c_void_p()
        self._call("acquire_subgraph", 0, byref(primary))
        self._call("release_subgraph", 0)
        return primary.value == self._address

    def custom_nodes(self, name: str) -> list[CustomNode]:
        found, wanted = [], (layouts.CUSTOM_OPERATOR, name.encode())
        for index in self._plan():
            node, kind = self._node(index)
            if (kind.builtin_code, kind.custom_name) == wanted:
                options = ctypes.string_at(node.options, node.options_bytes if node.options else 0)
                found.append(CustomNode(index, _read(node.inputs), _read(node.outputs), options))
        return found

    def outputs(self) -> tuple[int, ...]:
        """The context does not list them, but they are all that one partition would give."""
        partitions, count = POINTER(TfLiteDelegateParams)(), c_int()
        self._call("preview_partitions", _array(self._plan()), byref(partitions), byref(count))
        return tuple(index for each in partitions[: count.value] for index in _read(each.outputs))

    def fixed_inputs(self) -> dict[int, tuple[int, ...]]:
        """The shape of each input whose signature has no open axis. A resize leaves that alone."""
        computed = {at for index in self._plan() for at in _read(self._node(index)[0].outputs)}
        given = (at for at in range(self._context.tensor_count) if at not in computed)
        signatures = {at: _read(self._tensor(at).dims_signature) for at in given}
        return {at: sizes for at, sizes in signatures.items() if min(sizes, default=-1) >= 0}

    def replace(self, index: int, kind: TfLiteRegistration, delegate: int, user_data: int) -> None:
        """One at a time, since LiteRT would fuse neighbours into a single node."""
        self._call("replace_nodes", kind, _array([index]), delegate)
        self._node(max(self._plan()))[0].user_data = user_data

    def spec(self, index: int) -> TensorSpec:
        tensor = self._tensor(index)
        dtype = layouts.DTYPES.get(tensor.type, f"type {tensor.type}")
        shape = _read(tensor.dims)
        return TensorSpec("", index, shape, dtype, tensor.scale, tensor.zero_point, None)

    def view(self, index: int) -> NDArray[Any]:
        """LiteRT's own memory, which may move once the node has returned."""
        tensor, spec = self._tensor(index), self.spec(index)
        if not tensor.data:
            raise RingcheckError(f"LiteRT gave tensor {index} no memory")
        memory = (ctypes.c_byte * tensor.size_bytes).from_address(tensor.data)
        return np.frombuffer(memory, spec.dtype).reshape(spec.shape)

    def is_computed(self, index: int) -> bool:
        """False of a constant, which may lie in a file that is mapped read-only."""
        return self._tensor(index).allocation_type in layouts.REWRITTEN_AT_EACH_RUN

    def clear(self, index: int) -> None:
        tensor = self._tensor(index)
        if tensor.data and tensor.type in layouts.DTYPES and self.is_computed(index):
            ctypes.memset(tensor.data, 0, tensor.size_bytes)

    def _tensor(self, index: int) -> TfLiteTensor:
        if not 0 <= index < self._context.tensor_count:
            raise RingcheckError(f"the model has no tensor {index}")
        tensor: TfLiteTensor = self._context.tensors[index]
        return tensor

    def _plan(self) -> tuple[int, ...]:
        plan = IntArray()
        self._call("get_plan", byref(plan))
        return _read(plan)

    def _node(self, index: int) -> tuple[TfLiteNode, TfLiteRegistration]:
        node, kind = POINTER(TfLiteNode)(), POINTER(TfLiteRegistration)()
        self._call("get_node", index, byref(node), byref(kind))
        return node.contents, kind.contents

    def _call(self, service: str, *arguments: object) -> None:
        if getattr(self._context, service)(self._address, *arguments) != layouts.OK:
            raise RingcheckError(f"LiteRT refused the request {service}")


def _read(array: Any) -> tuple[int, ...]:
    return tuple(array[1 : 1 + array[0]]) if array else ()


def _array(values: Sequence[int]) -> Any:
    return (c_int * (1 + len(values)))(len(values), *values)
