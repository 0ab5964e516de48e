"""The command line with little memory and time. Each command is a fork of one warm process."""

import gc
import json
import os
import resource
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from ringcheck.cli.main import COMMANDS
from ringcheck_protocol.exhaustion import OUT_OF_MEMORY
from support.command_line import Ran, ringcheck

_LOADED_ON_DEMAND = (
    "ai_edge_litert.schema_py_generated",
    "bincopy",
    "ringcheck.debug.bundle.replaying",
    "ringcheck.targets.npu.views.device_text",
    "ringcheck.cli.fuzz_reports",
    "systemrdl.compiler",
)
# For one that blocks on a pipe, and so uses no processor time.
_BLOCKED_SECONDS = 120


class CappedCommands:
    def __init__(self):
        self._server = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, room_mib=24, cpu_seconds=3):
        """`room_mib` is how far the address space may grow. A signal gives a negative status."""
        request = [os.getcwd(), list(map(str, arguments)), room_mib, cpu_seconds]
        print(json.dumps(request), file=self._server.stdin, flush=True)
        ran = Ran(*json.loads(self._server.stdout.readline()))
        # Both are status 2, as a refusal is: a reader may take the first for damage.
        assert "MemoryError" not in ran.err, ran.err
        assert OUT_OF_MEMORY not in ran.err, ran.err
        return ran

    def close(self):
        self._server.communicate()


def _serve():
    for module in (*COMMANDS.values(), *_LOADED_ON_DEMAND):
        import_module(module)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            _answer(*json.loads(line))
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            cause = signal.strsignal(-status) if status < 0 else "it ended with no answer"
            print(json.dumps([-abs(status), "", cause]), flush=True)


def _answer(folder, arguments, room_mib, cpu_seconds):
    status = 1
    try:
        os.chdir(folder)
        held_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held_bytes + (room_mib << 20),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(_BLOCKED_SECONDS)
        ran = ringcheck(*arguments)
        print(json.dumps([ran.status, ran.out[-4096:], ran.err[-4096:]]), flush=True)
        status = 0
    finally:
        os._exit(status)


if __name__ == "__main__":
    _serve()
