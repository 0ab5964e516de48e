"""An image's instructions, every mutant of them, and the image of each."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field, fields, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from ringcheck.debug.instructions import RA, decode
from ringcheck.machine.debug_info import DebugInfo
from ringcheck.machine.image import Image, LineRange, Segment, SourceLocation
from ringcheck.mutation.changes import Change, InstructionBits, changes_of, respelled, stack_slot
from ringcheck.target.bench import Setup
from ringcheck.target.hooks import call_hook
from ringcheck.user_modules import code_place
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

_SAVED_BY_CALLEE = (RA, 8, 9, *range(18, 28))


@frozen
class CodeSite:
    """One instruction."""

    address: int
    """Where it runs."""
    load_address: int
    encoding: InstructionBits
    function: str | None
    """By the symbols of its own section, whose addresses an overlay may share."""
    section_end: int


@frozen
class Mutant:
    site: CodeSite
    change: Change
    encoding: InstructionBits
    telling_address: int
    """A run that executes nothing here goes just as it does on the image."""

    @property
    def name(self) -> str:
        """Overlays may share an address to run at, but not one to load at."""
        return f"{self.site.load_address:08x}-{self.change.value}"

    @property
    def patch(self) -> Segment:
        return Segment(self.site.load_address, self.encoding.data, self.name)


class ImageCode:
    """The instructions of an ELF file, without those of its `loads`."""

    def __init__(self, setup: Setup) -> None:
        self._image, self._cpu = setup.image, setup.platform.cpu
        if not self._image.is_elf:
            raise InputError(
                f"{self._image.name}: is not an ELF file, so its code cannot be told from its data",
                "hint: give the ELF file that it was made from",
            )
        self._overlaid: list[range] = []
        try:
            self.sites = sorted(self._read_sites(), key=lambda site: site.address)
        except Exception as error:  # pyelftools raises many kinds of error on damaged input.
            raise InputError(f"{self._image.name}: is a damaged ELF file: {error!r}") from None

    @cached_property
    def mutants(self) -> list[Mutant]:
        saves = self._register_saves()
        return [each for site in self.sites if site not in saves for each in self._mutants_of(site)]

    def sample(self, count: int, seed: int) -> list[Mutant]:
        """Each is as likely as any other, and a larger sample begins with a smaller one."""

        def lot(mutant: Mutant) -> bytes:
            return hashlib.sha256(f"{seed} {mutant.name}".encode()).digest()

        return sorted(self.mutants, key=lot)[:count]

    def harmless_patches(self) -> list[Segment]:
        """They change bytes all over the code, and nothing that it does."""
        others = ((site, respelled(site.encoding)) for site in self.sites)
        return [Segment(site.load_address, new.data, "code") for site, new in others if new]

    def locate(self, site: CodeSite) -> SourceLocation:
        if not any(site.address in each for each in self._overlaid):
            return self._image.locate(site.address) or SourceLocation(None, None, None)
        # Each overlay has a run of lines here. The site's own is that which ends with its section.
        runs: list[list[LineRange]] = []
        for lines in self._image.debug_info.each_line_range():
            if not runs or lines.start < runs[-1][-1].end:
                runs.append([])
            runs[-1].append(lines)
        own = [run for run in runs if 0 <= site.section_end - run[-1].end < 4]
        begun = [each for each in own[0] if each.start <= site.address] if len(own) == 1 else []
        if not begun:
            return SourceLocation(site.function, None, None)
        return SourceLocation(site.function, begun[-1].file, begun[-1].line)

    def _mutants_of(self, site: CodeSite) -> Iterator[Mutant]:
        instruction = decode(site.encoding.data, site.address, self._cpu)
        target = instruction.target if instruction else None
        symbol_at = self._image.debug_info.symbol_at
        entered = None if target is None else symbol_at(target)
        leaves_function = (
            entered is not None
            and (entered.start, entered.is_sized) == (target, True)
            and entered != symbol_at(site.address)
        )
        telling = {
            Change.ALWAYS_BRANCH: site.address + site.encoding.length_bytes,
            Change.NEVER_BRANCH: site.address if target is None else target,
        }
        for change, encoding in changes_of(site.encoding, leaves_function):
            yield Mutant(site, change, encoding, telling.get(change, site.address))

    def _register_saves(self) -> set[CodeSite]:
        """Stores of a caller's register that open a function, or that it loads again."""
        saves: set[CodeSite] = set()
        as_loaded = sorted(self.sites, key=lambda site: site.load_address)
        for _, sites in groupby(as_loaded, lambda site: site.function):
            stores: dict[tuple[int, int], CodeSite] = {}
            is_opening = True
            for position, site in enumerate(sites):
                is_store, register, offset = stack_slot(site.encoding) or (False, 0, 0)
                is_save = is_store and register in _SAVED_BY_CALLEE
                is_opening &= is_save or position == 0  # The first makes the frame.
                if is_save:
                    stores.setdefault((register, offset), site)
                if (is_opening or not is_store) and (register, offset) in stores:
                    saves.add(stores[register, offset])
        return saves

    def _read_sites(self) -> Iterator[CodeSite]:
        elf = ELFFile(io.BytesIO(self._image.data))
        table = next(elf.iter_sections("SHT_SYMTAB"), None)
        symbols: list[Any] = list(table.iter_symbols()) if table else []  # type: ignore[attr-defined]
        spans: list[range] = []
        for number, section in enumerate(elf.iter_sections()):
            offset, size_bytes = section["sh_offset"], section["sh_size"]
            if not section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
                continue
            code = self._image.data[offset : offset + size_bytes]
            holders = (
                each for each in elf.iter_segments("PT_LOAD") if each.section_in_segment(section)
            )
            if section["sh_type"] == "SHT_NOBITS" or (holder := next(holders, None)) is None:
                continue
            address, load_address = (
                section["sh_addr"],
                holder["p_paddr"] + offset - holder["p_offset"],
            )
            end = address + len(code)
            shared = (range(max(each.start, address), min(each.stop, end)) for each in spans)
            self._overlaid += filter(None, shared)
            spans.append(range(address, end))
            own = [each for each in symbols if each["st_shndx"] == number]
            is_code, at = self._code_map(address, len(code), own), 0
            names = {s["st_value"]: s.name for s in own if s["st_info"]["type"] == "STT_FUNC"}
            function = None
            while at + 2 <= len(code):
                length_bytes = 4 if code[at] & 3 == 3 else 2
                if at + length_bytes > len(code) or not all(is_code[at : at + length_bytes]):
                    at += 2
                    continue
                bits = int.from_bytes(code[at : at + length_bytes], "little")
                function = names.get(address + at, function)
                yield CodeSite(
                    address + at, load_address + at, InstructionBits(bits), function, end
                )
                at += length_bytes

    def _code_map(self, address: int, size_bytes: int, symbols: Sequence[Any]) -> list[bool]:
        """For each byte of a section, in which a linker script may have put constants too."""
        is_code = np.zeros(size_bytes, bool)

        def span(start: int, end: int) -> slice:
            return slice(max(start - address, 0), max(end - address, 0))

        functions = [each for each in symbols if each["st_info"]["type"] == "STT_FUNC"]
        for each in functions:
            is_code[span(each["st_value"], each["st_value"] + each["st_size"])] = True
        for lines in self._image.parts[0].line_ranges():
            is_code[span(lines.start, lines.end)] = True
        if not is_code.any():
            is_code[:] = True
        # The psABI's mapping symbols mark where code and data begin.
        marks = sorted(
            (s["st_value"], s.name[:2] == "$d") for s in symbols if s.name[:2] in ("$d", "$x")
        )
        for (start, is_data), (end, _) in zip(marks, [*marks[1:], (1 << 32, False)], strict=False):
            for each in functions if is_data else ():
                end = min(end, each["st_value"]) if each["st_value"] > start else end
            is_code[span(start, end)] &= not is_data
        return list(is_code.tolist())


