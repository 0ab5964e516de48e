"""Saves and restores an object's attributes without asking for its `__dict__`.

CPython keeps attributes inline until `__dict__` is first used, and from then on calls the object's
methods more slowly. So the names are taken from the class's code, and checked against what the
garbage collector sees in the object. An object that fails the check is left to its `__dict__`.
"""

from __future__ import annotations

import functools
import gc
import inspect
import keyword
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

_ABSENT = object()
_Assign = Callable[[object, tuple[object, ...]], None]


class _Saved(NamedTuple):
    item: object
    names: tuple[str, ...]
    values: tuple[object, ...]
    assign: _Assign


class InlineAttributes:
    def __init__(self) -> None:
        self._saved: list[_Saved] = []
        self._inline: list[object] = []
        self._referents: list[object] = []  # Of `_inline`, as saved.
        self._outgrown: list[_Saved] = []  # Since found with another attribute, or a `__dict__`.

    def save(self, item: object) -> dict[str, object] | None:
        """The attributes, or None if they cannot be saved this way."""
        attributes = _inline_attributes(item)
        if attributes is not None:
            names, values = tuple(attributes), tuple(attributes.values())
            kind: type = type(item)
            self._saved.append(_Saved(item, names, values, _assigner(kind, names)))
            self._inline.append(item)
            self._referents += gc.get_referents(item)
        return attributes

    def restore(self) -> None:
        for item, _, values, assign in self._saved:
            assign(item, values)
        found, expected = gc.get_referents(*self._inline), self._referents
        if len(found) != len(expected) or not all(map(operator.is_, found, expected)):
            self._find_outgrown()
        for item, names, _, _ in self._outgrown:
            for name in vars(item).keys() - names:
                del vars(item)[name]

    def _find_outgrown(self) -> None:
        self._inline, self._outgrown = [], []
        for saved in self._saved:
            if _holds_only(saved.item, saved.values):
                self._inline.append(saved.item)
            else:
                self._outgrown.append(saved)
        self._referents = gc.get_referents(*self._inline)


def _inline_attributes(item: object) -> dict[str, object] | None:
    kind: type = type(item)
    attributes = {}
    for name, default in _possible_attributes(kind).items():
        value = getattr(item, name, _ABSENT)
        if value is not _ABSENT and (value is not default or _is_own(item, name, value)):
            attributes[name] = value
    return attributes if attributes and _holds_only(item, attributes.values()) else None


def _is_own(item: object, name: str, value: object) -> bool:
    """Whether the value is the object's, and not only its class's."""
    try:
        delattr(item, name)
    except AttributeError:
        return False
    setattr(item, name, value)
    return True


def _holds_only(item: object, values: Iterable[object]) -> bool:
    expected = sorted(map(id, (type(item), *values)))
    return sorted(map(id, gc.get_referents(item))) == expected


@functools.cache
def _possible_attributes(kind: type) -> dict[str, object]:
    """Each name that the class mentions and that may be plain data, with the class's value."""
    hooks = ("__getattribute__", "__getattr__", "__setattr__", "__delattr__")
    if any(hook in vars(base) for base in kind.__mro__[:-1] for hook in hooks):
        return {}
    names: set[str] = set()
    for base in kind.__mro__:
        for name, member in vars(base).items():
            names.update(member.__code__.co_names if type(member) is types.FunctionType else [name])
    defaults = {
        name: inspect.getattr_static(kind, name, _ABSENT)
        for name in sorted(names)
        if name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")
    }
    return {name: value for name, value in defaults.items() if not hasattr(type(value), "__get__")}


@functools.cache
def _assigner(_kind: type, names: tuple[str, ...]) -> _Assign:
    """One for each class, since CPython fits a function's code to the class that it meets."""
    targets = "".join(f"item.{name}, " for name in names)
    scope: dict[str, Any] = {}
    exec(f"def assign(item, values): {targets} = values", scope)
    assign: _Assign = scope["assign"]
    return assign
