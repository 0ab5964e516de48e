import hashlib
import random

import pytest

from ringcheck.machine.image import load_image, parse_image
from ringcheck.machine.machine import StopReason
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import Player, Verdict
from ringcheck.verify.bench import Bench
from ringcheck.verify.ring_target import RING_TARGET, bench_session, run_scenario, sample_scenario
from ringcheck_firmware.reference import IMAGE_PATH

REFERENCE = load_image(IMAGE_PATH)


def new_bench(kind=Bench, image=REFERENCE, **options):
    return kind(image, load_platform("npu"), **options)


def all_of(bench, outcome):
    """Every count, event and byte that a run leaves."""
    machine = bench.machine
    assert outcome.verdict is Verdict.PASSED, outcome.failure
    return {
        "counts": (machine.instructions, machine.now, vars(bench.paging).copy()),
        "cpu": (machine.pc, machine.registers),
        "account": outcome.account,
        "events": tuple(machine.event_log),
        "memories": {
            name: hashlib.sha256(memory.view(memory.base, memory.size_bytes)).hexdigest()
            for name, memory in machine.memories.items()
        },
    }


def whole_run(bench):
    left = all_of(bench, run_scenario(bench, sample_scenario()))
    return left | {"edges": bench.machine.edges.tobytes()}


@pytest.fixture(scope="module")
def plain():
    return whole_run(new_bench())


def test_two_runs_agree(plain):
    assert whole_run(new_bench()) == plain


def test_the_monitors_change_nothing(plain):
    assert whole_run(new_bench(monitors=False)) == plain


def test_a_raw_image_runs_as_its_elf_does(plain):
    assert whole_run(new_bench(image=parse_image(REFERENCE.flatten(0), "fw.bin"))) == plain


@pytest.mark.parametrize("steps_before", [0, 2, 11, 15])
def test_a_run_restored_from_a_snapshot_agrees(plain, steps_before):
    bench, steps = new_bench(), sample_scenario().steps
    session = bench_session(bench)
    player = Player(RING_TARGET, session)
    player.play(steps[:steps_before])
    snapshot = bench.machine.snapshot(player)
    for _ in range(3):
        player.play(steps[steps_before:])
        outcome = player.finish()
        session.device.trace.drain()  # As the end of a whole run does.
        assert all_of(bench, outcome) | {"edges": plain["edges"]} == plain
        bench.machine.restore(snapshot)


class InterruptedBench(Bench):
    """Stops at each of `stops`, counted in instructions, and resumes."""

    def wait_for_interrupt(self, max_cycles):
        machine = self.machine
        end_cycle = machine.now + max_cycles
        while self.stops:
            stop = machine.run(end_cycle - machine.now, self.stops[-1] - machine.instructions, True)
            if stop.reason is not StopReason.INSTRUCTION_LIMIT:
                break
            assert machine.instructions == self.stops.pop()
        return super().wait_for_interrupt(end_cycle - machine.now)


@pytest.mark.parametrize("seed", range(3))
def test_a_run_stopped_at_a_thousand_random_instructions_agrees(plain, seed):
    bench = new_bench(InterruptedBench)
    instructions = plain["counts"][0]
    bench.stops = sorted(random.Random(seed).sample(range(1, instructions), 1000), reverse=True)
    assert whole_run(bench) == plain
    assert not bench.stops
