"""An access to an address where nothing is modelled, and the platform lines that would stub it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

import tomli_w

from ringcheck.machine.chip_map import MappedRegister
from ringcheck.machine.events import Trap, TrapCause
from ringcheck.machine.platform import FORMAT_NAME, FORMAT_VERSION, Platform, built_in_platforms
from ringcheck.machine.regions import PAGE_BYTES, BlockSpec, Region, whole_pages
from ringcheck_models.stub.model import MASKS, StubSettings
from ringcheck_protocol.frozen import frozen

ACCESS_FAULTS = (TrapCause.LOAD_ACCESS_FAULT, TrapCause.STORE_ACCESS_FAULT)
_MAX_STEM_LENGTH = 26


@frozen
class UnmodelledAccess:
    address: int
    pc: int
    is_write: bool
    register: str | None
    """As the platform's `register_map` names it."""
    advice: str
    """What to do with `stub`."""
    stub: tuple[str, ...]
    """Lines of a platform file."""


def unmodelled_access(platform: Platform, fault: Trap) -> UnmodelledAccess | None:
    """None if something is modelled there, and refused the access."""
    address, is_built_in = fault.value, platform.source.lower() in built_in_platforms()
    if is_built_in and platform.target is not None:  # Such a chip is complete.
        return None
    taken = [*whole_pages(platform.storage), *platform.windows.values(), *platform.blocks.values()]
    holder = next((region for region in taken if region.holds(address, 1)), None)
    mapped = platform.chip_map.find(address)
    if holder is None:
        lines = _new_block(platform, taken, address, mapped)
    elif isinstance(holder, BlockSpec) and isinstance(holder.settings, StubSettings):
        lines = _new_register(holder, holder.settings, address, mapped)
    else:
        return None
    if not lines:
        return None
    advice = f"add these lines to the end of {platform.source}"
    if is_built_in:
        advice = "save these lines in a file, and give that as --platform"
        heading = [f'format = "{FORMAT_NAME}"', f"version = {FORMAT_VERSION}"]
        lines = [*heading, f'extends = "{platform.source.lower()}"', *lines]
    is_write = fault.cause == TrapCause.STORE_ACCESS_FAULT
    name = mapped.name_at(address) if mapped else None
    return UnmodelledAccess(address, fault.pc, is_write, name, advice, tuple(lines))


def _new_block(
    platform: Platform, taken: list[Region], address: int, mapped: MappedRegister | None
) -> list[str]:
    """The whole peripheral if that fits, or else the register, or else plain storage."""

    def is_free(start: int, end: int) -> bool:
        return end <= 1 << 32 and all(end <= each.base or each.end <= start for each in taken)

    def heading(stem: str) -> list[str]:
        return [f"[blocks.{_unused_name(platform, stem)}]", 'type = "stub"']

    word = address & ~3
    if mapped is not None:
        registers = platform.chip_map.peripherals[mapped.peripheral].registers
        first, end = mapped.base, mapped.base + max(each.end for each in registers)
        if mapped.peripheral and first % 4 == 0 and is_free(first, end + -end % 4):
            sides = StubSettings(tuple(registers)).sides
            if all(a.end <= b.offset for side in sides for a, b in itertools.pairwise(side)):
                key = tomli_w.dumps({"peripheral": mapped.peripheral}).rstrip("\n")
                return [*heading(mapped.peripheral), key]
        first, end = mapped.base + mapped.register.offset, mapped.base + mapped.register.end
        if _is_plain(mapped) and is_free(first & ~3, end + -end % 4):
            keys = ", ".join(_register_keys(mapped, first & ~3))
            name = _identifier(mapped.register.name)
            base = f"base = {first & ~3:#010x}"
            return [*heading(mapped.name_at(address)), base, f"registers.{name} = {{ {keys} }}"]
    start, end = word, word + 4
    if not is_free(start, end):
        return []
    if not platform.chip_map.peripherals:  # Or the rest of the page may be another peripheral's.
        start, end = address & -PAGE_BYTES, (address & -PAGE_BYTES) + PAGE_BYTES
        start = max([start, *(r.end + -r.end % 4 for r in taken if r.end <= word)])
        end = min([end, *(r.base for r in taken if r.base > word)])
    keys_of_storage = [f"base = {start:#010x}", f"size = {end - start:#x}", 'others = "store"']
    return [*heading(f"stub_{start:08x}"), *keys_of_storage]


def _new_register(
    block: BlockSpec, settings: StubSettings, address: int, mapped: MappedRegister | None
) -> list[str]:
    """For an address between the registers that a stub lists."""

    def is_free(start: int, end: int) -> bool:
        offsets = range(start - block.base, end - block.base)
        return block.holds(start, end - start) and not any(map(settings.register_at, offsets))

    if settings.others != "fault" or not is_free(address, address + 1):
        return []
    size_bytes = next(n for n in (4, 2, 1) if is_free(address & -n, (address & -n) + n))
    offset = (address & -size_bytes) - block.base
    name = f"at_{offset:x}"
    keys = [f"offset = {offset:#x}", *[f"size = {size_bytes}"] * (size_bytes != 4)]
    if mapped is not None and _is_plain(mapped):
        own_name = _identifier(mapped.register.name)
        is_unused = own_name not in map(str.lower, settings.by_name)
        if is_unused and is_free(
            mapped.base + mapped.register.offset, mapped.base + mapped.register.end
        ):
            name, keys = own_name, list(_register_keys(mapped, block.base))
    return [f"[blocks.{block.key}.registers.{name}]", *keys]


def _is_plain(mapped: MappedRegister) -> bool:
    """Whether the keys of a platform file can describe it."""
    return mapped.register.entries == 1 and mapped.register.size_bytes in (1, 2, 4, 8)


def _register_keys(mapped: MappedRegister, block_base: int) -> Iterator[str]:
    register = mapped.register
    yield f"offset = {mapped.base + register.offset - block_base:#x}"
    if register.size_bytes != 4:
        yield f"size = {register.size_bytes}"
    for key in ("value", *MASKS):
        if bits := getattr(register, key) & (1 << 8 * register.size_bytes) - 1:
            yield f"{key} = {bits:#x}"


def _identifier(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    return (name if name[:1].isalpha() else f"r{name}")[:_MAX_STEM_LENGTH]


def _unused_name(platform: Platform, stem: str) -> str:
    used = {"cpu", "host", *platform.blocks, *(each.key for each in platform.blocks.values())}
    name = _identifier(stem)
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(each for each in names if each not in used)
