"""Intel HEX and Motorola S-record images. bincopy decodes each line."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from ringcheck.machine.segment import Segment, in_order
from ringcheck.tomlfile import quote
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.text import decode_text

MAX_TEXT_BYTES = 32 << 20
MAX_PIECES = 65_536

_DATA, _END, _SEGMENT, _START_SEGMENT, _LINEAR, _START_LINEAR = range(6)
_HEX_LENGTHS = {_END: 0, _SEGMENT: 2, _START_SEGMENT: 4, _LINEAR: 2, _START_LINEAR: 4}
_Kind = TypeVar("_Kind")
_COMMENTS = ("#", ";", "//")
_FIRST_RECORD = re.compile(r"\s*+(?:(?:#|;|//)[^\r\n\0]*+[\r\n]\s*+)*+(:|S\d)[0-9A-F]{4}", re.I)


def record_format(data: bytes) -> str | None:
    """Either "hex" or "srec", if the file begins with such a record."""
    first = _FIRST_RECORD.match(decode_text(data[:8192]))
    return first and ("hex" if first[1] == ":" else "srec")


def parse_records(data: bytes, name: str, kind: str) -> tuple[int | None, tuple[Segment, ...]]:
    """The start address, if the file gives one, and the segments."""
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{name}: is {len(data):,} bytes; the limit is {MAX_TEXT_BYTES:,}")
    reader = _RecordReader(name, decode_text(data))
    has_ended = reader.read_hex() if kind == "hex" else reader.read_srec()
    if not has_ended:
        raise reader.error("the file is cut short: no end record follows")
    segments = (Segment(at, bytes(piece), f"at line {line}") for at, piece, line in reader.pieces)
    return reader.entry, in_order(segments, name)


class _RecordReader:
    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._text = text
        self._line = 0
        self.entry: int | None = None
        self.pieces: list[tuple[int, bytearray, int]] = []

    def error(self, cause: str) -> InputError:
        return InputError(f"{self._name}: line {self._line}: {cause}")

    def read_hex(self) -> bool:
        """Files may follow one another, as `cat` joins them."""
        from bincopy import unpack_ihex

        base, wraps, has_ended = 0, False, False
        for kind, offset, data in self._records(":", "an Intel HEX record", unpack_ihex):
            number, has_ended = int.from_bytes(data, "big"), kind == _END
            if kind == _DATA:
                room = 0x1_0000 - offset if wraps else len(data)
                self._add(base + offset, data[:room])
                self._add(base, data[room:])
            elif kind not in _HEX_LENGTHS:
                raise self.error(f"record type {kind:02X} is unknown")
            elif len(data) != _HEX_LENGTHS[kind]:
                raise self.error(f"a record of type {kind:02X} holds {_HEX_LENGTHS[kind]} bytes")
            elif kind in (_START_SEGMENT, _START_LINEAR):
                in_segment = (number >> 16) * 16 + (number & 0xFFFF)
                self._start_at(number if kind == _START_LINEAR else in_segment)
            else:
                base, wraps = number << (4 if kind == _SEGMENT else 16), kind == _SEGMENT
        return has_ended

    def read_srec(self) -> bool:
        from bincopy import unpack_srec

        count, has_ended = 0, False
        for kind, address, data in self._records(r"S[0-35-9]", "an S-record", unpack_srec):
            has_ended = kind in "56789"
            if kind in "123":
                self._add(address, data)
            elif kind in "56" and address != count:
                raise self.error(f"counts {address:,} data records, but {count:,} came before")
            elif kind in "789":
                self._start_at(address)
            count = count + 1 if kind in "123" else 0
        return has_ended

    def _records(
        self, start: str, what: str, unpack: Callable[[str], tuple[_Kind, int, int, bytes]]
    ) -> Iterator[tuple[_Kind, int, bytes]]:
        from bincopy import Error

        shape = re.compile(start + r"(?:[0-9A-F]{2}){4,260}")
        for number, line in _filled_lines(self._text):
            record = line.strip(" \t\x1a\0\ufeff").upper()
            if not record or record.startswith(_COMMENTS):
                continue
            self._line = number
            if not shape.fullmatch(record):
                raise self.error(f"{quote(line)} is not {what}, or is cut short")
            try:
                kind, address, _, data = unpack(record)
            except Error as error:
                cause = "the record is cut short, or its length is wrong"
                if sums := re.search(r"crc '(..)'.*got '(..)'", str(error)):
                    cause = f"the checksum is {sums[2]}, and should be {sums[1]}"
                raise self.error(cause) from None
            yield kind, address, data

    def _start_at(self, address: int) -> None:
        if self.entry is None:
            self.entry = address

    def _add(self, address: int, data: bytes) -> None:
        if self.pieces and self.pieces[-1][0] + len(self.pieces[-1][1]) == address:
            self.pieces[-1][1].extend(data)
        elif len(self.pieces) == MAX_PIECES:
            raise self.error(f"the file has more than {MAX_PIECES:,} separate pieces")
        elif data:
            self.pieces.append((address, bytearray(data), self._line))


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each with its number. A list of all lines could take many times the file's size."""
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    number, position = 1, 0
    for line in re.finditer(r".+", text):
        number += text.count("\n", position, line.start())
        position = line.end()
        yield number, line[0]
