"""Mistakes in a user's class that would leave a part of it unused, with no error.

A misspelt member is never looked up, a generator's body never runs, and a verdict that is
returned is never seen.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ringcheck.machine.state import Shared
from ringcheck.user_modules import code_place, is_ringchecks
from ringcheck_protocol.errors import InputError

RAISE_HINT = "hint: raise CheckFailed(rule, expected, observed) to fail, and else return nothing"

_LONG_NAME = 8
"""From this many letters, two slips are a near miss. Shorter words are too alike."""
_SNAPSHOT_MEMBERS = {"shared_attributes": (), "save_snapshot": id, "restore_snapshot": id}
_DEFERRING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_DEFERRED = (types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)
_NEVER_RUNS = "is a generator or coroutine, so its body would never run"


class Members(Shared):
    """The names that Ringcheck looks up in a user's class. Making this checks the class.

    A name is a misspelling if it is close to a member's, has a value of that member's sort, and
    is never read by the user's own code. Helpers fail one of those tests.
    """

    def __init__(self, kind: type, defaults: Mapping[str, object], place: str) -> None:
        """`defaults` has each member, with a value that shows its sort."""
        self._place = place
        self._defaults = {**_SNAPSHOT_MEMBERS, **defaults}
        self._bases = [base for base in kind.__mro__[:-1] if not is_ringchecks(base.__module__)]
        self._far_names = set(self._defaults)
        for base in self._bases:
            for name, value in vars(base).items():
                self._check(name, value, vars(base))
        for name, default in self._defaults.items():
            method, own = getattr(kind, name, None), inspect.getattr_static(kind, name, None)
            if isinstance(default, classmethod) and inspect.isfunction(own):
                raise InputError(f"{code_place(method)}: must be a @classmethod")
            if is_deferred(method) and not _gives_items(default):
                raise InputError(f"{code_place(method) or place}: {_NEVER_RUNS}")

    def check_instance(self, instance: object) -> None:
        """Quick enough to follow each call, since any method may add an attribute."""
        attributes = getattr(instance, "__dict__", {})
        if not self._far_names.issuperset(attributes):
            for name, value in attributes.items():
                self._check(name, value, ())

    def _check(self, name: str, value: object, beside: Collection[str]) -> None:
        if name in self._far_names:
            return
        near = [member for member in self._defaults if _is_near(name, member)]
        if not near:
            self._far_names.add(name)
        for member in near:
            if member in beside or not _is_of_sort(value, self._defaults[member]):
                continue
            # Addresses under such a name are meant for a monitor, whatever else reads them.
            is_missed = _are_ranges(value) and not any(member in vars(b) for b in self._bases)
            if is_missed or name not in self._names_read:
                raise InputError(
                    f"{self._place}: {name}: is not a member that Ringcheck uses",
                    f'hint: did you mean "{member}"? If it is a helper, start its name with _',
                )

    @functools.cached_property
    def _names_read(self) -> set[str]:
        names = set()
        for module_name in {base.__module__ for base in self._bases}:
            with contextlib.suppress(KeyError, OSError, TypeError, SyntaxError):  # No source.
                for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module_name]))):
                    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                        names.add(node.attr)
                    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Attribute):
                        names.add(node.target.attr)
        return names


def public_members(kind: type) -> dict[str, object]:
    """Those that a class has from Ringcheck's classes, with their defaults."""
    bases = [base for base in reversed(kind.__mro__) if is_ringchecks(base.__module__)]
    return {name: each for base in bases for name, each in vars(base).items() if name[0] != "_"}


def is_deferred(function: object) -> bool:
    """Whether a call only makes a generator or coroutine."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    return code is not None and bool(code.co_flags & _DEFERRING)


def refuse_returned(
    method: Callable[..., Any], value: object, is_verdict: bool, place: str, hint: str
) -> None:
    """Nor may a method return an exception, or work that is still to do, as a decorator can."""
    if isinstance(value, _DEFERRED):
        if isinstance(value, types.CoroutineType):
            value.close()  # Or Python warns of it too.
        raise InputError(f"{code_place(method) or place}: {_NEVER_RUNS}")
    if is_verdict or issubclass(value if isinstance(value, type) else type(value), BaseException):
        shown = repr(value) if isinstance(value, int) else f"a {type(value).__name__}"
        shown = value.__name__ if isinstance(value, type) else shown
        raise InputError(f"{code_place(method) or place}: may not return {shown}", hint)


def refuse_verdict(check: Callable[..., Any], value: object) -> None:
    """For what a monitor, step or case returns, which nothing else would look at."""
    if value is not None:
        refuse_returned(check, value, isinstance(value, bool), repr(check), RAISE_HINT)


@functools.cache
def _is_near(name: str, member: str) -> bool:
    first, second = (each.lower().removeprefix("is_").replace("_", "") for each in (name, member))
    slips = 2 if len(second) >= _LONG_NAME else 1
    is_joined = name.lower() == member.replace("_", "")
    return not name.startswith("_") and (is_joined or _is_within(first, second, slips))


def _is_within(first: str, second: str, slips: int) -> bool:
    """A slip adds, drops or changes a letter, or swaps two."""
    while first and first[:1] == second[:1]:
        first, second = first[1:], second[1:]
    if first == second or not slips:
        return first == second
    rests = [(first[1:], second), (first, second[1:]), (first[1:], second[1:])]
    rests += [(first[2:], second[2:])] * (first[:2] == second[1::-1])
    return any(_is_within(*each, slips - 1) for each in rests)


def _gives_items(default: object) -> bool:
    """Whether Ringcheck iterates over what this member returns, so that it may be a generator."""
    return str(getattr(default, "__annotations__", {}).get("return")).startswith("Iterable")


def _is_of_sort(value: object, default: object) -> bool:
    if isinstance(default, classmethod) or (callable(default) and not isinstance(default, type)):
        parts = value if isinstance(value, list | tuple) and value else [value]
        is_method = isinstance(value, classmethod | functools.partialmethod)
        return is_method or all(callable(each) and not isinstance(each, type) for each in parts)
    if isinstance(value, property | functools.cached_property | types.MemberDescriptorType):
        return True
    for sort in (bool, int, str, type):
        if isinstance(default, sort) or isinstance(value, sort):
            return isinstance(default, sort) and isinstance(value, sort)
    return isinstance(value, list | tuple | set | frozenset | range | Mapping)


def _are_ranges(value: object) -> bool:
    parts = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(each, range) for each in parts)
