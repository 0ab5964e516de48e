"""What cocotb benches share. This runs inside the simulator."""

import faulthandler
import itertools
import logging
import os
import random

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiLiteBus, AxiLiteMaster

CLOCK_NS = 10
_SCALE = int(os.environ.get("RINGCHECK_BENCH_SCALE", "1"))


class CoverageMissed(Exception):
    pass


class Coverage:
    """Named situations that a bench must reach. Leaving its `with` block checks them all."""

    def __init__(self, *points):
        self.hits = dict.fromkeys(points, 0)

    def hit(self, point, condition=True):
        self.hits[point] += bool(condition)

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, traceback):
        if error_type is None:
            logging.getLogger("cocotb.coverage").info("coverage: %s", self.hits)
            if missed := [point for point, count in self.hits.items() if not count]:
                raise CoverageMissed(f"never hit: {', '.join(missed)}")


def rounds(quick):
    """How much traffic to send: this much in `make test`, and more in a campaign."""
    return quick * _SCALE


def bench_test(max_clocks):
    """`cocotb.test`, with a bound that grows as `rounds` does."""
    return cocotb.test(timeout_time=rounds(max_clocks) * CLOCK_NS, timeout_unit="ns")


def seeded_random():
    """A generator that depends only on the run's seed and the test's name."""
    return random.Random(cocotb.RANDOM_SEED)


async def power_on(dut):
    """Start `clk`, and hold `rst` for two clocks."""
    # A combinational loop stops simulated time, so the bound in clocks would never be reached.
    faulthandler.dump_traceback_later(rounds(300), exit=True)
    dut.rst.value = 1
    Clock(dut.clk, CLOCK_NS, "ns", impl="gpi").start(start_high=False)
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0


def register_master(dut):
    """A quiet master on `s_axil_*`."""
    logging.getLogger(f"cocotb.{dut._name}.s_axil").setLevel(logging.ERROR)
    return AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)


def pauses(dice, chance):
    """For `set_pause_generator`. It draws from a generator of its own."""
    own_dice = random.Random(dice.random())
    return (own_dice.random() < chance for _ in itertools.count())


def pause_at_random(port, dice, chance):
    """Idle cycles and back-pressure on all five channels of a cocotbext-axi master or slave."""
    write, read = port.write_if, port.read_if
    for channel in (
        *(write.aw_channel, write.w_channel, write.b_channel),
        *(read.ar_channel, read.r_channel),
    ):
        channel.set_pause_generator(pauses(dice, chance) if chance else None)
        channel.pause = False
