"""Additions to a TFLite file's tables, before they are packed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

TableEdit = Callable[[Any, Any], None]
"""It is given the schema's module, and the `ModelT` to change."""

_BUFFER_ALIGNMENT = 16


class _AlignedBuffer:
    """LiteRT reads constants in place, and the generated `BufferT` aligns them to only 4 bytes."""

    def __init__(self, schema: Any, data: bytes) -> None:
        self._table = schema.BufferT(data=np.frombuffer(data, np.uint8))
        self._size_bytes = len(data)

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_BUFFER_ALIGNMENT, self._size_bytes)
        return self._table.Pack(builder)


def add_buffer(schema: Any, root: Any, data: bytes) -> int:
    root.buffers.append(_AlignedBuffer(schema, data))
    return len(root.buffers) - 1


def add_code(schema: Any, root: Any, name: str) -> int:
    builtin = schema.BuiltinOperator
    number = getattr(builtin, name)
    old_number = min(number, builtin.PLACEHOLDER_FOR_GREATER_OP_CODES)
    root.operatorCodes.append(
        schema.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=old_number)
    )
    return len(root.operatorCodes) - 1


def add_tensor(schema: Any, subgraph: Any, dtype: str, shape: Sequence[int]) -> int:
    kind = getattr(schema.TensorType, dtype.upper(), schema.TensorType.RESOURCE)
    subgraph.tensors.append(schema.TensorT(shape=list(shape), type=kind))
    return len(subgraph.tensors) - 1
