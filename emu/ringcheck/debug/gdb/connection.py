"""The packets of GDB's Remote Serial Protocol on one socket."""

from __future__ import annotations

import contextlib
import re
import select
import socket

MAX_PACKET_BYTES = 16384
SEND_SECONDS = 30

_INTERRUPT = b"\x03"
_PACKET = re.compile(rb"\$([^$#]*)#(..)", re.DOTALL)


class Disconnected(Exception):
    pass


class Connection:
    def __init__(self, peer: socket.socket) -> None:
        self.acknowledges = True
        self._peer = peer
        self._received = b""
        self._last_sent = b""
        self._is_closed = False

    def receive(self) -> bytes:
        """The next sound packet. A damaged or overlong one is refused, and noise is dropped."""
        while True:
            noise, dollar, rest = self._received.partition(b"$")
            self._received = dollar + rest
            if self.acknowledges and b"-" in noise and b"#" not in noise:
                self._write(self._last_sent)
            if match := _PACKET.match(self._received):
                self._received = self._received[match.end() :]
                if len(match[1]) <= MAX_PACKET_BYTES and match[2].lower() == _checksum(match[1]):
                    self._write(b"+" * self.acknowledges)
                    return match[1]
                self._refuse()
            elif b"$" in rest:  # The packet was cut short by the next.
                self._received = rest[rest.index(b"$") :]
            elif len(rest) > MAX_PACKET_BYTES + 2:
                self._received = b""
                self._refuse()
            elif self._is_closed:
                raise Disconnected
            else:
                self._read(None)

    def send(self, body: bytes) -> None:
        body = re.sub(rb"[$#}*]", lambda match: bytes((0x7D, match[0][0] ^ 0x20)), body)
        self._last_sent = b"$" + body + b"#" + _checksum(body)
        self._write(self._last_sent)

    def is_interrupted(self) -> bool:
        """Whether the debugger has sent Ctrl-C, or has gone."""
        self._read(0)
        _, interrupt, rest = self._received.partition(_INTERRUPT)
        self._received = rest if interrupt else self._received[-MAX_PACKET_BYTES:]
        return bool(interrupt) or self._is_closed

    def await_acknowledgement(self) -> None:
        """Closing with it unread would reset the connection, and could lose the last packet."""
        if self.acknowledges:
            self._read(1)

    def _refuse(self) -> None:
        if self.acknowledges:
            self._write(b"-")
        else:
            self.send(b"E01")

    def _read(self, seconds: float | None) -> None:
        if not self._is_closed and select.select([self._peer], [], [], seconds)[0]:
            data = b""
            with contextlib.suppress(OSError):
                data = self._peer.recv(MAX_PACKET_BYTES)
            self._received += data
            self._is_closed = not data

    def _write(self, data: bytes) -> None:
        try:
            self._peer.settimeout(SEND_SECONDS)
            self._peer.sendall(data)
        except OSError:
            raise Disconnected from None


def unescape(data: bytes) -> bytes:
    return re.sub(rb"\}(.)", lambda match: bytes((match[1][0] ^ 0x20,)), data, flags=re.DOTALL)


def _checksum(body: bytes) -> bytes:
    return b"%02x" % (sum(body) & 0xFF)