@frozen
class _PatchedImage(Image):
    """It shares the debug information of its original, which is slow to read."""

    original: Image | None = field(default=None, repr=False)

    @cached_property
    def debug_info(self) -> DebugInfo:
        assert self.original is not None
        return self.original.debug_info


def patched_setup(setup: Setup, patches: Iterable[Segment]) -> Setup:
    """With these bytes in its image, and the image's checksums put right by the target."""
    image = _patched(setup.image, patches)
    repairs = call_hook(setup.target, "repair_checksums", image)
    for each in repairs:
        loaded = (min(s.end, each.end) - max(s.address, each.address) for s in image.segments)
        if sum(max(count, 0) for count in loaded) < len(each.data):
            place = code_place(setup.target.repair_checksums) or "repair_checksums"
            raise InputError(f"{place}: {each} is not within what {image.name} loads")
    image = _patched(image, repairs)
    members = {each.name: getattr(image, each.name) for each in fields(Image)}
    return replace(setup, image=_PatchedImage(**members, original=setup.image))


def _patched(image: Image, patches: Iterable[Segment]) -> Image:
    """Both the file and what it loads, since a target may read either."""
    data, contents = bytearray(image.data), [bytearray(each.data) for each in image.segments]
    places = [
        (content, 0, segment.address, len(content))
        for segment, content in zip(image.segments, contents, strict=True)
    ]
    for header in ELFFile(io.BytesIO(image.data)).iter_segments("PT_LOAD"):
        places.append((data, header["p_offset"], header["p_paddr"], header["p_filesz"]))
    for patch in patches:
        for buffer, offset, address, size_bytes in places:
            start, end = max(patch.address, address), min(patch.end, address + size_bytes)
            if start < end:
                part = patch.data[start - patch.address : end - patch.address]
                buffer[offset + start - address : offset + end - address] = part
    pairs = zip(image.segments, contents, strict=True)
    segments = tuple(replace(segment, data=bytes(content)) for segment, content in pairs)
    return replace(image, data=bytes(data), segments=segments)
