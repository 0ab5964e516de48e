"""Cases at two levels: payloads for the endpoints, and what may happen to the rings."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from random import Random

from ringcheck.machine.state import Shared
from ringcheck.scenario import Run, Step
from ringcheck.target.generator import CaseGenerator, StepMaker, StepNumber, draw_steps
from ringcheck.target.payloads import Payloads
from ringcheck.targets.rpmsg import steps
from ringcheck.targets.rpmsg.endpoints import ANNOUNCEMENT, NAME_SERVICE
from ringcheck.targets.rpmsg.session import RpmsgSession
from ringcheck.targets.rpmsg.steps import AwaitRead, AwaitRemote, CorruptNext, SendPayload
from ringcheck.targets.rpmsg.vring import HEADER, WRAP

_RINGS = ("rx", "tx")


class SetupCount(Shared):
    """An ageing costs as much as hundreds of cases, so it comes early and then seldom."""

    count = 0

    def is_next_aged(self) -> bool:
        self.count += 1
        return self.count in (2, 8, 24) or self.count % 64 == 0


class RpmsgGenerator(CaseGenerator):
    ending = (steps.ProbeRemote(),)
    settling = (AwaitRemote(),)
    solving_factor = 30

    def __init__(self, session: RpmsgSession, setups: SetupCount | None = None) -> None:
        self._setups = setups or SetupCount()
        layout = self._layout = session.layout
        self._names = session.endpoints.destinations() or [0]
        self._room, self._size = layout.buffer_bytes - HEADER.size, max(map(len, layout.slots))
        typed = {name: service.payload for name, service in layout.services.items()}
        self._payloads = Payloads(self._room, lambda step: typed.get(step.to))
        self._memories = session.chip.setup.platform.storage
        self._fields = [name for name, id_ in steps.CORRUPTIONS.items() if id_ not in layout.waived]
        self.repeat_weights = {self._message: 2, self._race: 1, self._stray: 1}
        usual: dict[StepMaker, float] = {
            self._message: 12,
            self._race: 4,
            self._stray: 2,
            self._burst: 1,
        }
        self.strategy_weights = {**usual, self._restart: 0.3, self._hostile: 2 * bool(self._fields)}

    def generate(self, random: Random) -> list[Step]:
        return draw_steps(self.strategy_weights, random)

    def mutate(self, step: Step, random: Random) -> Step:
        if isinstance(step, CorruptNext):
            return replace(step, value=random.choice(self.bad_values(step.field)))
        if not isinstance(step, SendPayload):
            return self._pause(random)
        if step.to == NAME_SERVICE or random.random() < 0.1:
            return replace(step, count=random.choice((1, 2, 3)), batch=not step.batch)
        return self._payloads.mutated(step, random)

    def is_command(self, step: Step) -> bool:
        return isinstance(step, SendPayload)

    def varied(self, random: Random) -> CaseGenerator:
        other = copy.copy(self)
        setup = self._restart(random)
        if self._setups.is_next_aged():  # The indices wrap up to a ring apart.
            further = SendPayload(self._names[0], bytes(4), count=random.choice((1, self._size)))
            setup += [steps.AgeRings(self._names[0]), further, AwaitRemote()]
        other.setup = setup
        return other

    def numbers(self, step: Step) -> Iterable[StepNumber]:
        if isinstance(step, SendPayload) and step.to in self._names:
            yield from self._payloads.numbers(step, str(step.to))

    def bad_values(self, field: str) -> tuple[int, ...]:
        """Each is near an edge that a check could get wrong."""
        size, layout = self._layout.vdev.vrings[0].entries, self._layout
        if field == "address":
            ends = [each.end - 16 for each in self._memories[:4]]
            return (0, 0xFFFF_FFF0, *ends, *(each.start for each in layout.remoteproc.private[-2:]))
        edges = {
            "length": (0, 8, 15, 16, 17, layout.buffer_bytes + 1, WRAP, 1 << 31, 0xFFFF_FFFF),
            "payload_length": (0, 0, self._room, self._room + 1, layout.buffer_bytes, 0xFFF0, WRAP),
            "loop": (0, 1, 16, WRAP),
            "split": (0, 8, 16, 17),
        }
        return edges.get(field, (size, size + 1, 2 * size, 256 + size, 0x8000, WRAP))

    def _send(self, random: Random) -> SendPayload:
        return self._payloads.drawn(SendPayload(random.choice(self._names)), random)

    def _message(self, random: Random) -> list[Step]:
        step = self.mutate(self._send(random), random) if random.random() < 0.3 else None
        return [step or self._send(random), *self.settling * (random.random() < 0.3)]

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
        value = random.choice(self.bad_values(field))
        return [CorruptNext(field, value, ring, after_read), step, AwaitRemote()]


def announcement(name: bytes, flags: int) -> SendPayload:
    return SendPayload(NAME_SERVICE, ANNOUNCEMENT.pack(name, 0x500, flags))
