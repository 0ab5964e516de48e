"""The child process in which LiteRT runs, and the messages that pass through its pipes.

A request is a verb, a model's slot, and the model or its inputs. An answer is an error's text,
which is empty if there was none, and the outputs.
"""

import json
import os
import struct
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

LOAD, PREPARE, PEEK, RUN = b"load", b"prepare", b"peek", b"run"
_LENGTH = struct.Struct("<I")
# The reference kernels are the nearest to TFLite Micro's, but some operators or types have none,
# and a few exist only in XNNPACK, the default delegate.
_KERNEL_SETS = ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "BUILTIN")


def send(pipe: IO[bytes], parts: Sequence[bytes]) -> None:
    pipe.write(_LENGTH.pack(len(parts)))
    for part in parts:
        pipe.write(_LENGTH.pack(len(part)))
        pipe.write(part)
    pipe.flush()


def receive(pipe: IO[bytes]) -> list[bytes]:
    def exactly(length_bytes: int) -> bytes:
        data = pipe.read(length_bytes)
        if len(data) != length_bytes:
            raise EOFError
        return data

    def length() -> int:
        return int(_LENGTH.unpack(exactly(_LENGTH.size))[0])

    return [exactly(length()) for _ in range(length())]


def pack_array(array: NDArray[Any]) -> bytes:
    """A line of JSON, then the values. Strings are `bytes` objects, as LiteRT gives them."""
    if array.dtype.kind in "OS":
        header = "O", array.shape, [len(each) for each in array.flat]
        return json.dumps(header).encode() + b"\n" + b"".join(array.flat)
    return json.dumps((array.dtype.name, array.shape, [])).encode() + b"\n" + array.tobytes()


def unpack_array(data: bytes) -> NDArray[Any]:
    header, _, values = data.partition(b"\n")
    dtype, shape, lengths = json.loads(header)
    if dtype != "O":
        return np.frombuffer(values, dtype).reshape(shape).copy()
    ends = np.cumsum(lengths, dtype=np.int64)
    strings = [values[end - length : end] for end, length in zip(ends, lengths, strict=True)]
    return np.array(strings, object).reshape(shape)


class _LoadedModel:
    """Uses the first set of kernels that can run it."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._interpreter: Any = None
        self._has_run = False

    def prepare(self) -> None:
        self._choose_kernels(lambda interpreter: interpreter.allocate_tensors())

    def peek(self) -> list[NDArray[Any]]:
        self.prepare()
        try:
            return self._outputs()
        except ValueError:  # They have no memory yet.
            return []

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        if self._has_run:
            _invoke(self._interpreter, inputs)
        else:
            self._choose_kernels(lambda interpreter: _invoke(interpreter, inputs))
            self._has_run = True
        return self._outputs()

    def _outputs(self) -> list[NDArray[Any]]:
        return [
            self._interpreter.get_tensor(each["index"])
            if each["shape"].all()
            else np.empty(each["shape"], each["dtype"])  # LiteRT may give it no memory to read.
            for each in self._interpreter.get_output_details()
        ]

    def _choose_kernels(self, attempt: Callable[[Any], None]) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        errors = []
        for name in _KERNEL_SETS:
            try:
                self._interpreter = Interpreter(
                    model_content=self._model, experimental_op_resolver_type=OpResolverType[name]
                )
                return attempt(self._interpreter)
            except (RuntimeError, ValueError) as error:
                errors.append(error)
        raise errors[1]  # That set has every operator, and no delegate to renumber the nodes.


def _invoke(interpreter: Any, inputs: Sequence[NDArray[Any]]) -> None:
    pairs = list(zip(interpreter.get_input_details(), inputs, strict=True))
    for tensor, values in pairs:
        if values.shape != tuple(tensor["shape"]):
            interpreter.resize_tensor_input(tensor["index"], values.shape)
    interpreter.allocate_tensors()
    for tensor, values in pairs:
        interpreter.set_tensor(tensor["index"], values)
    interpreter.invoke()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What LiteRT prints must not mix with the answers.
    models: dict[bytes, _LoadedModel] = {}
    while True:
        try:
            verb, slot, *parts = receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            outputs = []
            if verb == LOAD:
                models[slot] = _LoadedModel(parts[0])
            elif verb == PREPARE:
                models[slot].prepare()
            elif verb == PEEK:
                outputs = models[slot].peek()
            else:
                outputs = models[slot].run(list(map(unpack_array, parts)))
            send(answers, [b"", *map(pack_array, outputs)])
        except Exception as error:  # LiteRT raises many kinds.
            send(answers, [(str(error) or repr(error)).encode(errors="replace")])


if __name__ == "__main__":
    _serve()
