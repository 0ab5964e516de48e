"""Platform files: the memories, code windows and blocks of one chip."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from pathlib import Path

from ringcheck.cpu.features import CpuFeatures
from ringcheck.files import StrPath, noting_reads
from ringcheck.machine.block_keys import MAX_BLOCKS, check_blocks, read_blocks
from ringcheck.machine.chip_map import ChipMap, read_chip_map
from ringcheck.machine.cpu_settings import read_cpu_features
from ringcheck.machine.regions import PAGE_BYTES, BlockSpec, MemorySpec, Region, whole_pages
from ringcheck.machine.sanitizer_keys import SanitizerSettings, read_sanitizer_settings
from ringcheck.machine.user_devices import BlockTypes
from ringcheck.tomlfile import Table, format_size, load_toml, quote, suggestion
from ringcheck_models.block import Block
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

__all__ = ["PAGE_BYTES", "MemorySpec", "Platform", "Region", "built_in_platforms", "load_platform"]

FORMAT_NAME = "ringcheck-platform"
FORMAT_VERSION = 1
DEFAULT_PLATFORM = "npu"
MAX_MEMORY_BYTES = 2 << 30
MAX_TOTAL_MEMORY_BYTES = 3 << 30
MAX_WINDOW_BYTES = 16 << 20
MAX_REGIONS = 32
MAX_EXTENDS_DEPTH = 8
MAX_VARIANTS = 8

_BUILT_IN_FOLDER = Path(__file__).parent / "platforms"
_PRESET_FOLDER = Path(__file__).parent / "cores"
_ACCESSES = ("r", "rw", "rx", "rwx")
_RESERVED_NAMES = ("cpu", "host")


@frozen
class Platform:
    """A chip, as its file describes it."""

    name: str
    source: str
    """The built-in name or the path that it was loaded by."""
    target: str | None
    boot_address: int
    start_held: bool
    start_at_entry: bool
    device_tree: bool
    tohost: int | None
    """For an image that has no such symbol."""
    cpu: CpuFeatures
    memories: Mapping[str, MemorySpec]
    windows: Mapping[str, Region]
    blocks: Mapping[str, BlockSpec]
    aliases: Mapping[str, MemorySpec]
    files: Mapping[Path, bytes] = field(default_factory=dict, compare=False, repr=False)
    """Its own file and all that that leads to, as they were read, in order."""
    chip_map: ChipMap = field(default_factory=ChipMap, compare=False, repr=False)
    variants: tuple[Platform, ...] = field(default=(), compare=False, repr=False)
    """Other chips on which the same image must work."""
    sanitizers: SanitizerSettings = field(default_factory=SanitizerSettings)
    host: Table = field(default_factory=lambda: Table([("", {})]), compare=False, repr=False)
    """The keys that are the target's to read, from `Chip.host_keys`."""

    @property
    def storage(self) -> tuple[MemorySpec, ...]:
        """The memories, then their aliases."""
        return (*self.memories.values(), *self.aliases.values())


@functools.cache
def built_in_platforms() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _BUILT_IN_FOLDER.glob("*.toml")))


def load_platform(
    name_or_path: StrPath, block_types: Mapping[str, type[Block]] | None = None
) -> Platform:
    """Read a built-in platform or a platform file, by default with the installed block types."""
    platform, others = _read_noting_files(name_or_path, block_types)
    variants = tuple(_read_noting_files(other, block_types)[0] for other in others)
    files = dict(platform.files)
    for variant in variants:
        files |= {} if variant.source in built_in_platforms() else variant.files
    return replace(platform, files=files, variants=variants)


def _read_noting_files(
    name_or_path: StrPath, block_types: Mapping[str, type[Block]] | None
) -> tuple[Platform, list[StrPath]]:
    with noting_reads() as files:
        platform, variants = _read_platform(name_or_path, block_types)
    return replace(platform, files=files), variants


