"""Comparing two records, field by field."""

from __future__ import annotations

from collections.abc import Iterable

from ringcheck.checks.reporter import Breach


def differences(
    requirement: str,
    subject: str,
    names: Iterable[str],
    expected: Iterable[object],
    observed: Iterable[object],
) -> Breach:
    """A breach that shows only the fields that differ."""
    wrong = [row for row in zip(names, expected, observed, strict=True) if row[1] != row[2]]
    return Breach(
        requirement,
        f"{subject}: " + ", ".join(f"{name} {_shown(value)}" for name, value, _ in wrong),
        ", ".join(f"{name} {_shown(value)}" for name, _, value in wrong),
        field=[name for name, _, _ in wrong],
    )


def _shown(value: object) -> str:
    if isinstance(value, bytes):
        return value.hex(" ", -4)
    return f"{value:#x}" if isinstance(value, int) and value > 0xFFFF else str(value)
