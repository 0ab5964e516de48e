"""Which extension has an instruction, by the core's own decoder."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ringcheck.cpu import isa
from ringcheck.cpu.bindings import load_library
from ringcheck.cpu.features import CLIC_CSRS, CpuFeatures

_SYSTEM, _WHOLE, _STATUS_FS = 0x73, 0xFFFF_FFFF, 3 << 13
_LETTERS_FIRST = (*"mafdc", *isa.NATIVE_EXTENSIONS, "smepmp", "sdtrig")


def find_instruction(extensions: frozenset[str], match: int, mask: int = _WHOLE) -> int | None:
    """One of theirs whose bits under the mask are `match`. Any CSR's number counts."""
    found: int = load_library().core_find_instruction(isa.native_mask(extensions), match, mask)
    return None if found < 0 else found


def extension_of(encoding: int, cpu: CpuFeatures) -> str:
    """Of an instruction that the core has."""
    own = (name for name in ("i", *_LETTERS_FIRST) if name in cpu.extensions)
    found = (name for name in own if find_instruction(isa.closure([name]), encoding) is not None)
    return next(found, "zcb" if encoding & 3 == 1 else "c")  # These need a second one too.


def explain_lack(encoding: int, cpu: CpuFeatures, preferred: Collection[str]) -> str | None:
    """Why a core cannot run an instruction, if it is for want of something in its platform.

    `preferred` are the extensions that its image names. The advice has those too.
    """
    if _has(cpu, encoding) or cpu.custom_instruction(encoding):
        return None
    shown = _shown(encoding)
    names = sorted(_LETTERS_FIRST, key=lambda name: name not in preferred)
    for wanted in (*([name] for name in names), *([a, b] for a in names for b in names)):
        if _has(least := _extended(cpu, wanted), encoding):
            whole = _extended(cpu, [*wanted, *preferred])
            lacking = " and ".join(name.capitalize() for name in wanted)
            return (
                f"{shown} needs {lacking}, which this {cpu.isa} core lacks;"
                f' cpu.isa = "{(whole if _has(whole, encoding) else least).isa}" would run it'
            )
    if (number := _csr_number(encoding)) in CLIC_CSRS:
        return f'{shown} needs a CLIC, which a block of type "clic" gives the core'
    if number is not None:
        return f"{shown} needs the CSR {number:#x}; cpu.csrs or a device module can give it"
    if encoding & 0x1F == 0x0B or encoding & 0x5F == 0x5B:
        return f"{shown} is a custom instruction; a device module can model it"
    if unknown := sorted(set(preferred) - isa.KNOWN - {"e"}):
        return f"{shown} may be of {unknown[0].capitalize()}, which no core of Ringcheck's has"
    return None


def explain_clash(cpu: CpuFeatures, named: Collection[str]) -> str | None:
    """Zcmp and Zcd share encodings, so a core with the wrong one need not trap."""
    suited = _extended(cpu, named)
    for own, other in (("zcd", "zcmp"), ("zcmp", "zcd")):
        if own in cpu.extensions - suited.extensions:
            return (
                f"the image is built for {other.capitalize()}, whose encodings this core runs as"
                f' {own.capitalize()}; cpu.isa = "{suited.isa}" would run it'
            )
    return None


def explain_disabled(encoding: int, cpu: CpuFeatures, mstatus: int) -> str | None:
    """Why a core refused an instruction that it has, if that is because floating point is off."""
    integer_core = replace(cpu, extensions=cpu.extensions - {"f", "d", "zcf", "zcd"})
    if mstatus & _STATUS_FS or not _has(cpu, encoding) or _has(integer_core, encoding):
        return None
    return f"{_shown(encoding)} needs floating point, which is off until mstatus.FS is set"


def _extended(cpu: CpuFeatures, names: Collection[str]) -> CpuFeatures:
    """Where they clash with what the core has, they win."""
    extensions = isa.closure(cpu.extensions | isa.KNOWN.intersection(names))
    if isa.clashes(extensions):
        extensions -= {"c", "zcd"} if "zcmp" in names else {"zcmp"}
    return replace(cpu, extensions=extensions)


def _shown(encoding: int) -> str:
    return f"{encoding:#010x}" if encoding & 3 == 3 else f"{encoding:#06x}"


def _has(cpu: CpuFeatures, encoding: int) -> bool:
    if (number := _csr_number(encoding)) is not None:
        return number in cpu.csr_names or any(c.number == number for _, c in cpu.custom_csrs)
    return find_instruction(cpu.extensions, encoding) is not None


def _csr_number(encoding: int) -> int | None:
    return encoding >> 20 if encoding & 0x7F == _SYSTEM and encoding >> 12 & 3 else None