def _read_platform(
    name_or_path: StrPath, block_types: Mapping[str, type[Block]] | None
) -> tuple[Platform, list[StrPath]]:
    """With where its variants are."""
    path = _find(name_or_path, Path())
    if path is None:
        name = os.fspath(name_or_path)
        raise InputError(
            f"{quote(name)}: is neither a built-in platform nor a file",
            suggestion(name, built_in_platforms()),
        )
    name, root = _read_with_bases(path, depth=0)
    memories = [_read_memory(*entry) for entry in _entries(root, "memories", MAX_REGIONS)]
    aliases = [_read_alias(*entry, memories) for entry in _entries(root, "aliases", MAX_REGIONS)]
    if len(memories) + len(aliases) > MAX_REGIONS:
        cause = f"has too many entries; the limit is {MAX_REGIONS}, with the memories"
        raise root.error("aliases", cause)
    windows = [_read_window(*entry) for entry in _entries(root, "windows", MAX_REGIONS)]
    block_entries = list(_entries(root, "blocks", MAX_BLOCKS))
    names = [memory.name for memory in memories] + [key for key, _ in block_entries]
    types = BlockTypes() if block_types is None else block_types
    chip_map = read_chip_map(root)
    blocks = [spec for each in block_entries for spec in read_blocks(*each, types, names, chip_map)]
    cpu = root.table("cpu")
    cpu.string("core", "")
    platform = Platform(
        name=name,
        source=os.fspath(name_or_path),
        target=root.string("target", "").strip() or None,
        boot_address=cpu.integer("boot_address"),
        start_held=cpu.boolean("start_held", False),
        start_at_entry=cpu.boolean("start_at_entry", False),
        device_tree=cpu.boolean("device_tree", False),
        tohost=root.integer("tohost") if "tohost" in root else None,
        cpu=read_cpu_features(root, cpu, blocks),
        memories={memory.name: memory for memory in memories},
        windows={window.name: window for window in windows},
        blocks={block.name: block for block in blocks},
        aliases={alias.name: alias for alias in aliases},
        chip_map=chip_map,
        sanitizers=read_sanitizer_settings(root),
        host=root.table("host"),
    )
    variants = _read_variants(root, path)
    cpu.finish()
    root.finish()
    mapped = [block for block in blocks if block.size_bytes]
    _check_overlaps(root, [*platform.storage, *windows, *mapped])
    try:
        pages = whole_pages(platform.storage)
    except ValueError as error:
        raise root.error(None, str(error)) from None
    _check_overlaps(root, [*pages, *mapped], "a memory takes all of each 4K page that it is in")
    check_blocks(root, blocks)
    tohost = platform.tohost
    if tohost is not None and not any(memory.holds(tohost, 4) for memory in platform.storage):
        raise root.error("tohost", f"{tohost:#010x} is not in a memory")
    if sum(memory.size_bytes for memory in memories) > MAX_TOTAL_MEMORY_BYTES:
        raise root.error("memories", f"add up to more than {format_size(MAX_TOTAL_MEMORY_BYTES)}")
    if platform.boot_address % 2 or not any(
        "x" in memory.access and memory.holds(platform.boot_address, 2)
        for memory in platform.storage
    ):
        raise cpu.error(
            "boot_address",
            f"{platform.boot_address:#010x} is not an even address in an executable memory",
        )
    return platform, variants


def _read_variants(root: Table, path: Path) -> list[StrPath]:
    """They are not inherited: a file that extends a platform describes another chip."""
    names = root.strings("variants", ())
    if not names or root.file("variants") != root.file("format"):
        return []
    if len(names) > MAX_VARIANTS:
        raise root.error("variants", f"has too many entries; the limit is {MAX_VARIANTS}")
    paths = {name: _named_file(root, "variants", name, path.parent) for name in names}
    return [n.lower() if n.lower() in built_in_platforms() else each for n, each in paths.items()]


def _named_file(table: Table, key: str, name: str, folder: Path) -> Path:
    path = _find(name, folder)
    if path is None or not name.isprintable() or not os.path.exists(path):
        cause = f"{quote(name)} is neither a built-in platform nor a file"
        raise table.error(key, cause, suggestion(name, built_in_platforms()))
    return path


