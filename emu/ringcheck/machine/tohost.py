"""The `tohost` word of riscv-tests and Spike: exit, console bytes and the write call."""

from __future__ import annotations

import errno
import struct
from collections.abc import Sequence

from ringcheck.machine.events import WatchedAccesses
from ringcheck.machine.image import Image
from ringcheck.machine.machine import Machine
from ringcheck.machine.semihosting import MAX_TRANSFER_BYTES
from ringcheck_models.block import ConsoleOutput, GuestExit

_SOURCE = "tohost"
_SYSTEM, _PUT_CHARACTER = 0x0000, 0x0101  # A device, then a command.
_CALL_WRITE, _CALL_EXIT = 64, 93
# The word has 64 bits, and RV32 stores them in either order, or only the low half.
_HIGH_HALF_CYCLES = 32


def serve_tohost(machine: Machine, image: Image) -> None:
    """The word of each of the image's files. The platform's stands in where there is no symbol."""
    words: dict[int, int | None] = {}
    for part in image.parts:
        address = part.host_symbols.get("tohost", machine.platform.tohost)
        if address is not None and words.get(address) is None:
            words[address] = part.host_symbols.get("fromhost")
    for address, reply_address in words.items():
        if any(memory.holds(address, 4) for memory in machine.platform.storage):
            others = [p for p in image.parts if p.host_symbols.get("tohost", address) != address]
            Tohost(machine, address, reply_address, others)


class Tohost:
    def __init__(
        self, machine: Machine, address: int, reply_address: int | None, others: Sequence[Image]
    ) -> None:
        """`others` have a word of their own, and may have taken this one over as plain memory."""
        self._machine = machine
        self._others = others
        self._address = address
        self._reply_address = reply_address
        self._halves: dict[int, int] = {}
        self._ticket: int | None = None
        machine.watch(address, 8, at_once=True)
        machine.subscribe(WatchedAccesses, self._note)

    def _note(self, event: WatchedAccesses) -> None:
        for access in event.accesses:
            offset = access.address - self._address
            if not access.is_write or offset not in (0, 4):
                continue
            if any(other.debug_info.code_at(access.pc, 1) for other in self._others):
                continue
            # Zeros that come first are only .bss being cleared, or a high half.
            if access.value or self._halves:
                self._halves[offset] = access.value
            if len(self._halves) == 2:
                self._serve()
            elif self._ticket is None and self._halves.get(0):
                self._ticket = self._machine.after(_HIGH_HALF_CYCLES, self._serve)

    def _serve(self) -> None:
        machine, low, high = self._machine, self._halves[0], self._halves.get(4, 0)
        machine.cancel(self._ticket)
        self._halves, self._ticket = {}, None
        if high >> 16 == _SYSTEM and low & 1:
            self._exit(low >> 1)
            return
        if high >> 16 == _PUT_CHARACTER:
            machine.emit(ConsoleOutput(machine.now, _SOURCE, bytes((low & 0xFF,))))
        elif high >> 16 == _SYSTEM:
            self._call(low)
        machine.debug.poke(self._address, bytes(8))

    def _call(self, address: int) -> None:
        machine = self._machine
        request = machine.debug.peek(address, 32).ljust(32, b"\0")
        number, first, buffer, length = struct.unpack("<I4xi4xI4xI4x", request)
        result = -errno.ENOSYS
        if number == _CALL_EXIT:
            self._exit(first)
        elif number == _CALL_WRITE and first in (1, 2):
            data = machine.debug.peek(buffer, min(length, MAX_TRANSFER_BYTES))
            machine.emit(ConsoleOutput(machine.now, _SOURCE, data))
            result = len(data)
        machine.debug.poke(address, struct.pack("<q", result))
        if self._reply_address is not None:
            machine.debug.poke(self._reply_address, struct.pack("<Q", 1))

    def _exit(self, code: int) -> None:
        self._machine.hold_cpu()
        self._machine.emit(GuestExit(self._machine.now, _SOURCE, code == 0, code))
