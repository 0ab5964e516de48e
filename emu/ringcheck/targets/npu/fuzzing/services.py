"""What the rest of the SoC can do to the chip, as faults with amounts that make sense."""

from __future__ import annotations

from random import Random

from ringcheck.machine.platform import Platform
from ringcheck.scenario import Fault, Step
from ringcheck.scenario.triggers import faults_by_block
from ringcheck.targets.npu.fuzzing.fixture import Fixture
from ringcheck_protocol.constants import MAX_THROTTLE, POWER_UP_CYCLES, PRIORITY_LEVELS

AMOUNTS: dict[str, tuple[int, ...]] = {
    "set_mhz": (1, 100, 799, 1600, 0xFFFF),
    "throttle": (2, 2, 3, 16, MAX_THROTTLE),
    "traffic": (30, 90, 100, 100),
    "traffic_priority": tuple(range(PRIORITY_LEVELS + 1)),
    "busy_banks": (1, 1, 3, 0xFF),
    "slow_supply": (100, POWER_UP_CYCLES),
    "spoil_operand": (0, 1, 7, 0xFFFF_FFFF),
    "correctable": (),
    "uncorrectable": (),
    "non_coherent": (0,),
    "coherent": (0,),
}
"""Those with none take an address."""


class Services:
    def __init__(self, fixture: Fixture, platform: Platform) -> None:
        self._blocks = {
            fault: block
            for block, faults in faults_by_block(platform).items()
            for fault in faults
            if fault in AMOUNTS
        }
        tensor, itcm = platform.memories["tensor"], platform.memories["itcm"]
        shared_bytes = sum(owner.share.size_bytes for owner in fixture.owners)
        # A little past the shares is where the next one is likely to be.
        self.tensor = range(tensor.base, min(tensor.base + shared_bytes + 1024, tensor.end))
        self.code = range(itcm.base, itcm.end)

    def fault(self, name: str, random: Random, amount: int | None = None) -> list[Fault]:
        """None if the platform has no block for it."""
        if name not in self._blocks:
            return []
        amount = random.choice(AMOUNTS[name]) if amount is None else amount
        return [Fault(name, self._blocks[name], amount)]

    def calm(self, random: Random) -> list[Step]:
        ends = (("throttle", 1), ("traffic", 0), ("busy_banks", 0))
        return [step for name, amount in ends for step in self.fault(name, random, amount)]
