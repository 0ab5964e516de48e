"""The public interface for a protocol of the user's own. docs/own-protocol.md describes it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ringcheck.machine.machine import Machine


class CheckFailed(Exception):
    """Raised by a target when the firmware has broken one of its protocol's rules.

    Failures of one rule for one kind of message are one finding, unless `field` tells them apart.
    """

    def __init__(
        self, rule: str, expected: object, observed: object, field: str | None = None
    ) -> None:
        if not isinstance(rule, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", rule):
            raise ValueError(f"{rule!r} is not a rule's name: use up to 40 letters, digits, - or _")
        super().__init__(rule, expected, observed)
        self.rule = rule
        self.expected = str(expected)
        self.observed = str(observed)
        self.fields = _at_fault(expected, observed) if field is None else (str(field),)


def _at_fault(expected: object, observed: object) -> tuple[str, ...]:
    """The keys in which two records differ, or the name of the status that was due."""
    if isinstance(expected, Mapping) and isinstance(observed, Mapping):
        names = (key for key in expected if isinstance(key, str) and not key.startswith("_"))
        return tuple(name for name in names if str(expected[name]) != str(observed.get(name)))
    name = expected.name if isinstance(expected, Enum) else expected
    return (str(name),) if isinstance(name, str) and name.isidentifier() and name.isupper() else ()


class Chip:
    """The host's side of the chip. No time passes in any call."""

    def __init__(self, machine: Machine) -> None:
        self.read, self.write = machine.read, machine.write
        self.read_register, self.write_register = machine.read_register, machine.write_register
        self.injected: frozenset[str] = frozenset()
        """The names of the faults that may be affecting it."""


class Target:
    """A protocol, as its host sees it. A snapshot holds the attributes of an instance."""

    name: str
    """What scenarios and platform files call it."""
    messages: Mapping[str, Any] = MappingProxyType({})
    """A construct definition for each kind of message, by name."""
    faults: Collection[str] | None = None
    """Those that the fuzzer may inject. By default, all that the platform's blocks have."""

    boot_cycles: int = 1_000_000
    result_cycles: int = 1_000_000
    stack: range | None = None
    dma_reads: Sequence[range] | None = None
    dma_writes: Sequence[range] | None = None
    demand_paged: Sequence[range] = ()
    """Where a fetch or load may fault, for the firmware to page it in."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip

    def start(self) -> None:
        """Do the host's part of a boot: at power-on, and at each reset."""

    def is_ready(self) -> bool:
        """Whether the firmware has booted."""
        return True

    def send(self, message: bytes) -> None:
        """Deliver a message, which may be any bytes."""
        raise NotImplementedError

    def receive(self) -> Any:
        """Take a result from the chip, or return None if there is none."""
        raise NotImplementedError

    def check(self, message: bytes, result: Any) -> None:
        """Raise CheckFailed unless this result, and all else that the message did, is right.

        It returns nothing.
        """
