"""Waits for a debugger on loopback, and lets it drive one run."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from collections.abc import Callable
from typing import cast

from ringcheck.debug.gdb.connection import Connection, Disconnected
from ringcheck.debug.gdb.motion import Motion
from ringcheck.debug.gdb.output import OutputPosition, printing_once
from ringcheck.debug.gdb.stub import Farewell, GdbStub
from ringcheck.debug.gdb.timeline import Timeline
from ringcheck.target.bench import Bench, RunResult
from ringcheck_protocol.errors import InputError

LOOPBACK = "127.0.0.1"


def debug_run(
    port: int,
    on_waiting: Callable[[int, Bench], object],
    on_refusal: Callable[[str], object],
    bench: Bench,
    work: Callable[[], RunResult],
) -> RunResult:
    """Return what `work` does, with a debugger in charge of the time between.

    To go back, the machine, its listeners and the bench are restored and `work` is called again.
    So it must make the rest of its host, and have no other effect than printing, of which nothing
    is repeated. `on_waiting` gets the port whenever the server waits for a debugger, and
    `on_refusal` the reason for an error that the protocol has no words for.
    """
    machine, position = bench.machine, OutputPosition()
    real_stderr = sys.stderr

    def announce(port: int) -> None:
        with contextlib.redirect_stderr(real_stderr):
            on_waiting(port, bench)

    def warn(text: str) -> None:
        with contextlib.redirect_stderr(real_stderr):
            on_refusal(text)

    with _listen(port) as listener, printing_once(position):
        with contextlib.closing(Timeline(machine, work, position, bench)) as timeline:
            timeline.begin()
            if _serve(listener, Motion(timeline), bench, announce, warn) is Farewell.KILL:
                raise KeyboardInterrupt
            listener.close()
            is_ordinary = machine.platform.target is None and not timeline.has_gone_back
            if is_ordinary or timeline.is_edited:
                return cast(RunResult, timeline.finish())
            timeline.return_to_start()
        # Monitors have heard of each access at once and not in batches, and whoever traces has
        # heard some instructions twice. The result must be that of an ordinary run.
        return work()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"--gdb: cannot listen on port {port}: {os.strerror(error.errno or 0)}",
            "hint: --gdb 0 picks a free port",
        ) from None


def _serve(
    listener: socket.socket,
    motion: Motion,
    bench: Bench,
    on_waiting: Callable[[int], object],
    warn: Callable[[str], object],
) -> Farewell:
    while True:
        on_waiting(listener.getsockname()[1])
        with contextlib.suppress(Disconnected, ConnectionError), listener.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return GdbStub(motion, bench, Connection(peer), warn).serve()
