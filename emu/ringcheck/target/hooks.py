"""Calls the hooks of a target that return something, and refuses what cannot be used."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from ringcheck.checks.requirements import Requirement
from ringcheck.machine.image import Segment
from ringcheck.scenario import HostSession, Step
from ringcheck.target.generator import CaseGenerator
from ringcheck.user_modules import call_users, code_place
from ringcheck_protocol.errors import InputError

_ONE: dict[str, type] = {
    "open_session": HostSession,
    "case_generator": CaseGenerator,
    "varied": CaseGenerator,
    "mutate": Step,
    "without_expectations": Step,
    "setup_step_count": int,
    "explain_device_state": tuple,
}
_MANY: dict[str, type | str] = {
    "generate": Step,
    "seed_steps": Step,
    "simpler_steps": Step,
    "closing_steps": Step,
    "protocol_requirements": Requirement,
    "firmware_log": str,
    "queue_lines": str,
    "repair_checksums": Segment,
    # These classes are in layers above this one.
    "conformance_cases": "Case",
    "timeline_trackers": "Tracker",
    "debugger_commands": "MonitorCommand",
}


def call_hook(owner: object, name: str, *arguments: object) -> Any:
    """`owner` is a target, its class, or its case generator. Many items come as a list."""
    hook = getattr(owner, name)
    value = hook(*arguments)
    if name in _ONE:
        if isinstance(value, _ONE[name]):
            return value
        wanted = f"one {_ONE[name].__name__}"
    else:
        kind = _MANY[name]
        if isinstance(value, Iterable) and not isinstance(value, str):
            value = list(value)
            if all(_is_a(each, kind) for each in value):
                return value
        wanted = f"a list of {getattr(kind, '__name__', kind)}"
    raise InputError(f"{code_place(hook) or name}: must return {wanted}, not {value!r:.80}")


def device_state(target: Any) -> dict[str, Any] | None:
    """As a bundle can store it. A mistake in the hook must not hide the firmware's failure."""
    try:
        state = call_users(target.dump_device_state)
        if state is None:
            return None
        table = state if isinstance(state, Mapping) else {"state": state}
        return dict(
            json.loads(json.dumps(table, default=_text), parse_float=str, parse_constant=str)
        )
    except (InputError, TypeError, ValueError) as error:
        return {"error": f"dump_device_state: {error}"}


def _text(value: object) -> str:
    return value.hex(" ") if isinstance(value, bytes | bytearray) else str(value)


def _is_a(value: object, kind: type | str) -> bool:
    if isinstance(kind, type):
        return isinstance(value, kind)
    return any(base.__name__ == kind for base in type(value).__mro__)
