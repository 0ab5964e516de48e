"""What the fuzzer tries, how it learns, and what it makes of a failure. Cases bound every run."""

import dataclasses
from random import Random

import numpy as np
import pytest

from ringcheck.fuzz.coverage import Coverage, Novelty
from ringcheck.fuzz.replaying import play_finding
from ringcheck.fuzz.timing import delay_of, with_delay_at
from ringcheck.fuzz.triage import Triage
from ringcheck.fuzz.worker import Worker
from ringcheck.machine.image import parse_image
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import Verdict
from ringcheck.target.bench import Bench
from ringcheck.targets.npu.fuzzing.builders import NOP, WAIT, Builders, submit
from ringcheck.targets.npu.fuzzing.fixture import Fixture
from ringcheck.targets.npu.fuzzing.strategies import STRATEGIES
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck_protocol.commands import Opcode
from support.campaigns import first_failure
from support.firmware import built_image
from support.minimal_firmware import minimal_elf
from support.npu import load_ring_scenario, npu_bench, npu_setup
from support.planted_bugs import planted_elf

NPU = load_platform("npu")
REFERENCE = npu_setup()
QUICK_BUGS = (
    "stride_times_rows_wraps",
    "start_without_fence",
    "no_free_completion_slot",
    "job_outlives_queue_reset",
    "share_not_cleared",
)


def planted(name):
    return npu_setup(parse_image(planted_elf(name), name), NPU)


def finding_of(target, folder, failure, steps):
    return Triage(target, 1, folder, lambda: False).add(failure, steps, 0, 0)[0]


WEIGHT_BUGS = ("unchecked_decoded_length", "key_survives_reset", "key_passes_to_next_context")


@pytest.mark.parametrize(
    "name", [*QUICK_BUGS, *(pytest.param(each, marks=pytest.mark.campaign) for each in WEIGHT_BUGS)]
)
def test_a_planted_bug_gives_a_short_finding_that_the_reference_does_not_fail(name, tmp_path):
    target = planted(name)
    finding = finding_of(target, tmp_path, *first_failure(target, 1500))
    scenario = load_ring_scenario(finding.path)
    assert len(scenario.steps) <= 10
    assert Bench(target).play(scenario).failure == finding.failure
    assert npu_bench().play(scenario).failure is None


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    """A doorbell at each cycle after another, until one is lost."""
    target = planted("lost_interrupt")
    worker = Worker(target, 1)
    for cycles in range(1, 300):
        steps = with_delay_at([submit("a_main", NOP), WAIT, submit("b_main", NOP), WAIT], 1, cycles)
        if failure := worker.runner.run(steps).failure:
            folder = tmp_path_factory.mktemp("race")
            return target, load_ring_scenario(
                finding_of(target, folder, failure, worker.whole(steps)).path
            )
    pytest.fail("no delay lost the doorbell")


@pytest.mark.campaign
def test_a_race_passes_on_another_image_only_once_other_timings_were_tried(race):
    _, scenario = race
    assert scenario.fragile
    bench = npu_bench()
    assert bench.play(scenario).verdict is Verdict.INCONCLUSIVE
    assert play_finding(REFERENCE, scenario).verdict is Verdict.PASSED


def test_a_race_that_has_moved_is_found_again(race):
    target, scenario = race
    index, cycles = next((i, c) for i, c in enumerate(map(delay_of, scenario.steps)) if c)
    moved = dataclasses.replace(scenario, steps=with_delay_at(scenario.steps, index, cycles + 40))
    assert play_finding(target, moved).verdict is Verdict.PASSED
    rebuilt = dataclasses.replace(moved, origin=REFERENCE.origin)
    assert play_finding(target, rebuilt).verdict is Verdict.FAILED


def test_a_value_that_chance_would_never_give_is_learned_from_a_branch():
    check = "TRY(transfer_check_span(&shape, &destination));"
    refusal = "if (fill->pattern == 0x5a17c0de) return RC_STATUS_OVERLAP;"
    edit = ("paged/fill.c", check, check + refusal)
    fill = CommandSpec(Opcode.FILL, {"destination": "a_data", "row_bytes": 4, "pattern": 987654321})
    target = npu_setup(built_image(edit), NPU)
    _, steps = first_failure(target, 120, [submit("a_main", fill)])
    assert f"'pattern': {0x5A17C0DE}" in repr(steps)


def test_an_edge_is_new_once_and_then_once_for_each_bucket():
    edges = np.zeros(64, np.uint8)
    coverage, novelties = Coverage(edges), []
    for count in (4, 7, 8, 1, 255, 128):
        edges[9] = count
        novelties.append(coverage.absorb(set()).name)
    assert novelties == ["REACH", "NONE", "COUNT", "COUNT", "COUNT", "NONE"]
    assert (coverage.absorb({"state"}), coverage.edge_count) == (Novelty.REACH, 1)


@pytest.mark.parametrize("firmware", ["reference", "minimal"])
def test_no_move_fails_on_right_firmware(firmware):
    is_minimal = firmware == "minimal"
    target = npu_setup(parse_image(minimal_elf(), firmware), NPU) if is_minimal else REFERENCE
    worker, random = Worker(target, 1), Random(1)
    build = Builders(Fixture(worker.runner.bench.session), NPU)
    for move in STRATEGIES:
        for owner in build.fixture.owners if move.feature in build.fixture.features else ():
            steps = move.make(build, owner, random)
            assert worker.runner.playable(steps) == steps, move.make.__name__
            assert worker.runner.run([*steps, *worker.ending]).failure is None, move.make.__name__


def no_limit_on_multiplies(operation):
    check = "tensors->multiplies > RC_MAX_MULTIPLIES"
    others = f"job->operation != RC_COMPUTE_OPERATION_{operation}"
    return "paged/command/compute.c", check, f"({check} && {others})"


@pytest.mark.campaign
@pytest.mark.parametrize(
    "edit",
    [
        ("paged/command/dispatch.c", "queue->work.records == RC_MAX_RECORDS", "0"),
        *map(no_limit_on_multiplies, ("CONVOLVE", "MATRIX", "SOFTMAX")),
    ],
)
def test_a_removed_limit_is_found(edit):
    failure, _ = first_failure(npu_setup(built_image(edit), NPU), 3000)
    assert "LIMIT_EXCEEDED" in failure.expected or "BAD_ARGUMENT" in failure.expected
