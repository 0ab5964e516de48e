"""Device models that a user names on the command line or has installed, and their failures."""

from __future__ import annotations

import functools
import operator
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, cast

from ringcheck.machine.state import SavedState, capture_class
from ringcheck.machine.user_members import Members, is_deferred, public_members, refuse_returned
from ringcheck.machine.verilog_keys import VerilogBlock
from ringcheck.user_modules import (
    code_place,
    error_place,
    import_refusal,
    load_module,
    note_users_class,
)
from ringcheck_models.block import Block, BusError
from ringcheck_models.catalog import BLOCK_TYPE_NAMES, block_type
from ringcheck_models.plain_register import PlainRegister, declares_accesses
from ringcheck_protocol.errors import InputError, RingcheckError

ENTRY_POINT_GROUP = "ringcheck.devices"

_OPTION = "--device-module"
_READS = ("read", "read_narrow")
_ACCESSES = (*_READS, "write", "write_narrow")
_QUERIES = (*_READS, "register_name", "is_steady", "plain_register", "counters")
_SET_UP = ("__init__", "connect", "reset")
_METHODS = {*_ACCESSES, *_QUERIES, *_SET_UP, "inject", "latch", "set_level"}
_SERVICES = ("raise_interrupt", "set_interrupt", "begin_dma", "end_dma", "print", "finish")
_RAISE_HINT = "hint: raise BusError to refuse an access, or ValueError to refuse a setting"


class BlockTypes(Mapping[str, type[Block]]):
    """Those of the named modules, then the built-in ones, then the installed ones."""

    def __init__(self, module_names: Iterable[str] = ()) -> None:
        self._types: dict[str, type[Block]] = {"verilog": VerilogBlock}
        for module_name in module_names:
            devices = getattr(load_module(_OPTION, module_name), "DEVICES", None)
            if not isinstance(devices, dict) or not devices:
                raise InputError(
                    f"{_OPTION} {module_name}: defines no DEVICES",
                    'hint: DEVICES = {"my_type": MyBlock} names its models',
                )
            for name, model in devices.items():
                self._types[str(name).lower()] = _guarded(model, f"{module_name}: {name}")

    def __contains__(self, name: object) -> bool:
        return name in self._types or name in BLOCK_TYPE_NAMES or name in self._installed

    def __getitem__(self, name: str) -> type[Block]:
        if name not in self._types:
            if name in BLOCK_TYPE_NAMES:
                return block_type(name)
            entry = self._installed[name]
            origin = f"installed device {entry.name} ({entry.value})"
            try:
                model = entry.load()
            except Exception as error:
                raise import_refusal(origin, error) from None
            self._types[name] = _guarded(model, origin)
        return self._types[name]

    def __iter__(self) -> Iterator[str]:
        return iter({*self._types, *BLOCK_TYPE_NAMES, *self._installed})

    def __len__(self) -> int:
        return len({*self._types, *BLOCK_TYPE_NAMES, *self._installed})

    @functools.cached_property
    def _installed(self) -> dict[str, Any]:
        from importlib import metadata  # Slow to import, and most platforms never ask.

        entries = metadata.entry_points(group=ENTRY_POINT_GROUP)
        return {entry.name.lower(): entry for entry in entries}


def built_in_name(model: type[Block]) -> str | None:
    """What a platform file calls a type of Ringcheck's own."""
    if model is VerilogBlock:
        return "verilog"
    return next((name for name in BLOCK_TYPE_NAMES if block_type(name) is model), None)


def blame_device(error: BaseException, models: Iterable[type[Block]]) -> InputError | None:
    """The error in the user's terms, if it came through the code of one of their models."""
    if isinstance(error, RingcheckError):
        return None
    modules = {name for model in models for name in getattr(model, "_user_modules", ())}
    frames = list(traceback.walk_tb(error.__traceback__))
    for frame, line in reversed(frames):
        if frame.f_globals.get("__name__") in modules:
            # A monitor of theirs may have raised it, on an event of the model's.
            place = error_place(error) or f"{frame.f_code.co_filename}: line {line}"
            return InputError(f"{place}: {type(error).__name__}: {error}".removesuffix(": "))
    # An action that takes other arguments fails in the clock, before it has a frame of its own.
    action: Any = frames[-1][0].f_locals.get("action") if frames else None
    action = getattr(action, "func", action)
    if getattr(action, "__module__", None) in modules and hasattr(action, "__code__"):
        return InputError(f"{code_place(action)}: {type(error).__name__}: {error}")
    return None


