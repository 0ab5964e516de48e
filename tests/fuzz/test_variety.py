"""Long histories, other set-ups and other chips."""

import math
from random import Random

import pytest

from ringcheck.fuzz import corpus, repetition, worker
from ringcheck.fuzz.triage import Triage
from ringcheck.fuzz.worker import Order, Worker
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import Repeat
from ringcheck.targets.npu.fuzzing import generator
from ringcheck.targets.npu.fuzzing.builders import WAIT, Builders, Strategy
from ringcheck.targets.npu.fuzzing.fixture import Fixture
from ringcheck.targets.npu.fuzzing.strategies.lifetimes import queue_reset
from ringcheck.targets.npu.fuzzing.strategies.pressure import bad_doorbell
from ringcheck.targets.npu.fuzzing.strategies.soc import non_coherent
from ringcheck.targets.npu.fuzzing.strategies.work import command, several_mistakes
from ringcheck.targets.npu.steps.objects import MakeBuffer
from ringcheck_protocol.errors import InputError
from support.campaigns import broken_image, fuzz, repeat, stored
from support.command_line import ringcheck
from support.firmware import built_image, platform_file
from support.npu import npu_setup

USUAL_TENSOR = ("paged/boot.c", "RC_INFO->tensor_bytes", "0x40000")


@pytest.fixture
def no_warm_up(monkeypatch):
    monkeypatch.setattr(corpus, "WARM_UP_CASES", 0)
    monkeypatch.setattr(repetition, "LONG_ROUNDS", 32)
    monkeypatch.setattr(worker, "_FIRST_VARIED_CASE", 1)


def test_a_leak_is_found_and_cut_to_the_rounds_that_it_needs(tmp_path, monkeypatch, no_warm_up):
    old = "    request_drop_queue(queue);\n    open"
    leak = "static int used; if (++used == 30) return RC_STATUS_NO_RESOURCES;"
    target = npu_setup(built_image(("paged/mailbox/queue.c", old, leak + old)))
    few = (Strategy(command, 1, repeats=0), Strategy(queue_reset, 0))
    monkeypatch.setattr(generator, "STRATEGIES", few)
    (failed,) = Worker(target, 1).work(Order(1, (), 200, math.inf)).failed
    finding, *_ = Triage(target, 1, tmp_path, lambda: False).add(failed.failure, failed.steps, 0, 0)
    assert len(finding.scenario.steps) == 5
    assert finding.scenario.steps[-1] == Repeat(29)


def test_unusual_set_ups_reach_both_extremes_and_pass():
    runner, random, sizes = Worker(npu_setup(), 1).runner, Random(1), set()
    for _ in range(8):
        runner.rewind()
        runner.advance(())
        varied = runner.bench.target.case_generator().varied(random)
        assert runner.advance(varied.setup) is None
        assert runner.run(varied.ending).failure is None
        sizes |= {step.size_bytes for step in varied.setup if isinstance(step, MakeBuffer)}
    assert min(sizes) == 1
    assert max(sizes) > 1 << 20


def test_every_kind_of_case_repeats_however_the_orders_are_cut(no_warm_up):
    def cases(*counts):
        seen, one = [], Worker(npu_setup(), 1)
        for count in counts:
            assert not one.work(Order(1, (), count, math.inf), before_case=seen.append).failed
        return seen

    assert cases(10) == cases(4, 1, 5)


@pytest.mark.parametrize("is_own", [False, True])
def test_a_finding_from_a_variant_replays_alone_and_stays_open(
    tmp_path, monkeypatch, no_warm_up, is_own
):
    monkeypatch.chdir(tmp_path)
    arguments = [broken_image(tmp_path, USUAL_TENSOR), "--max-findings=1"]
    if is_own:
        platform_file(tmp_path, '[memories.tensor]\nsize = "64K"').rename("less.toml")
        arguments += ["--platform", platform_file(tmp_path, 'variants = ["less.toml"]')]
    (finding,) = fuzz(*arguments, cases=10).json["findings"]
    assert finding["requirement"] == "BOOT-003"
    assert "--platform" not in finding["repeat"]
    assert repeat(finding).status == 1
    resumed = fuzz(*arguments, cases=10).json
    assert (resumed["fixed"], resumed["cases"], len(stored("fuzz-out", "findings"))) == ([], 0, 1)


def test_conform_boots_on_the_variants(tmp_path):
    image = broken_image(tmp_path, USUAL_TENSOR)
    options = ("--only=BOOT-003", "--no-bundle", "--json")
    (result,) = ringcheck("conform", image, *options).json["results"]
    assert result["result"] == "failed"
    assert result["failure"]["observed"].endswith("on platform npu-small")
    assert "--platform npu-small" in result["failure"]["repeat"]
    assert (
        ringcheck("conform", image, *options, "--platform", platform_file(tmp_path, "")).status == 0
    )


def test_a_variant_that_is_missing_is_refused(tmp_path):
    with pytest.raises(InputError, match=r'variants: "gone.toml" is neither'):
        load_platform(platform_file(tmp_path, 'variants = ["gone.toml"]'))


@pytest.mark.parametrize(
    ("strategy", "edit"),
    [
        (
            several_mistakes,
            (
                "paged/command/dispatch.c",
                "    if (header->length_bytes != sizeof",
                "    if (header->flags && !is_record) return RC_STATUS_RESERVED_BITS;\n"
                "    if (header->length_bytes != sizeof",
            ),
        ),
        (
            non_coherent,
            ("resident/engine.c", "(!device.is_coherent", "(queue->work.records < 2"),
        ),
        (
            bad_doorbell,
            ("resident/fault.c", "cause != RC_FAULT_CAUSE_BAD_DOORBELL", "cause"),
        ),
        (
            bad_doorbell,
            ("resident/trace.c", "queue->work.is_started ?", "queue->retired + 1 ?"),
        ),
    ],
)
def test_a_strategy_and_the_monitors_find_a_bug_of_its_kind(strategy, edit):
    runner, random = Worker(npu_setup(built_image(edit)), 1).runner, Random(1)
    build = Builders(Fixture(runner.bench.session), runner.bench.setup.platform)
    cases = ([WAIT, *strategy(build, build.fixture.owners[0], random), WAIT] for _ in range(200))
    assert any(runner.run(steps).failure for steps in cases)
