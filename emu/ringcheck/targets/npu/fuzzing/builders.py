"""What strategies are made of. A strategy gives a few steps that belong together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import NamedTuple

from ringcheck.machine.platform import Platform
from ringcheck.scenario import Run, Step
from ringcheck.targets.npu.engine_kinds import (
    CHANNELS,
    CORES,
    KIND_OF_OPCODE,
    KINDS,
    EngineKind,
)
from ringcheck.targets.npu.fuzzing.calls import CallBuilder
from ringcheck.targets.npu.fuzzing.faults import PAUSE_CYCLES, FaultPicker
from ringcheck.targets.npu.fuzzing.fixture import Fixture, Tenant
from ringcheck.targets.npu.fuzzing.mutation import Mutation
from ringcheck.targets.npu.fuzzing.precedence import breaking_several_rules
from ringcheck.targets.npu.fuzzing.services import Services
from ringcheck.targets.npu.fuzzing.valid import balanced, valid_command
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.objects import MakeToken
from ringcheck.targets.npu.steps.queues import Submit, Wait
from ringcheck_protocol import commands
from ringcheck_protocol.commands import COMMANDS, Counter, NpuCommand, Opcode
from ringcheck_protocol.constants import (
    MAX_DEADLINE_CYCLES,
    RESPONSE_CYCLES,
    STALL_CYCLES,
    WATCHDOG_CYCLES,
    Feature,
)
from ringcheck_protocol.mailbox import RequestCode

PATIENCE_CYCLES = WATCHDOG_CYCLES + 2 * RESPONSE_CYCLES
"""Past every bound of the specification. A command may rightly take longer, so no step insists."""

WAIT = Wait(timeout_cycles=PATIENCE_CYCLES, required=False)
NOP = CommandSpec(Opcode.NOP)
CORE = Feature(0)
SHORT_DEADLINES = (1, 100, 5000, 300_000, 5 * STALL_CYCLES // 2)
LINGER = Run(5 * RESPONSE_CYCLES // 2)
"""Long enough that the device must have done all that it owes, and shown it on the status page."""

_KIND_WEIGHTS = {CHANNELS: 8, CORES: 5}
_DEADLINES = (*SHORT_DEADLINES, MAX_DEADLINE_CYCLES, MAX_DEADLINE_CYCLES + 1, 0xFFFF_FFFF)


class Builders:
    def __init__(self, fixture: Fixture, platform: Platform) -> None:
        self.fixture = fixture
        self.faults = FaultPicker(platform, fixture.features)
        self.services = Services(fixture, platform)
        offered = [shape for shape in COMMANDS.values() if shape.feature in fixture.features]
        # These need a body or a stream, which their strategies write.
        needy = (commands.Call, commands.Loop, commands.Decode)
        plain = [shape for shape in offered if not issubclass(shape, needy)]
        self.shapes = balanced(plain + [commands.Copy] * 4 + [commands.Fill])
        self.transfers: list[type[NpuCommand]] = [commands.Copy, commands.Copy, commands.Fill]
        self.shapes_of = {
            kind: [shape for shape in offered if KIND_OF_OPCODE[shape.opcode] is kind]
            for kind in KINDS
        } | {CHANNELS: self.transfers}
        self.engine_shapes = balanced([each for kind in KINDS for each in self.shapes_of[kind]])

    def command(self, shapes: list[type[NpuCommand]], owner: Tenant, random: Random) -> Submit:
        """A valid one, on any of the owner's queues."""
        command = valid_command(random.choice(shapes), owner, random)
        return submit(random.choice(owner.queues).name, command)

    def engine_work(self, owner: Tenant, random: Random) -> Submit:
        return self.command(self.engine_shapes, owner, random)

    def slow_work(self, owner: Tenant, random: Random) -> tuple[list[Step], Submit]:
        """The steps end while the command is likely to be in hand."""
        work = replace(self.engine_work(owner, random), name=new_name("work", random))
        fault = self.faults.delay(random, KIND_OF_OPCODE[work.command.opcode])
        assert fault.after is not None
        if random.random() < 0.3:
            return [WAIT, fault, work, self.faults.pause(random, fault.after.source)], work
        in_job = replace(fault.after, delay_cycles=random.randrange(4000))
        return [WAIT, fault, work, Run(PAUSE_CYCLES, in_job)], work

    def one_kind_of_work(self, random: Random) -> tuple[list[type[NpuCommand]], EngineKind]:
        """Commands that compete for the same engines, and which those are."""
        weights = [_KIND_WEIGHTS.get(kind, 1) * bool(self.shapes_of[kind]) for kind in KINDS]
        (kind,) = random.choices(KINDS, weights)
        return self.shapes_of[kind], kind

    def engine_count(self, kind: EngineKind) -> int:
        return kind.offered(self.fixture.capabilities)

    def call_builder(self, owner: Tenant, random: Random) -> CallBuilder:
        return CallBuilder(self.shapes, owner, self.fixture, random)

    def barely_wrong(self, step: Submit, owner: Tenant, random: Random) -> Submit:
        mutation = Mutation(step.command, owner, self.fixture, random)
        return replace(step, command=mutation.break_a_rule())

    def very_wrong(self, step: Submit, owner: Tenant, random: Random) -> Submit:
        return breaking_several_rules(step, owner, self.fixture, random)

    def mutated(self, step: Submit, random: Random, owner: Tenant | None = None) -> Submit:
        if random.random() >= 0.1:
            owner = owner or self.fixture.owner_of(step.queue)
            mutation = Mutation(step.command, owner, self.fixture, random)
            return replace(step, command=mutation.apply())
        name = random.choice(("deadline_cycles",) * 2 + ("epoch", "queue_generation"))
        values = _DEADLINES if name == "deadline_cycles" else (0, 1, 2, 0xFFFE, 0xFFFF)
        return replace(step, descriptor={**step.descriptor, name: random.choice(values)})


StrategyFunction = Callable[[Builders, Tenant, Random], list[Step]]


class Strategy(NamedTuple):
    make: StrategyFunction
    weight: float
    feature: Feature = CORE
    repeats: float = 0.3
    """Its weight among the sequences that are played many times over."""
    unusual: float = 1
    """What its weight is multiplied by on other set-ups and chips."""


def token_readings(owner: Tenant) -> list[Step]:
    return [SendRequest(RequestCode.READ_TOKEN, {"handle": token.name}) for token in owner.tokens]


def counter_readings(owner: Tenant) -> list[Step]:
    if Feature.COUNTERS not in owner.features:
        return []
    readings = [CommandSpec(Opcode.READ_COUNTER, {"counter": each.value}) for each in Counter]
    first, *others = (queue.name for queue in owner.queues)
    return [
        *(submit(first, reading) for reading in readings),
        *(submit(name, readings[Counter.QUEUE_COMMANDS]) for name in others),
    ]


def submit(queue: str, command: CommandSpec) -> Submit:
    return Submit(queue, command, wait=False, timeout_cycles=PATIENCE_CYCLES)


def token_command(opcode: Opcode, token: MakeToken, ahead: int) -> CommandSpec:
    """For the point that is this far past the token's first value."""
    return CommandSpec(opcode, {"token": token.name, "value": (token.value + ahead) % 2**32})


def with_deadline(step: Submit, random: Random) -> Submit:
    return replace(step, descriptor={"deadline_cycles": random.choice(SHORT_DEADLINES)})


def new_name(stem: str, random: Random) -> str:
    return f"{stem}_{random.getrandbits(16):04x}"
