"""Stores a program's constants as streams, and turns the copies that load them into decodings."""

from dataclasses import replace

import numpy as np

from ringcheck.convert.ddr_layout import DdrLayout, PastLimit
from ringcheck.convert.encryption import WeightKey
from ringcheck.convert.jobs import EngineJob
from ringcheck.convert.program import CONSTANTS_BINDING
from ringcheck.convert.streams import encode_stream
from ringcheck.convert.transfers import Address, TransferRows, copy_rows
from ringcheck_protocol.commands import Copy, Decode, Decrypt
from ringcheck_protocol.constants import TENSOR_HANDLE
from ringcheck_protocol.frozen import frozen


@frozen
class Packing:
    """Constants are compressed, and with a key also encrypted."""

    key: WeightKey | None = None


class ConstantPacker:
    def __init__(self, plain: bytes, packing: Packing) -> None:
        self._plain, self._key = plain, packing.key
        self.ddr = DdrLayout()
        """Its constants replace the plain ones."""

    def packed(self, job: EngineJob) -> EngineJob:
        """One job for another, with the same result, so that the schedule stands."""
        copy = job.command
        if not isinstance(copy, Copy) or copy.source != CONSTANTS_BINDING:
            return job
        shape = copy.planes, copy.rows, copy.row_bytes
        strides = copy.source_plane_stride, copy.source_row_stride, 1
        data = np.ndarray(shape, np.uint8, self._plain, copy.source_offset, strides).tobytes()
        written = TransferRows(
            Address(copy.destination, copy.destination_offset),
            *(copy.row_bytes, copy.rows, copy.destination_row_stride),
            *(copy.planes, copy.destination_plane_stride),
        )
        if copy.destination == TENSOR_HANDLE and written == written.packed_at(written.start):
            stream = encode_stream(data)
            if self._key is not None or len(stream) < len(data):
                return replace(job, command=self._decoding(stream, written), reads=())
        elif self._key is not None:
            raise PastLimit("only moves a constant, which the data mover cannot do encrypted")
        return copy_rows(written.packed_at(self.ddr.store_constants(data)), written, job.scatters)

    def _decoding(self, stream: bytes, written: TransferRows) -> Decode:
        stream = self._key.encrypt(stream) if self._key else stream
        return (Decrypt if self._key else Decode)(
            source=CONSTANTS_BINDING,
            source_offset=self.ddr.store_constants(stream).offset,
            encoded_bytes=len(stream),
            destination_offset=written.start.offset,
            decoded_bytes=written.size_bytes,
        )
