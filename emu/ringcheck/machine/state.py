"""Saves a graph of Python objects and restores it in place.

Every object keeps its identity, so blocks, drivers and monitors need no snapshot code of their
own. These are shared, neither saved nor looked into: frozen dataclasses, enums, classes, modules,
functions, read-only arrays, and instances of `Shared`. A class can also list attributes in
`shared_attributes`: what they refer to is restored, but not what is inside it.
"""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import types
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np


class Shared:
    """A base class for objects that snapshots leave alone, such as caches and statistics."""

    __slots__ = ()


_SCALARS = frozenset({int, bool, float, str, bytes, type(None)})
_SHARED_TYPES = (Shared, Enum, type, types.ModuleType, types.FunctionType, PurePath)


class SavedState:
    """The contents of every mutable object that the roots reached."""

    def __init__(self, roots: tuple[object, ...]) -> None:
        self._mappings: list[tuple[Any, Any]] = []
        self._attributes: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self._empty: list[Any] = []
        self._sequences: list[tuple[Any, Any]] = []
        self._calls: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        seen: dict[int, object] = {}  # Holds each object, so that no id is used twice.
        pending = list(roots)
        while pending:
            item = pending.pop()
            if type(item) in _SCALARS or id(item) in seen:
                continue
            seen[id(item)] = item
            kind: type = type(item)
            if not _is_shared(kind):
                pending += self._save_contents(item)
                pending += self._save_attributes(item)

    def restore(self) -> None:
        """Put everything back. May be called any number of times."""
        for attributes, contents in self._attributes:
            attributes.update(contents)
            if len(attributes) != len(contents):
                attributes.clear()
                attributes.update(contents)
        for container in filter(None, self._empty):
            container.clear()
        for mapping, contents in self._mappings:
            mapping.clear()
            mapping.update(contents)
        for sequence, contents in self._sequences:
            sequence[:] = contents
        for function, arguments in self._calls:
            function(*arguments)

    def _save_contents(self, item: Any) -> list[object]:
        """Save a container, and return the objects in it."""
        if type(item) in (dict, set, list, deque) and not item:
            self._empty.append(item)
            return []
        if isinstance(item, dict):
            self._mappings.append((item, dict(item)))
            return [*item, *item.values()]
        if isinstance(item, set):
            self._mappings.append((item, set(item)))
            return list(item)
        if isinstance(item, list):
            self._sequences.append((item, list(item)))
            return list(item)
        if isinstance(item, deque):
            self._calls += [(item.clear, ()), (item.extend, (tuple(item),))]
            return list(item)
        if isinstance(item, tuple | frozenset):
            return list(item)
        if isinstance(item, types.MappingProxyType):
            return list(item.values())
        if isinstance(item, types.MethodType | types.BuiltinMethodType):
            return [item.__self__]
        if isinstance(item, functools.partial):
            return [item.func, item.args, *item.keywords.values()]
        if isinstance(item, bytearray | array):
            self._sequences.append((item, item[:]))
        elif isinstance(item, np.ndarray):
            if item.flags.writeable:
                self._calls.append((np.copyto, (item, item.copy())))
        elif isinstance(item, random.Random):
            self._calls.append((item.setstate, (item.getstate(),)))
        elif isinstance(item, Iterator) and not hasattr(item, "__dict__"):
            raise TypeError(f"a snapshot cannot rewind {item!r}; keep a plain counter or list")
        elif type(item).__module__.startswith("numpy.random") and hasattr(item, "bit_generator"):
            self._calls.append((setattr, (item.bit_generator, "state", item.bit_generator.state)))
        return []

    def _save_attributes(self, item: Any) -> list[object]:
        if isinstance(item, types.MethodType | functools.partial):
            return []
        attributes = dict(getattr(item, "__dict__", ()))
        if hasattr(item, "__dict__"):
            _unshare_keys(item)
            self._attributes.append((item.__dict__, dict(attributes)))
        kind: type = type(item)
        for slot in _slots(kind):
            if hasattr(item, slot.__name__):
                attributes[slot.__name__] = slot.__get__(item)
                self._calls.append((slot.__set__, (item, attributes[slot.__name__])))
        shared = getattr(kind, "shared_attributes", ())
        return [value for name, value in attributes.items() if name not in shared]


def capture(*roots: object) -> SavedState:
    return SavedState(roots)


def _unshare_keys(item: Any) -> None:
    """CPython reads attributes slowly from the key-sharing table that `__dict__` starts as."""
    is_held_elsewhere = sys.getrefcount(item.__dict__) > 2
    if not is_held_elsewhere:
        with contextlib.suppress(AttributeError, TypeError):
            object.__setattr__(item, "__dict__", dict(item.__dict__.items()))


@functools.cache
def _is_shared(kind: type) -> bool:
    parameters = getattr(kind, "__dataclass_params__", None)
    return issubclass(kind, _SHARED_TYPES) or (parameters is not None and parameters.frozen)


@functools.cache
def _slots(kind: type) -> tuple[types.MemberDescriptorType, ...]:
    return tuple(
        member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for member in vars(base).values()
        if isinstance(member, types.MemberDescriptorType)
    )
