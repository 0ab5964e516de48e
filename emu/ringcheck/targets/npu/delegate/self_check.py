"""Proves `layouts` against the installed LiteRT, by running a small model under a delegate.

A wrong layout can crash, so the model runs in a child process: this module, as a program.
"""

import functools
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.artifact.npu_operator import CUSTOM_CODE
from ringcheck.convert.program import TensorSpec
from ringcheck.targets.npu.delegate import plugin
from ringcheck_protocol.errors import InputError, RingcheckError

TESTED_VERSION = "2.4.1"
TIME_LIMIT_SECONDS = 60

_PASSED = "The layouts are as expected."
_OPTIONS = b"subtract the second input from the first"
_FAILURE = "100% of a long message " * 50
_FIRST = TensorSpec("first", 1, (2, 3), "int8", 0.5, 7, None)
_SECOND = TensorSpec("second", 0, (3,), "int16", 0.25, 0, None)
_DIFFERENCE = TensorSpec("difference", 2, (2, 3), "float32", 0.0, 0, None)
_NEGATED = TensorSpec("negated", 3, (2, 3), "float32", 0.0, 0, None)
_UNREAD = TensorSpec("unread", 4, (5, 2), "float32", 0.0, 0, None)


@functools.cache
def require_known_layouts() -> None:
    import ai_edge_litert

    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        cause = f"it took over {TIME_LIMIT_SECONDS} seconds"
    else:
        if child.returncode == 0 and _PASSED in child.stdout:
            return
        cause = child.stderr.strip().rpartition("\n")[2][:200]
        if child.returncode < 0:
            cause = f"it died of signal {-child.returncode}"
    raise InputError(
        f"LiteRT {ai_edge_litert.__version__}: its layouts differ from those that the delegate"
        f" knows, since a trial model failed: {cause}",
        f"hint: install ai-edge-litert=={TESTED_VERSION}",
    )


def _model(is_converted: bool) -> bytes:
    """A NEG for LiteRT, after our custom operator if it is converted."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def table(kind: str, **fields: object) -> Any:
        made = getattr(schema, f"{kind}T")()
        vars(made).update(fields)
        return made

    def tensor(spec: TensorSpec) -> Any:
        made = table("Tensor", shape=spec.shape, type=vars(schema.TensorType)[spec.dtype.upper()])
        if spec.scale:
            scales = {"scale": [spec.scale], "zeroPoint": [spec.zero_point]}
            made.quantization = table("QuantizationParameters", **scales)
        if spec is _UNREAD:
            made.shapeSignature = spec.shape
        return made

    def code(name: str, **fields: object) -> Any:
        number = getattr(schema.BuiltinOperator, name)
        return table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=number, **fields)

    inputs = [_FIRST.index, _SECOND.index]
    subtract = table("Operator", inputs=inputs, outputs=[_DIFFERENCE.index], customOptions=_OPTIONS)
    negate = table("Operator", opcodeIndex=1, inputs=subtract.outputs, outputs=[_NEGATED.index])
    graph = table(
        "SubGraph",
        tensors=list(map(tensor, (_SECOND, _FIRST, _DIFFERENCE, _NEGATED, _UNREAD))),
        inputs=[*inputs, _UNREAD.index],
        outputs=negate.outputs,
        operators=[subtract, negate] if is_converted else [negate],
    )
    codes = [code("CUSTOM", customCode=CUSTOM_CODE), code("NEG")]
    model = table(
        "Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=[table("Buffer")]
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _subtract(inputs: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
    first, second = inputs
    if not second.any():
        raise RingcheckError(_FAILURE)
    return [first - second]


def _load_kernel(options: bytes, _: str) -> plugin.DelegateKernel:
    _require(options == _OPTIONS, "an operator's options")
    return plugin.DelegateKernel((_FIRST, _SECOND), (_DIFFERENCE,), _subtract)


def _require(holds: object, subject: str) -> None:
    if not holds:
        sys.exit(f"{subject} came out wrong")


def _error_of(call: Callable[[], None]) -> str:
    try:
        call()
    except RuntimeError as error:
        return str(error)
    return ""


def run_trial() -> None:
    from ai_edge_litert.interpreter import Interpreter

    address = plugin.new_delegate(_load_kernel)
    delegates = [SimpleNamespace(_get_native_delegate_pointer=lambda: address)]
    with warnings.catch_warnings(record=True, action="always") as warned:
        Interpreter(model_content=_model(False), experimental_delegates=delegates)
    _require(any("offloaded" in str(each.message) for each in warned), "the primary subgraph")

    interpreter = Interpreter(model_content=_model(True), experimental_delegates=delegates)
    interpreter.allocate_tensors()
    first, second = np.arange(6, dtype="int8").reshape(2, 3), np.array([300, -20, 9], "int16")
    interpreter.set_tensor(_FIRST.index, first)
    interpreter.set_tensor(_SECOND.index, second)
    interpreter.invoke()
    _require(np.array_equal(interpreter.get_tensor(_NEGATED.index), second - first), "a result")

    interpreter.set_tensor(_SECOND.index, np.zeros_like(second))
    _require(_FAILURE in _error_of(interpreter.invoke), "an error's message")
    _require(not interpreter.get_tensor(_NEGATED.index).any(), "the list of outputs")

    interpreter.resize_tensor_input(_UNREAD.index, (1, 2))
    _require("[5, 2], not [1, 2]" in _error_of(interpreter.allocate_tensors), "a shape's signature")
    del interpreter
    print(_PASSED)


if __name__ == "__main__":
    run_trial()
