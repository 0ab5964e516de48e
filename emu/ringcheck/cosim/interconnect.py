"""What lies between a Verilog data mover and the memories: reach checks and the IOMMU."""

from __future__ import annotations

import re
from array import array

from ringcheck.cosim.failure import SignalError, known
from ringcheck_models.block import Memory, Soc
from ringcheck_models.data_mover.model import DataMoverSettings
from ringcheck_models.data_mover.reach import Reach
from ringcheck_models.engine import JobError
from ringcheck_models.settings import find_memory

BEAT_BYTES = 8

_OKAY, _SLVERR = b"\0", b"\2"
_CONTEXT_MASK, _SPACE_SHIFT, _RECORD_BIT, _SPARE_SHIFT = 0xFF, 8, 1 << 9, 10  # Of AxUSER.
_LANES = [bytes(strobes >> lane & 1 for lane in range(BEAT_BYTES)) for strobes in range(256)]
_BEAT_DIGITS = 2 + 2 * BEAT_BYTES


class Traffic:
    """What the interconnect has seen of one job."""

    def __init__(self) -> None:
        self.written_bytes = 0
        self.refusal = ""
        """Why the interconnect refused something. It then refuses all the rest."""
        self.failing_from_bytes: int | None = None
        """An injected fault fails every write past this many bytes."""
        self.has_injected_error = False
        self.checked: dict[bool, range] = {}
        """The span of each side that the check port approved, by whether it is written."""


class Interconnect:
    def __init__(self, soc: Soc, settings: DataMoverSettings) -> None:
        self._reach = Reach(soc, settings.reads, settings.writes, settings.iommu)
        self._job_memory = find_memory(soc, "job_memory", settings.job_memory)
        self.traffic = Traffic()
        self.record = b""
        """The bytes that the channel has fetched as its job record."""

    def check(self, fields: list[bytes]) -> bytes:
        ports = ("check_write", "check_space", "check_context", "check_address", "check_bytes")
        writing, space, context_id, address, length_bytes = map(known, ports, fields)
        address -= address >> 63 << 64
        try:
            self._reach.find(space, context_id, address, length_bytes, bool(writing))
        except JobError as error:
            self.traffic.refusal = str(error)
            return _SLVERR
        self.traffic.checked[bool(writing)] = range(address, address + length_bytes)
        return _OKAY

    def read_burst(self, fields: list[bytes]) -> bytes:
        address, length, user = map(known, ("m_axi_araddr", "m_axi_arlen", "m_axi_aruser"), fields)
        skipped_bytes, burst_bytes = address % BEAT_BYTES, (length + 1) * BEAT_BYTES
        wanted_bytes = max(burst_bytes - skipped_bytes - (user >> _SPARE_SHIFT), 0)
        if user & _RECORD_BIT:
            data = self._read_record(address, wanted_bytes)
        else:
            place = self._find(user, address, wanted_bytes, False)
            data = place and place[0].read(place[1], wanted_bytes)
        if data is None:
            return _SLVERR + bytes(burst_bytes)
        beats = array("Q", (bytes(skipped_bytes) + data).ljust(burst_bytes, b"\0"))
        beats.byteswap()  # $fread takes the highest byte first.
        return _OKAY + beats.tobytes()

    def write_burst(self, fields: list[bytes]) -> bytes:
        address, length, user = map(known, ("m_axi_awaddr", "m_axi_awlen", "m_axi_awuser"), fields)
        strobes, data = _split_beats(fields[3])
        if len(strobes) != length + 1:
            raise SignalError("m_axi_wlast", f"came with beat {len(strobes)} of {length + 1}")
        first = address - address % BEAT_BYTES
        if strobes.count(0xFF) == len(strobes):
            runs = [(0, len(data))]
        else:
            lanes = b"".join([_LANES[each] for each in strobes])
            runs = [run.span() for run in re.finditer(b"\1+", lanes)]
        for start, end in runs:
            if not self._write(user, first + start, data[start:end]):
                return _SLVERR
        return _OKAY

    def _read_record(self, address: int, length_bytes: int) -> bytes | None:
        memory = self._job_memory
        if not memory.holds(address, length_bytes):
            self.traffic.refusal = f"its record at {address:#010x} is not all in {memory.name}"
            return None
        data = memory.read(address, length_bytes)
        self.record += data
        return data

    def _write(self, user: int, address: int, data: bytes) -> bool:
        traffic, place = self.traffic, self._find(user, address, len(data), True)
        if place is None:
            return False
        if traffic.failing_from_bytes is not None:
            room_bytes = max(traffic.failing_from_bytes - traffic.written_bytes, 0)
            traffic.has_injected_error |= len(data) > room_bytes
            data = data[:room_bytes]
        place[0].write(place[1], data)
        traffic.written_bytes += len(data)
        return not traffic.has_injected_error

    def _find(
        self, user: int, address: int, length_bytes: int, writing: bool
    ) -> tuple[Memory, int] | None:
        """Each burst asks afresh for its side's whole span, so that one mapping serves them all."""
        traffic = self.traffic
        if traffic.refusal:
            return None
        span = traffic.checked.get(writing, range(0))
        if not span.start <= address <= address + length_bytes <= span.stop:
            span = range(address, address + length_bytes)
        space, context_id = user >> _SPACE_SHIFT & 1, user & _CONTEXT_MASK
        try:
            memory, start = self._reach.find(space, context_id, span.start, len(span), writing)
        except JobError as error:
            traffic.refusal = str(error)
            return None
        return memory, start + address - span.start


def _split_beats(digits: bytes) -> tuple[bytes, bytes]:
    """The strobes and the data, from the hexadecimal of the beats, last first."""
    try:
        beats = bytearray.fromhex(digits.decode())
    except ValueError:
        starts = range(0, len(digits), _BEAT_DIGITS)
        beats = bytearray().join(_known_lanes(digits[at : at + _BEAT_DIGITS]) for at in starts)
    beats.reverse()
    strobes = bytes(beats[BEAT_BYTES :: BEAT_BYTES + 1])
    del beats[BEAT_BYTES :: BEAT_BYTES + 1]
    return strobes, bytes(beats)


def _known_lanes(beat: bytes) -> bytes:
    """A lane with no strobe may hold anything."""
    strobes = known("m_axi_wstrb", beat[:2])
    lanes = (
        known("m_axi_wdata", beat[2 * n : 2 * n + 2]) if strobes >> (BEAT_BYTES - n) & 1 else 0
        for n in range(1, BEAT_BYTES + 1)
    )
    return bytes((strobes, *lanes))
