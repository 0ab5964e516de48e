import hashlib
import random

import pytest

from ringcheck.machine.image import load_image, parse_image
from ringcheck.machine.machine import StopReason
from ringcheck.scenario import Verdict
from ringcheck_firmware.reference import IMAGE_PATH
from support.npu import npu_bench, sample_scenario

REFERENCE = load_image(IMAGE_PATH)


def new_bench(image=REFERENCE, **options):
    return npu_bench(image, **options)


def all_of(bench, outcome):
    """Every count, event and byte that a run leaves."""
    machine = bench.machine
    assert outcome.verdict is Verdict.PASSED, outcome.failure
    return {
        "counts": (machine.instructions, machine.now, bench.session.counts()),
        "cpu": (machine.pc, machine.registers),
        "account": outcome.account,
        "events": tuple(machine.event_log),
        "memories": {
            name: hashlib.sha256(memory.view(memory.base, memory.size_bytes)).hexdigest()
            for name, memory in machine.memories.items()
        },
    }


def whole_run(bench):
    left = all_of(bench, bench.play(sample_scenario()))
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
    player = bench.begin()
    player.play(steps[:steps_before])
    snapshot = bench.machine.snapshot(player)
    for _ in range(3):
        player.play(steps[steps_before:])
        outcome = player.finish()
        bench.session.flush()  # As the end of a whole run does.
        assert all_of(bench, outcome) | {"edges": plain["edges"]} == plain
        bench.machine.restore(snapshot)


def stop_and_resume(bench, stops):
    """At each of `stops`, counted in instructions."""
    machine, transport = bench.machine, bench.chip.transport

    def wait_for_interrupt(max_cycles, wait=transport.wait_for_interrupt):
        end_cycle = machine.now + max_cycles
        while stops:
            stop = machine.run(end_cycle - machine.now, stops[-1] - machine.instructions, True)
            if stop.reason is not StopReason.INSTRUCTION_LIMIT:
                break
            assert machine.instructions == stops.pop()
        return wait(end_cycle - machine.now)

    transport.wait_for_interrupt = wait_for_interrupt


@pytest.mark.parametrize("seed", range(3))
def test_a_run_stopped_at_a_thousand_random_instructions_agrees(plain, seed):
    bench = new_bench()
    instructions = plain["counts"][0]
    stops = sorted(random.Random(seed).sample(range(1, instructions), 1000), reverse=True)
    stop_and_resume(bench, stops)
    assert whole_run(bench) == plain
    assert not stops
