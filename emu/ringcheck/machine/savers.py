"""How a snapshot saves each type of object. A saver refuses an object by raising any exception.

Ringcheck's own frozen dataclasses, enums, classes and functions hold no state, and are skipped for
speed. Those of a user may hold some, and so may the globals that their functions name.
"""

from __future__ import annotations

import contextlib
import ctypes
import dis
import functools
import gc
import io
import operator
import random
import re
import struct
import sys
import threading
import types
import weakref
from array import array
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from ringcheck.user_modules import call_users, is_ringchecks, is_users
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.machine.state import SavedState

Saver = Callable[["SavedState", Any], None]

_ATTRIBUTE, _ITEM, _PART = "{path}.{key}", "{path}[{key!r}]", "{path}"
_UNSET = object()
_POINTER_BYTES = struct.calcsize("P")
_PYTHONS_OWN_NAME = re.compile(r"__.*__|_abc_impl|_value2member_map_")

# Types are named in text where importing them would slow every start.
_LEFT_ALONE = {
    *("construct.core.Construct", "construct.expr.ExprMixin", "pathlib.PurePath"),
    *("logging.Logger", "logging.Handler", "pathlib._local.PurePath"),
}
_OUTSIDE_PYTHON = {"ctypes.CDLL", "subprocess.Popen", "threading.Thread"}
_COPIED_MODULES = {"_hashlib", "_blake2", "_md5", "_sha1", "_sha2", "_sha3", "_hmac", "zlib"}
_CONSTANT_MODULES = {"datetime", "decimal", "operator", "re", "typing", "_struct"}
_CONSTANTS = (
    *(int, float, complex, str, bytes, range, np.number, np.bool_, np.dtype, np.ufunc),
    *(types.CodeType, types.EllipsisType, types.GenericAlias, types.UnionType, BaseException),
    *(types.NotImplementedType, random.SystemRandom, type(threading.RLock())),
)


def savers_of(kind: type) -> tuple[Saver, ...]:
    """One for what the type's native base holds, then those for what Python classes add."""
    bases = {f"{base.__module__}.{base.__name__}" for base in kind.__mro__}
    module_name = str(kind.__module__)  # Cython's functions have a descriptor there.
    is_theirs = is_users(module_name)
    parameters = getattr(kind, "__dataclass_params__", None)
    is_frozen = issubclass(kind, Enum) or (parameters is not None and parameters.frozen)
    if (is_frozen and is_ringchecks(module_name)) or (bases & _LEFT_ALONE and not is_theirs):
        return ()
    for base, save in _WHOLE.items():
        if issubclass(kind, base):
            return (save,)
    if issubclass(kind, io.IOBase) and not (is_theirs or issubclass(kind, _MEMORY_FILES)):
        return (_save_file,)
    savers: list[Saver | None] = [_native_saver(kind, bases)]
    shared = _shared_names(map(vars, kind.__mro__))
    if kind.__dictoffset__:
        savers.append(functools.partial(_save_attributes, shared))
    if slots := _slots(kind):
        savers.append(functools.partial(_save_slots, shared, slots))
    if is_theirs:
        savers.append(_save_users)
    return tuple(filter(None, savers))


