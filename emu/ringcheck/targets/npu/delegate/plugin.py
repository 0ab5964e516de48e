"""What LiteRT asks of a delegate once it is loaded. native/plugin.c calls these by name."""

import ctypes
import functools
import itertools
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.artifact.npu_operator import CUSTOM_CODE
from ringcheck.convert.program import TensorSpec
from ringcheck.targets.npu.delegate import layouts
from ringcheck.targets.npu.delegate.layouts import TfLiteDelegate, TfLiteNode, TfLiteRegistration
from ringcheck.targets.npu.delegate.library import delegate_path
from ringcheck.targets.npu.delegate.subgraph import CustomNode, LiteRtSubgraph
from ringcheck_protocol.errors import InputError, RingcheckError
from ringcheck_protocol.frozen import frozen

_INTERPRETER_MODULE = "ai_edge_litert.interpreter"
_PREFIX = "Ringcheck: "
_CONVERT_AGAIN = "hint: convert the source model again"


@frozen
class DelegateKernel:
    """What one custom operator computes."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    run: Callable[[Sequence[NDArray[Any]]], Sequence[NDArray[Any]]]


KernelLoader = Callable[[bytes, str], DelegateKernel]
"""It takes the operator's options, and what messages call it."""


@dataclass
class _GraphOutputs:
    tensors: tuple[int, ...]
    last_node: int
    have_memory: bool = False
    """Until the graph has run since it was allocated, they may point into a freed arena."""

    @property
    def safe_to_clear(self) -> tuple[int, ...]:
        return self.tensors if self.have_memory else ()


@frozen
class _ClaimedNode:
    node: CustomNode
    place: str
    kernel: DelegateKernel
    graph_outputs: _GraphOutputs
    fixed_inputs: Mapping[int, tuple[int, ...]]


# An interpreter may outlive its delegate and read the structure again, so none is ever freed.
_structures: list[TfLiteDelegate] = []
_loaders: dict[int, KernelLoader] = {}
_nodes: dict[int, _ClaimedNode] = {}
_keys = itertools.count(1)


def new_delegate(load_kernel: KernelLoader) -> int:
    """The address of a TfLiteDelegate."""
    structure = TfLiteDelegate(prepare=_native("claim_nodes"), flags=layouts.ALLOWS_DYNAMIC_TENSORS)
    _structures.append(structure)
    _loaders[ctypes.addressof(structure)] = load_kernel
    return ctypes.addressof(structure)


def destroy_delegate(delegate: int) -> int:
    """Its chip lasts until the last of its nodes is freed."""
    _loaders.pop(delegate, None)
    return layouts.OK


def claim_nodes(delegate: int, context: int) -> int:
    interpreter = litert_caller().f_locals.get("self")
    return _reporting(functools.partial(_claim, interpreter), delegate, context)


def prepare_node(node: int, context: int) -> int:
    return _reporting(_prepare, node, context)


def invoke_node(node: int, context: int) -> int:
    return _reporting(_invoke, node, context)


def clear_outputs(node: int, context: int) -> int:
    """The node has not run, and an earlier inference's results must not pass for this one's."""
    claimed, graph = _claimed(node), LiteRtSubgraph(context)
    for index in (*claimed.node.outputs, *claimed.graph_outputs.safe_to_clear):
        graph.clear(index)
    return layouts.OK


def free_node(key: int) -> int:
    del _nodes[key]
    return layouts.OK


def litert_caller() -> FrameType:
    """The frame that called into the library, for a function that the library has called.

    TensorFlow and tflite-runtime are refused: they load delegates too, with unchecked layouts.
    """
    caller = sys._getframe(1).f_back  # noqa: SLF001 - documented, despite its name
    name = caller.f_globals.get("__name__") if caller else "the caller"
    if caller is None or name != _INTERPRETER_MODULE:
        raise InputError(
            f"{name}: is not LiteRT, so its layouts may differ from those that the delegate knows",
            f"hint: take Interpreter and load_delegate from {_INTERPRETER_MODULE}",
        )
    return caller


def message_of(error: Exception) -> str:
    """Only text passes through LiteRT, so that of a bug carries its traceback."""
    is_expected = isinstance(error, RingcheckError | Warning)
    text = str(error) if is_expected else "".join(traceback.format_exception(error))
    return _PREFIX + text.removeprefix(_PREFIX)


def _reporting(work: Callable[[int, LiteRtSubgraph], None], subject: int, context: int) -> int:
    graph = LiteRtSubgraph(context)
    try:
        work(subject, graph)
    except Exception as error:
        graph.report(message_of(error))
        return layouts.ERROR
    return layouts.OK


