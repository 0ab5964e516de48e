"""Makes the streams that DECODE expands. docs/protocol.md has their format."""

import numpy as np
from numpy.typing import NDArray

from ringcheck_protocol.constants import STREAM_BLOCK_BYTES
from ringcheck_protocol.jobs import BlockMode

_CHUNK_BYTES = 1024 * STREAM_BLOCK_BYTES
"""Bounds the size of every temporary array."""
_WIDTHS = np.arange(9)
_VALUES = np.arange(256).astype(np.int8).astype(int)
_HIGHS = _VALUES + (1 << _WIDTHS[:, None] >> 1) >> _WIDTHS[:, None]
_ZEROS = np.where(_HIGHS < 0, -2 * _HIGHS - 1, 2 * _HIGHS).astype(np.uint8)
"""By width and byte, the zeros that stand for its high part."""


def encode_stream(data: bytes) -> bytes:
    """Each block gets the mode that makes it shortest."""
    values = np.frombuffer(data, np.uint8)
    whole, rest = np.split(values, [len(data) - len(data) % STREAM_BLOCK_BYTES])
    chunks = [
        whole[start : start + _CHUNK_BYTES].reshape(-1, STREAM_BLOCK_BYTES)
        for start in range(0, len(whole), _CHUNK_BYTES)
    ]
    return b"".join(map(_encode_blocks, chunks + [rest[None]] * bool(len(rest))))


def _encode_blocks(blocks: NDArray[np.uint8]) -> bytes:
    """Each row is a block."""
    count, length = blocks.shape
    # These are by sparseness, width and block.
    zeros = _ZEROS[:, blocks].sum(axis=2, dtype=int)
    kept = np.stack([np.full(count, length), np.count_nonzero(blocks, axis=1)])[:, None]
    sizes = kept * _WIDTHS[:, None] + np.where(zeros, zeros + kept, 0)
    sizes[1] += length
    sizes = (sizes.reshape(-1, count) + 7) // 8
    is_sparse, width = divmod(sizes.argmin(axis=0)[:, None], len(_WIDTHS))

    stored = (blocks != 0) | (is_sparse == 0)
    runs = _ZEROS[width, blocks].astype(int)
    is_unary = runs.any(axis=1, keepdims=True)
    lows = is_sparse * length + (stored.cumsum(axis=1) - 1) * width
    ones = lows[:, -1:] + width + ((runs + 1) * stored).cumsum(axis=1) - 1
    bits = np.zeros((count, 8 * length), np.uint8)
    bits[:, :length] = stored * is_sparse
    for bit in range(8):
        is_set = (blocks >> bit & 1 == 1) & (bit < width)
        bits[is_set.nonzero()[0], lows[is_set] + bit] = 1
    has_high = stored & is_unary
    bits[has_high.nonzero()[0], ones[has_high]] = 1

    modes = width + is_sparse * int(BlockMode.SPARSE) + is_unary * int(BlockMode.UNARY)
    rows = np.hstack([modes.astype(np.uint8), np.packbits(bits, axis=1, bitorder="little")])
    return bytes(rows[np.arange(1 + length) <= sizes.min(axis=0)[:, None]])
