"""The running simulator, and the two pipes to its harness.

A command is binary, and is answered by lines of text. Each has the beats written since the line
before it, a letter, the simulated time and that letter's fields. The last is `d`. The shells
in harness/ write them.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import struct
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path

from ringcheck.cosim.build_directory import BuildDirectory
from ringcheck.machine.rtl_failure import RtlFailure
from ringcheck.machine.state import Shared

COMMAND = struct.Struct(">BB?BIIQ")
"""Block, operation, whether writes may fail, strobes, offset, value, and the cycle to reach."""
SILENCE_SECONDS = 20.0
"""Every command is a bounded number of clocks, so a longer silence is a loop in zero time."""
MAX_PRINTED_BYTES = 1 << 20

_CHUNK_BYTES = 1 << 16
_WAVES_NOTICES = ("VCD info: ", "FST info: ")


class LinkOperation(IntEnum):
    ADVANCE = 0
    READ = 1
    WRITE = 2
    RESET = 3
    POWER_ON = 4
    SET = 5
    PULSE = 6


class Link(Shared):
    def __init__(
        self,
        directory: BuildDirectory,
        command: Sequence[str | Path],
        show: Callable[[str], object],
    ) -> None:
        """`show` gets each line that the Verilog or the simulator prints."""
        self.clocks = 0
        """Of all blocks together."""
        self.commands_sent: dict[int, int] = {}
        """By block."""
        self._show = show
        their_commands, self._commands = os.pipe()
        self._replies, their_replies = os.pipe()
        pipes = (
            f"+ringcheck_commands=/dev/fd/{their_commands}",
            f"+ringcheck_replies=/dev/fd/{their_replies}",
        )
        try:
            self._process = directory.start([*command, *pipes], (their_commands, their_replies))
        finally:
            os.close(their_commands)
            os.close(their_replies)
        assert self._process.stdout is not None
        self._console = self._process.stdout.fileno()
        self._poller = select.poll()
        for fd in (self._replies, self._console):
            self._poller.register(fd, select.POLLIN)
        self._lines: deque[bytes] = deque()
        self._partial_line = self._partial_print = b""
        self._printed_bytes = 0

    def send(self, data: bytes) -> None:
        """Up to a burst, which always fits in the pipe."""
        try:
            os.write(self._commands, data)
        except BrokenPipeError:
            raise self._ended() from None

    def receive(self) -> list[bytes]:
        """The fields of the next line."""
        if not self._lines:
            self._await_lines()
        return self._lines.popleft().split(b" ")

    def close(self, patience_seconds: float) -> None:
        """Let the simulator finish its files, if it will."""
        os.close(self._commands)
        self._drain(patience_seconds)
        os.close(self._replies)

    def _await_lines(self) -> None:
        deadline = time.monotonic() + SILENCE_SECONDS
        while not self._lines:
            ready = dict(self._poller.poll(max(deadline - time.monotonic(), 0) * 1000))
            if self._console in ready and not self._relay():
                self._poller.unregister(self._console)
            if self._replies in ready:
                data = os.read(self._replies, _CHUNK_BYTES)
                if not data:
                    raise self._ended()
                *lines, self._partial_line = (self._partial_line + data).split(b"\n")
                self._lines += lines
            elif time.monotonic() >= deadline:
                self._process.kill()
                raise RtlFailure(
                    f"the simulator did not answer for {SILENCE_SECONDS:g} seconds",
                    "it may be in a loop that takes no simulated time",
                    "silence",
                )

    def _drain(self, patience_seconds: float) -> None:
        deadline = time.monotonic() + patience_seconds
        console = select.poll()
        console.register(self._console, select.POLLIN)
        while time.monotonic() < deadline:
            has_ended = self._process.poll() is not None
            if not (self._relay() if console.poll(10) else not has_ended):
                break
        if self._partial_print:
            self._print(self._partial_print)
            self._partial_print = b""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))

    def _relay(self) -> bool:
        """Pass on what the simulator has printed. False once it can print no more."""
        data = os.read(self._console, _CHUNK_BYTES)
        if self._printed_bytes < MAX_PRINTED_BYTES:
            self._printed_bytes += len(data)
            *lines, self._partial_print = (self._partial_print + data).split(b"\n")
            for line in lines:
                self._print(line)
            if self._printed_bytes >= MAX_PRINTED_BYTES:
                self._show(f"warning: the Verilog has printed {MAX_PRINTED_BYTES:,} bytes: no more")
        return bool(data)

    def _print(self, line: bytes) -> None:
        text = line.decode(errors="backslashreplace").rstrip()
        if not text.startswith(_WAVES_NOTICES):
            self._show(text)

    def _ended(self) -> RtlFailure:
        self._drain(SILENCE_SECONDS)
        status = self._process.poll()
        if status is None:
            cause = "it closed its pipe"
        elif status < 0:
            cause = f"it died of signal {-status} ({signal.strsignal(-status)})"
        elif status:
            cause = f"it exited with status {status}, as after $fatal"
        else:
            cause = "the Verilog called $finish or $stop"
        return RtlFailure("the simulator ended during the run", cause, "end")
