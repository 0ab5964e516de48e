"""Streams to decode, for conformance cases and for the fuzzer."""

from __future__ import annotations

from random import Random

from ringcheck.convert.encryption import WeightKey
from ringcheck.convert.streams import encode_stream
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.keys import GiveKey
from ringcheck_protocol.commands import Opcode


def some_weights(random: Random, length_bytes: int) -> bytes:
    """In runs that are sparse or dense, and narrow or wide, so that their blocks have any mode."""
    values: list[int] = []
    while len(values) < length_bytes:
        density, reach = random.choice((0, 0.1, 0.6, 1, 1)), 1 << random.randrange(8)
        is_peaked = random.random() < 0.5
        for _ in range(random.choice((40, 128, 256))):
            value = int(random.gauss(0, reach)) if is_peaked else random.randrange(-reach, reach)
            values.append(value % 256 * (random.random() < density))
    return bytes(values[:length_bytes])


def stream_of(data: bytes, key: GiveKey | None = None) -> bytes:
    stream = encode_stream(data)
    return stream if key is None else WeightKey(key.label, key.secret).encrypt(stream)


def decoding(
    source: Value, encoded_bytes: int, decoded_bytes: int, is_encrypted: bool, **offsets: Value
) -> CommandSpec:
    lengths = {"encoded_bytes": encoded_bytes, "decoded_bytes": decoded_bytes}
    opcode = Opcode.DECRYPT if is_encrypted else Opcode.DECODE
    return CommandSpec(opcode, {"source": source, **lengths, **offsets})
