"""A channel's decoder, which decrypts and expands a stream on its way to tensor TCM."""

import hashlib

import numpy as np

from ringcheck_models.block import Memory
from ringcheck_models.data_mover.footprint import transfer_footprint
from ringcheck_models.data_mover.reach import Reach
from ringcheck_models.engine import JobError
from ringcheck_models.footprint import Footprint
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES, NONCE_BYTES, STREAM_BLOCK_BYTES
from ringcheck_protocol.jobs import AddressSpace, BlockMode, DmaJob

_SPARSE, _UNARY = int(BlockMode.SPARSE), int(BlockMode.UNARY)
# By width, what each bit is worth in two's complement.
_PLACES = [np.array([*(1 << np.arange(w - 1)), -1 << w - 1] if w else [], int) for w in range(9)]


class Decoding:
    """It takes the stream at its start. The blocks before a corrupt one land, and then it fails."""

    def __init__(self, job: DmaJob, reach: Reach, key: bytes | None, cycles: int) -> None:
        if (job.source_space, job.destination_space) != (AddressSpace.IOMMU, AddressSpace.BUS):
            raise JobError("a stream must come through the IOMMU, and go to the bus")
        if (job.rows, job.planes) != (1, 1) or not 0 < job.encoded_bytes <= 2 * MAX_TRANSFER_BYTES:
            raise JobError("a stream must be one row, and neither empty nor too long")
        self._job, self.cycles = job, cycles
        source, address = reach.find(
            job.source_space, job.context_id, job.source_address, job.encoded_bytes, False
        )
        self._source_name = source.name
        self._destination: Memory = reach.find(
            job.destination_space, job.context_id, job.destination_address, job.row_bytes, True
        )[0]
        stream = source.read(address, job.encoded_bytes)
        self._data = _expanded(stream if key is None else _decrypted(stream, key), job.row_bytes)

    def bytes_after(self, cycles: int) -> int:
        return self._job.row_bytes * cycles // self.cycles

    def land(self, start: int, end: int) -> None:
        if end > len(self._data):
            raise JobError(f"the stream is corrupt after {len(self._data):,} decoded bytes")
        self._destination.write(self._job.destination_address + start, self._data[start:end])

    def footprint(self, cycles: int) -> Footprint:
        return transfer_footprint(self._job, cycles)

    def add_to(self, tally: dict[str, int], written_bytes: int) -> None:
        read_bytes = self._job.encoded_bytes * written_bytes // self._job.row_bytes
        tally[self._source_name + "_read_bytes"] += read_bytes
        tally[self._destination.name + "_written_bytes"] += written_bytes


def _decrypted(stream: bytes, key: bytes) -> bytes:
    body = np.frombuffer(stream[NONCE_BYTES:], np.uint8)
    pad = hashlib.shake_256(key + stream[:NONCE_BYTES]).digest(len(body))
    return (body ^ np.frombuffer(pad, np.uint8)).tobytes()


def _expanded(stream: bytes, decoded_bytes: int) -> bytes:
    """Short if the stream is corrupt."""
    blocks: list[bytes] = []
    position = 0
    for start in range(0, decoded_bytes, STREAM_BLOCK_BYTES):
        count = min(STREAM_BLOCK_BYTES, decoded_bytes - start)
        block = _block(stream[position : position + 1 + count], count)
        if block is None:
            return b"".join(blocks)
        blocks.append(block[0])
        position += block[1]
    return b"".join(blocks if position == len(stream) else blocks[:-1])


def _block(window: bytes, count: int) -> tuple[bytes, int] | None:
    """Its bytes, and how much of the window it took. None if it is corrupt."""
    if not window or (width := window[0] & ~(_SPARSE | _UNARY)) > 8:
        return None
    bits = np.unpackbits(np.frombuffer(window, np.uint8), bitorder="little")[8:]
    used = count if window[0] & _SPARSE else 0
    places = np.flatnonzero(bits[:count]) if used else np.arange(count)
    lows = bits[used : used + len(places) * width]
    used += len(places) * width
    if used > len(bits):
        return None
    values = lows.reshape(len(places), width) @ _PLACES[width]
    if window[0] & _UNARY and len(places):
        ends = np.flatnonzero(bits[used:])[: len(places)]
        if len(ends) < len(places):
            return None
        zeros = ends - np.append(0, ends[:-1] + 1)
        values += (zeros >> 1 ^ -(zeros & 1)) << width
        used += int(ends[-1]) + 1
    block = np.zeros(count, np.uint8)
    block[places] = values
    return block.tobytes(), 1 + (used + 7) // 8
