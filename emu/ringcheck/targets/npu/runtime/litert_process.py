"""The child process in which LiteRT runs, and the messages that pass through its pipes.

A request is a stage's number and either its model or its inputs. An answer is an error's text,
which is empty if there was none, and the outputs.
"""

import os
import struct
import sys
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

LOAD, RUN = b"load", b"run"
_LENGTH = struct.Struct("<I")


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


def _load(model: bytes) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def prepared(kernels: Any) -> Any:
        interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        return interpreter

    # The reference kernels are the nearest to TFLite Micro's, but some operators have none.
    try:
        return prepared(OpResolverType.BUILTIN_REF)
    except (RuntimeError, ValueError):
        return prepared(OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def _run(interpreter: Any, inputs: Sequence[bytes]) -> list[bytes]:
    for tensor, data in zip(interpreter.get_input_details(), inputs, strict=True):
        values = np.frombuffer(data, tensor["dtype"]).reshape(tensor["shape"])
        interpreter.set_tensor(tensor["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(t["index"]).tobytes() for t in interpreter.get_output_details()]


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What LiteRT prints must not mix with the answers.
    interpreters: dict[bytes, Any] = {}
    while True:
        try:
            verb, stage, *parts = receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            if verb == LOAD:
                interpreters[stage] = _load(parts[0])
            send(answers, [b"", *(_run(interpreters[stage], parts) if verb == RUN else ())])
        except Exception as error:  # LiteRT raises many kinds.
            send(answers, [(str(error) or repr(error)).encode(errors="replace")])


if __name__ == "__main__":
    _serve()
