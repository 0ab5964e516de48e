"""The `sanitizers` table of a platform file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

from ringcheck.cpu.sanitizer import FunctionRole, KnownFunction
from ringcheck.tomlfile import Table
from ringcheck_protocol.frozen import frozen

MAX_SUPPRESSIONS = 256

_BEFORE_FIRST_ARGUMENT = 9


@frozen
class SanitizerSettings:
    suppress: tuple[str, ...] = ()
    """Patterns for the names of functions and globals."""
    allocators: Mapping[str, KnownFunction] = field(default_factory=dict)


def allocator(
    size: int = 0,
    count: int = 0,
    pointer: int = 0,
    *,
    block_bytes: int = 0,
    frees: bool = True,
    zeroes: bool = False,
) -> KnownFunction:
    """The first three are the positions of arguments, from 1."""
    registers = (n and n + _BEFORE_FIRST_ARGUMENT for n in (size, count, pointer))
    size_register, count_register, pointer_register = registers
    return KnownFunction(
        FunctionRole.ALLOCATOR,
        block_bytes or int(bool(size)),
        size_register,
        count_register,
        pointer_register,
        frees and bool(pointer),
        zeroes,
    )


def read_sanitizer_settings(root: Table) -> SanitizerSettings:
    table = root.table("sanitizers")
    suppress = tuple(each.strip() for each in table.strings("suppress", ()))
    if len(suppress) > MAX_SUPPRESSIONS:
        raise table.error("suppress", f"has too many entries; the limit is {MAX_SUPPRESSIONS}")
    if not all(each and each.isprintable() for each in suppress):
        raise table.error("suppress", "each entry is the name of a function or a global")
    allocators = {}
    for entry in table.tables("allocators"):
        name = entry.string("function").strip()
        size, count, pointer = (
            entry.integer(key, minimum=1, maximum=8) if key in entry else 0
            for key in ("size_argument", "count_argument", "freed_argument")
        )
        block_bytes = entry.size("block_size", minimum=1) if "block_size" in entry else 0
        zeroes = entry.boolean("zeroes", False)
        entry.finish()
        if not (size or block_bytes or pointer):
            raise entry.error(None, "needs size_argument, block_size or freed_argument")
        if name in allocators or not (name and name.isprintable()):
            raise entry.error("function", "must name a function that no other entry does")
        allocators[name] = allocator(size, count, pointer, block_bytes=block_bytes, zeroes=zeroes)
    table.finish()
    return SanitizerSettings(suppress, allocators)
