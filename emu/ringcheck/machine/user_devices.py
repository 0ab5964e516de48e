"""Device models that a user names on the command line or has installed, and their failures."""

from __future__ import annotations

import functools
import operator
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from ringcheck.machine.state import capture
from ringcheck.machine.verilog_keys import VerilogBlock
from ringcheck.user_modules import load_module
from ringcheck_models.block import Block, BusError
from ringcheck_models.catalog import BLOCK_TYPES
from ringcheck_protocol.errors import InputError, RingcheckError

ENTRY_POINT_GROUP = "ringcheck.devices"
BUILT_IN_TYPES: Mapping[str, type[Block]] = {**BLOCK_TYPES, "verilog": VerilogBlock}

_OPTION = "--device-module"
_READS = ("read", "read_narrow")
_ACCESSES = (*_READS, "write", "write_narrow")
_METHODS = (*_ACCESSES, "__init__", "connect", "reset", "inject", "register_name", "is_steady")
_SINK_METHODS = ("latch", "set_level")


class BlockTypes(Mapping[str, type[Block]]):
    """Those of the named modules, then the built-in ones, then the installed ones."""

    def __init__(self, module_names: Iterable[str] = ()) -> None:
        self._types = dict(BUILT_IN_TYPES)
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
        return name in self._types or name in self._installed

    def __getitem__(self, name: str) -> type[Block]:
        if name not in self._types:
            entry = self._installed[name]
            origin = f"installed device {entry.name} ({entry.value})"
            try:
                model = entry.load()
            except Exception as error:
                raise InputError(f"{origin}: could not be imported: {error!r}") from None
            self._types[name] = _guarded(model, origin)
        return self._types[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._types.keys() | self._installed.keys())

    def __len__(self) -> int:
        return len(self._types.keys() | self._installed.keys())

    @functools.cached_property
    def _installed(self) -> dict[str, Any]:
        from importlib import metadata  # Slow to import, and most platforms never ask.

        entries = metadata.entry_points(group=ENTRY_POINT_GROUP)
        return {entry.name.lower(): entry for entry in entries}


def blame_device(error: BaseException, models: Iterable[type[Block]]) -> InputError | None:
    """The error in the user's terms, if it came through the code of one of their models."""
    if isinstance(error, RingcheckError):
        return None
    modules = {name for model in models for name in getattr(model, "_user_modules", ())}
    frames = list(traceback.walk_tb(error.__traceback__))
    for frame, line in reversed(frames):
        if frame.f_globals.get("__name__") in modules:
            place = f"{frame.f_code.co_filename}: line {line}: {frame.f_code.co_qualname}"
            return InputError(f"{place}: {type(error).__name__}: {error}".removesuffix(": "))
    # An action that takes other arguments fails in the clock, before it has a frame of its own.
    action: Any = frames[-1][0].f_locals.get("action") if frames else None
    action = getattr(action, "func", action)
    if getattr(action, "__module__", None) in modules and hasattr(action, "__code__"):
        return InputError(f"{_place(action.__code__)}: {type(error).__name__}: {error}")
    return None


def blame_snapshot(error: TypeError, blocks: Iterable[Block]) -> InputError | None:
    """The error in the user's terms, if one of their devices holds what cannot be saved."""
    for block in blocks:
        if hasattr(block, "_user_modules"):
            try:
                capture([value for value in vars(block).values() if value is not block.soc])
            except TypeError:
                return InputError(f"{type(block).__name__} {block.name}: {error}")
    return None


def _place(code: CodeType) -> str:
    return f"{code.co_filename}: line {code.co_firstlineno}: {code.co_qualname}"


def _guarded(model: object, origin: str) -> type[Block]:
    """A subclass whose failures are the user's, not Ringcheck's."""
    if not (isinstance(model, type) and issubclass(model, Block)):
        raise InputError(f"{origin}: is not a subclass of ringcheck.Block")
    if not isinstance(model.size_bytes, int) or model.size_bytes < 1:
        raise InputError(f"{origin}: size_bytes is {model.size_bytes!r}, not a number of bytes")
    modules = {base.__module__ for base in (*model.__mro__, model.settings_type)}
    members: dict[str, object] = {
        name: _guard(model, name, origin)
        for name in (*_METHODS, *_SINK_METHODS)
        if hasattr(model, name)
    }
    members["_user_modules"] = {name for name in modules if not name.startswith("ringcheck_models")}
    return type(model.__name__, (model,), members)


def _guard(model: type[Block], name: str, origin: str) -> Callable[..., Any]:
    method = getattr(model, name)
    code = getattr(method, "__code__", None)
    place = _place(code) if code else origin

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
        if name not in _READS:
            return result
        try:
            return operator.index(result) & 0xFFFF_FFFF
        except TypeError:
            raise InputError(
                f"{place}: returned {result!r} for offset {arguments[0]:#x}, not a whole number"
            ) from None

    return guarded
