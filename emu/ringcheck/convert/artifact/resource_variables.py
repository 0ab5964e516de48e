"""Turns a model's resource variables into inputs and outputs, so that the host can hold them.

LiteRT keeps them inside an interpreter, and each CPU partition has an interpreter of its own.
`root` is the schema's `ModelT`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ringcheck.convert.program import TensorSpec
from ringcheck.convert.reader import MAX_NAME_BYTES
from ringcheck_protocol.errors import InputError

NODES_PER_VARIABLE = 2
"""The operators that `expose_variables` puts in front."""

_Name = tuple[bytes, bytes]


@dataclass(frozen=True)
class ResourceVariable:
    container: bytes
    shared_name: bytes
    spec: TensorSpec
    """Its index is below zero, since it is no tensor of the model."""


def find_variables(schema: Any, root: Any, source: str) -> tuple[ResourceVariable, ...]:
    """Those of every subgraph. The file gives no type or shape but in the values that they take."""
    type_names = {n: name.lower() for name, n in vars(schema.TensorType).items() if name.isupper()}
    forms: dict[_Name, set[tuple[str, tuple[int, ...]]]] = {}
    for graph in root.subgraphs:
        for name, value in _uses(schema, root, graph):
            found = forms.setdefault(name, set())
            if value is not None:
                found.add((type_names.get(value.type, "unknown"), _shape(value)))
    variables = []
    for position, ((container, shared_name), found) in enumerate(forms.items()):
        label = shared_name[:MAX_NAME_BYTES].decode(errors="replace")
        if len(found) != 1:
            listed = " and ".join(f"{dtype} {list(shape)}" for dtype, shape in sorted(found)[:2])
            raise InputError(
                f"{source}: variable {label!r}: must have one type and shape, "
                f"and has {listed or 'none'}",
                "hint: export the model with a variable of fixed size, and an initial value",
            )
        ((dtype, shape),) = found
        spec = TensorSpec(label, -1 - position, shape, dtype, 0.0, 0, None)
        variables.append(ResourceVariable(container, shared_name, spec))
    return tuple(variables)


def expose_variables(schema: Any, root: Any, variables: Sequence[ResourceVariable]) -> None:
    """The main subgraph first sets each from a further input, and last reads it to an output."""
    main, builtin = root.subgraphs[0], schema.BuiltinOperator

    def code(number: int) -> int:
        escape = builtin.PLACEHOLDER_FOR_GREATER_OP_CODES
        table = schema.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=escape)
        root.operatorCodes.append(table)
        return len(root.operatorCodes) - 1

    def tensor(dtype: str, shape: Sequence[int]) -> int:
        kind = getattr(schema.TensorType, dtype.upper(), schema.TensorType.RESOURCE)
        main.tensors.append(schema.TensorT(shape=list(shape), type=kind))
        return len(main.tensors) - 1

    name, assign, read = map(
        code, (builtin.VAR_HANDLE, builtin.ASSIGN_VARIABLE, builtin.READ_VARIABLE)
    )
    leading = []
    for each in variables:
        handle = tensor("resource", ())
        # LiteRT resizes an output with no shape, so the host sees it if the variable has grown.
        before, after = tensor(each.spec.dtype, each.spec.shape), tensor(each.spec.dtype, ())
        leading += [
            schema.OperatorT(
                opcodeIndex=name,
                inputs=[],
                outputs=[handle],
                builtinOptionsType=schema.BuiltinOptions.VarHandleOptions,
                builtinOptions=schema.VarHandleOptionsT(each.container, each.shared_name),
            ),
            schema.OperatorT(opcodeIndex=assign, inputs=[handle, before], outputs=[]),
        ]
        main.operators.append(schema.OperatorT(opcodeIndex=read, inputs=[handle], outputs=[after]))
        main.inputs.append(before)
        main.outputs.append(after)
    main.operators[:0] = leading


def _uses(schema: Any, root: Any, graph: Any) -> Iterator[tuple[_Name, Any]]:
    """Each use of a variable in a subgraph, with a tensor of its type and shape, or with None."""
    builtin = schema.BuiltinOperator
    names: dict[int, _Name] = {}
    for operator in graph.operators:
        code = root.operatorCodes[operator.opcodeIndex].builtinCode
        if code == builtin.VAR_HANDLE:
            options = operator.builtinOptions
            names[operator.outputs[0]] = options.container or b"", options.sharedName or b""
        for handle in () if operator.inputs is None else operator.inputs:
            if handle not in names:
                continue
            value = None
            if code == builtin.ASSIGN_VARIABLE:
                value = graph.tensors[operator.inputs[1]]
            elif code == builtin.READ_VARIABLE and _shape(graph.tensors[operator.outputs[0]]):
                value = graph.tensors[operator.outputs[0]]
            yield names[handle], value


def _shape(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(map(int, tensor.shape))
