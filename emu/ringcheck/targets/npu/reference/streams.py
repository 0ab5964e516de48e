"""DECODE and DECRYPT: their rules, and the bytes that a stream stands for."""

from __future__ import annotations

import hashlib
from functools import cache

from ringcheck.targets.npu.reference.objects import KnownBuffer, Refusal
from ringcheck_protocol.commands import Decode, Decrypt, Opcode
from ringcheck_protocol.constants import (
    MAX_TRANSFER_BYTES,
    NONCE_BYTES,
    STREAM_BLOCK_BYTES,
    Permission,
    Status,
)
from ringcheck_protocol.jobs import BlockMode

STREAM_OPCODES = (Opcode.DECODE, Opcode.DECRYPT)

_MODES = {
    width + BlockMode.SPARSE * is_sparse + BlockMode.UNARY * is_unary: (width, is_sparse, is_unary)
    for width in range(9)
    for is_sparse in (False, True)
    for is_unary in (False, True)
}


class CorruptStream(Exception):
    pass


def encoded_lengths(command: Decode) -> range:
    """Those that a stream of its `decoded_bytes` can have."""
    least = len(range(0, command.decoded_bytes, STREAM_BLOCK_BYTES))
    least += NONCE_BYTES if isinstance(command, Decrypt) else 0
    return range(least, least + command.decoded_bytes + 1)


def refuse_lengths(command: Decode) -> Refusal | None:
    if not 0 < command.decoded_bytes <= MAX_TRANSFER_BYTES:
        name, reason = "decoded_bytes", "the result is empty or too large"
    elif command.encoded_bytes not in encoded_lengths(command):
        name, reason = "encoded_bytes", "no stream of that length gives the result's"
    else:
        return None
    return Refusal(Status.BAD_ARGUMENT, "DECODE-002", reason, field=name)


def refuse_operands(
    command: Decode, source: KnownBuffer, share_bytes: int, has_key: bool
) -> Refusal | None:
    if not source.permissions & Permission.READ:
        return Refusal(Status.NO_PERMISSION, "DECODE-003", "the source lacks READ")
    if isinstance(command, Decrypt) and not has_key:
        return Refusal(Status.NO_PERMISSION, "KEY-002", "the context has no key")
    if command.source_offset + command.encoded_bytes > source.length_bytes:
        name, reason = "encoded_bytes", "the stream passes the end of its buffer"
    elif command.destination_offset + command.decoded_bytes > share_bytes:
        name, reason = "decoded_bytes", "the result passes the end of the share"
    else:
        return None
    return Refusal(Status.OUT_OF_RANGE, "DECODE-003", reason, field=name)


def decoded(stream: bytes, length_bytes: int, key: bytes | None = None) -> bytes:
    """With a key, the stream is an encrypted one. Raises CorruptStream."""
    if key is not None:
        nonce, body = stream[:NONCE_BYTES], stream[NONCE_BYTES:]
        pad = hashlib.shake_256(key + nonce).digest(len(body))
        stream = (int.from_bytes(body) ^ int.from_bytes(pad)).to_bytes(len(body))
    result, at = bytearray(), 0
    while len(result) < length_bytes:
        if at >= len(stream) or stream[at] not in _MODES:
            raise CorruptStream
        count = min(length_bytes - len(result), STREAM_BLOCK_BYTES)
        body = stream[at + 1 : at + 1 + count]
        bits = bin(int.from_bytes(body + b"\1", "little"))[:2:-1]
        block, rest = _read_block(bits, count, *_MODES[stream[at]])
        result += block
        at += 1 + len(body) - len(rest) // 8
    if at != len(stream):
        raise CorruptStream
    return bytes(result)


def _read_block(
    bits: str, count: int, width: int, is_sparse: bool, is_unary: bool
) -> tuple[bytes, str]:
    """The bits are text, in the order in which they are read. Returns those that are left too."""
    mask, bits = (bits[:count], bits[count:]) if is_sparse else ("1" * count, bits)
    stored = mask.count("1")
    if len(mask) < count or len(bits) < stored * width:
        raise CorruptStream
    lows = _lows(width)
    values = [lows[bits[n * width : n * width + width]] for n in range(stored)]
    bits = bits[stored * width :]
    if is_unary:
        *runs, bits = bits.split("1", stored)
        if len(runs) < stored:
            raise CorruptStream
        highs = (-(zeros + 1) // 2 if zeros % 2 else zeros // 2 for zeros in map(len, runs))
        values = [low + high * 2**width for low, high in zip(values, highs, strict=True)]
    taken = iter(values)
    return bytes(next(taken) % 256 if bit == "1" else 0 for bit in mask), bits


@cache
def _lows(width: int) -> dict[str, int]:
    values = range(-(2**width // 2), (2**width + 1) // 2)
    return {"".join(str(value >> bit & 1) for bit in range(width)): value for value in values}
