"""Short runs of steps, from which the engine assembles cases, and changes to single steps."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from random import Random

from ringcheck.fuzz.timing import delay_of, with_delay
from ringcheck.scenario import Run, Step
from ringcheck.target.generator import USUAL_COMMANDS, CaseGenerator, StepNumber, draw_steps
from ringcheck.targets.npu.fuzzing.builders import (
    LINGER,
    WAIT,
    Builders,
    Strategy,
    StrategyFunction,
    counter_readings,
    token_readings,
)
from ringcheck.targets.npu.fuzzing.fixture import Fixture
from ringcheck.targets.npu.fuzzing.mutation import Mutation, with_record
from ringcheck.targets.npu.fuzzing.numbers import numbers_of
from ringcheck.targets.npu.fuzzing.requests import some_request
from ringcheck.targets.npu.fuzzing.strategies import STRATEGIES
from ringcheck.targets.npu.fuzzing.strategies.waits import longest_silence
from ringcheck.targets.npu.fuzzing.strategies.work import longest_call
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.objects import WriteCommands
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck_protocol.constants import Feature

# By case. Each costs as much as hundreds of cases, so it runs on a fixed schedule, not at random.
_SCHEDULED = {
    700: Strategy(longest_call, 0, Feature.COMMAND_BUFFERS),
    500: Strategy(longest_silence, 0),
}
_SCHEDULE_CASES = 20_000


class RingGenerator(CaseGenerator):
    def __init__(self, session: RingSession, random: Random | None = None) -> None:
        """With `random`, the set-up is an unusual one."""
        self._session = session
        fixture, platform = Fixture(session, random), session.chip.setup.platform
        self.setup = fixture.setup
        self.ending = (WAIT, fixture.progress_check)
        self._fixture = fixture
        self._build = Builders(fixture, platform)
        self.settling = (WAIT,)
        self.audit = [
            *(step for owner in fixture.owners for step in counter_readings(owner)),
            WAIT,
            *(step for owner in fixture.owners for step in token_readings(owner)),
        ]
        self._case_count = 0
        self._due: Strategy | None = None
        offered = [each for each in STRATEGIES if each.feature in fixture.features]
        self.strategy_weights = {
            partial(self._draw, each.make): each.weight * (each.unusual if random else 1)
            for each in offered
        }
        self.repeat_weights = {partial(self._make, each.make): each.repeats for each in offered}

    def varied(self, random: Random) -> CaseGenerator:
        return RingGenerator(self._session, random)

    def case_commands(self, random: Random) -> int:
        # What is due opens its case, so that no earlier step can take away what it needs.
        self._case_count += 1
        self._due = self._due or _SCHEDULED.get(self._case_count % _SCHEDULE_CASES)
        return USUAL_COMMANDS  # Its strategies make their own long runs.

    def is_command(self, step: Step) -> bool:
        return type(step) is Submit

    def generate(self, random: Random) -> list[Step]:
        return draw_steps(self.strategy_weights, random)

    def _make(self, strategy: StrategyFunction, random: Random) -> list[Step]:
        return strategy(self._build, self._fixture.owners[random.random() < 0.2], random)

    def _draw(self, strategy: StrategyFunction, random: Random) -> list[Step]:
        due, self._due = self._due, None
        if due and due.feature in self._fixture.features:
            strategy = due.make
        steps = self._make(strategy, random)
        roll = random.random()
        if roll < 0.25:
            steps.append(WAIT)
        elif roll < 0.35:
            steps.append(Run(random.randrange(8000)))
        elif roll < 0.37:
            steps.append(LINGER)
        return steps

    def mutate(self, step: Step, random: Random) -> Step:
        fixture = self._fixture
        match step:
            case Submit():
                return self._build.mutated(step, random)
            case WriteCommands():
                owner, index = fixture.owner_of(step.buffer), random.randrange(len(step.records))
                mutation = Mutation(step.records[index], owner, fixture, random)
                return with_record(step, index, mutation.apply())
            case SendRequest(name=None):
                return some_request(fixture, random)
        if (delay_cycles := delay_of(step)) is None:
            return step
        reach_cycles = random.choice((4, 32, 256, 4096))
        return with_delay(step, abs(delay_cycles + random.randint(-reach_cycles, reach_cycles)))

    def numbers(self, step: Step) -> Iterator[StepNumber]:
        return numbers_of(step)
