"""The parent's side of LiteRT's process.

LiteRT trusts a model: a malformed one can crash it, or loop for ever. So it gets its own process.
"""

import contextlib
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from ringcheck.convert.litert import child

TIME_LIMIT_SECONDS = 120


class LiteRtError(Exception):
    """Why LiteRT did not do as asked. The caller adds the place."""


class LiteRtProcess:
    """Holds models in numbered slots. Once it has crashed, every request fails."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", child.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.close = weakref.finalize(self, _stop, self._process)

    def load(self, slot: int, model: bytes) -> None:
        self._ask(child.LOAD, slot, [model])

    def prepare(self, slot: int) -> None:
        self._ask(child.PREPARE, slot)

    def peek(self, slot: int) -> list[NDArray[Any]]:
        """The outputs once it is prepared, or none if they have no value before a run."""
        return self._ask(child.PEEK, slot)

    def run(self, slot: int, inputs: Iterable[NDArray[Any]]) -> list[NDArray[Any]]:
        """The model is first resized to the inputs' shapes."""
        return self._ask(child.RUN, slot, map(child.pack_array, inputs))

    def _ask(self, verb: bytes, slot: int, parts: Iterable[bytes] = ()) -> list[NDArray[Any]]:
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        if not self.close.alive:
            raise LiteRtError("its process has ended")
        timer = threading.Timer(TIME_LIMIT_SECONDS, process.kill)
        timer.start()
        try:
            child.send(process.stdin, [verb, b"%d" % slot, *parts])
            error, *outputs = child.receive(process.stdout)
        except (EOFError, OSError):
            self.close()
            raise LiteRtError(
                f"it crashed, or took more than {TIME_LIMIT_SECONDS} seconds"
            ) from None
        except BaseException:
            self.close()  # The next request would get this one's answer.
            raise
        finally:
            timer.cancel()
        if error:
            raise LiteRtError(" ".join(error.decode(errors="replace").split()))
        return list(map(child.unpack_array, outputs))


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with contextlib.suppress(OSError), process:  # This closes its pipes, and waits.
        pass
