"""Copies of dense bytes, of any length."""

from collections.abc import Iterator

from ringcheck_protocol.commands import Copy
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES


def copy_bytes(
    source: int, source_offset: int, destination: int, destination_offset: int, size_bytes: int
) -> Iterator[Copy]:
    for start in range(0, size_bytes, MAX_TRANSFER_BYTES):
        yield Copy(
            source=source,
            source_offset=source_offset + start,
            destination=destination,
            destination_offset=destination_offset + start,
            row_bytes=min(size_bytes - start, MAX_TRANSFER_BYTES),
        )
