"""Short runs of steps, from which the engine assembles cases."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from random import Random

from ringcheck.fuzz.ring.calls import CallBuilder
from ringcheck.fuzz.ring.faults import FaultPicker
from ringcheck.fuzz.ring.mutation import Mutation
from ringcheck.fuzz.ring.requests import exhausting_requests, some_request
from ringcheck.fuzz.ring.valid import balanced, valid_command
from ringcheck.fuzz.ring.world import Owner, World
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Fault, Run, Step
from ringcheck.verify.ring_target.commands import CommandSpec
from ringcheck.verify.ring_target.device_steps import Request, Reset
from ringcheck.verify.ring_target.fields import Value
from ringcheck.verify.ring_target.object_steps import (
    Free,
    MakeBuffer,
    MakeContext,
    MakeQueue,
    WriteCommands,
)
from ringcheck.verify.ring_target.queue_steps import Doorbell, ResetQueue, Submit, Wait
from ringcheck_protocol import commands
from ringcheck_protocol.commands import COMMANDS, Opcode
from ringcheck_protocol.constants import (
    MAX_DEADLINE_CYCLES,
    MAX_RING_ENTRIES,
    RESPONSE_CYCLES,
    WATCHDOG_CYCLES,
    Feature,
)
from ringcheck_protocol.mailbox import RequestCode

PATIENCE_CYCLES = WATCHDOG_CYCLES + 2 * RESPONSE_CYCLES
"""Past every bound of the specification. A command may rightly take longer, so no step insists."""

_WAIT = Wait(timeout_cycles=PATIENCE_CYCLES, required=False)
_MUTATED_SHARE = 0.55
_DEADLINES = (1, 100, 5000, 300_000, MAX_DEADLINE_CYCLES, MAX_DEADLINE_CYCLES + 1, 0xFFFF_FFFF)
# In moves. It costs as much as a hundred cases, so it comes by the count and not by chance.
_FIRST_LONGEST_CALL, _LONGEST_CALL_PERIOD = 3000, 30_000

_Move = Callable[[Owner, Random], list[Step]]


class RingGenerator:
    def __init__(self, world: World, platform: Platform) -> None:
        self.setup = world.setup
        self.ending = (_WAIT, world.progress_check)
        self._world = world
        self._move_count = 0
        self._faults = FaultPicker(platform)
        offered = [shape for shape in COMMANDS.values() if shape.feature in world.features]
        self._shapes = [shape for shape in offered if shape not in (commands.Call, commands.Loop)]
        self._shapes += [commands.Copy] * 4 + [commands.Fill]
        self._engine_shapes: list[type[commands.Command]] = [
            commands.Copy,
            commands.Copy,
            commands.Fill,
        ]
        self._engine_shapes += [shape for shape in offered if shape.feature == Feature.COMPUTE]
        self._shapes, self._engine_shapes = balanced(self._shapes), balanced(self._engine_shapes)
        core = Feature(0)
        moves: list[tuple[_Move, float, Feature]] = [
            (self._command, 45, core),
            (self._near_miss, 35, core),
            (self._call, 13, Feature.COMMAND_BUFFERS),
            (self._request, 35, core),
            (self._token_chain, 3, Feature.TOKENS),
            (self._cancel, 1.5, Feature.CANCEL),
            (self._free_in_use, 2, core),
            (self._engine_fault, 4, core),
            (self._chip_fault, 1.5, core),
            (self._reset, 1, core),
            (self._doorbell, 1.5, core),
            (self._short_lived_context, 1, core),
            (self._exhaust, 0.25, core),
        ]
        moves = [move for move in moves if move[2] in world.features]
        self._moves = [move[0] for move in moves]
        self._cumulative_weights = list(accumulate(move[1] for move in moves))

    def is_command(self, step: Step) -> bool:
        return type(step) is Submit

    def generate(self, random: Random) -> list[Step]:
        (move,) = random.choices(self._moves, cum_weights=self._cumulative_weights)
        self._move_count += 1
        is_due = self._move_count % _LONGEST_CALL_PERIOD == _FIRST_LONGEST_CALL
        if is_due and Feature.COMMAND_BUFFERS in self._world.features:
            move = self._longest_call
        steps = move(self._world.owners[random.random() < 0.2], random)
        roll = random.random()
        if roll < 0.25:
            steps.append(_WAIT)
        elif roll < 0.35:
            steps.append(Run(random.randrange(8000)))
        return steps

    def mutate(self, step: Step, random: Random) -> Step:
        world = self._world
        match step:
            case Submit() if random.random() < 0.1:
                name = random.choice(("deadline_cycles",) * 2 + ("epoch", "queue_generation"))
                values = _DEADLINES if name == "deadline_cycles" else (0, 1, 2, 0xFFFF)
                return replace(step, descriptor={**step.descriptor, name: random.choice(values)})
            case Submit():
                mutation = Mutation(step.command, world.owner_of(step.queue), world, random)
                return replace(step, command=mutation.apply())
            case WriteCommands():
                records, index = list(step.records), random.randrange(len(step.records))
                mutation = Mutation(records[index], world.owner_of(step.buffer), world, random)
                records[index] = mutation.apply()
                return replace(step, records=tuple(records))
            case Fault(after=trigger) if trigger is not None:
                delay_cycles = abs(trigger.delay_cycles + random.randint(-200, 200))
                return replace(step, after=replace(trigger, delay_cycles=delay_cycles))
            case Request():
                return some_request(world, random)
            case Run():
                return Run(random.randrange(8000))
        return step

    def _submit(self, command: CommandSpec, owner: Owner, random: Random) -> Submit:
        return _submit_to(random.choice(owner.queues).name, command)

    def _maybe_mutated(self, step: Step, random: Random) -> Step:
        if random.random() < _MUTATED_SHARE:
            step = self.mutate(step, random)
            if random.random() < 0.1:
                step = self.mutate(step, random)
        return step

    def _engine_work(self, owner: Owner, random: Random) -> Submit:
        command = valid_command(random.choice(self._engine_shapes), owner, random)
        return self._submit(command, owner, random)

    def _command(self, owner: Owner, random: Random) -> list[Step]:
        command = valid_command(random.choice(self._shapes), owner, random)
        return [self._maybe_mutated(self._submit(command, owner, random), random)]

    def _near_miss(self, owner: Owner, random: Random) -> list[Step]:
        command = valid_command(random.choice(self._engine_shapes), owner, random)
        missing = Mutation(command, owner, self._world, random).break_a_rule()
        return [self._submit(missing, owner, random)]

    def _call(self, owner: Owner, random: Random) -> list[Step]:
        builder = CallBuilder(self._shapes, owner, self._world, random)
        call = self._submit(builder.call(), owner, random)
        return [*builder.writes, self.mutate(call, random) if random.random() < 0.35 else call]

    def _longest_call(self, owner: Owner, random: Random) -> list[Step]:
        builder = CallBuilder(self._shapes, owner, self._world, random)
        call = self._submit(builder.longest_call(), owner, random)
        return [_WAIT, ResetQueue(call.queue), *builder.writes, call, Wait(required=False)]

    def _request(self, owner: Owner, random: Random) -> list[Step]:
        return [some_request(self._world, random)]

    def _exhaust(self, owner: Owner, random: Random) -> list[Step]:
        return exhausting_requests(self._world, random)

    def _token_chain(self, owner: Owner, random: Random) -> list[Step]:
        """A wait that needs a later signal, which may come too late or not at all."""
        token = random.choice(owner.tokens)
        value = (token.value + random.randint(1, 8)) % 2**32
        fields: dict[str, Value] = {"token": token.name, "value": value}
        waiter, *others = random.sample(owner.queues, len(owner.queues))
        wait = _submit_to(waiter.name, CommandSpec(Opcode.TOKEN_WAIT, fields))
        if random.random() < 0.3:
            wait = replace(wait, descriptor={"deadline_cycles": random.choice(_DEADLINES[:4])})
        steps: list[Step] = [wait, Run(random.randrange(20_000))]
        if random.random() < 0.35:
            steps.append(Request(RequestCode.DESTROY_TOKEN, {"handle": token.name}))
        if others and random.random() < 0.8:
            return [*steps, _submit_to(others[0].name, CommandSpec(Opcode.TOKEN_SIGNAL, fields))]
        return [*steps, _WAIT, ResetQueue(waiter.name)]

    def _slow_work(self, owner: Owner, random: Random) -> tuple[list[Step], Submit]:
        """The steps end while the command is likely to be in hand."""
        work = replace(self._engine_work(owner, random), name=_new_name("work", random))
        fault = self._faults.delay(random, COMMANDS[work.command.opcode].feature == Feature.COMPUTE)
        return [_WAIT, fault, work, Run(random.randrange(15_000))], work

    def _cancel(self, owner: Owner, random: Random) -> list[Step]:
        steps, work = self._slow_work(owner, random)
        if random.random() < 0.4:
            queued = self._engine_work(owner, random)
            work = replace(queued, queue=work.queue, name=_new_name("work", random))
            steps.append(work)
        cancel = CommandSpec(Opcode.CANCEL, {"queue": work.queue, "sequence": str(work.name)})
        others = [queue.name for queue in owner.queues if queue.name != work.queue]
        return [*steps, _submit_to((*others, work.queue)[0], cancel)]

    def _free_in_use(self, owner: Owner, random: Random) -> list[Step]:
        steps, work = self._slow_work(owner, random)
        used = [name for name in work.command.fields.values() if name in self._world.buffers]
        if used:
            return [*steps, Request(RequestCode.UNMAP_BUFFER, {"handle": random.choice(used)})]
        return [*steps, ResetQueue(work.queue)]

    def _engine_fault(self, owner: Owner, random: Random) -> list[Step]:
        work = [self._engine_work(owner, random) for _ in range(2)]
        if random.random() < 0.4:
            deadline = {"deadline_cycles": random.choice(_DEADLINES[:4])}
            work = [replace(step, descriptor=deadline) for step in work]
        steps: list[Step] = [self._faults.engine_fault(random), *work]
        if random.random() < 0.7:
            steps += [_WAIT, *map(ResetQueue, dict.fromkeys(step.queue for step in work))]
        return steps

    def _chip_fault(self, owner: Owner, random: Random) -> list[Step]:
        return [self._faults.chip_fault(random), self._engine_work(owner, random), _WAIT]

    def _reset(self, owner: Owner, random: Random) -> list[Step]:
        if random.random() < 0.6:
            return [ResetQueue(random.choice(owner.queues).name)]
        return [Reset(random.choice(("warm", "cold")))]

    def _doorbell(self, owner: Owner, random: Random) -> list[Step]:
        """Values that must submit and free nothing, so that the driver keeps its place."""
        queue = random.choice(owner.queues)
        register = random.choice(("submitted", "submitted", "consumed"))
        too_far = queue.entries + 1 if register == "submitted" else 2 * MAX_RING_ENTRIES
        sequence_offset, epoch_offset = random.choice(
            ((-1, 0), (too_far, 0), (0x8000, 0), (0, 0), (1, -1), (1, 0x100))
        )
        hold_cycles = random.choice((300, 10_000))
        doorbell = Doorbell(queue.name, register, None, sequence_offset, epoch_offset, hold_cycles)
        return [doorbell, ResetQueue(queue.name)][: random.choice((1, 2, 2))]

    def _short_lived_context(self, owner: Owner, random: Random) -> list[Step]:
        """Objects that are freed under work, and then named again."""
        context = _new_name("context", random)
        queue, buffer = f"{context}_queue", f"{context}_data"
        names: tuple[dict[str, Value], ...] = (
            {"source": "tensor", "destination": buffer},
            {"source": buffer, "destination": "tensor"},
        )
        copies = [CommandSpec(Opcode.COPY, {**each, "row_bytes": 256}) for each in names]
        return [
            MakeContext(context, 64 * random.randint(4, 32)),
            MakeQueue(queue, context, entries=random.choice((2, MAX_RING_ENTRIES))),
            MakeBuffer(buffer, context, 256, random=True),
            *(_submit_to(queue, copy) for copy in random.sample(copies, 2)),
            Run(random.randrange(20_000)),
            Free(random.choice((context, context, queue, buffer))),
            _submit_to(queue, copies[0]),
            Free(context),
        ]


def _submit_to(queue: str, command: CommandSpec) -> Submit:
    return Submit(queue, command, wait=False, timeout_cycles=PATIENCE_CYCLES)


def _new_name(stem: str, random: Random) -> str:
    return f"{stem}_{random.getrandbits(16):04x}"
