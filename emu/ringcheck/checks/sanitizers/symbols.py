"""What the sanitizers learn from an image's symbols."""

from __future__ import annotations

import bisect
import functools
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ringcheck.cpu.bindings import MARK_CAPACITY
from ringcheck.cpu.sanitizer import FunctionRole, KnownFunction
from ringcheck.machine.elf import SOURCE_NAME, read_symbols
from ringcheck.machine.image import Image
from ringcheck.machine.sanitizer_keys import allocator
from ringcheck.machine.state import Shared

_USUAL_ALLOCATORS = {
    "malloc pvPortMalloc k_malloc rt_malloc metal_allocate_memory _Znwj _Znaj": allocator(1),
    "calloc pvPortCalloc k_calloc rt_calloc": allocator(1, 2, zeroes=True),
    "free vPortFree k_free rt_free metal_free_memory _ZdlPv _ZdaPv _ZdlPvj": allocator(pointer=1),
    "realloc k_realloc rt_realloc": allocator(2, pointer=1),
    "memalign aligned_alloc k_aligned_alloc _malloc_r tlsf_malloc": allocator(2),
    "_calloc_r": allocator(2, 3, zeroes=True),
    "_free_r tlsf_free": allocator(pointer=2),
    "_realloc_r tlsf_realloc": allocator(3, pointer=2),
    "_memalign_r tlsf_memalign": allocator(3),
    # These only look at a block's header, or give a block by another way than their result.
    "malloc_usable_size tlsf_block_size posix_memalign": allocator(pointer=1, frees=False),
    "_malloc_usable_size_r": allocator(pointer=2, frees=False),
}
ALLOCATORS = {name: each for names, each in _USUAL_ALLOCATORS.items() for name in names.split()}

_NO_TYPE, _OBJECT, _FUNCTION = 0, 1, 2
_CHECKED_ACCESS = re.compile(r"__asan_(load|store)(\d+|N)(_noabort)?")
_EDGE = re.compile(r"start|begin|stop|end", re.IGNORECASE)
_WHOLE_MEMORY = re.compile(r"bss|data|ram|tcm|noinit", re.IGNORECASE)
_MERGED = ".L_MergedGlobals"
_A1 = 11
_GUARD_ALIGNMENT, _LARGEST_GUARD_BYTES = 32, 1 << 19


class Variable(NamedTuple):
    start: int
    end: int
    name: str


class ImageSymbols(Shared):
    """Those of an image and of its `loads`. An image that is not an ELF file has none."""

    def __init__(self, image: Image) -> None:
        self.functions: dict[str, set[int]] = {}
        marks: set[int] = set()
        code: set[int] = set()
        likeness: dict[int, int] = {}
        variables = []
        self.merged: list[tuple[int, int]] = []
        """The runs of globals that Clang has made into one, and addresses from one base."""
        edges: dict[str, list[int]] = {}
        for name, value, size, kind, is_code in (s for part in image.parts for s in _read(part)):
            if name.startswith(_MERGED):
                bisect.insort(self.merged, (value, min(value + size, (1 << 32) - 1)))
                continue
            if kind == _FUNCTION or (kind == _NO_TYPE and is_code):
                self.functions.setdefault(name, set()).add(value)
            if kind == _OBJECT and size and value + size < 1 << 32:
                variables.append(Variable(value, value + size, name))
            elif kind != _FUNCTION and not size:
                (code if is_code else marks).add(value)
                likeness[value] = max(likeness.get(value, 0), _likeness_to_mark(name))
                if _EDGE.search(name) and not _WHOLE_MEMORY.search(name):
                    edges.setdefault(_EDGE.sub("", name).strip("_"), []).append(value)
        variables += _tables(edges, sorted(variables))
        labels = [*sorted(marks), *sorted(code - marks)]
        kept = set(sorted(labels, key=lambda value: -likeness[value])[:MARK_CAPACITY])
        self.marks = [value for value in labels if value in kept]
        self.variables: list[Variable] = []
        """In order, with those that overlap joined."""
        for each in sorted(variables, key=lambda each: (each.start, -each.end)):
            if self.variables and each.start < (last := self.variables[-1]).end:
                self.variables[-1] = last._replace(end=max(last.end, each.end))
            else:
                self.variables.append(each)
        self.runtime = {
            address: function
            for name, addresses in self.functions.items()
            if (function := _runtime_function(name))
            for address in addresses
        }
        self.guards = sorted(set(self._guards(image))) if self.runtime else []

    def variable_at(self, address: int) -> Variable | None:
        index = bisect.bisect(self.variables, address, key=lambda each: each.start) - 1
        return self.variables[index] if index >= 0 and address < self.variables[index].end else None

    def _guards(self, image: Image) -> Iterator[tuple[int, int]]:
        """From the compiler's table, since few firmwares run the constructor that registers it.

        An entry begins with a global's address, its size, and its size with the guard.
        """
        starts = np.array([each.start for each in self.variables], np.uint32)
        for segment in (each for part in image.parts for each in part.linked_segments()):
            data = segment.data[-segment.address % 4 :]
            words = np.frombuffer(data, "<u4", len(data) // 4)
            for at in np.flatnonzero(np.isin(words[:-2], starts)).tolist():
                start, size, whole = words[at : at + 3].tolist()
                variable = self.variable_at(start)
                if (
                    variable is not None
                    and variable.end - start in (size, whole)
                    and whole % _GUARD_ALIGNMENT == 0
                    and 0 < whole - size <= _LARGEST_GUARD_BYTES
                ):
                    yield start + size, start + whole


symbols_of = functools.lru_cache(maxsize=8)(ImageSymbols)


def _likeness_to_mark(name: str) -> int:
    """Only its name tells a linker script's symbol from one of an assembler's many labels."""
    return name.startswith("_") + bool(_EDGE.search(name)) + bool(_WHOLE_MEMORY.search(name))


def _tables(edges: dict[str, list[int]], variables: list[Variable]) -> list[Variable]:
    """Globals of one size between a pair of marks are an array that the linker has made."""
    tables = []
    for name, values in edges.items():
        start, end = min(values), max(values)
        first, last = (bisect.bisect(variables, (each,)) for each in (start, end))
        if last - first > 1 and len({each.end - each.start for each in variables[first:last]}) == 1:
            tables.append(Variable(start, end, f"the table {name}"))
    return tables


def _runtime_function(name: str) -> KnownFunction | None:
    if name.startswith("__ubsan_handle_"):
        return KnownFunction(FunctionRole.UNDEFINED_BEHAVIOUR)
    if not (match := _CHECKED_ACCESS.fullmatch(name)):
        return None
    role = FunctionRole[match[1].upper()]
    return KnownFunction(role, 1, _A1) if match[2] == "N" else KnownFunction(role, int(match[2]))


def _read(image: Image) -> Iterator[tuple[str, int, int, int, bool]]:
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile

    with suppress(Exception):  # A stripped or damaged table only leaves less to check.
        sections = list(ELFFile(io.BytesIO(image.data)).iter_sections())
        flags = [each["sh_flags"] for each in sections]
        names = rb"%s|%s[.0-9]*" % (SOURCE_NAME, re.escape(_MERGED.encode()))
        for name, value, size, kind, section in read_symbols(sections, image.data, names):
            own = flags[section] if section < len(flags) else SH_FLAGS.SHF_ALLOC
            if own & SH_FLAGS.SHF_ALLOC and kind <= _FUNCTION:
                yield name, value, size, kind, bool(own & SH_FLAGS.SHF_EXECINSTR)
