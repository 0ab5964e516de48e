"""Loads a user's target, checks what it declares, and lays its exceptions at its own door."""

from __future__ import annotations

import functools
import re
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ringcheck import scenario
from ringcheck.fuzz.own.messages import Message, read_message
from ringcheck.fuzz.own.steps import make_current, scenario_target
from ringcheck.fuzz.own.target import CheckFailed, Target
from ringcheck.scenario.keys import MAX_CYCLES
from ringcheck.user_modules import load_object
from ringcheck_protocol.errors import InputError

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")
_NAME_RULE = "up to 40 letters, digits, - and _"


@dataclass(frozen=True)
class OwnProtocol:
    place: str
    """What errors call it."""
    target_type: type[Target]
    messages: Mapping[str, Message]
    scenario_target: scenario.Target

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Run the user's code. Only CheckFailed is about the firmware."""
        try:
            return function(*arguments)
        except (CheckFailed, InputError):  # The latter has blamed one of their devices.
            raise
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}".removesuffix(": ")
            raise InputError(f"{self._line_of(error)}: {' '.join(cause.split())}") from None

    def call_plainly(self, function: Callable[..., Any], *arguments: object) -> Any:
        """As `call`, for code that is no check."""
        try:
            return self.call(function, *arguments)
        except CheckFailed as error:
            raise InputError(f"{self._line_of(error)}: may not raise CheckFailed") from None

    def setting(self, target: Target, name: str) -> Any:
        """An attribute, which may be a property."""
        value = self.call_plainly(getattr, target, name)
        wanted, is_right = _SETTINGS[name]
        if not is_right(value):
            raise InputError(f"{self.place}: {name}: must be {wanted}, not {value!r}")
        return value

    def _line_of(self, error: BaseException) -> str:
        modules = {base.__module__ for base in self.target_type.__mro__} - {Target.__module__}
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if frame.f_globals.get("__name__") in modules:
                return f"{frame.f_code.co_filename}: line {line}: {frame.f_code.co_qualname}"
        return self.place


@functools.cache
def _read(target_type: Any, reference: str) -> OwnProtocol:
    place = f"--target {reference}"
    name, definitions = getattr(target_type, "name", None), target_type.messages
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name.lower() == "ring":
        raise InputError(f'{place}: name: must be {_NAME_RULE}, and not "ring"')
    for method in ("send", "receive"):
        if getattr(target_type, method) is getattr(Target, method):
            raise InputError(f"{place}: defines no {method}")
    if not isinstance(definitions, Mapping) or not definitions:
        raise InputError(f"{place}: messages: must map names to construct definitions")
    messages: dict[str, Message] = {}
    for label, definition in definitions.items():
        if not isinstance(label, str) or not _NAME.fullmatch(label) or label.lower() in messages:
            raise InputError(f"{place}: messages: {label!r} must be its own name, of {_NAME_RULE}")
        messages[label.lower()] = read_message(definition, f"{place}: messages.{label}")
    steps = scenario_target(name.lower(), messages)
    return OwnProtocol(place, target_type, messages, steps)


def load_protocol(reference: str) -> OwnProtocol:
    """The same class always gives the same step types, so scenarios can be shared."""
    target_type: Any = load_object("--target", reference)
    if Target not in getattr(target_type, "__mro__", ()):
        raise InputError(f"--target {reference}: is not a subclass of ringcheck.Target")
    protocol = _read(target_type, reference)
    make_current(protocol.scenario_target)
    return protocol


def _is_span(value: object) -> bool:
    return isinstance(value, range) and value.step == 1 and 0 <= value.start < value.stop <= 1 << 32


def _are_spans(value: object) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_span, value))


def _are_names(value: object) -> bool:
    is_many = isinstance(value, Collection) and not isinstance(value, str)
    return is_many and all(isinstance(each, str) for each in value)  # type: ignore[attr-defined]


_CYCLES = (
    f"from 1 to {MAX_CYCLES:,} cycles",
    lambda value: isinstance(value, int) and 1 <= value <= MAX_CYCLES,
)
_WINDOWS = ("a list of ranges of addresses", lambda value: value is None or _are_spans(value))
_SETTINGS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "boot_cycles": _CYCLES,
    "result_cycles": _CYCLES,
    "stack": ("a range of addresses", lambda value: value is None or _is_span(value)),
    "dma_reads": _WINDOWS,
    "dma_writes": _WINDOWS,
    "demand_paged": (_WINDOWS[0], _are_spans),
    "faults": ("a list of names", lambda value: value is None or _are_names(value)),
}
