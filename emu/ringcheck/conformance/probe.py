"""What a case works with. Its stimulus is a scenario, played as the case writes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NoReturn, cast

from ringcheck.scenario import Fault, Inconclusive, Player, Run, Step, StepFailed, Trigger
from ringcheck.target.chip import ChipSession
from ringcheck.text import named

_FIRST_PAUSE_CYCLES = 1000


class Probe:
    """A case changes the device only by playing steps, so that its stimulus can be saved."""

    setup_types: tuple[type[Step], ...] = ()
    """Steps that only prepare. A failure in one leaves the requirement untested."""

    def __init__(self, player: Player) -> None:
        self.session: Any = player.session
        """The target's, through which a case may read anything."""
        self.steps: list[Step] = []
        self.is_setting_up = self._is_preparing = False
        self._player = player
        self._undoings: dict[tuple[str, str], int] = {}
        self._chip = cast(ChipSession, player.session).chip
        setup = self._chip.setup
        self._opening = setup.step_set.opening
        self._scope = setup.step_set.scope(None if setup.board else setup.platform)

    def play(self, step: Step) -> None:
        """Play a step, after the target's opening one if that is still to do."""
        if not self.steps and type(step) is not type(self._opening):
            self.play(self._opening)
        self._scope.admit(step)
        self.steps.append(step)
        self.is_setting_up = self._is_preparing or isinstance(step, self.setup_types)
        self._player.perform(step)
        self.is_setting_up = self._is_preparing

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """A failure in here leaves the requirement untested, since the fault lies elsewhere."""
        was_preparing, self._is_preparing, self.is_setting_up = self._is_preparing, True, True
        yield
        self._is_preparing = self.is_setting_up = was_preparing

    @property
    def now(self) -> int:
        """The chip's cycle."""
        return self._chip.transport.now

    def run(self, cycles: int) -> None:
        """Let time pass."""
        self.play(Run(cycles))

    def run_until(
        self, condition: Callable[[], object], within_cycles: int, polls: int = 50
    ) -> bool:
        """Look soon, then less often, and at least `polls` times. False if it never held."""
        end, longest_cycles = self.now + within_cycles, -(-within_cycles // polls)
        pause_cycles = min(_FIRST_PAUSE_CYCLES, longest_cycles)
        while not condition():
            if self.now >= end:
                return False
            self.run(min(end - self.now, pause_cycles))
            pause_cycles = min(2 * pause_cycles, longest_cycles)
        return True

    def fault(
        self, block: str | None, fault: str, amount: int = 0, after: Trigger | None = None
    ) -> None:
        """The case is skipped on a transport that cannot do this."""
        self.play(Fault(fault, block, amount, after))

    def lasting_fault(
        self, block: str, fault: str, amount: int = 0, *, undo: str = "", usual: int = 0
    ) -> None:
        """One that a cold reset may not end. `undo`, or the same fault, with `usual` does."""
        self.fault(block, fault, amount)
        if (block, fault) not in self._undoings:
            self._undoings[block, undo or fault] = usual

    def equal(self, what: str, observed: object, expected: object) -> None:
        """Fail unless the two are equal."""
        if observed == expected:
            return
        if isinstance(observed, bytes) and isinstance(expected, bytes):
            pairs = enumerate(zip(observed, expected, strict=False))
            if at := next((at for at, (left, right) in pairs if left != right), 0):
                what, observed, expected = f"{what}, from byte {at:,}", observed[at:], expected[at:]
        self.fail(f"{what}: {_shown(expected, expected)}", _shown(observed, expected))

    def check(self, condition: object, expected: str, observed: str) -> None:
        """Fail unless the condition holds."""
        if not condition:
            self.fail(expected, observed)

    def fail(self, expected: str, observed: str) -> NoReturn:
        """End the case with a failure of its requirement."""
        raise StepFailed("", expected, observed)

    def skip(self, reason: str) -> NoReturn:
        """For a case that this device or transport gives no way to try."""
        raise Inconclusive(reason)

    # For the runner

    def undo_lasting_faults(self) -> None:
        """A board has no snapshot to start the next case from."""
        if self.session.machine is None:
            for (block, fault), amount in self._undoings.items():
                self.session.inject(block, fault, amount)


def _shown(value: object, like: object) -> str:
    if isinstance(like, IntEnum) and isinstance(value, int):
        return named(type(like), value)
    if isinstance(value, bytes):
        return value[:16].hex(" ") + " ..." * (len(value) > 16)
    return f"{value:,}" if type(value) is int else str(value)
