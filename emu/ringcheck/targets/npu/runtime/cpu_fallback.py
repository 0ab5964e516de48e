"""Runs the operators that the NPU cannot, in LiteRT.

LiteRT trusts a model: a malformed one can crash it, or loop for ever. So it gets its own process.
"""

import contextlib
import importlib.util
import re
import subprocess
import sys
import threading
import weakref

import numpy as np

from ringcheck.convert.network import CpuStage, Network, form_of, name_of, size_bytes_of
from ringcheck.targets.npu.runtime import litert_process
from ringcheck.targets.npu.runtime.npu_stages import Tensors
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint

TIME_LIMIT_SECONDS = 120


class CpuFallback:
    """Loads every CPU stage of a network, and refuses one that LiteRT cannot prepare."""

    def __init__(self, network: Network) -> None:
        if importlib.util.find_spec("ai_edge_litert") is None:
            raise InputError(
                f"{network.source}: running operators on the CPU needs ai-edge-litert",
                install_hint("models"),
            )
        self._network = network
        self._used: set[int] = set()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", litert_process.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.close = weakref.finalize(self, _stop, self._process)
        try:
            for position, stage in enumerate(network.stages):
                if isinstance(stage, CpuStage):
                    self._ask(litert_process.LOAD, position, stage, [stage.model])
        except BaseException:
            self.close()
            raise

    def run(self, position: int, tensors: Tensors, is_first: bool) -> Tensors:
        """A stage's outputs and new state. `is_first` runs it as if it had just been loaded."""
        stage = self._network.stages[position]
        assert isinstance(stage, CpuStage)
        if is_first and position in self._used:  # Or its CALL_ONCE would do nothing.
            self._ask(litert_process.LOAD, position, stage, [stage.model])
        self._used.add(position)
        inputs = [tensors[spec.index].tobytes() for spec in (*stage.inputs, *stage.state)]
        parts = self._ask(litert_process.RUN, position, stage, inputs)
        results = {}
        for spec, data in zip((*stage.outputs, *stage.state), parts, strict=True):
            if len(data) != size_bytes_of(spec):
                cause = f"{name_of(spec)} is {form_of(spec)}, but it gave {len(data):,} bytes"
                raise self._refusal(stage, cause)
            results[spec.index] = np.frombuffer(data, spec.dtype).reshape(spec.shape).copy()
        return results

    def _ask(self, verb: bytes, position: int, stage: CpuStage, parts: list[bytes]) -> list[bytes]:
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        if not self.close.alive:
            raise self._refusal(stage, "its process has ended")
        timer = threading.Timer(TIME_LIMIT_SECONDS, process.kill)
        timer.start()
        try:
            litert_process.send(process.stdin, [verb, b"%d" % position, *parts])
            error, *outputs = litert_process.receive(process.stdout)
        except (EOFError, OSError):
            self.close()
            cause = f"it crashed, or took more than {TIME_LIMIT_SECONDS} seconds"
            raise self._refusal(stage, cause) from None
        except BaseException:
            self.close()  # The next request would get this one's answer.
            raise
        finally:
            timer.cancel()
        if error:
            raise self._refusal(stage, " ".join(error.decode(errors="replace").split()))
        return outputs

    def _refusal(self, stage: CpuStage, cause: str) -> InputError:
        layers = stage.layers
        node = re.search(r"Node number (\d+)", cause)
        if node and (position := int(node[1]) - stage.first_node) in range(len(layers)):
            layers = (layers[position],)
        ends = dict.fromkeys((layers[0], layers[-1]))
        place = " to ".join(f"operator {at.operator_index} ({at.operator_name})" for at in ends)
        return InputError(
            f"{self._network.source}: {place}: needs the CPU, and LiteRT cannot run it: {cause}",
            *(f"NPU: {each.cause}" for each in layers[0].violations),
        )


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with contextlib.suppress(OSError), process:  # This closes its pipes, and waits.
        pass
