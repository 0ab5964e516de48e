"""Saves a graph of Python objects and restores it in place.

Objects keep their identity, so blocks, drivers and monitors need no snapshot code of their own.
`savers.py` says how each type is saved, and one that it does not know is refused. Instances of
`Shared` are neither saved nor looked into. A class can also list attributes in
`shared_attributes`: what they refer to is restored, but not what is inside it.
"""

from __future__ import annotations

import functools
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

from ringcheck.machine.savers import Saver, savers_of
from ringcheck.user_modules import is_ringchecks, is_users
from ringcheck_models.block import Block
from ringcheck_protocol.errors import InputError, RingcheckError

_SCALARS = frozenset({int, bool, float, str, bytes, type(None)})


class Shared:
    """A base class for objects that snapshots leave alone, such as caches and statistics."""

    __slots__ = ()


class Unrestorable(InputError, TypeError):
    """Something that a snapshot reached would carry its state from one run into the next."""


class SavedState(Shared):
    """The contents of every mutable object that the roots reached. Savers fill in its lists."""

    def __init__(self, roots: tuple[object, ...], is_strict: bool) -> None:
        self.attributes: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self.empty: list[Any] = []
        self.mappings: list[tuple[Any, Any]] = []
        self.sequences: list[tuple[Any, Any]] = []
        self.calls: list[tuple[Callable[[Any, Any], object], Any, Any]] = []
        """A function, and the object and contents that it takes."""
        self.hooks: list[tuple[Callable[[Any, Any], object], Any, Any]] = []
        """The same, for users' code. It runs last, and so finds all else restored."""
        self.copies: dict[int, tuple[Any, list[tuple[Any, Any]]]] = {}
        """For what can be copied but not rewound: a copy, and the (contents, key) that held it."""
        self.scopes: dict[int, Any] = {}
        """The classes and modules that are saved already."""
        self.pending: list[object] = []
        self._links: list[tuple[object, Any, str]] = []
        self.follow(self, roots, "{path}")

        seen: dict[int, object] = {}  # Holds each object, so that no id is used twice.
        pending = self.pending
        while pending:
            item = pending.pop()
            kind: type = type(item)
            if kind in _SCALARS or id(item) in seen:
                continue
            seen[id(item)] = item
            try:
                for save in _savers(kind):
                    save(self, item)
            except RingcheckError:
                raise
            except Exception:
                if is_strict:
                    raise self._refusal(item) from None
        if self.copies:
            self._find_holders(is_strict)

    def follow(
        self, holder: object, contents: Any, style: str, children: Iterable[object] | None = None
    ) -> None:
        """Save the objects in `contents` too, or just these of them.

        `contents` is a tuple, or else the very dict or list from which the holder is restored.
        `style` makes a child's name from the holder's `path` and the child's `key`.
        """
        self._links.append((holder, contents, style))
        if children is None:
            children = contents.values() if type(contents) is dict else contents
        self.pending += children

    def restore(self) -> None:
        """Put everything back. May be called any number of times."""
        for original, holders in self.copies.values():
            fresh = original.copy()
            for contents, key in holders:
                contents[key] = fresh
        for attributes, contents in self.attributes:
            attributes.update(contents)
            if len(attributes) != len(contents):
                attributes.clear()
                attributes.update(contents)
        for container in filter(None, self.empty):
            container.clear()
        for mapping, contents in self.mappings:
            mapping.clear()
            mapping.update(contents)
        try:
            for item, contents in self.sequences:
                item[:] = contents
            for function, item, contents in self.calls:
                function(item, contents)
        except Exception as error:  # Such as a file that has been closed since.
            raise self._refusal(item, f": {error}") from None
        for function, item, contents in self.hooks:
            function(item, contents)

    def _find_holders(self, is_strict: bool) -> None:
        for _, contents, _ in self._links:
            for key, child in _entries(contents):
                if id(child) not in self.copies:
                    continue
                if not isinstance(contents, tuple):
                    self.copies[id(child)][1].append((contents, key))
                elif is_strict:
                    raise self._refusal(child, ": a tuple, set or method holds it")

    def _refusal(self, item: object, cause: str = "") -> Unrestorable:
        owner, path = self._name(item)
        return Unrestorable(
            f"{owner}a snapshot cannot rewind {type(item).__name__} {path}".rstrip() + cause,
            "hint: keep plain data there, or list the name in shared_attributes",
            "hint: save_snapshot() and restore_snapshot(saved) can then keep its state",
        )

    def _name(self, wanted: object) -> tuple[str, str]:
        """The user's object that holds this one, and the shortest way from there."""
        links = defaultdict(list)
        for holder, contents, style in self._links:
            links[id(holder)].append((contents, style))
        queue: deque[tuple[object, str, str]] = deque([(self, "", "")])
        while queue:
            item, owner, path = queue.popleft()
            if item is wanted:
                return owner, path
            if item is not self and is_ringchecks(type(item).__module__):
                owner, path = "", type(item).__name__
            elif is_users(type(item).__module__) and (not owner or isinstance(item, Block)):
                owner, path = _owner_name(item), "self"
            for contents, style in links.pop(id(item), ()):
                for key, child in _entries(contents):
                    if child is wanted or id(child) in links:
                        queue.append((child, owner, style.format(path=path, key=key)))
        return "", ""


def capture(*roots: object) -> SavedState:
    return SavedState(roots, is_strict=True)


def capture_class(kind: type) -> SavedState:
    """A user's class attributes and globals, which one machine must not pass on to the next.

    It refuses nothing, since a single run needs no snapshot. Commands that make more take one.
    """
    return SavedState((kind,), is_strict=False)


@functools.cache
def _savers(kind: type) -> tuple[Saver, ...]:
    return () if issubclass(kind, Shared) else savers_of(kind)


def _entries(contents: Any) -> list[tuple[Any, object]]:
    return list(contents.items() if type(contents) is dict else enumerate(contents))


def _owner_name(item: object) -> str:
    kind = type(item)
    file = getattr(sys.modules.get(kind.__module__), "__file__", kind.__module__)
    return f"{file}: {kind.__name__}{f' {item.name}' if isinstance(item, Block) else ''}: "