def _claim(interpreter: Any, delegate: int, graph: LiteRtSubgraph) -> None:
    if delegate not in _loaders:
        raise InputError("the delegate: was deleted, and this interpreter needs it again")
    nodes = graph.custom_nodes(CUSTOM_CODE)
    if not nodes:
        _warn_of_idle_firmware(interpreter, graph)
        return
    outputs, fixed_inputs = _GraphOutputs(graph.outputs(), nodes[-1].index), graph.fixed_inputs()
    kind = TfLiteRegistration(
        **{step: _native(f"{step}_node") for step in ("free", "prepare", "invoke")},
        custom_name=b"Ringcheck",
        version=1,
    )
    for node in nodes:
        place = f"node {node.index} ({CUSTOM_CODE})"
        kernel = _loaders[delegate](node.options, place)
        claimed = _ClaimedNode(node, place, kernel, outputs, fixed_inputs)
        _check_wiring(claimed, graph)
        _nodes[key := next(_keys)] = claimed
        graph.replace(node.index, kind, delegate, key)


def _warn_of_idle_firmware(interpreter: Any, graph: LiteRtSubgraph) -> None:
    """A further subgraph may be a mere loop's body, and the context knows no signatures."""
    if graph.is_primary():
        cause = (
            f"nothing was offloaded, as the model has no {CUSTOM_CODE} operator. LiteRT runs all"
            " of it, and no firmware is tested. `ringcheck convert MODEL -o F.tflite` makes a"
            " model for the delegate"
        )
    elif len(getattr(interpreter, "get_signature_list", dict)()) > 1:
        cause = (
            "of the model's signatures, only that of its first subgraph is offloaded. LiteRT runs"
            " all of the others. `ringcheck infer --signature NAME` runs one through the firmware"
        )
    else:
        return
    warnings.warn(_PREFIX + cause, RuntimeWarning, stacklevel=6)


def _prepare(node: int, graph: LiteRtSubgraph) -> None:
    claimed = _claimed(node)
    claimed.graph_outputs.have_memory = False
    _check_shapes(claimed, graph)


def _invoke(node: int, graph: LiteRtSubgraph) -> None:
    claimed = _claimed(node)
    own = claimed.node
    _check_shapes(claimed, graph)
    arrays = claimed.kernel.run([graph.view(index).copy() for index in own.inputs])
    for index, array in zip(own.outputs, arrays, strict=True):
        graph.view(index)[...] = array
    claimed.graph_outputs.have_memory |= own.index == claimed.graph_outputs.last_node


def _claimed(node: int) -> _ClaimedNode:
    return _nodes[TfLiteNode.from_address(node).user_data]


def _check_wiring(claimed: _ClaimedNode, graph: LiteRtSubgraph) -> None:
    """The hashes in the options cover neither the node's lists of tensors nor the tensors."""
    node, kernel = claimed.node, claimed.kernel
    damaged = f"the model: is a damaged converted model: {claimed.place}"
    if (len(node.inputs), len(node.outputs)) != (len(kernel.inputs), len(kernel.outputs)):
        raise InputError(f"{damaged} has the wrong number of tensors", _CONVERT_AGAIN)
    for index, spec in _tensors(claimed):
        if index < 0 or _encoding(graph.spec(index)) != _encoding(spec):
            cause = f"the type or quantization of {spec.name!r} is not what it was compiled for"
            raise InputError(f"{damaged}: {cause}", _CONVERT_AGAIN)
    if not all(map(graph.is_computed, node.outputs)):
        raise InputError(f"{damaged} writes to a constant", _CONVERT_AGAIN)


def _check_shapes(claimed: _ClaimedNode, graph: LiteRtSubgraph) -> None:
    """Folded constants may depend on an input's shape, even where the partition's do not."""
    own = [(index, repr(spec.name), spec.shape) for index, spec in _tensors(claimed)]
    fixed = [(at, f"an input (tensor {at})", shape) for at, shape in claimed.fixed_inputs.items()]
    for index, name, expected in (*own, *fixed):
        if (shape := graph.spec(index).shape) != expected:
            raise InputError(
                f"the model: {claimed.place} is compiled for {name} of shape"
                f" {list(expected)}, not {list(shape)}",
                "hint: invoke it once for each item of a batch, or convert with --input-shape",
            )


def _tensors(claimed: _ClaimedNode) -> list[tuple[int, TensorSpec]]:
    node, kernel = claimed.node, claimed.kernel
    return [*zip(node.inputs + node.outputs, (*kernel.inputs, *kernel.outputs), strict=True)]


def _encoding(spec: TensorSpec) -> tuple[object, ...]:
    return spec.dtype, np.float32(spec.scale), spec.zero_point


@functools.cache
def _native(name: str) -> int | None:
    function = ctypes.CDLL(delegate_path())[f"ringcheck_{name}"]
    return ctypes.cast(function, ctypes.c_void_p).value
