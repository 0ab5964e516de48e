"""Instructions and CSRs that a block adds to the core. docs/cores.md is their guide."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, MutableSequence
from typing import Any, Protocol, TypeVar

from ringcheck_protocol.frozen import frozen

_F = TypeVar("_F", bound=Callable[..., Any])
_PART = re.compile(r"([01-]+)|([a-z]\w*)(?::([1-9]\d?))?")
_REGISTERS = ("rd", "rs1", "rs2", "rs3")
_MARK = "ringcheck_instruction"


class IllegalInstruction(Exception):
    """Raised by a custom instruction or CSR. The core takes that exception."""


class Cpu(Protocol):
    """The core, as a custom instruction sees it."""

    x: MutableSequence[int]
    """The registers, unsigned. What is written is cut to 32 bits."""
    f: MutableSequence[int]
    """The bits of the floating-point registers: 64 with D, and 32 with only F."""
    pc: int
    next_pc: int
    """Set it to jump."""
    cycles: int
    """Set it if the cost depends on the operands."""
    privilege: int
    """3 in machine mode, 0 in user mode."""

    def load(self, address: int, size_bytes: int = 4) -> int:
        """Of 1, 2 or 4 bytes, as a load instruction would. A fault ends the handler, and traps."""

    def store(self, address: int, value: int, size_bytes: int = 4) -> None:
        """Likewise."""


@frozen
class CustomInstruction:
    name: str
    method: str
    match: int
    mask: int
    slices: tuple[tuple[str, int, int], ...]
    """Each field's name, lowest bit and width, from the left."""
    cycles: int

    @property
    def length_bytes(self) -> int:
        return 4 if self.match & 3 == 3 else 2

    def matches(self, encoding: int) -> bool:
        return encoding & self.mask == self.match

    def fields(self, encoding: int) -> dict[str, int]:
        """The parts of one name are joined. A name that starts with `simm` is signed."""
        values: dict[str, int] = {}
        for name, low, width in self.slices:
            sign = -(encoding >> low + width - 1 & 1) if name.startswith("simm") else 0
            values[name] = values.get(name, sign) << width | encoding >> low & (1 << width) - 1
        return values


def instruction(pattern: str, *, name: str = "", cycles: int = 1) -> Callable[[_F], _F]:
    """Make a block's method an instruction. It gets a `Cpu`, and each field by its name."""
    bits, slices = "", []
    for part in reversed(pattern.lower().split()):
        if not (found := _PART.fullmatch(part)) or not (found[1] or found[3] or part in _REGISTERS):
            raise ValueError(f"{part!r} in the pattern is not bits, a register or NAME:WIDTH")
        width = len(found[1]) if found[1] else int(found[3] or 5)
        slices += [(found[2], len(bits), width)] if found[2] else []
        bits = (found[1] or "-" * width) + bits
    if "-" in bits[-2:] or len(bits) != (32 if bits.endswith("11") else 16):
        raise ValueError(
            f"the pattern has {len(bits)} bits; it needs 32 that end in 11, or 16 that end in 00,"
            " 01 or 10"
        )
    for register in _REGISTERS:
        if (width := sum(each for field, _, each in slices if field == register)) > 5:
            raise ValueError(f"{register} has {width} bits in the pattern; a register has 5")
    if not isinstance(cycles, int) or not 1 <= cycles < 1 << 32:
        raise ValueError(f"cycles must be a whole number from 1, not {cycles!r}")
    match = int(bits.replace("-", "0"), 2)
    mask = int(bits.replace("0", "1").replace("-", "0"), 2)

    def mark(method: _F) -> _F:
        inspect.signature(method).bind("self", "cpu", **{field: 0 for field, _, _ in slices})
        shown = name or method.__name__
        if not re.fullmatch(r"[\w.]{1,32}", shown, re.ASCII):
            raise ValueError(f"{shown!r} is not a name of up to 32 letters, digits, _ and .")
        made = CustomInstruction(shown, method.__name__, match, mask, tuple(slices[::-1]), cycles)
        setattr(method, _MARK, (*getattr(method, _MARK, ()), made))
        return method

    return mark


class CustomCsr(property):
    """A property that the core reaches by its number."""

    number: int
    name: str

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def setter(self, write: Callable[[Any, Any], None], /) -> CustomCsr:
        both = CustomCsr(self.fget, write)
        both.number = self.number
        return both


def csr(number: int) -> Callable[[Callable[[Any], int]], CustomCsr]:
    """Like `property`, for a CSR of a block. With no setter, writes are ignored."""
    if not isinstance(number, int) or not 0 <= number <= 0xFFF:
        raise ValueError(f"a CSR's number is from 0 to 0xfff, not {number!r}")

    def mark(read: Callable[[Any], int]) -> CustomCsr:
        made = CustomCsr(read)
        made.number = number
        return made

    return mark


def _customs_of(block_type: type) -> tuple[list[CustomInstruction], list[CustomCsr]]:
    members = {name: each for base in block_type.__mro__[::-1] for name, each in vars(base).items()}
    functions = filter(inspect.isfunction, members.values())
    return (
        [made for function in functions for made in getattr(function, _MARK, ())],
        [each for each in members.values() if isinstance(each, CustomCsr)],
    )


# Every block of every platform is asked.
customs_of: Callable[[type], tuple[list[CustomInstruction], list[CustomCsr]]]
customs_of = functools.cache(_customs_of)
