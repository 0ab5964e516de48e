"""The keys of a platform file's `[cpu]` table that describe the core."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from ringcheck.cpu import features, isa
from ringcheck.cpu.encodings import extension_of, find_instruction
from ringcheck.cpu.features import CpuFeatures, Nmi, VendorCsr
from ringcheck.machine.regions import BlockSpec
from ringcheck.tomlfile import MAX_WORD, Table, quote, suggestion
from ringcheck_models.custom import customs_of

_DEFAULTS = CpuFeatures()
_HINTS = {
    "x": "hint: leave it out, and model its instructions in a device module",
    "u": "hint: user mode has its own key, user_mode",
}
_MIE, _LOCAL_LINES = 0x304, 0xFFFF_0000


def read_cpu_features(root: Table, cpu: Table, blocks: Sequence[BlockSpec]) -> CpuFeatures:
    """Leaves the table's other keys, and `finish`, to the caller."""
    extensions = _read_isa(cpu)
    found = CpuFeatures(
        extensions,
        user_mode=cpu.boolean("user_mode", _DEFAULTS.user_mode),
        pmp_entries=cpu.integer("pmp_entries", 16, maximum=features.MAX_PMP_ENTRIES),
        traps_misaligned=cpu.choice("misaligned", ("allow", "trap"), "allow") == "trap",
        triggers=cpu.integer("triggers", 2, maximum=features.MAX_TRIGGERS)
        * ("sdtrig" in extensions),
        cache_block_bytes=cpu.size(
            "cache_block", 64, minimum=4, maximum=features.MAX_CACHE_BLOCK_BYTES
        ),
        interrupt_order=_read_order(cpu),
        nmi=_read_nmi(cpu.table("nmi")),
        has_clic=any(getattr(block.block_type, "is_clic", False) for block in blocks),
    )
    if found.cache_block_bytes.bit_count() > 1:
        raise cpu.error("cache_block", "must be a power of two")
    if "smepmp" in extensions and not found.pmp_entries:
        raise cpu.error("isa", "has smepmp, and pmp_entries is 0")
    csrs = _read_csrs(cpu, found)
    lines = sum({1 << (block.placement.cpu_interrupt or 0) for block in blocks})
    lines |= sum(csr.writable_mask for csr in csrs if csr.number == _MIE)
    lines = features.STANDARD_LINES | lines & _LOCAL_LINES
    return _with_customs(root, replace(found, vendor_csrs=csrs, interrupt_lines=lines), blocks)


def _read_isa(cpu: Table) -> frozenset[str]:
    text = cpu.string("isa", _DEFAULTS.isa)
    wrong = f"{quote(text)} is not a core that Ringcheck has"
    if not (found := re.fullmatch(r"rv32([ig]\w{0,999})", text.strip().lower(), re.ASCII)):
        hint = 'hint: write "rv32i" or "rv32g", and then extensions; code for rv32e runs on rv32i'
        raise cpu.error("isa", wrong, hint)
    names = isa.names_in(found[1])
    for name in (name for name in names if name not in isa.KNOWN):
        hint = _HINTS.get(name[0]) or suggestion(name, isa.KNOWN)
        raise cpu.error("isa", f"{wrong}: it lacks {quote(name)}", hint)
    extensions = isa.closure(names)
    if isa.clashes(extensions):
        other = "zcd" if "zcd" in names else "c with d, which implies zcd,"
        hint = 'hint: for such a core, write "_zca_zcf" in place of "c"'
        raise cpu.error("isa", f"{other} and zcmp use the same encodings", hint * ("c" in names))
    return extensions


def _read_order(cpu: Table) -> tuple[int, ...]:
    order = cpu.integers("interrupt_order") if "interrupt_order" in cpu else ()
    if len(set(order) & set(features.LINES)) < len(order):
        raise cpu.error("interrupt_order", "may list each of 3, 7, 11 and 16 to 31 once")
    return tuple(dict.fromkeys((*order, *features.LINES)))


def _read_nmi(table: Table) -> Nmi:
    is_relative, offset = "address" not in table, table.integer("offset", 0)
    nmi = Nmi(
        offset if is_relative else table.integer("address"),
        table.integer("cause", Nmi.cause),
        is_relative,
        table.choice("trigger", ("edge", "level"), "edge") == "level",
        table.boolean("recoverable", False),
    )
    table.finish()
    if nmi.address % 2:
        raise table.error("offset" if is_relative else "address", "must be even")
    return nmi


def _read_csrs(cpu: Table, core: CpuFeatures) -> tuple[VendorCsr, ...]:
    group = cpu.table("csrs")
    standard = {name: n for n, name in {**_DEFAULTS.csr_names, **core.csr_names}.items()}
    taken = dict(features.FIXED_CSRS)
    csrs: list[VendorCsr] = []
    for name in group:
        if len(csrs) == features.MAX_VENDOR_CSRS:
            raise cpu.error("csrs", f"has too many entries; the limit is {len(csrs)}")
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name):
            raise group.error(name, "a name is a letter, then up to 31 letters, digits or _")
        table = group.table(name)
        number = table.integer("number", standard.get(name), maximum=0xFFF)
        if number in taken or features.CONSTRAINED_CSRS.get(number, name) != name:
            owner = taken.get(number) or features.CONSTRAINED_CSRS[number]
            fixed = ", which a platform cannot change" * (number in features.FIXED_CSRS)
            raise table.error("number", f"{number:#x} is already {owner}{fixed}")
        if standard.get(name, number) != number:
            raise group.error(name, f"is the name of CSR {standard[name]:#x}")
        taken[number] = name
        reset_value, writable_mask = table.integer("reset", 0), table.integer("writable", MAX_WORD)
        if table.boolean("from_boot_address", False):
            reset_value |= cpu.integer("boot_address") & writable_mask & ~3
        if name == "mtvec" and reset_value & 3 not in (0, 1, 3 * core.has_clic):
            raise table.error("reset", f"has the mode {reset_value & 3}, which this core lacks")
        table.finish()
        csrs.append(VendorCsr(name, number, reset_value, writable_mask))
    return tuple(csrs)


def _with_customs(root: Table, core: CpuFeatures, blocks: Sequence[BlockSpec]) -> CpuFeatures:
    found = [(block.name, customs_of(block.block_type)) for block in blocks]
    instructions = tuple((name, each) for name, (own, _) in found for each in own)
    csrs = tuple((name, each) for name, (_, own) in found for each in own)
    for name, custom in instructions:
        if (clash := find_instruction(core.extensions, custom.match, custom.mask)) is not None:
            extension = extension_of(clash, core).capitalize()
            cause = f"matches {clash:#x}, an instruction of {extension}, which {core.isa} has"
            raise root.error("blocks", f"the pattern of {name}'s {custom.name} {cause}")
    for (name, one), (other_name, other) in itertools.combinations(instructions, 2):
        if not (one.match ^ other.match) & one.mask & other.mask:
            both = f"{name}'s {one.name} and {other_name}'s {other.name}"
            raise root.error("blocks", f"{both} both match {one.match | other.match:#x}")
    taken = features.FIXED_CSRS | features.CONSTRAINED_CSRS
    for name, csr in csrs:
        if csr.number in taken:
            cause = f"is CSR {csr.number:#x}, which is already {taken[csr.number]}"
            raise root.error("blocks", f"{name}'s {csr.name} {cause}")
        taken[csr.number] = f"{name}'s {csr.name}"
    return replace(core, custom_instructions=instructions, custom_csrs=csrs)