def states_as_loaded(models: Iterable[type[Block]]) -> list[SavedState]:
    """The class attributes and globals of those that are users', before any run."""
    return [vars(model)["state_as_loaded"] for model in models if "state_as_loaded" in vars(model)]


def checked_after(after: Callable[..., int], delay_cycles: int, action: Callable[[], None]) -> int:
    """`Soc.after`, for a machine that has a user's device."""
    if is_deferred(action):
        raise TypeError("the action is a generator or coroutine, so its body would never run")
    return after(delay_cycles, action)


def _guarded(model: object, origin: str) -> type[Block]:
    """A subclass whose failures are the user's, not Ringcheck's."""
    if not (isinstance(model, type) and issubclass(model, Block)):
        raise InputError(f"{origin}: is not a subclass of ringcheck.Block")
    if not isinstance(model.size_bytes, int) or model.size_bytes < 1:
        raise InputError(f"{origin}: size_bytes is {model.size_bytes!r}, not a number of bytes")
    note_users_class(model)
    defaults = {name: each for name, each in public_members(model).items() if name not in _SERVICES}
    known = Members(model, defaults, origin)
    if not _are_names(model.faults):
        raise InputError(f"{origin}: faults: must be a tuple of names, not {model.faults!r}")
    if model.faults and model.inject is Block.inject:
        raise InputError(f"{origin}: has faults, and defines no inject")
    modules = {base.__module__ for base in (*model.__mro__, model.settings_type)}
    members: dict[str, object] = {
        name: _guard(model, name, origin, known) for name in _METHODS if hasattr(model, name)
    }
    if not declares_accesses(*model.__mro__):
        members["plain_register"] = Block.plain_register
    members |= {"__module__": model.__module__, "shared_attributes": ("state_as_loaded",)}
    members["_user_modules"] = frozenset(
        name for name in modules if not name.startswith("ringcheck_models")
    )
    guarded: Any = type(model.__name__, (model,), members)
    guarded.state_as_loaded = capture_class(guarded)
    return cast(type[Block], guarded)


def _are_names(faults: object) -> bool:
    is_many = isinstance(faults, Collection) and not isinstance(faults, str)
    return is_many and all(isinstance(each, str) for each in faults)  # type: ignore[attr-defined]


def _guard(model: type[Block], name: str, origin: str, known: Members) -> Callable[..., Any]:
    method = getattr(model, name)
    place = code_place(method) or origin

    def guarded(block: Block, *arguments: object) -> Any:
        try:
            result = method(block, *arguments)
        except RingcheckError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, BusError) and name in _ACCESSES:
                raise
            fallback = InputError(f"{place}: {type(error).__name__}: {error}")
            raise blame_device(error, [type(block)]) or fallback from None
        if name == "__init__" and not hasattr(block, "placement"):
            raise InputError(f"{place}: does not call super().__init__(soc, placement, settings)")
        if name in _SET_UP:
            known.check_instance(block)
            # Scenarios and the fuzzer ask the class, before there is a block.
            if _are_names(block.faults) and not set(block.faults) <= set(model.faults):
                raise InputError(f"{origin}: faults: must be set in the class, not in {name}")
        if name == "plain_register" and not isinstance(result, PlainRegister | None):
            raise InputError(f"{place}: returned {result!r}, not a PlainRegister or None")
        if name not in _READS:
            if result is not None:
                is_verdict = result is False and name not in _QUERIES
                refuse_returned(method, result, is_verdict, place, _RAISE_HINT)
            return result
        try:
            return operator.index(result) & 0xFFFF_FFFF
        except TypeError:
            raise InputError(
                f"{place}: returned {result!r} for offset {arguments[0]:#x}, not a whole number"
            ) from None

    return guarded
