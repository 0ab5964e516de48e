"""What lies between a Verilog data mover and the memories: reach checks and the IOMMU."""

from __future__ import annotations

from array import array
from typing import NamedTuple

import numpy as np

from ringcheck.cosim.signals import SignalError, known
from ringcheck_models.block import Memory, Soc
from ringcheck_models.data_mover.model import DataMoverSettings
from ringcheck_models.data_mover.reach import Reach
from ringcheck_models.engine import JobError
from ringcheck_models.settings import find_memory

BEAT_BYTES = 8

_OKAY, _SLVERR = b"\0", b"\2"
_SPACE_SHIFT, _SIDEBAND_MASK, _RECORD_BIT, _SPARE_SHIFT = 8, 0x1FF, 1 << 9, 10  # Of AxUSER.
_WINDOW_BYTES = 1024
"""How much is sent for a read, unless its burst is longer."""
_BEAT = np.dtype([("user", ">u2"), ("address", ">u4"), ("strobes", "u1"), ("data", "u1", 8)])
"""A write beat as the shell prints it, highest lane first."""
_LANES = np.arange(BEAT_BYTES)


class _Side(NamedTuple):
    """What the channel asked the check port about."""

    space: int
    context_id: int
    span: range

    def require(self, channel: str, user: int, low: int, high: int) -> None:
        if user & _SIDEBAND_MASK != self.space << _SPACE_SHIFT | self.context_id:
            raise SignalError(f"m_axi_{channel}user", f"is {user:#x}, unlike in the job's check")
        if not self.span.start <= low <= high <= self.span.stop:
            problem = f"leads to {low:#010x}-{high:#010x}, outside the span of the job's check"
            raise SignalError(f"m_axi_{channel}addr", problem)


class Traffic:
    """What the interconnect has seen of one job."""

    def __init__(self) -> None:
        self.beats = self.written_bytes = 0
        self.refusal = ""
        """Why the interconnect refused something. It then refuses all the rest."""
        self.failing_from_bytes: int | None = None
        """An injected fault fails every write past this many bytes."""
        self.has_injected_error = False
        self.source = self.destination = _Side(0, 0, range(0))


class Interconnect:
    """It asks afresh for a side's whole span at each use, as the model does for each slice."""

    def __init__(self, soc: Soc, settings: DataMoverSettings) -> None:
        self.reach = Reach(soc, settings.reads, settings.writes, settings.iommu)
        self._job_memory = find_memory(soc, "job_memory", settings.job_memory)
        self.traffic = Traffic()
        self.record = b""
        """The bytes that the channel has fetched as its job record."""

    def check(self, fields: list[bytes]) -> bytes:
        ports = ("check_write", "check_space", "check_context", "check_address", "check_bytes")
        writing, space, context_id, address, length_bytes = map(known, ports, fields)
        address -= address >> 63 << 64
        side = _Side(space, context_id, range(address, address + length_bytes))
        if self._find(side, bool(writing)) is None:
            return _SLVERR
        if writing:
            self.traffic.destination = side
        else:
            self.traffic.source = side
        return _OKAY

    def read_window(self, fields: list[bytes]) -> bytes:
        """The response, a count of words, and the words from the burst's first."""
        address, length, user = map(known, ("m_axi_araddr", "m_axi_arlen", "m_axi_aruser"), fields)
        first, burst_bytes = address - address % BEAT_BYTES, (length + 1) * BEAT_BYTES
        end = max(first + burst_bytes - (user >> _SPARE_SHIFT), address)
        if user & _RECORD_BIT:
            data = self._read_record(address, end - address)
        else:
            source = self.traffic.source
            source.require("ar", user, address, end)
            address = max(first, source.span.start)
            end = min(first + max(burst_bytes, _WINDOW_BYTES), source.span.stop)
            place = self._find(source, False)
            data = place and place[0].read(place[1] + address, end - address)
        words_bytes = max(end - first + -end % BEAT_BYTES, burst_bytes)
        words = array("Q", (bytes(address - first) + (data or b"")).ljust(words_bytes, b"\0"))
        words.byteswap()  # $fread takes the highest byte first.
        return (_SLVERR if data is None else _OKAY) + len(words).to_bytes(2) + words.tobytes()

    def writes_may_fail(self) -> bool:
        """Nothing can change the answer until the machine next runs."""
        traffic = self.traffic
        if traffic.failing_from_bytes is not None:
            return True
        return bool(traffic.destination.span) and self._find(traffic.destination, True) is None

    def write_response(self) -> bytes:
        return _SLVERR if self.traffic.refusal or self.traffic.has_injected_error else _OKAY

    def land(self, digits: bytes) -> None:
        traffic, beats = self.traffic, np.frombuffer(_decode_beats(digits), _BEAT)
        traffic.beats += len(beats)
        is_written = np.unpackbits(beats["strobes"], bitorder="little").view(bool)
        firsts = beats["address"].astype(np.int64) & -BEAT_BYTES
        addresses = np.add.outer(firsts, _LANES).ravel()[is_written]
        data = beats["data"][:, ::-1].ravel()[is_written]
        if traffic.failing_from_bytes is not None:
            room_bytes = max(traffic.failing_from_bytes - traffic.written_bytes, 0)
            traffic.has_injected_error |= len(data) > room_bytes
            addresses, data = addresses[:room_bytes], data[:room_bytes]
        if not len(data):
            return
        low, high = int(addresses.min()), int(addresses.max()) + 1
        for user in set(beats["user"].tolist()):
            traffic.destination.require("aw", user, low, high)
        if place := self._find(traffic.destination, True):
            # `put` goes in order, so the later of two beats wins.
            place[0].edit(place[1] + low, high - low).put(addresses - low, data)
            traffic.written_bytes += len(data)

    def _read_record(self, address: int, length_bytes: int) -> bytes | None:
        memory = self._job_memory
        if not memory.holds(address, length_bytes):
            self.traffic.refusal = f"its record at {address:#010x} is not all in {memory.name}"
            return None
        data = memory.read(address, length_bytes)
        self.record += data
        return data

    def _find(self, side: _Side, writing: bool) -> tuple[Memory, int] | None:
        """A side's memory, and what to add to its addresses."""
        if self.traffic.refusal:
            return None
        space, context_id, span = side
        try:
            memory, start = self.reach.find(
                space, context_id, span.start, span.stop - span.start, writing
            )
        except JobError as error:
            self.traffic.refusal = str(error)
            return None
        return memory, start - span.start


def _decode_beats(digits: bytes) -> bytes:
    try:
        return bytes.fromhex(digits.decode())
    except ValueError:
        size = 2 * _BEAT.itemsize
        return b"".join(_known_beat(digits[at : at + size]) for at in range(0, len(digits), size))


def _known_beat(digits: bytes) -> bytes:
    """A lane with no strobe may hold anything."""
    known("m_axi_awaddr or m_axi_awuser", digits[:12])
    strobes, lanes = known("m_axi_wstrb", digits[12:14]), digits[14:]
    data = (
        known("m_axi_wdata", lanes[2 * n : 2 * n + 2]) if strobes << n & 0x80 else 0
        for n in range(BEAT_BYTES)
    )
    return bytes.fromhex(digits[:14].decode()) + bytes(data)
