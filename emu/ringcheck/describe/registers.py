"""`register_map`: the addresses of a chip's registers, by name."""

from __future__ import annotations

import re
import textwrap
from typing import Any

from ringcheck.files import StrPath
from ringcheck.machine.register_files import read_register_file
from ringcheck.machine.state import Shared
from ringcheck.machine.systemrdl_registers import IGNORABLE
from ringcheck.tomlfile import quote, suggestion
from ringcheck.user_modules import beside_caller

_Path = tuple[str, ...]
_HINT_CHARACTERS = 300


class RegisterMap(Shared):
    """A peripheral, group or register is an attribute, and an array takes an index.

    Leading names can be left out where that is not ambiguous. `REGISTER_FIELD` is a field's mask.
    """

    def __init__(self, name: str, addresses: dict[_Path, int]) -> None:
        self._name, self._addresses = name, addresses
        self._found: dict[str, Any] = {}

    def __getitem__(self, key: str | int) -> Any:
        name = str(int(key) if isinstance(key, int) else key)
        if name not in self._found:
            self._found[name] = self._find(name)
        return self._found[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def _find(self, name: str) -> Any:
        paths = [path for path in self._addresses if path[0] == name]
        paths = paths or [path for path in self._addresses if name in path]
        if not paths:
            known = {part for path in self._addresses for part in path}
            hint = textwrap.shorten(suggestion(name, known), _HINT_CHARACTERS)
            raise AttributeError(f"{self._name} has no {quote(name)}; {hint}")
        first, *others = sorted({path[: path.index(name) + 1] for path in paths})
        if others:
            choices = f"{'.'.join(first)} or {'.'.join(others[0])}"
            raise AttributeError(f"{self._name}: {quote(name)} could be {choices}")
        rest = {path[len(first) :]: self._addresses[path] for path in paths}
        return rest[()] if () in rest else RegisterMap(f"{self._name}: {name}", rest)


def register_map(path: StrPath, base: int = 0) -> RegisterMap:
    """Read SVD, SystemRDL or IP-XACT. The path starts from the calling file's folder."""
    file, addresses = beside_caller(path), {}
    # What a stub could not honour has no bearing on an address.
    for name, peripheral in read_register_file(file, set(IGNORABLE) - {"mem"}).items():
        for register in (*peripheral.registers, *peripheral.alternates):
            parts = tuple(re.findall(r"\w+", f"{name}.{register.name}"))
            addresses[parts] = base + (peripheral.base or 0) + register.offset
            *groups, last = (part for part in parts if not part.isdecimal())
            for field, mask in register.fields:
                addresses.setdefault((*groups, f"{last}_{field}"), mask)
    return RegisterMap(file.name, addresses)
