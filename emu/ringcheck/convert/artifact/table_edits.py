"""Additions to a TFLite file's tables, before they are packed."""

from collections.abc import Callable, Sequence
from typing import Any

TableEdit = Callable[[Any, Any], None]
"""It is given the schema's module, and the `ModelT` to change."""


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
