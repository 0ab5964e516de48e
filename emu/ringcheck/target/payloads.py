"""Payloads for the fuzzer: as bytes whose layout is not known, or as fields."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, TypeVar, cast

from ringcheck.describe.messages import Message
from ringcheck.scenario import Step, StepError
from ringcheck.target.generator import StepNumber

_SPANS = ((4, 32), (2, 4), (1, 4))
"""Each width of number, and how far into the bytes it is looked for."""
_S = TypeVar("_S", bound=Step)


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


class Payloads:
    """Fills and changes a step's `data`, or its `fields` if what it goes to has a layout."""

    def __init__(self, max_bytes: int, layout_of: Callable[[Any], Message | None]) -> None:
        """`layout_of` gets a step."""
        self._max_bytes, self._layout_of = max_bytes, layout_of

    def drawn(self, step: _S, random: Random) -> _S:
        length = random.choice(
            (0, self._max_bytes, *[random.randrange(1 << random.randint(2, 6))] * 14)
        )
        length = min(length, self._max_bytes)
        step = _with_data(
            step, random.randbytes(length) if random.random() < 0.7 else bytes(length)
        )
        layout = self._layout_of(step)
        return (
            self._with_fields(step, layout.draw(random))
            if layout and random.random() < 0.9
            else step
        )

    def mutated(self, step: _S, random: Random) -> _S:
        data, fields, layout = cast(Any, step).data, cast(Any, step).fields, self._layout_of(step)
        if fields and layout:
            if random.random() < 0.8:
                return self._with_fields(step, layout.corrupt(fields, random))
            data = layout.encode(fields)
        return _with_data(step, changed_bytes(data, random, self._max_bytes))

    def numbers(self, step: Any, kind: str) -> Iterator[StepNumber]:
        """Its fields, or else its length and the aligned numbers near its start."""
        data = step.data

        def with_field(name: str, value: int) -> Any:
            return self._with_fields(step, {**step.fields, name: value})

        def resized(length: int) -> Any:
            length = max(min(length, self._max_bytes), 0)
            return _with_data(step, data.ljust(length, b"\0")[:length])

        def patched(start: int, width: int, value: int) -> Any:
            number = (value % (1 << 8 * width)).to_bytes(width, "little")
            return _with_data(step, data[:start] + number + data[start + width :])

        for name, value in step.fields.items():
            if isinstance(value, int):
                yield StepNumber((kind, name), value, partial(with_field, name))
        if not step.fields:
            yield StepNumber((kind, "length"), len(data), resized)
        for width, end in _SPANS:
            for start in range(0, min(len(data), end) - width + 1, width):
                value = int.from_bytes(data[start : start + width], "little")
                yield StepNumber((kind, start, width), value, partial(patched, start, width))

    def _with_fields(self, step: _S, fields: Any) -> _S:
        layout = self._layout_of(step)
        with contextlib.suppress(StepError):
            if layout and len(layout.encode(fields)) <= self._max_bytes:
                return replace(cast(Any, step), fields=fields, data=b"")  # type: ignore[no-any-return]
        return step


def simpler_payloads(step: _S) -> Iterator[_S]:
    """For `simpler_steps`."""
    if data := cast(Any, step).data:
        yield from (
            _with_data(step, each) for each in (b"", data[: len(data) // 2], bytes(len(data)))
        )


def _with_data(step: _S, data: bytes) -> _S:
    return replace(cast(Any, step), data=data, fields={})  # type: ignore[no-any-return]
