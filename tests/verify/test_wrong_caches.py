"""Stale reads on a chip that is not coherent, shown to the monitors."""

import pytest

from ringcheck_protocol.constants import Feature
from ringcheck_protocol.registers import CacheUnitRegisters
from support.wiretap import Rig


def make_non_coherent(rig):
    """Leaves the source in the channels' cache, which the firmware then fails to empty."""
    rig.inject("cache", "non_coherent")
    rig.device.reset()
    rig.queue.copy(rig.source, rig.target).check()
    cache = rig.machine.blocks["cache"]
    write = cache.write

    def lose_invalidations(offset, value):
        if offset != CacheUnitRegisters.INVALIDATE:
            write(offset, value)

    cache.write = lose_invalidations


@pytest.mark.parametrize("is_promised", [True, False])
def test_a_command_misses_what_came_before_its_doorbell(image, is_promised):
    rig = Rig(image, withheld=0 if is_promised else Feature.NON_COHERENT)
    make_non_coherent(rig)
    rig.source.write(bytes(64))
    verdict = rig.verdict(lambda: rig.queue.copy(rig.source, rig.target))
    assert verdict == ("CACHE-001" if is_promised else None)


def test_a_command_may_miss_what_came_after_its_doorbell(rig):
    def race():
        rig.inject("dma0", "late", 500_000)
        rig.queue.fill(rig.target, 0)
        copy = rig.queue.copy(rig.source, rig.target)
        rig.device.run(100_000)
        rig.source.write(bytes(64))
        copy.check()
        assert any(rig.target.read())

    make_non_coherent(rig)
    assert rig.verdict(race) is None
