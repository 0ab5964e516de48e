"""Console, exit, clock and file calls (Arm's semihosting specification, as RISC-V adopts it)."""

from __future__ import annotations

import errno
import os
import struct
from dataclasses import dataclass
from enum import IntEnum

from ringcheck.machine.host_folder import HostFolder
from ringcheck.machine.machine import Machine
from ringcheck_models.block import ConsoleOutput, GuestExit

MAX_OPEN_FILES = 64
MAX_TRANSFER_BYTES = 16 << 20

_SOURCE = "semihosting"
_APPLICATION_EXIT = 0x20026
_CYCLES_PER_SECOND = 1_000_000_000
_MAX_NAME_BYTES = 4096
_CONSOLE, _FEATURES = b":tt", b":semihosting-features"
_FEATURE_BYTES = b"SHFB\x03"  # Extended exit, and standard error.
_READ, _WRITE, _APPEND = range(3)  # A mode divided by 4.
_UPDATE = 2


class SemihostingCall(IntEnum):
    OPEN = 0x01
    CLOSE = 0x02
    WRITEC = 0x03
    WRITE0 = 0x04
    WRITE = 0x05
    READ = 0x06
    READC = 0x07
    ISERROR = 0x08
    ISTTY = 0x09
    SEEK = 0x0A
    FLEN = 0x0C
    REMOVE = 0x0E
    RENAME = 0x0F
    CLOCK = 0x10
    TIME = 0x11
    ERRNO = 0x13
    GET_CMDLINE = 0x15
    HEAPINFO = 0x16
    EXIT = 0x18
    EXIT_EXTENDED = 0x20
    ELAPSED = 0x30
    TICKFREQ = 0x31


@dataclass
class _OpenFile:
    """It holds nothing of the host's, so a snapshot can rewind it."""

    name: bytes
    mode: int
    position: int = 0


