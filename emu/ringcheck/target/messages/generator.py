"""Messages and faults for a target that describes its messages."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any

from ringcheck.describe.shapes import MAX_MESSAGE_BYTES
from ringcheck.machine.fault_amounts import amount_ranges
from ringcheck.scenario import Fault, Run, Step, StepError, Trigger
from ringcheck.scenario.triggers import faults_by_block
from ringcheck.target.declaration import declaration_of
from ringcheck.target.generator import CaseGenerator, StepNumber
from ringcheck.target.messages.steps import ProbeProgress, Send
from ringcheck.target.payloads import changed_bytes
from ringcheck.tomlfile import quote, suggestion
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.target.interface import Target

_EVENTS = ("message_sent", "message_sent", "dma_started", "dma_ended", "job_started", "cpu_restart")


class MessageGenerator(CaseGenerator):
    """The default one."""

    ending = (ProbeProgress(),)

    def __init__(self, target: Target) -> None:
        declaration = declaration_of(type(target))
        platform = self._platform = target.chip.setup.platform
        self._sees_loads = target.chip.machine is not None
        allowed = declaration.setting(target, "faults")
        self._messages = declaration.step_set.messages
        if not self._messages:
            raise InputError(f"{declaration.place}: defines neither messages nor case_generator")
        known = [
            (block, fault)
            for block, faults in faults_by_block(platform).items()
            for fault in faults
            if fault != "disarm"
        ]
        names = {fault for _, fault in known}
        for fault in sorted(set(allowed or ()) - names):
            cause = f'no block of platform "{platform.name}" has {quote(fault)}'
            raise InputError(f"{declaration.place}: faults: {cause}", suggestion(fault, names))
        # Only firmware with a watchdog survives a fault of the controller, so those are asked for.
        self._faults = [
            (block, fault)
            for block, fault in known
            if (block != "cpu" if allowed is None else fault in allowed)
        ]

    def generate(self, random: Random) -> list[Step]:
        label = random.choice(list(self._messages))
        send: Step = Send(label, self._messages[label].draw(random))
        if (roll := random.random()) < 0.45:
            send = self.mutate(send, random)
        elif self._sees_loads and roll > 0.9:
            send = self._rewritten(send, label, Random(roll))
        roll = random.random()
        if roll < 0.15 and self._faults:
            return [self._fault(random), send]
        return [send, Run(some_cycles(random))] if roll > 0.95 else [send]

    def mutate(self, step: Step, random: Random) -> Step:
        if isinstance(step, Fault) and step.after is not None:
            delay_cycles = max(step.after.delay_cycles + random.randint(-16, 16), 0)
            after = dataclasses.replace(step.after, delay_cycles=delay_cycles)
            return dataclasses.replace(step, after=after)
        if not isinstance(step, Send):
            return Run(some_cycles(random))
        if step.message is None or random.random() < 0.25:
            return Send(data=changed_bytes(step.encode(self._messages), random, MAX_MESSAGE_BYTES))
        return Send(step.message, self._messages[step.message].corrupt(step.fields, random))

    def is_command(self, step: Step) -> bool:
        return isinstance(step, Send)

    def numbers(self, step: Step) -> Iterable[StepNumber]:
        for name, value in getattr(step, "fields", {}).items():
            if isinstance(value, int):
                yield StepNumber(name, value, partial(self._with_number, step, name))

    def with_fields(self, step: Any, fields: Any) -> Step:
        """Raises StepError if they do not fit."""
        self._messages[step.message].encode(fields)
        return Send(step.message, fields)

    def _rewritten(self, step: Any, label: str, random: Random) -> Step:
        """To a value that is not valid: the firmware then acts on the first, or refuses."""
        message = self._messages[label]
        plain = {n: v for n, v in step.fields.items() if n not in self._kept_fields(label)}
        changed = message.corrupt(plain, random)
        rewrite = {name: value for name, value in changed.items() if plain.get(name) != value}
        # Only a field that was drawn, since another opcode would make it another message.
        if not rewrite or not plain.keys() >= rewrite.keys() or message.accepts(changed):
            return step  # type: ignore[no-any-return]
        return dataclasses.replace(step, rewrite=rewrite)  # type: ignore[no-any-return]

    def _kept_fields(self, label: str) -> Collection[str]:
        return ()

    def _with_number(self, step: Any, name: str, value: int) -> Step:
        try:
            return self.with_fields(step, {**step.fields, name: value})
        except StepError:
            return step  # type: ignore[no-any-return]

    def _fault(self, random: Random) -> Fault:
        block, fault = random.choice(self._faults)
        trigger = Trigger(random.choice(_EVENTS), delay_cycles=some_cycles(random))
        amount = some_cycles(random) if fault == "late" else 0
        if ranges := amount_ranges(self._platform, block, fault):
            amount = random.choice(random.choice(ranges))
        return Fault(fault, block, amount, trigger if random.random() < 0.8 else None)


def some_cycles(random: Random) -> int:
    return random.randrange(1 << random.randint(0, 13))
