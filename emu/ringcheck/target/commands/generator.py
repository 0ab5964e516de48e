"""Cases for a target that describes its commands, resources and rings."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING, Any

from ringcheck.describe.commands import Command, Resource, host_actions
from ringcheck.scenario import Run, Step
from ringcheck.target.commands.steps import AwaitResults, Churn, Enqueue, HostAction, StopCollecting
from ringcheck.target.generator import draw_steps
from ringcheck.target.messages.generator import MessageGenerator, some_cycles

if TYPE_CHECKING:
    from ringcheck.target.commands.target import RingTarget

_BURSTS = (2, 3, 4, 5, 8, 9, 16, 17, 33, 65)
_PAST_A_BYTE = 260
"""For rare, long runs, in which any counter of 8 bits wraps."""
_FORGERIES = (1, -1, 2, 1 << 4, 1 << 8, 1 << 16, 1 << 24, 1 << 31)


class CommandGenerator(MessageGenerator):
    """It draws names from a few, so that steps meet each other's resources, alive or dead."""

    settling = (AwaitResults(),)

    def __init__(self, target: RingTarget) -> None:
        super().__init__(target)
        self._commands: dict[str, Command] = {n: m.definition for n, m in self._messages.items()}
        self._actions = list(host_actions(type(target)))
        commands = self._commands.items()
        self._work = [n for n, c in commands if not (c.makes or c.frees or c.cancels)]
        self._enders = [n for n, c in commands if c.frees or c.cancels]
        self._users = [n for n, c in commands if c.handles]
        self._work = self._work or list(self._commands)
        on_each_queue = {command.on: name for name, command in commands if command.on}
        self.rehearsal = [Enqueue(name, wait=True) for name in on_each_queue.values()]
        self.strategy_weights = {
            self._single: 10,
            self._burst: 2,
            self._disturbed: 7,
            self._race: 2,
            self._misuse: 3 * bool(self._users),
        }
        self.repeat_weights = {
            **self.strategy_weights,
            self._single: 4,
            self._burst: 0,
            self._race: 0,
        }

    def generate(self, random: Random) -> list[Step]:
        return draw_steps(self.strategy_weights, random)

    def mutate(self, step: Step, random: Random) -> Step:
        if not isinstance(step, Enqueue):
            return super().mutate(step, random)
        command, roll = self._commands[step.command], random.random()
        if roll < 0.1:
            return replace(step, count=random.choice(_BURSTS), wait=not step.wait)
        if roll < 0.2:
            size = max(command.size_bytes + random.choice((-8, -4, -2, -1, 1, 4)), 0)
            if random.random() < 0.3:  # Most of these are cut to the longest that fits.
                size = (1 << random.randint(6, 14)) - random.randint(0, 4)
            return replace(step, size=size)
        if command.counts and random.random() < 0.3:
            name, array = random.choice(list(command.counts.items()))
            count = len(step.fields.get(array, "")) // 2 + random.choice((1, 1, 4))
            return replace(step, fields={**step.fields, name: count})
        if roll < 0.4 and command.handles:
            name = random.choice(list(command.handles))
            forged = f"{self._name(command.handles[name], random)}{random.choice(_FORGERIES):+}"
            return replace(step, fields={**step.fields, name: random.choice((forged, forged, 0))})
        return self.with_fields(step, command.shape.corrupt(step.fields, random, None))

    def is_command(self, step: Step) -> bool:
        return isinstance(step, Enqueue)

    def with_fields(self, step: Any, fields: Any) -> Step:
        """Unchanged if it would become another command, whose effects the host would not expect."""
        command = self._commands[step.command]
        own = {name: value for name, value in fields.items() if name not in command.reserved}
        values = command.shape.values(own)
        data, is_invalid = command.encode(values), any(command.invalid_fields(values))
        for other in self._commands.values():
            if other is not command and other.on is command.on:
                read = other.decode(data)
                is_other = other.constants and other.constants.items() <= read.items()
                if is_other or (is_invalid and not any(other.invalid_fields(read))):
                    return step  # type: ignore[no-any-return]
        return replace(step, fields=fields)  # type: ignore[no-any-return]

    def _valid(self, label: str, random: Random, family: int | None = None) -> Enqueue:
        """The resources of one `family` belong together."""
        command = self._commands[label]
        family = family or random.choice((1, 1, 1, 2))
        fields = command.shape.draw(random, None)
        fields |= {name: self._name(each, random, family) for name, each in command.handles.items()}
        on = self._name(command.on, random, family) if command.on else None
        name = self._name(command.makes, random, family) if command.makes else None
        return Enqueue(label, on, name, fields)

    def _name(self, resource: Resource, random: Random, family: int = 1) -> str:
        if resource.owner is None:
            is_parent = any(
                resource in (each.on, each.makes and each.makes.owner)
                for each in self._commands.values()
            )
            return f"{resource.name}{family if is_parent else random.randint(1, 3)}"
        return f"{resource.name}{family}{random.choice('aab')}"

    def _single(self, random: Random) -> list[Step]:
        labels = self._work if random.random() < 0.4 else list(self._commands)
        step = replace(self._valid(random.choice(labels), random), wait=random.random() < 0.3)
        if (roll := random.random()) < 0.1 and self._sees_loads:
            return [self._rewritten(step, step.command, random)]
        return [self.mutate(step, random) if roll > 0.65 else step]

    def _kept_fields(self, label: str) -> Collection[str]:
        return self._commands[label].reserved

    def _burst(self, random: Random) -> list[Step]:
        """Rings fill, and indices and tags wrap, with or without a host that collects."""
        step = self._valid(random.choice(self._work), random)
        count = _PAST_A_BYTE if random.random() < 0.02 else random.choice(_BURSTS)
        # Tags are cut to fit, so these wrap within the burst whatever their width.
        tag = (1 << 32) - random.randint(1, count) if random.random() < 0.3 else None
        burst = replace(step, count=count, tag=tag)
        if random.random() < 0.5:
            return [burst]
        return [replace(step, wait=True), StopCollecting(), burst, AwaitResults()]

    def _race(self, random: Random) -> list[Step]:
        """A doorbell comes while the firmware serves another. Nothing follows to wake it."""
        first, second = (self._valid(random.choice(list(self._commands)), random) for _ in range(2))
        steps: list[Step] = []
        for _ in range(4):
            steps += [first, Run(_race_cycles(random)), second, AwaitResults()]
        return steps

    def _disturbed(self, random: Random) -> list[Step]:
        """Any disturbance lands on any work in flight: plain, queued, uncollected or faulted."""
        family = random.choice((1, 1, 2))
        work = self._valid(random.choice(self._work), random, family)
        steps: list[Step] = [replace(work, wait=True)]
        is_faulted = bool(self._faults) and random.random() < 0.4
        if is_faulted:
            steps.append(self._fault(random))
        if random.random() < 0.1:
            steps.append(StopCollecting())
        steps.append(replace(work, count=random.choice((1, 1, 1, 2, 3))))
        for _ in range(random.choice((0, 1, 1, 2) if is_faulted else (1, 1, 1, 2))):
            steps += [Run(_race_cycles(random)), self._disturbance(random, family)]
        return steps + [work] * (random.random() < 0.4)

    def _disturbance(self, random: Random, family: int) -> Step:
        roll = random.random()
        if roll < 0.2 and self._actions:
            return HostAction(random.choice(self._actions))
        if roll > 0.9 and self._faults:
            return replace(self._fault(random), after=None)
        labels = self._enders if self._enders and random.random() < 0.7 else self._work
        return replace(self._valid(random.choice(labels), random, family), wait=True)

    def _misuse(self, random: Random) -> list[Step]:
        """A handle is used, and then used again when it is freed, or by another owner."""
        use = self._valid(random.choice(self._users), random, 1)
        if self._commands[use.command].frees and random.random() < 0.02:
            return [Churn(use.command, _PAST_A_BYTE)]
        command = self._commands[use.command]
        name = random.choice(list(command.handles))
        resource, steps = command.handles[name], [replace(use, wait=True)]
        if resource.owner is not None and random.random() < 0.4:
            other = self._valid(use.command, random, 2)
            return [*steps, replace(other, fields={**other.fields, name: use.fields[name]})]
        for label, each in self._commands.items():
            for field in (field for field, freed in each.frees.items() if freed is resource):
                free = self._valid(label, random, 1)
                steps.append(
                    replace(free, fields={**free.fields, field: use.fields[name]}, wait=True)
                )
        for label, each in self._commands.items():
            if each.makes is resource and random.random() < 0.5:  # It may get the same slot.
                steps.append(replace(self._valid(label, random, 1), name=None))
        return [*steps, use]


def _race_cycles(random: Random) -> int:
    return (
        random.randrange(1 << random.randint(7, 11))
        if random.random() < 0.8
        else some_cycles(random)
    )
