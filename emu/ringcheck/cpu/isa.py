"""ISA strings, and the sets of extensions that they stand for."""

from __future__ import annotations

import re
from collections.abc import Iterable

NATIVE_EXTENSIONS = (
    *("zmmul", "m", "zaamo", "zalrsc", "f", "d", "zca", "zcb", "zcf", "zcd", "zcmp", "zba", "zbb"),
    *("zbc", "zbs", "zbkb", "zbkc", "zbkx", "zicond", "zicbom", "zicboz"),
)
"""Those that have instructions, in the order of `Extension` in native/shared.h."""
ALWAYS = frozenset({"i", "zicntr", "zicsr", "zifencei", "zihpm"})
HINTS = frozenset({"zicbop", "zihintntl", "zihintpause"})
"""Every core runs their instructions, which change nothing."""
KNOWN = frozenset({*NATIVE_EXTENSIONS, *ALWAYS, *HINTS, *"acbg", "smepmp", "sdtrig"})

_LETTER_ORDER = "imafdcb"
_IMPLIED = {
    "g": ("m", "a", "d"),
    "m": ("zmmul",),
    "a": ("zaamo", "zalrsc"),
    "d": ("f",),
    "c": ("zca",),
    "b": ("zba", "zbb", "zbs"),
    "zcb": ("zca",),
    "zcf": ("zca", "f"),
    "zcd": ("zca", "d"),
    "zcmp": ("zca",),
}
_VERSION = r"\d+(?:p\d+)?"


def names_in(text: str) -> list[str]:
    """Of what follows "rv32", which may give versions."""
    names = []
    for part in filter(None, text.split("_")):
        letters, *long_name = re.split(r"(?=[zsx])", part, maxsplit=1)
        names += [*re.sub(_VERSION, "", letters)]
        names += [re.sub(f"{_VERSION}$", "", each) for each in long_name]
    return names


def closure(names: Iterable[str]) -> frozenset[str]:
    """With all that they imply."""
    found, pending = set(ALWAYS), list(names)
    while pending:
        found.add(name := pending.pop())
        pending += _IMPLIED.get(name, ())
    if "c" in found:
        found |= {f"zc{letter}" for letter in "fd" if letter in found}
    return frozenset(found - {"g"})


def clashes(extensions: frozenset[str]) -> bool:
    return {"zcmp", "zcd"} <= extensions


def isa_string(extensions: frozenset[str]) -> str:
    letters = [letter for letter in _LETTER_ORDER if letter in extensions]
    long_names = sorted(extensions - closure(letters), key=_place)
    return "_".join(["rv32" + "".join(letters), *long_names])


def _place(name: str) -> tuple[int, str]:
    """A name in Z goes by its second letter, and before those in S."""
    return _LETTER_ORDER.index(name[1]) if name[0] == "z" else len(_LETTER_ORDER), name


def native_mask(extensions: frozenset[str]) -> int:
    return sum(1 << bit for bit, name in enumerate(NATIVE_EXTENSIONS) if name in extensions)
