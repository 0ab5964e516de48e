"""Platform files: the memories, code windows and blocks of one chip."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
import typing
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ringcheck.cpu.features import CpuFeatures
from ringcheck.files import StrPath
from ringcheck.machine.cpu_settings import read_cpu_features
from ringcheck.tomlfile import Table, format_size, load_toml, quote, suggestion
from ringcheck_models.block import Block, InterruptSink, Placement
from ringcheck_models.catalog import BLOCK_TYPES
from ringcheck_protocol.errors import InputError

FORMAT_NAME = "ringcheck-platform"
FORMAT_VERSION = 1
PAGE_BYTES = 4096
MAX_MEMORY_BYTES = 2 << 30
MAX_TOTAL_MEMORY_BYTES = 3 << 30
MAX_WINDOW_BYTES = 16 << 20
MAX_REGIONS = 32
MAX_BLOCKS = 256
MAX_EXTENDS_DEPTH = 8

_BUILT_IN_FOLDER = Path(__file__).parent / "platforms"
_RESERVED_NAMES = ("cpu", "host")


@dataclass(frozen=True)
class Region:
    """A range of bus addresses."""

    name: str
    base: int
    size_bytes: int

    @property
    def end(self) -> int:
        return self.base + self.size_bytes

    def holds(self, address: int, length_bytes: int) -> bool:
        return self.base <= address and address + length_bytes <= self.end

    def __str__(self) -> str:
        return f"{self.name} {self.base:#010x}+{format_size(self.size_bytes)}"


@dataclass(frozen=True)
class MemorySpec(Region):
    access: str
    """What the controller may do: "r", "rw", "rx" or "rwx". Other masters may always write."""


@dataclass(frozen=True)
class BlockSpec(Region):
    block_type: type[Block]
    placement: Placement
    settings: object


@dataclass(frozen=True)
class Platform:
    name: str
    source: str
    """The built-in name or the path that it was loaded by."""
    target: str | None
    boot_address: int
    start_held: bool
    cpu: CpuFeatures
    memories: Mapping[str, MemorySpec]
    windows: Mapping[str, Region]
    blocks: Mapping[str, BlockSpec]


def built_in_platforms() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _BUILT_IN_FOLDER.glob("*.toml")))


def load_platform(
    name_or_path: StrPath, block_types: Mapping[str, type[Block]] = BLOCK_TYPES
) -> Platform:
    """Read a built-in platform or a platform file."""
    path = _find(name_or_path, Path())
    if path is None:
        name = os.fspath(name_or_path)
        raise InputError(
            f"{quote(name)}: is neither a built-in platform nor a file",
            suggestion(name, built_in_platforms()),
        )
    name, root = _read_with_bases(path, depth=0)
    memories = [_read_memory(*entry) for entry in _entries(root, "memories", MAX_REGIONS)]
    windows = [_read_window(*entry) for entry in _entries(root, "windows", MAX_REGIONS)]
    block_entries = list(_entries(root, "blocks", MAX_BLOCKS))
    names = [memory.name for memory in memories] + [key for key, _ in block_entries]
    blocks = [spec for entry in block_entries for spec in _read_blocks(*entry, block_types, names)]
    cpu = root.table("cpu")
    platform = Platform(
        name=name,
        source=os.fspath(name_or_path),
        target=root.string("target", "").strip() or None,
        boot_address=cpu.integer("boot_address"),
        start_held=cpu.boolean("start_held", False),
        cpu=read_cpu_features(cpu),
        memories={memory.name: memory for memory in memories},
        windows={window.name: window for window in windows},
        blocks={block.name: block for block in blocks},
    )
    cpu.finish()
    root.finish()
    _check_overlaps(root, [*memories, *windows, *blocks])
    _check_blocks(root, blocks)
    if sum(memory.size_bytes for memory in memories) > MAX_TOTAL_MEMORY_BYTES:
        raise root.error("memories", f"add up to more than {format_size(MAX_TOTAL_MEMORY_BYTES)}")
    if platform.boot_address % 2 or not any(
        "x" in memory.access and memory.holds(platform.boot_address, 2) for memory in memories
    ):
        raise cpu.error(
            "boot_address",
            f"{platform.boot_address:#010x} is not an even address in an executable memory",
        )
    return platform


def _find(name_or_path: StrPath, folder: Path) -> Path | None:
    name = os.fspath(name_or_path)
    if isinstance(name_or_path, str) and name.lower() in built_in_platforms():
        return _BUILT_IN_FOLDER / f"{name.lower()}.toml"
    is_bare_word = re.fullmatch(r"[\w-]*", name) is not None
    return None if is_bare_word and not os.path.isfile(folder / name) else folder / name


def _read_with_bases(path: Path, depth: int) -> tuple[str, Table]:
    table = load_toml(path, FORMAT_NAME, FORMAT_VERSION)
    name = "".join(filter(str.isprintable, table.string("name", ""))).strip() or path.stem
    if "extends" not in table:
        return name, table
    base_name = table.string("extends")
    base_path = _find(base_name, path.parent)
    if base_path is None or not base_name.isprintable() or not os.path.exists(base_path):
        raise table.error(
            "extends",
            f"{quote(base_name)} is neither a built-in platform nor a file",
            suggestion(base_name, built_in_platforms()),
        )
    if depth == MAX_EXTENDS_DEPTH:
        raise table.error("extends", f"forms a loop, or a chain longer than {MAX_EXTENDS_DEPTH}")
    return name, table.over(_read_with_bases(base_path, depth + 1)[1])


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


def _read_pages(table: Table, limit_bytes: int) -> tuple[int, int]:
    base = table.integer("base")
    size_bytes = table.size("size", minimum=PAGE_BYTES, maximum=limit_bytes)
    for key, value in (("base", base), ("size", size_bytes)):
        if value % PAGE_BYTES:
            raise table.error(key, f"{value:#x} is not a multiple of the 4K page")
    return base, size_bytes


def _read_memory(name: str, table: Table) -> MemorySpec:
    base, size_bytes = _read_pages(table, MAX_MEMORY_BYTES)
    access = table.choice("access", ("r", "rw", "rx", "rwx"), "rwx")
    table.finish()
    return MemorySpec(name, base, size_bytes, access)


def _read_window(name: str, table: Table) -> Region:
    base, size_bytes = _read_pages(table, MAX_WINDOW_BYTES)
    table.finish()
    return Region(name, base, size_bytes)


def _read_blocks(
    name: str, table: Table, block_types: Mapping[str, type[Block]], names: Collection[str]
) -> Iterator[BlockSpec]:
    block_type = block_types[table.choice("type", block_types)]
    base = table.integer("base")
    numbered = "count" in table
    count = table.integer("count", 1, minimum=1, maximum=MAX_BLOCKS)
    stride = table.size("stride", block_type.size_bytes)
    first_line = table.integer("interrupt", maximum=1023) if "interrupt" in table else None
    for key, value in (("base", base), ("stride", stride)):
        if value % 4:
            raise table.error(key, f"{value:#x} is not a multiple of 4")
    settings = _read_settings(table, block_type.settings_type, names)
    for index in range(count):
        place = Placement(
            name=f"{name}{index}" if numbered else name,
            base=base + index * stride,
            interrupt=None if first_line is None else first_line + index,
            index=index,
        )
        yield BlockSpec(place.name, place.base, block_type.size_bytes, block_type, place, settings)


def _read_settings(table: Table, settings_type: type, names: Collection[str]) -> object:
    def fold(text: str) -> str:
        """Names are keys, which ignore case, so a mention of one does too."""
        return text.lower() if text.lower() in names else text

    kinds = typing.get_type_hints(settings_type)
    values: dict[str, object] = {}
    for field in dataclasses.fields(settings_type):
        key = field.name
        if key not in table and field.default is not dataclasses.MISSING:
            continue
        kind = kinds[key]
        if kind is bool:
            values[key] = table.boolean(key)
        elif kind in (int, int | None):
            values[key] = table.size(key)
        elif kind in (str, str | None):
            values[key] = fold(table.string(key))
        else:
            values[key] = tuple(map(fold, table.strings(key)))
    table.finish()
    try:
        return settings_type(**values)
    except ValueError as error:
        raise table.error(None, str(error)) from None


def _check_overlaps(root: Table, regions: list[Region]) -> None:
    regions = sorted(regions, key=lambda region: region.base)
    for lower, upper in itertools.pairwise(regions):
        if lower.end > upper.base:
            raise root.error(None, f"{lower} overlaps {upper}")
    if regions and regions[-1].end > 1 << 32:
        raise root.error(None, f"{regions[-1]} runs past the end of the 32-bit address space")


def _check_blocks(root: Table, blocks: list[BlockSpec]) -> None:
    if len(blocks) > MAX_BLOCKS:
        raise root.error("blocks", f"makes {len(blocks)} blocks; the limit is {MAX_BLOCKS}")
    for name, following in itertools.pairwise(sorted(block.name for block in blocks)):
        if name == following:
            raise root.error("blocks", f'two blocks are named "{name}"')
    sinks = [block.block_type for block in blocks if issubclass(block.block_type, InterruptSink)]
    if len(sinks) > 1:
        raise root.error("blocks", "has more than one interrupt controller")
    line_count = sinks[0].line_count if sinks else 0
    for block in blocks:
        line = block.placement.interrupt
        if line is not None and line >= line_count:
            limit = f"the last line is {line_count - 1}" if sinks else "there is no controller"
            raise root.error("blocks", f"{block.name} has interrupt {line}, but {limit}")