def _find(name_or_path: StrPath, folder: Path) -> Path | None:
    name = os.fspath(name_or_path)
    if isinstance(name_or_path, str) and name.lower() in built_in_platforms():
        return _BUILT_IN_FOLDER / f"{name.lower()}.toml"
    is_bare_word = re.fullmatch(r"[\w-]*", name) is not None
    return None if is_bare_word and not os.path.isfile(folder / name) else folder / name


def _read_with_bases(path: Path, depth: int) -> tuple[str, Table]:
    table = load_toml(path, FORMAT_NAME, FORMAT_VERSION)
    name = "".join(filter(str.isprintable, table.string("name", ""))).strip()
    name = name or os.fsencode(path.stem).decode(errors="replace")  # It is stored as UTF-8.
    has_base, table = "extends" in table, _over_preset(table)
    if not has_base:
        return name, table
    base_path = _named_file(table, "extends", table.string("extends"), path.parent)
    if depth == MAX_EXTENDS_DEPTH:
        raise table.error("extends", f"forms a loop, or a chain longer than {MAX_EXTENDS_DEPTH}")
    return name, table.over(_read_with_bases(base_path, depth + 1)[1])


def _over_preset(table: Table) -> Table:
    """A preset lies under the file that names it, and over that file's base."""
    cpu = table.table("cpu")
    if "core" not in cpu:
        return table
    name = cpu.choice("core", sorted(path.stem for path in _PRESET_FOLDER.glob("*.toml")))
    return table.over(_read_with_bases(_PRESET_FOLDER / f"{name}.toml", 0)[1])


def _entries(root: Table, key: str, limit: int) -> Iterator[tuple[str, Table]]:
    group = root.table(key)
    for number, name in enumerate(group):
        if number == limit:
            raise root.error(key, f"has too many entries; the limit is {limit}")
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name):
            raise group.error(name, "a name is a letter, then up to 31 letters, digits or _")
        if name in _RESERVED_NAMES:
            raise group.error(name, "this name is reserved")
        yield name, group.table(name)


def _read_memory(name: str, table: Table) -> MemorySpec:
    base = table.integer("base")
    size_bytes = table.size("size", minimum=1, maximum=MAX_MEMORY_BYTES)
    access = table.choice("access", _ACCESSES, "rwx")
    table.finish()
    return MemorySpec(name, base, size_bytes, access)


def _read_alias(name: str, table: Table, memories: list[MemorySpec]) -> MemorySpec:
    by_name = {memory.name: memory for memory in memories}
    if name in by_name:
        raise table.error(None, "a memory has this name already")
    memory = by_name[table.choice("of", by_name)]
    base = table.integer("base")
    offset = table.size("offset", 0, maximum=memory.size_bytes - 1)
    room_bytes = memory.size_bytes - offset
    size_bytes = table.size("size", room_bytes, minimum=1, maximum=room_bytes)
    access = table.choice("access", _ACCESSES, memory.access)
    table.finish()
    if (base - memory.base - offset) % PAGE_BYTES:
        shown = f"{memory.base + offset:#x}"
        raise table.error("base", f"{base:#x} is not a whole number of 4K pages from {shown}")
    return MemorySpec(name, base, size_bytes, access, memory.base + offset)


def _read_window(name: str, table: Table) -> Region:
    base = table.integer("base")
    size_bytes = table.size("size", minimum=PAGE_BYTES, maximum=MAX_WINDOW_BYTES)
    for key, value in (("base", base), ("size", size_bytes)):
        if value % PAGE_BYTES:
            raise table.error(key, f"{value:#x} is not a multiple of the 4K page")
    table.finish()
    return Region(name, base, size_bytes)


def _check_overlaps(root: Table, regions: list[Region], *notes: str) -> None:
    regions = sorted(regions, key=lambda region: region.base)
    for lower, upper in itertools.pairwise(regions):
        if lower.end > upper.base:
            raise root.error(None, f"{lower} overlaps {upper}", *notes)
    if regions and regions[-1].end > 1 << 32:
        raise root.error(None, f"{regions[-1]} runs past the end of the 32-bit address space")