class Semihosting:
    def __init__(self, machine: Machine, folder: HostFolder | None = None) -> None:
        self._machine = machine
        self._granted = folder
        self._files: dict[int, _OpenFile] = {}
        self._errno = 0
        machine.serve_semihosting(self.call)

    def call(self, number: int, argument: int) -> int:
        try:
            return self._serve(number, argument) & 0xFFFF_FFFF
        except OSError as error:
            self._errno = error.errno or errno.EIO
            return 0xFFFF_FFFF

    def _serve(self, number: int, argument: int) -> int:
        now = self._machine.now
        match number:
            case SemihostingCall.WRITEC:
                self._print(self._read(argument, 1))
            case SemihostingCall.WRITE0:
                self._print(self._string(argument))
            case SemihostingCall.EXIT:
                self._exit(argument, 0)
            case SemihostingCall.EXIT_EXTENDED:
                self._exit(*self._words(argument, 2))
            case SemihostingCall.READC:
                return next(iter(self._machine.console_input.take(1)), -1)
            case SemihostingCall.ISERROR:
                return self._words(argument, 1)[0] >> 31
            case SemihostingCall.ERRNO:
                return self._errno
            case SemihostingCall.CLOCK:
                return now * 100 // _CYCLES_PER_SECOND
            case SemihostingCall.TIME:
                return now // _CYCLES_PER_SECOND
            case SemihostingCall.TICKFREQ:
                return _CYCLES_PER_SECOND
            case SemihostingCall.ELAPSED:
                self._write(argument, struct.pack("<Q", now))
            case SemihostingCall.GET_CMDLINE:
                address, room = self._words(argument, 2)
                self._write(address, b"\0"[:room])
                self._write(argument + 4, bytes(4))
            case (
                SemihostingCall.HEAPINFO
            ):  # Zeros tell the C library to use its linker script's bounds.
                self._write(self._words(argument, 1)[0], bytes(16))
            case _:
                return self._serve_files(number, argument)
        return 0

    def _serve_files(self, number: int, argument: int) -> int:
        match number:
            case SemihostingCall.OPEN:
                address, mode, length = self._words(argument, 3)
                return self._open(self._name(address, length), mode)
            case SemihostingCall.CLOSE:
                self._file(argument)
                del self._files[self._words(argument, 1)[0]]
            case SemihostingCall.READ | SemihostingCall.WRITE:
                _, address, length = self._words(argument, 3)
                transfer = self._read_file if number == SemihostingCall.READ else self._write_file
                try:
                    return length - transfer(
                        self._file(argument), address, min(length, MAX_TRANSFER_BYTES)
                    )
                except OSError as error:
                    self._errno = error.errno or errno.EIO
                    return length
            case SemihostingCall.ISTTY:
                return self._file(argument).name == _CONSOLE
            case SemihostingCall.SEEK:
                self._file(argument).position = self._words(argument, 2)[1]
            case SemihostingCall.FLEN:
                name = self._file(argument).name
                known = {_CONSOLE: 0, _FEATURES: len(_FEATURE_BYTES)}
                return known[name] if name in known else self._folder.size(name)
            case SemihostingCall.REMOVE:
                self._folder.remove(self._name(*self._words(argument, 2)))
            case SemihostingCall.RENAME:
                words = self._words(argument, 4)
                self._folder.rename(self._name(*words[:2]), self._name(*words[2:]))
            case _:
                raise _failure(errno.ENOSYS)
        return 0

    @property
    def _folder(self) -> HostFolder:
        if self._granted is None:
            raise _failure(errno.EACCES)
        return self._granted

    def _open(self, name: bytes, mode: int) -> int:
        handle = next((n for n in range(1, MAX_OPEN_FILES + 1) if n not in self._files), None)
        if handle is None:
            raise _failure(errno.EMFILE)
        if mode // 4 > _APPEND or (name == _FEATURES and mode >= _UPDATE):
            raise _failure(errno.EINVAL)
        if name not in (_CONSOLE, _FEATURES):
            if mode // 4 == _READ:
                self._folder.size(name)
            else:
                self._folder.create(name, empties=mode // 4 == _WRITE)
        self._files[handle] = _OpenFile(name, mode)
        return handle

    def _read_file(self, file: _OpenFile, address: int, length: int) -> int:
        if file.mode // 4 != _READ and not file.mode & _UPDATE:
            raise _failure(errno.EBADF)
        if file.name == _CONSOLE:
            if data := self._machine.console_input.peek(length):
                self._write(address, data)  # A bad address loses no input.
            return len(self._machine.console_input.take(length))
        if file.name == _FEATURES:
            data = _FEATURE_BYTES[file.position :][:length]
        else:
            data = self._folder.read(file.name, file.position, length)
        self._write(address, data)
        file.position += len(data)
        return len(data)

    def _write_file(self, file: _OpenFile, address: int, length: int) -> int:
        if file.mode < _UPDATE:
            raise _failure(errno.EBADF)
        data = self._read(address, length)
        if file.name == _CONSOLE:
            self._print(data)
            return length
        if file.mode // 4 == _APPEND:
            file.position = self._folder.size(file.name)
        written = self._folder.write(file.name, file.position, data)
        file.position += written
        return written

    def _exit(self, reason: int, code: int) -> None:
        if reason != _APPLICATION_EXIT:
            code = code or 1
        signed_code = code - (code >> 31 << 32)
        self._machine.hold_cpu()
        self._machine.emit(GuestExit(self._machine.now, _SOURCE, code == 0, signed_code))

    def _print(self, data: bytes) -> None:
        self._machine.emit(ConsoleOutput(self._machine.now, _SOURCE, data))

    def _file(self, argument: int) -> _OpenFile:
        file = self._files.get(self._words(argument, 1)[0])
        if file is None:
            raise _failure(errno.EBADF)
        return file

    def _name(self, address: int, length: int) -> bytes:
        if length > _MAX_NAME_BYTES:
            raise _failure(errno.ENAMETOOLONG)
        return self._read(address, length).partition(b"\0")[0]

    def _string(self, address: int) -> bytes:
        length = 256
        while True:
            text = self._machine.debug.peek(address, length).partition(b"\0")[0]
            if len(text) < length or length == MAX_TRANSFER_BYTES:
                return text
            length *= 2

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self._read(address, 4 * count))

    def _read(self, address: int, length: int) -> bytes:
        data = self._machine.debug.peek(address, length)
        if len(data) < length:
            raise _failure(errno.EFAULT)
        return data

    def _write(self, address: int, data: bytes) -> None:
        if not self._machine.debug.poke(address, data):
            raise _failure(errno.EFAULT)


def _failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))
