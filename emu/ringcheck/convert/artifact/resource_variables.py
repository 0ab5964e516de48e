"""Turns a model's resource variables into inputs and outputs, so that the host can hold them.

LiteRT keeps them inside an interpreter, and each CPU partition has an interpreter of its own.
`root` is the schema's `ModelT`.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ringcheck.convert.artifact.table_edits import add_code, add_tensor
from ringcheck.convert.program import TensorSpec
from ringcheck.convert.reader import MAX_NAME_BYTES
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

NODES_PER_VARIABLE = 2
"""The operators that `expose_variables` puts in front."""

_Name = tuple[bytes, bytes]


@frozen
class ResourceVariable:
    container: bytes
    shared_name: bytes
    spec: TensorSpec
    """Its index is below zero, since it is no tensor of the model. Its shape is only the first."""
    is_scalar: bool


def find_variables(schema: Any, root: Any, source: str) -> tuple[ResourceVariable, ...]:
    """Those of every subgraph. The file gives no type or shape but in the values that they take."""
    type_names = {n: name.lower() for name, n in vars(schema.TensorType).items() if name.isupper()}
    forms: dict[_Name, set[tuple[str, tuple[int, ...]]]] = {}
    unranked: set[_Name] = set()
    for graph in root.subgraphs:
        for name, value in _uses(schema, root, graph):
            found = forms.setdefault(name, set())
            if value is not None:
                found.add((type_names.get(value.type, "unknown"), _shape(value)))
                # Only the main subgraph's shapes are worked out. Elsewhere, none may mean any.
                if graph is not root.subgraphs[0] and not (value.buffer or value.hasRank):
                    unranked.add(name)
    variables = []
    for position, ((container, shared_name), found) in enumerate(forms.items()):
        label = shared_name[:MAX_NAME_BYTES].decode(errors="replace")
        if len(dtypes := sorted({dtype for dtype, _ in found})) != 1:
            raise InputError(
                f"{source}: variable {label!r}: must have one type, "
                f"and has {' and '.join(dtypes) or 'none'}",
                "hint: export the model with an initial value for it",
            )
        # LiteRT copies as much as a reader's shape asks for, so this must be the largest.
        shape = max(sorted(shape for _, shape in found), key=lambda it: (math.prod(it), len(it)))
        spec = TensorSpec(label, -1 - position, shape, dtypes[0], 0.0, 0, None)
        is_scalar = found == {(dtypes[0], ())} and (container, shared_name) not in unranked
        variables.append(ResourceVariable(container, shared_name, spec, is_scalar))
    return tuple(variables)


def expose_variables(schema: Any, root: Any, variables: Sequence[ResourceVariable]) -> None:
    """The main subgraph first sets each from a further input, and last reads it to an output."""
    main = root.subgraphs[0]
    tensor = functools.partial(add_tensor, schema, main)
    name, assign, read = (
        add_code(schema, root, each) for each in ("VAR_HANDLE", "ASSIGN_VARIABLE", "READ_VARIABLE")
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


def variable_name(handle_operator: Any) -> _Name:
    options = handle_operator.builtinOptions
    return options.container or b"", options.sharedName or b""


def _uses(schema: Any, root: Any, graph: Any) -> Iterator[tuple[_Name, Any]]:
    """Each use of a variable in a subgraph, with a tensor of its type and shape, or with None."""
    builtin = schema.BuiltinOperator
    names: dict[int, _Name] = {}
    for operator in graph.operators:
        code = root.operatorCodes[operator.opcodeIndex].builtinCode
        if code == builtin.VAR_HANDLE:
            names[operator.outputs[0]] = variable_name(operator)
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