def _native_saver(kind: type, bases: set[str]) -> Saver | None:
    if kind in _PLAIN:
        return _PLAIN[kind]
    if issubclass(kind, _CONSTANTS):
        return None
    for base, save in _BASES:
        if base in bases if isinstance(base, str) else issubclass(kind, base):
            return save
    if bases & _OUTSIDE_PYTHON:
        return _refuse
    # An instance with more room than its attributes need has state that only native code sees.
    pointers = len(_slots(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    if kind.__basicsize__ <= object.__basicsize__ + pointers * _POINTER_BYTES:
        return None
    if kind.__module__ in _COPIED_MODULES:
        return _save_copy
    is_iterator, is_descriptor = hasattr(kind, "__next__"), hasattr(kind, "__get__")
    is_constant = is_descriptor or kind.__module__ in _CONSTANT_MODULES
    return None if is_constant and not is_iterator else _refuse


def _refuse(saved: SavedState, item: object) -> None:
    raise TypeError


# Attributes


def _shared_names(scopes: Iterable[Any]) -> frozenset[str]:
    listed = (scope.get("shared_attributes", ()) for scope in scopes)
    return frozenset().union(*([each] if isinstance(each, str) else each for each in listed))


def _slots(kind: type) -> dict[str, types.MemberDescriptorType]:
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def _unshared(contents: dict[str, Any], shared: frozenset[str]) -> Iterable[object]:
    if not shared:
        return contents.values()
    return [value for name, value in contents.items() if name not in shared]


def _save_attributes(shared: frozenset[str], saved: SavedState, item: Any) -> None:
    if item.__dict__ is item:  # As in a Container of construct.
        return
    contents = dict(item.__dict__)
    # CPython reads attributes slowly from the key-sharing table that `__dict__` starts as.
    item.__dict__.clear()
    item.__dict__.update(contents)
    saved.attributes.append((item.__dict__, contents))
    saved.follow(item, contents, _ATTRIBUTE, _unshared(contents, shared))


def _save_slots(
    shared: frozenset[str], slots: dict[str, Any], saved: SavedState, item: object
) -> None:
    contents = {}
    for name, slot in slots.items():
        try:
            contents[name] = slot.__get__(item)
        except AttributeError:
            saved.calls.append((_clear_slot, item, slot))
    saved.calls.append((_set_slots, item, (slots, contents)))
    saved.follow(item, contents, _ATTRIBUTE, _unshared(contents, shared))


def _set_slots(item: object, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    slots, contents = state
    for name, value in contents.items():
        slots[name].__set__(item, value)


def _clear_slot(item: object, slot: Any) -> None:
    with contextlib.suppress(AttributeError):
        slot.__delete__(item)


# Users' code


def _save_users(saved: SavedState, item: Any) -> None:
    kind = type(item)
    saved.follow(item, (kind,), _PART)
    saved.calls.append((_rebind, item, (kind, item.__dict__ if kind.__dictoffset__ else None)))
    save, restore = (getattr(kind, name, None) for name in ("save_snapshot", "restore_snapshot"))
    if save and restore:
        saved.hooks.append((functools.partial(call_users, restore), item, call_users(save, item)))
    elif save or restore:
        raise InputError(f"{kind.__name__}: needs both save_snapshot and restore_snapshot")


def _rebind(item: object, state: tuple[type, object]) -> None:
    kind, attributes = state
    if type(item) is not kind:
        object.__setattr__(item, "__class__", kind)
    if attributes is not None and item.__dict__ is not attributes:
        object.__setattr__(item, "__dict__", attributes)


def _save_class(saved: SavedState, kind: type) -> None:
    if not is_users(kind.__module__):
        return
    shared = _shared_names(map(vars, kind.__mro__))
    for base in kind.__mro__:
        if is_users(base.__module__) and id(base) not in saved.scopes:
            contents = saved.scopes[id(base)] = dict(vars(base))
            saved.calls.append((_restore_class, base, (contents, shared)))
            children = [
                value
                for name, value in contents.items()
                if name not in shared
                and (type(value) is types.FunctionType or not _PYTHONS_OWN_NAME.fullmatch(name))
            ]
            saved.follow(kind, contents, base.__name__ + ".{key}", children)


def _restore_class(kind: type, state: tuple[dict[str, Any], frozenset[str]]) -> None:
    (contents, shared), live = state, vars(kind)
    if len(live) == len(contents) and all(map(operator.is_, live.values(), contents.values())):
        return
    for name in (live.keys() | contents.keys()) - shared:
        if name not in contents:
            type.__delattr__(kind, name)
        elif live.get(name, _UNSET) is not contents[name]:
            type.__setattr__(kind, name, contents[name])


def _save_function(saved: SavedState, function: types.FunctionType) -> None:
    module_name = function.__globals__.get("__name__", "")
    if is_ringchecks(module_name):
        return
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name, cell in cells.items():  # A library's decorator may have a user's function there.
        saved.follow(function, (cell,), f"{name} (in {code.co_name})")
    if not is_users(module_name):
        return
    if defaults := (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
        saved.follow(function, defaults, f"(a default argument of {code.co_name})")
    if vars(function):
        _save_attributes(frozenset(), saved, function)
    else:
        saved.empty.append(vars(function))
    names, uses_random = _globals_named(code)
    _save_globals(saved, function, function.__globals__, names)
    if uses_random:
        saved.follow(function, (random.random, np.random.random), _PART)


@functools.cache
def _globals_named(code: types.CodeType) -> tuple[frozenset[str], bool]:
    """Also whether it may draw from the one generator of `random` or `numpy.random`."""
    inner = [_globals_named(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    names = {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}
    uses_random = "random" in code.co_names or any(uses for _, uses in inner)
    return frozenset(names).union(*(each for each, _ in inner)), uses_random


def _save_module(saved: SavedState, module: types.ModuleType) -> None:
    if is_users(module.__name__):
        names = [name for name in vars(module) if not _PYTHONS_OWN_NAME.fullmatch(name)]
        _save_globals(saved, module, vars(module), frozenset(names))


def _save_globals(
    saved: SavedState, user: object, scope: dict[str, Any], names: frozenset[str]
) -> None:
    """Only these names: the rest of the module may be a program that is driving the machine."""
    if id(scope) not in saved.scopes:
        saved.scopes[id(scope)] = ({}, set())
        saved.calls.append((_restore_globals, scope, saved.scopes[id(scope)]))
        saved.follow(user, saved.scopes[id(scope)][0], "{key} (a global)")
    contents, unset = saved.scopes[id(scope)]
    for name in names - _shared_names([scope]):
        if name in scope:
            contents[name] = scope[name]
            saved.pending.append(scope[name])
        else:
            unset.add(name)


def _restore_globals(scope: dict[str, Any], state: tuple[dict[str, Any], set[str]]) -> None:
    contents, unset = state
    scope.update(contents)
    for name in scope.keys() & unset:
        del scope[name]


def _save_cell(saved: SavedState, cell: types.CellType) -> None:
    contents = gc.get_referents(cell)  # Empty until the variable is set.
    saved.calls.append((_restore_cell, cell, contents))
    saved.follow(cell, contents, _PART)


def _restore_cell(cell: types.CellType, contents: list[object]) -> None:
    if contents:
        cell.cell_contents = contents[0]
    else:
        del cell.cell_contents


# Containers


def _save_plain(saved: SavedState, item: Any) -> None:
    kind = type(item)
    if not item:
        saved.empty.append(item)
    elif kind is set:
        saved.mappings.append((item, set(item)))
        saved.follow(item, tuple(item), _PART)
    elif kind is deque:
        _save_subclass(deque, deque.extend, saved, item)
    else:
        contents = item.copy()
        (saved.sequences if kind is list else saved.mappings).append((item, contents))
        saved.follow(item, contents, _ITEM)
        if kind is dict:
            saved.follow(item, tuple(item), _PART)


def _save_subclass(base: Any, fill: Any, saved: SavedState, item: Any) -> None:
    """Through the methods of its base, since its own may count, refuse or be hidden by a key."""
    contents: Any
    if issubclass(base, dict):
        contents = dict(base.items(item))
        factory = item.default_factory if isinstance(item, defaultdict) else None
        saved.follow(item, (factory, *contents), _PART)
    else:
        contents = (tuple if base is set else list)(base.__iter__(item))
    saved.calls += [(_clear, item, base), (fill, item, contents)]
    saved.follow(item, contents, _ITEM)


def _clear(item: object, base: Any) -> None:
    base.clear(item)


def _fill_ordered(item: OrderedDict[Any, Any], contents: dict[Any, Any]) -> None:
    for key, value in contents.items():
        OrderedDict.__setitem__(item, key, value)


def _holding(parts: Callable[[Any], Iterable[object]], style: str = _PART) -> Saver:
    """For what never changes, but may hold something that does."""
    return lambda saved, item: saved.follow(item, tuple(parts(item)), style)


# Native state


def _by(get: Callable[[Any], object], put: Callable[[Any, Any], object]) -> Saver:
    return lambda saved, item: saved.calls.append((put, item, get(item)))


def _save_bytes(saved: SavedState, item: Any) -> None:
    saved.sequences.append((item, item[:]))


def _save_array(saved: SavedState, item: Any) -> None:
    """A read-only view changes only through another object, which is saved if it is reached."""
    view = np.asarray(item)
    if view.flags.writeable:
        saved.calls.append((np.copyto, item if isinstance(item, np.ndarray) else view, view.copy()))
    if view.dtype.hasobject:
        saved.follow(item, tuple(view.flat), _ITEM)


def _save_c_data(saved: SavedState, item: Any) -> None:
    if re.search("[&PXOzZ]", re.sub(r":\w+:", "", memoryview(item).format)):
        raise TypeError  # It has a pointer.
    _save_array(saved, np.frombuffer(item, np.uint8))


def _save_copy(saved: SavedState, item: Any) -> None:
    saved.copies[id(item)] = (item.copy(), [])


def _save_file(saved: SavedState, file: Any) -> None:
    """Nothing comes back from a file that is only written, so a log keeps every run's lines."""
    if file.closed or not file.readable() or file in (sys.stdout, sys.stderr):
        return
    if file.writable():
        raise TypeError
    saved.calls.append((type(file).seek, file, file.tell()))


def _save_memory_file(saved: SavedState, file: Any) -> None:
    if not file.closed:
        base: Any = io.BytesIO if isinstance(file, io.BytesIO) else io.StringIO
        saved.calls.append((_restore_memory_file, file, (base, base.__getstate__(file)[:-1])))


def _restore_memory_file(file: Any, state: tuple[Any, tuple[Any, ...]]) -> None:
    base, contents = state
    base.__init__(file, contents[0])  # Opens it again, if it has been closed.
    base.__setstate__(file, (*contents, None))


def _restore_lock(lock: Any, was_held: bool) -> None:
    lock.acquire(blocking=False)
    if not was_held:
        lock.release()


_MEMORY_FILES = (io.BytesIO, io.StringIO)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_PLAIN: dict[type, Saver] = {
    **dict.fromkeys((dict, list, set, deque), _save_plain),
    tuple: lambda saved, item: saved.follow(item, item, _ITEM),
}
_WHOLE: dict[type, Saver] = {
    type: _save_class,
    types.FunctionType: _save_function,
    types.ModuleType: _save_module,
    types.CellType: _save_cell,
    types.MethodType: _holding(operator.attrgetter("__self__", "__func__")),
    types.BuiltinMethodType: _holding(lambda method: [method.__self__]),
    functools.partial: _holding(lambda each: (each.func, *each.args, *each.keywords.values())),
}
_BASES: tuple[tuple[Any, Saver], ...] = (
    (OrderedDict, functools.partial(_save_subclass, OrderedDict, _fill_ordered)),
    (dict, functools.partial(_save_subclass, dict, dict.update)),
    (list, functools.partial(_save_subclass, list, list.extend)),
    (set, functools.partial(_save_subclass, set, set.update)),
    (deque, functools.partial(_save_subclass, deque, deque.extend)),
    (tuple, _holding(tuple.__iter__, _ITEM)),
    (frozenset, _holding(iter)),
    (types.MappingProxyType, _holding(lambda proxy: proxy.values())),
    ((*_VIEWS, slice, types.MethodWrapperType), _holding(gc.get_referents)),
    (property, _holding(operator.attrgetter("fget", "fset", "fdel"))),
    ((staticmethod, classmethod), _holding(lambda method: [method.__func__])),
    (weakref.ref, _holding(lambda reference: [reference()])),
    ((bytearray, array), _save_bytes),
    ((np.ndarray, memoryview), _save_array),
    ((ctypes.Structure, ctypes.Union, ctypes.Array, ctypes._SimpleCData), _save_c_data),
    (_MEMORY_FILES, _save_memory_file),
    (type(threading.Lock()), _by(lambda lock: lock.locked(), _restore_lock)),
    (random.Random, _by(random.Random.getstate, random.Random.setstate)),
    ("numpy.random._generator.Generator", _holding(lambda each: [each.bit_generator])),
    (
        "numpy.random.bit_generator.BitGenerator",
        _by(lambda each: each.state, lambda each, state: setattr(each, "state", state)),
    ),
    (
        "numpy.random.mtrand.RandomState",
        _by(lambda each: each.get_state(legacy=False), lambda each, state: each.set_state(state)),
    ),
)
