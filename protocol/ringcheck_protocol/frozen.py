"""Frozen dataclasses whose methods are compiled when they are first used.

`dataclass` compiles six methods for each class at import, which would be a third of the time of
`ringcheck run`. To `fields`, `replace` and a subclass of a user's, these are ordinary dataclasses.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError
from functools import partial
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)
_PARAMETERS = vars(dataclasses.make_dataclass("Frozen", (), frozen=True))["__dataclass_params__"]


class OnFirstUse:
    """A class attribute that is made when it is first read, and then takes this one's place."""

    def __init__(self, kind: type, name: str, make: Callable[[Any], object]) -> None:
        self._kind, self._name, self._make = kind, name, make
        setattr(kind, name, self)

    def __get__(self, instance: object, owner: type) -> Any:
        setattr(self._kind, self._name, value := self._make(self._kind))
        return value.__get__(instance, owner) if inspect.isfunction(value) else value


@overload
def frozen(kind: _Class, /, *, kw_only: bool = False) -> _Class: ...
@overload
def frozen(*, eq: bool = True, kw_only: bool = False) -> Callable[[_Class], _Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(kind: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """In place of `dataclass(frozen=True)`."""
    if kind is None:
        return partial(frozen, eq=eq, kw_only=kw_only)
    names = inspect.get_annotations(kind)
    given = {
        name: value for name in names if (value := getattr(kind, name, MISSING)) is not MISSING
    }
    for name, value in given.items():
        if isinstance(value, Field) and value.default is MISSING:
            delattr(kind, name)
        elif isinstance(value, Field):
            setattr(kind, name, value.default)
    kind.__dataclass_params__ = _PARAMETERS
    kind.__setattr__ = kind.__delattr__ = _refuse_change
    OnFirstUse(kind, "__dataclass_fields__", partial(_collect_fields, given, kw_only))
    for name, make in (_MEMBERS | _COMPARING if eq else _MEMBERS).items():
        if vars(kind).get(name) is None:
            OnFirstUse(kind, name, make)
    return kind


def _refuse_change(self: Any, name: str, *value: object) -> None:
    """A subclass that is no dataclass may have attributes of its own."""
    if "__dataclass_params__" in vars(type(self)) or name in self.__dataclass_fields__:
        raise FrozenInstanceError(f"cannot change the field {name!r}")
    (object.__setattr__ if value else object.__delattr__)(self, name, *value)


def _collect_fields(given: dict[str, Any], kw_only: bool, kind: type) -> dict[str, Field[Any]]:
    body = {"__annotations__": inspect.get_annotations(kind), "__module__": kind.__module__}
    bare = type(kind.__name__, (), {**body, **given, "__doc__": "Only the fields."})
    dataclasses.dataclass(bare, init=False, repr=False, eq=False, kw_only=kw_only)
    owners = (*reversed(kind.__mro__[1:]), bare)
    return {n: f for each in owners for n, f in getattr(each, "__dataclass_fields__", {}).items()}


def _initialiser(kind: Any) -> Any:
    """It sets the whole `__dict__` at once, which takes half the time of a call for each field."""
    scope: dict[str, Any] = {"_set": object.__setattr__}
    positional, named, items = ["self"], ["*"], []
    for field in dataclasses.fields(kind):
        name = value = field.name
        scope[f"_default_{name}"], scope[f"_make_{name}"] = field.default, field.default_factory
        if field.default_factory is not MISSING:
            value = f"_make_{name}() if {name} is _default_{name} else {name}"
        is_required = field.default is MISSING and field.default_factory is MISSING
        (named if field.kw_only else positional).append(
            name if is_required else f"{name}=_default_{name}"
        )
        items.append(f"{name!r}: {value}")
    body = f"_set(self, '__dict__', {{{', '.join(items)}}})"
    body += "; self.__post_init__()" * hasattr(kind, "__post_init__")
    return _compile(kind, "__init__", positional + named * (len(named) > 1), body, scope)


def _equality(kind: Any) -> Any:
    names = [field.name for field in dataclasses.fields(kind) if field.compare]
    same = f"{_tuple('self', names)} == {_tuple('other', names)}"
    body = f"return {same} if other.__class__ is self.__class__ else NotImplemented"
    return _compile(kind, "__eq__", ["self", "other"], body, {})


def _hash(kind: Any) -> Any:
    fields = dataclasses.fields(kind)
    names = [each.name for each in fields if (each.compare if each.hash is None else each.hash)]
    return _compile(kind, "__hash__", ["self"], f"return hash({_tuple('self', names)})", {})


def _show(self: Any) -> str:
    names = (field.name for field in dataclasses.fields(self) if field.repr)
    return f"{type(self).__qualname__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"


def _tuple(owner: str, names: list[str]) -> str:
    return f"({''.join(f'{owner}.{name},' for name in names)})"


def _compile(kind: type, name: str, parameters: list[str], body: str, scope: dict[str, Any]) -> Any:
    scope["__name__"] = kind.__module__
    exec(f"def {name}({', '.join(parameters)}): {body}", scope)
    scope[name].__qualname__ = f"{kind.__qualname__}.{name}"
    return scope[name]


_MEMBERS: dict[str, Callable[[Any], object]] = {
    "__init__": _initialiser,
    "__repr__": lambda _: _show,
    "__replace__": lambda _: dataclasses.replace,
    "__match_args__": lambda kind: tuple(f.name for f in dataclasses.fields(kind) if not f.kw_only),
}
_COMPARING = {"__eq__": _equality, "__hash__": _hash}
