"""Playing many lists of steps from one snapshot."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ringcheck.scenario import Outcome, Step, StepError
from ringcheck.target.bench import Bench, Setup


class Runner:
    """Starts on a new machine, before its boot."""

    def __init__(self, setup: Setup, seed: int) -> None:
        self.bench = Bench(setup)
        self._player = self.bench.begin(seed, "a generated scenario")
        self._scope = setup.step_set.scope(setup.platform)
        self._opening_type = type(setup.step_set.opening)
        self._snapshot = self._unbooted = self.bench.machine.snapshot(self.bench, self._player)

    def advance(self, steps: Sequence[Step]) -> Outcome | None:
        """Boot, play these, and start later runs from there. An outcome means that they stopped."""
        if self._boots_afresh(steps):
            self.bench.machine.restore(self._unbooted)
        else:
            self._player.open()
        for step in steps:
            self._scope.admit(step)
        self._player.play(steps)
        if self._player.has_stopped:
            return self._player.finish()
        self._snapshot = self.bench.machine.snapshot(self.bench, self._player)
        return None

    def rewind(self) -> None:
        """Forget every `advance`."""
        self._scope = self.bench.setup.step_set.scope(self.bench.setup.platform)
        self._snapshot = self._unbooted
        self.bench.machine.restore(self._unbooted)

    def playable(self, steps: Iterable[Step]) -> list[Step]:
        """The steps, without those that lean on a name which is missing or taken."""
        scope, kept = self._scope.copy(), []
        for step in steps:
            try:
                scope.admit(step)
            except StepError:
                continue
            kept.append(step)
        return kept

    def run(self, steps: Sequence[Step]) -> Outcome:
        self.bench.machine.restore(self._unbooted if self._boots_afresh(steps) else self._snapshot)
        self.bench.machine.clear_edges()
        self._player.play(steps)
        return self._player.finish()

    def _boots_afresh(self, steps: Sequence[Step]) -> bool:
        """Steps may begin with a boot of their own, in place of the target's."""
        return bool(steps) and type(steps[0]) is self._opening_type
