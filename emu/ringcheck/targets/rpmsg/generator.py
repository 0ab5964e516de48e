"""Cases at two levels: payloads for the endpoints, and what may happen to the rings."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from ringcheck.scenario import Run, Step, StepError
from ringcheck.target.generator import CaseGenerator, StepNumber, draw_steps
from ringcheck.target.payloads import changed_bytes, numbers_in
from ringcheck.targets.rpmsg import steps
from ringcheck.targets.rpmsg.endpoints import ANNOUNCEMENT, NAME_SERVICE
from ringcheck.targets.rpmsg.session import RpmsgSession
from ringcheck.targets.rpmsg.steps import AwaitRead, AwaitRemote, CorruptNext, SendPayload
from ringcheck.targets.rpmsg.vring import HEADER, WRAP

_AGED_SHARE = 0.04
_RINGS = ("rx", "tx")


class RpmsgGenerator(CaseGenerator):
    ending = (steps.ProbeRemote(),)
    settling = (AwaitRemote(),)

    def __init__(self, session: RpmsgSession) -> None:
        layout = self._layout = session.layout
        self._services = {each.name: each.service for each in session.endpoints.named}
        self._room = layout.buffer_bytes - HEADER.size
        self._size = max(len(each.slots) for each in session.vrings)
        self._memories = session.chip.setup.platform.storage
        self._fields = [name for name, id_ in steps.CORRUPTIONS.items() if id_ not in layout.waived]
        self.repeat_weights = {self._message: 2, self._race: 1, self._stray: 1}
        self.strategy_weights = {self._message: 12, self._race: 4, self._stray: 2, self._burst: 1}
        self.strategy_weights |= {self._restart: 0.3, self._hostile: 1.5 * bool(self._fields)}

    def generate(self, random: Random) -> list[Step]:
        return draw_steps(self.strategy_weights, random)

    def mutate(self, step: Step, random: Random) -> Step:
        if isinstance(step, CorruptNext):
            return replace(step, value=random.choice(self.bad_values(step.field)))
        if not isinstance(step, SendPayload):
            return self._pause(random)
        if step.to == NAME_SERVICE or random.random() < 0.1:
            return replace(step, count=random.choice((1, 2, 3)), batch=not step.batch)
        if step.fields and (typed := self._typed(step.to)):
            if random.random() < 0.8:
                return self._with_fields(step, typed.corrupt(step.fields, random))
            step = replace(step, data=typed.encode(step.fields), fields={})
        return replace(step, data=changed_bytes(step.data, random, self._room))

    def is_command(self, step: Step) -> bool:
        return isinstance(step, SendPayload)

    def varied(self, random: Random) -> CaseGenerator:
        other = copy.copy(self)
        other.setup = [
            *self._restart(random),
            *[steps.AgeRings()] * (random.random() < _AGED_SHARE),
        ]
        return other

    def numbers(self, step: Step) -> Iterable[StepNumber]:
        if isinstance(step, SendPayload) and step.to != NAME_SERVICE:
            for name, value in step.fields.items():
                if isinstance(value, int):
                    yield StepNumber((step.to, name), value, partial(self._with_field, step, name))
            if not step.fields:
                kind = step.to if isinstance(step.to, str) else ""
                yield from numbers_in(step.data, kind, lambda d: replace(step, data=d), self._room)

    def bad_values(self, field: str) -> tuple[int, ...]:
        """Each is near an edge that a check could get wrong."""
        size, layout = self._layout.vrings[0].entries, self._layout
        if field == "address":
            ends = [each.end - 16 for each in self._memories[:4]]
            return (0, 0xFFFF_FFF0, *ends, *(each.start for each in layout.private[-2:]))
        edges = {
            "length": (0, 8, 15, 16, 17, layout.buffer_bytes + 1, WRAP, 1 << 31, 0xFFFF_FFFF),
            "payload_length": (0, 0, self._room, self._room + 1, layout.buffer_bytes, 0xFFF0, WRAP),
            "loop": (0, 1, 16, WRAP),
            "split": (0, 8, 16, 17),
        }
        return edges.get(field, (0, size + 1, 2 * size, 256 + size, 0x8000, WRAP))

    def _typed(self, to: object) -> Any:
        return to in self._services and self._services[str(to)].payload

    def _with_fields(self, step: SendPayload, fields: Any) -> SendPayload:
        try:
            fits = len(self._typed(step.to).encode(fields)) <= self._room
        except StepError:
            fits = False
        return replace(step, fields=fields, data=b"") if fits else step

    def _with_field(self, step: SendPayload, name: str, value: int) -> Step:
        return self._with_fields(step, {**step.fields, name: value})

    def _send(self, random: Random) -> SendPayload:
        to = random.choice(list(self._services) or [0])
        length = random.choice((0, self._room, *[random.randrange(1 << random.randint(2, 6))] * 14))
        length = min(length, self._room)
        data = random.randbytes(length) if random.random() < 0.7 else bytes(length)
        step, typed = SendPayload(to, data), self._typed(to)
        return (
            self._with_fields(step, typed.draw(random)) if typed and random.random() < 0.9 else step
        )

    def _message(self, random: Random) -> list[Step]:
        step = self._send(random)
        step = self.mutate(step, random) if random.random() < 0.3 else step  # type: ignore[assignment]
        return [step, *self.settling * (random.random() < 0.3)]

    def _pause(self, random: Random) -> Step:
        if random.random() < 0.5:
            return AwaitRead(random.choice(("tx", *_RINGS)), random.randint(1, 5))
        return Run(random.randrange(1 << random.randint(5, 12)))

    def _race(self, random: Random) -> list[Step]:
        """A second message, a kick or a change of suppression lands on the first message."""
        ring, roll = random.choice(_RINGS), random.random()
        before: list[Step] = [steps.SetInterrupts(ring, False)] * (roll < 0.3)
        landing: Step = steps.SetInterrupts(ring, True) if before else self._send(random)
        landing = steps.KickRemote(ring) if roll > 0.9 else landing
        return [*before, self._send(random), self._pause(random), landing, *self.settling]

    def _stray(self, random: Random) -> list[Step]:
        """To an address that has no endpoint, or to the remote's own name service."""
        if random.random() < 0.5:
            return [SendPayload(random.choice((0, 0x7FFF, 0xFFFF_FFFE)), random.randbytes(8))]
        return [announcement(b"s" * random.choice((1, 8, 31)), random.getrandbits(1))]

    def _burst(self, random: Random) -> list[Step]:
        """Either ring runs out, with or without a host that collects."""
        count = random.choice((2, 3, self._size, self._size + 1, 2 * self._size + 2))
        step = self._send(random)
        step = replace(step, data=step.data[:16], count=count, batch=random.random() < 0.5)
        hold = steps.HoldBuffers(random.randrange(2_000 * count))
        return [hold, step] if random.random() < 0.5 else [step]

    def _restart(self, random: Random) -> list[Step]:
        after = random.choice((None, random.randrange(1 << random.randint(0, 14))))
        return [steps.RestartRemote(after, 100, True, random.random() < 0.5, random.random() < 0.5)]

    def _hostile(self, random: Random) -> list[Step]:
        field = random.choice(self._fields)
        ring = "tx" if field in steps.TX_ONLY or random.random() < 0.7 else "rx"
        after_read = field in steps.REWRITABLE and random.random() < 0.25
        step = announcement(b"s", 0) if field == "name" else self._send(random)
        if ring == "rx":  # Its turn comes after those that are out.
            step = replace(step, data=step.data[:32], count=self._size + 2)
        return [
            CorruptNext(field, random.choice(self.bad_values(field)), ring, after_read),
            step,
            AwaitRemote(),
        ]


def announcement(name: bytes, flags: int) -> SendPayload:
    return SendPayload(NAME_SERVICE, ANNOUNCEMENT.pack(name, 0x500, flags))
