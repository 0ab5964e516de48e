"""Checks what a target declares, and lays its exceptions at its own door."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, cast

from ringcheck.checks.reporter import CheckFailed
from ringcheck.describe.commands import host_actions
from ringcheck.describe.messages import Message, read_message
from ringcheck.machine.state import SavedState, capture_class
from ringcheck.machine.user_members import RAISE_HINT, Members, public_members, refuse_returned
from ringcheck.scenario import Step, StepSet
from ringcheck.scenario.keys import MAX_CYCLES
from ringcheck.scenario.session import FailureError
from ringcheck.user_modules import error_place, is_ringchecks, note_users_class
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.target.chip import Chip
    from ringcheck.target.interface import Target

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")
_NAME_RULE = "up to 40 letters, digits, - and _"
_COMPUTED = (property, functools.cached_property)


@frozen
class Declaration:
    place: str
    """What errors call it."""
    target_type: type[Target]
    step_set: StepSet
    defaults: Mapping[str, object]
    """The members that it inherits from Ringcheck."""
    members: Members
    as_loaded: SavedState
    """The class's attributes and globals, before any run."""

    @functools.cached_property
    def valid_messages(self) -> dict[str, Mapping[str, Any]]:
        """The fields of one of each kind."""
        return {name: each.draw(Random(0)) for name, each in self.step_set.messages.items()}

    def instantiate(self, chip: Chip) -> Target:
        target: Target = self.call_plainly(self.target_type, chip)
        if getattr(target, "chip", None) is not chip:
            raise InputError(f"{self.place}: __init__ does not call super().__init__(chip)")
        self.members.check_instance(target)
        return target

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Run the user's code. Only CheckFailed is about the firmware."""
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            self._blame(error)
            raise

    def call_plainly(self, function: Callable[..., Any], *arguments: object) -> Any:
        """As `call`, for code that is no check."""
        try:
            return self.call(function, *arguments)
        except CheckFailed as error:
            raise InputError(f"{self._line_of(error)}: may not raise CheckFailed") from None

    def ask(self, target: Target, name: str, *arguments: object) -> Any:
        """Call a method, and refuse what it did that Ringcheck would otherwise overlook."""
        try:
            method = getattr(target, name)
            value = method(*arguments)
        except (Exception, SystemExit) as error:
            self._blame(error)
            raise
        self.members.check_instance(target)
        if value is not None and (name != "receive" or isinstance(value, CheckFailed)):
            is_verdict = name == "check" or (value is False and name != "is_ready")
            refuse_returned(method, value, is_verdict, f"{self.place}: {name}", RAISE_HINT)
        return value

    def gives(self, target: Target, name: str) -> bool:
        """Whether the target has its own value for a member. No property is evaluated."""
        return inspect.getattr_static(target, name) is not self.defaults[name]

    def check_settings(self, target: Target) -> None:
        """All but properties, which may need a message or a booted chip."""
        for name in _SETTINGS:
            if not isinstance(inspect.getattr_static(target, name), _COMPUTED):
                self.setting(target, name)

    def setting(self, target: Target, name: str) -> Any:
        """An attribute, which may be a property."""
        value = self.call_plainly(getattr, target, name)
        wanted, is_right = _SETTINGS[name]
        if not is_right(value):
            raise InputError(f"{self.place}: {name}: must be {wanted}, not {value!r}")
        return value

    def _blame(self, error: BaseException) -> None:
        """An InputError has blamed their device already."""
        is_ours = is_ringchecks(self.target_type.__module__)
        if not (is_ours or isinstance(error, CheckFailed | FailureError | InputError)):
            cause = f"{type(error).__name__}: {error}".removesuffix(": ")
            raise InputError(f"{self._line_of(error)}: {' '.join(cause.split())}") from None

    def _line_of(self, error: BaseException) -> str:
        return error_place(error) or self.place


def declaration_of(target_type: type[Target]) -> Declaration:
    return _read(cast(Any, target_type))


@functools.cache
def _read(target_type: Any) -> Declaration:
    module = target_type.__module__
    place = f"{getattr(sys.modules.get(module), '__file__', module)}: {target_type.__name__}"
    note_users_class(target_type)
    defaults = public_members(target_type)
    members = Members(target_type, {"name": "", **defaults}, place)
    name, definitions = getattr(target_type, "name", None), target_type.messages
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"{place}: name: must be {_NAME_RULE}")
    has_session = sum("open_session" in vars(base) for base in target_type.__mro__) > 1
    for method in () if has_session else ("send", "receive"):
        if getattr(target_type, method) is defaults[method]:
            raise InputError(f"{place}: defines no {method}")
    if not isinstance(definitions, Mapping) or not (definitions or has_session):
        raise InputError(f"{place}: messages: must map names to construct definitions")
    messages: dict[str, Message] = {}
    for label, definition in definitions.items():
        if not isinstance(label, str) or not _NAME.fullmatch(label) or label.lower() in messages:
            raise InputError(f"{place}: messages: {label!r} must be its own name, of {_NAME_RULE}")
        messages[label.lower()] = read_message(definition, f"{place}: messages.{label}")
    kinds, opening = target_type.step_types, target_type.opening_step
    if not isinstance(kinds, tuple | list) or not all(map(_is_step_type, kinds)):
        raise InputError(f"{place}: step_types: must list subclasses of Step that have an action")
    if not isinstance(opening, Step):
        raise InputError(f"{place}: opening_step: must be a step, not {opening!r}")
    for kind in kinds:
        _check_step_type(kind, place)
    progress = target_type.progress_step_type
    if not isinstance(progress, type) or not issubclass(progress, Step):
        raise InputError(f"{place}: progress_step_type: must be a subclass of Step")
    for member in ("default_image", "default_image_sources", "default_scenario"):
        if not isinstance(getattr(target_type, member), Path | None):
            raise InputError(f"{place}: {member}: must be a pathlib.Path")
    steps = StepSet(name.lower(), tuple(kinds), opening, messages, tuple(host_actions(target_type)))
    return Declaration(place, target_type, steps, defaults, members, capture_class(target_type))


def _is_step_type(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Step) and hasattr(value, "action")


def _check_step_type(kind: Any, place: str) -> None:
    place = f"{place}: step_types: {kind.__name__}"
    if inspect.isabstract(kind) or not is_dataclass(kind):
        raise InputError(f"{place}: must be a dataclass that defines play")
    for field in fields(kind):
        if not hasattr(field.metadata.get("kind"), "read"):
            raise InputError(f"{place}: {field.name}: must be declared as in key(Integer())")


def _is_span(value: object) -> bool:
    return isinstance(value, range) and value.step == 1 and 0 <= value.start < value.stop <= 1 << 32


def _are_spans(value: object) -> bool:
    return isinstance(value, (list, tuple)) and all(map(_is_span, value))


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
