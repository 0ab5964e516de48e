"""Short runs of steps, from which the engine assembles cases, and changes to single steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from random import Random

from ringcheck.fuzz.comparisons import Number
from ringcheck.fuzz.ring.kit import WAIT, Kit
from ringcheck.fuzz.ring.moves import MOVES
from ringcheck.fuzz.ring.moves.work import longest_call
from ringcheck.fuzz.ring.mutation import Mutation
from ringcheck.fuzz.ring.numbers import numbers_of
from ringcheck.fuzz.ring.requests import some_request
from ringcheck.fuzz.ring.world import World
from ringcheck.fuzz.timing import delay_of, with_delay
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Run, Step
from ringcheck.verify.ring_target.device_steps import Request
from ringcheck.verify.ring_target.object_steps import WriteCommands
from ringcheck.verify.ring_target.queue_steps import Submit
from ringcheck_protocol.constants import Feature

# In moves. It costs as much as hundreds of cases, so it comes by the count and not by chance.
_FIRST_LONGEST_CALL, _LONGEST_CALL_PERIOD = 8000, 100_000


class RingGenerator:
    def __init__(self, world: World, platform: Platform) -> None:
        self.setup = world.setup
        self.ending = (WAIT, world.progress_check)
        self._world = world
        self._kit = Kit(world, platform)
        self._move_count = 0
        moves = [move for move in MOVES if move.feature in world.features]
        self._moves = [move.make for move in moves]
        self._cumulative_weights = list(accumulate(move.weight for move in moves))

    def is_command(self, step: Step) -> bool:
        return type(step) is Submit

    def generate(self, random: Random) -> list[Step]:
        (move,) = random.choices(self._moves, cum_weights=self._cumulative_weights)
        self._move_count += 1
        is_due = self._move_count % _LONGEST_CALL_PERIOD == _FIRST_LONGEST_CALL
        if is_due and Feature.COMMAND_BUFFERS in self._world.features:
            move = longest_call
        steps = move(self._kit, self._world.owners[random.random() < 0.2], random)
        roll = random.random()
        if roll < 0.25:
            steps.append(WAIT)
        elif roll < 0.35:
            steps.append(Run(random.randrange(8000)))
        return steps

    def mutate(self, step: Step, random: Random) -> Step:
        world = self._world
        match step:
            case Submit():
                return self._kit.mutated(step, random)
            case WriteCommands():
                records, index = list(step.records), random.randrange(len(step.records))
                mutation = Mutation(records[index], world.owner_of(step.buffer), world, random)
                records[index] = mutation.apply()
                return replace(step, records=tuple(records))
            case Request(name=None):
                return some_request(world, random)
        if (delay_cycles := delay_of(step)) is None:
            return step
        reach_cycles = random.choice((4, 32, 256, 4096))
        return with_delay(step, abs(delay_cycles + random.randint(-reach_cycles, reach_cycles)))

    def numbers(self, step: Step) -> Iterator[Number]:
        return numbers_of(step)
