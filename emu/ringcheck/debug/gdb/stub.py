"""Answers one debugger's packets. GDB's manual describes them, in "Remote Protocol"."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial

from ringcheck.debug.gdb import registers
from ringcheck.debug.gdb.connection import MAX_PACKET_BYTES, Connection, Disconnected, unescape
from ringcheck.debug.gdb.memory import MemoryView
from ringcheck.debug.gdb.monitor import BadCommand, MonitorCommands
from ringcheck.debug.gdb.motion import Motion, Stopped
from ringcheck.debug.gdb.probes import Probes, WatchHit, WatchKind, Watchpoint
from ringcheck.debug.gdb.writes import MemoryWrites
from ringcheck.scenario import Verdict
from ringcheck.target.bench import Bench

MAX_BREAKPOINTS = 1024
MAX_WATCHPOINTS = 64

_OK, _UNSUPPORTED, _MALFORMED, _NO_SUCH_PLACE, _NO_ROOM = b"OK", b"", b"E01", b"E0e", b"E1c"
_NUMBER, _BYTES = rb"([0-9a-fA-F]{1,16})", rb"((?:[0-9a-fA-F]{2})*)"
_FEATURES = (
    b"PacketSize=%x;qXfer:features:read+;QStartNoAckMode+;swbreak+;hwbreak+;"
    b"ReverseStep+;ReverseContinue+;vContSupported+" % MAX_PACKET_BYTES
)
_WATCH_KINDS = {b"2": WatchKind.WRITE, b"3": WatchKind.READ, b"4": WatchKind.ACCESS}
_STOP_REPLIES = {
    Stopped.STEPPED: b"T05",
    Stopped.BREAKPOINT: b"T05swbreak:;",
    Stopped.EBREAK: b"T05",
    Stopped.INTERRUPTED: b"T02",
    Stopped.FAILED: b"T06",
    Stopped.AT_FIRST_MOMENT: b"T05replaylog:begin;",
    Stopped.AT_LAST_MOMENT: b"T05replaylog:end;",
}
_AT_START, _KILLED = b"T05thread:1;", b"X09"
_Answer = Callable[..., bytes | None]


class Farewell(Enum):
    FINISH = auto()
    """The debugger has detached, or has seen the run end."""
    KILL = auto()


class GdbStub:
    def __init__(
        self, motion: Motion, bench: Bench, connection: Connection, warn: Callable[[str], object]
    ) -> None:
        self._warn = warn
        self._motion = motion
        self._connection = connection
        self._machine = motion.timeline.machine
        self._memory = MemoryView(bench)
        self._writes = MemoryWrites(motion, bench.setup, warn)
        self._monitor = MonitorCommands(motion, bench, self._memory)
        self._breakpoints: set[tuple[bytes, int]] = set()
        self._watchpoints: set[Watchpoint] = set()
        self._stop_reply = _STOP_REPLIES[Stopped.STEPPED]
        self._farewell: Farewell | None = None
        self._is_extended = False
        self._ended: Farewell | None = None
        """How the run ended, while an extended-remote debugger may still start another."""
        motion.is_interrupted = connection.is_interrupted

        signal, span = rb"[0-9a-fA-F]{2}", _NUMBER + b"," + _NUMBER
        # Each is how a packet starts, the form of the rest, and what answers it.
        self._packets: tuple[tuple[bytes, bytes, _Answer], ...] = (
            (b"?", b"", lambda: self._stop_reply),
            (b"g", b"", self._read_registers),
            (b"G", _BYTES, self._write_registers),
            (b"p", _NUMBER, self._read_register),
            (b"P", _NUMBER + rb"=((?:[0-9a-fA-F]{8}){1,2})", self._write_register),
            (b"m", span, self._read_memory),
            (b"M", span + b":" + _BYTES, partial(self._write_memory, _from_hex)),
            (b"X", span + b":(.*)", partial(self._write_memory, unescape)),
            (b"Z", rb"([0-4])," + span, self._insert_probe),
            (b"z", rb"([0-4])," + span, self._remove_probe),
            (b"c", b"", partial(self._move, motion.resume)),
            (b"C", signal, partial(self._move, motion.resume)),
            (b"s", b"", partial(self._move, motion.step)),
            (b"S", signal, partial(self._move, motion.step)),
            (b"bc", b"", partial(self._move, motion.resume_back)),
            (b"bs", b"", partial(self._move, motion.step_back)),
            (b"vCont?", b"", lambda: b"vCont;c;C;s;S"),
            (b"vCont;", b"(c|s|C%s|S%s)(?:[:;].*)?" % (signal, signal), self._move_thread),
            (b"D", b"(?:;.*)?", self._detach),
            (b"k", b"", partial(self._kill, None)),
            (b"vKill", b";.*", partial(self._kill, _OK)),
            (b"!", b"", self._extend),
            (b"vRun", b";[0-9a-fA-F]*(;.*)?", self._run),
            (b"H", b".*", lambda: _OK),
            (b"T", b".*", lambda: _NO_SUCH_PLACE if self._ended else _OK),
            (b"qSupported", b".*", lambda: _FEATURES),
            (b"qAttached", b".*", lambda: b"1"),  # So that quitting detaches.
            (b"qfThreadInfo", b"", lambda: b"l" if self._ended else b"m1"),
            (b"qsThreadInfo", b"", lambda: b"l"),
            (b"qXfer:features:read:", rb"target\.xml:" + span, self._describe),
            (b"qRcmd,", _BYTES, self._run_monitor_command),
            (b"QStartNoAckMode", b"", self._stop_acknowledging),
        )

    def serve(self) -> Farewell:
        """Raises Disconnected if the debugger goes without a word."""
        while self._farewell is None:
            try:
                packet = self._connection.receive()
            except Disconnected:
                if self._ended is None:
                    raise
                return self._ended
            if not packet.startswith((b"M", b"X")):
                self._writes.finish()
            reply = self._answer(packet)
            if reply is not None:
                self._connection.send(reply)
        self._connection.await_acknowledgement()
        return self._farewell

    def _answer(self, packet: bytes) -> bytes | None:
        for start, form, answer in self._packets:
            if packet.startswith(start):
                match = re.fullmatch(form, packet[len(start) :], re.DOTALL)
                return answer(*match.groups()) if match else _MALFORMED
        return _UNSUPPORTED

    def _stop_acknowledging(self) -> bytes:
        self._connection.acknowledges = False
        return _OK

    def _extend(self) -> bytes:
        self._is_extended = True
        return _OK

    def _detach(self) -> bytes:
        self._farewell = self._ended or Farewell.FINISH
        return _OK

    def _kill(self, reply: bytes | None) -> bytes | None:
        self._end_run(self._ended or Farewell.KILL, _KILLED)
        return reply

    def _end_run(self, how: Farewell, stop_reply: bytes) -> bytes:
        """gdb forgets its breakpoints here, without removing them."""
        self._breakpoints.clear()
        self._watchpoints.clear()
        self._ended, self._stop_reply = how, stop_reply
        if not self._is_extended:
            self._farewell = how
        return stop_reply

    def _run(self, arguments: bytes | None) -> bytes:
        if arguments:
            self._warn("gdb's run is refused: firmware takes no arguments. `set args` clears them")
            return _MALFORMED
        self._motion.restart()
        self._ended, self._stop_reply = None, _AT_START
        return self._stop_reply

    def _describe(self, offset: bytes, length: bytes) -> bytes:
        rest = registers.target_description(self._machine)[int(offset, 16) :]
        part = rest[: min(int(length, 16), MAX_PACKET_BYTES // 2)]
        return (b"l" if part == rest else b"m") + part

    def _run_monitor_command(self, text: bytes) -> bytes:
        try:
            self._say(self._monitor.answer(_from_hex(text).decode(errors="replace")))
        except BadCommand as why:
            self._say(why.args)
            return _MALFORMED
        return _OK

    def _say(self, lines: Iterable[str]) -> None:
        for line in lines:
            text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
            data, room = (text + "\n").encode(), MAX_PACKET_BYTES // 4
            for start in range(0, len(data), room):
                self._connection.send(b"O" + data[start : start + room].hex().encode())

    # Registers and memory. A write that changes nothing leaves history alone.

    def _read_registers(self) -> bytes:
        return b"".join(map(_word, (*self._machine.registers, self._machine.pc)))

    def _read_register(self, number: bytes) -> bytes:
        value = registers.read_register(self._machine, int(number, 16))
        size_bytes = registers.register_bytes(self._machine, int(number, 16))
        return _NO_SUCH_PLACE if value is None else _word(value, size_bytes)

    def _write_registers(self, digits: bytes) -> bytes:
        if len(digits) != 8 * (registers.PC + 1):
            return _MALFORMED
        for number in range(registers.PC + 1):
            self._write_register(b"%x" % number, digits[8 * number :][:8])
        return _OK

    def _write_register(self, digits: bytes, word: bytes) -> bytes:
        number, value = int(digits, 16), int.from_bytes(_from_hex(word), "little")
        old = registers.read_register(self._machine, number)
        if old is None or not registers.is_writable(number):
            return _NO_SUCH_PLACE
        if len(word) != 2 * registers.register_bytes(self._machine, number):
            return _MALFORMED
        if number and value != old:
            change = partial(registers.write_register, self._machine, number, value)
            self._motion.timeline.edit(change)
        return _OK

    def _read_memory(self, address: bytes, length: bytes) -> bytes:
        data = self._memory.read(int(address, 16), min(int(length, 16), MAX_PACKET_BYTES // 2))
        return data.hex().encode() or _NO_SUCH_PLACE

    def _write_memory(
        self, decode: Callable[[bytes], bytes], start: bytes, length: bytes, encoded: bytes
    ) -> bytes:
        data = decode(encoded)
        if len(data) != int(length, 16):
            return _MALFORMED
        return _OK if self._writes.add(int(start, 16), data) else _NO_SUCH_PLACE

    # Breakpoints, watchpoints and running

    def _insert_probe(self, kind: bytes, start: bytes, length: bytes) -> bytes:
        address, length_bytes = int(start, 16), int(length, 16)
        if kind not in _WATCH_KINDS:
            if address >> 32:
                return _NO_SUCH_PLACE
            if len(self._breakpoints) == MAX_BREAKPOINTS:
                return _NO_ROOM
            self._breakpoints.add((kind, address))
        elif not address < address + length_bytes <= 1 << 32:
            return _NO_SUCH_PLACE
        elif len(self._watchpoints) == MAX_WATCHPOINTS:
            return _NO_ROOM
        else:
            self._watchpoints.add(Watchpoint(_WATCH_KINDS[kind], address, length_bytes))
        return _OK

    def _remove_probe(self, kind: bytes, start: bytes, length: bytes) -> bytes:
        address, length_bytes = int(start, 16), int(length, 16)
        if kind in _WATCH_KINDS:
            self._watchpoints.discard(Watchpoint(_WATCH_KINDS[kind], address, length_bytes))
        self._breakpoints.discard((kind, address))
        return _OK

    def _move_thread(self, action: bytes) -> bytes:
        return self._move(self._motion.step if action[:1] in b"sS" else self._motion.resume)

    def _move(self, move: Callable[[Probes], Stopped | WatchHit]) -> bytes:
        if self._ended:
            return self._stop_reply
        addresses = frozenset(address for _, address in self._breakpoints)
        why = move(Probes(addresses, frozenset(self._watchpoints)))
        outcome = self._motion.outcome
        if why is Stopped.EXITED:
            has_passed = outcome and outcome.verdict is Verdict.PASSED
            return self._end_run(Farewell.FINISH, b"W00" if has_passed else b"W01")
        if why is Stopped.FAILED:
            self._say(self._monitor.answer("failure"))
        if isinstance(why, WatchHit):
            reply = b"T05%s:%x;" % (why.kind.value.encode(), why.address)
        elif why is Stopped.BREAKPOINT and self._machine.pc not in addresses:
            reply = _STOP_REPLIES[Stopped.STEPPED]  # A reset has cut a step short.
        else:
            reply = _STOP_REPLIES[why]
        self._stop_reply = reply + b"thread:1;"
        return self._stop_reply


def _word(value: int, size_bytes: int = 4) -> bytes:
    return value.to_bytes(size_bytes, "little").hex().encode()


def _from_hex(digits: bytes) -> bytes:
    return bytes.fromhex(digits.decode())
