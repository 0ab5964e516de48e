"""Finding a target: an installed one by its name, or any by `--target MODULE:NAME`."""

import functools
from importlib import metadata
from typing import Any

from ringcheck.target.declaration import declaration_of
from ringcheck.target.interface import Target
from ringcheck.tomlfile import quote, suggestion
from ringcheck.user_modules import import_refusal, load_object
from ringcheck_protocol.errors import InputError

ENTRY_POINT_GROUP = "ringcheck.targets"


def load_target(reference: str) -> type[Target]:
    """What the option names. Only the option can make Ringcheck import what is not installed."""
    if ":" not in reference and not reference.endswith(".py"):
        return installed_target(reference, "--target")
    return _checked(load_object("--target", reference), f"--target {reference}")


def installed_target(name: str, place: str) -> type[Target]:
    """The one whose entry point has this name. `place` is where the name was written."""
    entries = _entry_points().get(name.strip().lower())
    if entries is None:
        raise InputError(
            f"{place}: is {quote(name)}, and no installed target has that name",
            suggestion(name, _entry_points()),
            "hint: add --target MODULE:NAME or --target FILE.py:NAME, for its class",
        )
    (value, entry), *others = entries.items()
    if others:
        cause = f"{quote(name)} is installed as both {value} and {others[0][0]}"
        raise InputError(f"{place}: {cause}", "hint: choose one, with --target MODULE:NAME")
    origin = f"installed target {entry.name} ({value})"
    try:
        loaded = entry.load()
    except Exception as error:
        raise import_refusal(origin, error) from None
    target = _checked(loaded, origin)
    if target.name.lower() != entry.name.lower():
        raise InputError(f"{origin}: name: is {quote(target.name)}, unlike its entry point's")
    return target


def _checked(loaded: Any, place: str) -> type[Target]:
    if not isinstance(loaded, type) or not issubclass(loaded, Target):
        raise InputError(f"{place}: is not a subclass of ringcheck.Target")
    declaration_of(loaded)
    return loaded


@functools.cache
def _entry_points() -> dict[str, dict[str, metadata.EntryPoint]]:
    """By name, and then by what each loads."""
    found: dict[str, dict[str, metadata.EntryPoint]] = {}
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        found.setdefault(entry.name.lower(), {})[entry.value] = entry
    return found
