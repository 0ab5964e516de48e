"""Changes to bytes whose layout is not known."""

from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from ringcheck.scenario import Step
from ringcheck.target.generator import StepNumber

_SPANS = ((4, 32), (2, 8), (1, 8))
"""Each width of number, and how far into the bytes it is looked for."""


def changed_bytes(original: bytes, random: Random, max_bytes: int) -> bytes:
    """Cut, lengthened or replaced, or with one bit or one number changed."""
    data, roll = bytearray(original), random.random()
    if roll < 0.1 or not data:
        return random.randbytes(random.randint(0, len(data) + 8))[:max_bytes]
    index = random.randrange(len(data))
    if roll < 0.2:
        del data[index:]
    elif roll < 0.3:
        data += random.randbytes(random.randint(1, 8))
    elif roll < 0.65:
        data[index] ^= 1 << random.randrange(8)
    else:
        width = len(data[index : index + random.choice((1, 2, 4))])
        data[index : index + width] = bytes([random.choice((0, 0x7F, 0x80, 0xFF))]) * width
    return bytes(data[:max_bytes])


def numbers_in(
    data: bytes, kind: str, with_data: Callable[[bytes], Step], max_bytes: int
) -> Iterator[StepNumber]:
    """For `CaseGenerator.numbers`: their length, and the aligned numbers near their start."""

    def resized(length: int) -> Step:
        length = max(min(length, max_bytes), 0)
        return with_data(data.ljust(length, b"\0")[:length])

    def patched(start: int, width: int, value: int) -> Step:
        number = (value % (1 << 8 * width)).to_bytes(width, "little")
        return with_data(data[:start] + number + data[start + width :])

    yield StepNumber((kind, "length"), len(data), resized)
    for width, end in _SPANS:
        for start in range(0, min(len(data), end) - width + 1, width):
            value = int.from_bytes(data[start : start + width], "little")
            yield StepNumber((kind, start, width), value, partial(patched, start, width))
