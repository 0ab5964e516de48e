"""Reading and solving comparisons, and choosing by rarity and by yield."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from ringcheck.fuzz.comparison_log import ComparisonLog
from ringcheck.fuzz.comparisons import Comparisons, meeting_values
from ringcheck.fuzz.coverage import Coverage
from ringcheck.fuzz.scheduling import AdaptiveChoice
from ringcheck.fuzz.worker import Worker
from ringcheck.targets.npu.fuzzing.builders import submit
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck_protocol.commands import Opcode
from support.firmware import built_image
from support.npu import npu_setup
from support.programs import boot

WORD = 0xFFFF_FFFF


def test_comparisons_without_a_branch_give_the_values_from_before_them():
    machine = boot("""
        li a0, 11; li a1, 12; sltu a0, a0, a1
        li a0, 21; li a1, 22; slt a1, a0, a1
        li a0, 31; li a1, 32; xor a0, a0, a1; seqz a0, a0
        li a0, 41; li a1, 42; sub a0, a0, a1; snez a0, a0
        li a0, 51; addi a0, a0, -52; seqz a0, a0
        li a0, 61; slti a0, a0, -62
        li a0, 71; li a1, 72; xor a2, a0, a1
        1: j 1b
    """)
    log = ComparisonLog(machine.debug)
    log.start()
    machine.run(1000)
    pairs = [pair for each in log.end().values() for pair in each]
    assert pairs[-6:] == [(11, 12), (21, 22), (31, 32), (41, 42), (51, 52), (61, -62 & WORD)]


@pytest.mark.parametrize(
    ("side", "wanted", "change"),
    [
        (lambda x: 12 * x + 7, 12 * 5000 + 7, 1),
        (lambda x: 90_000 - x, 17, 4),
        (lambda x: x >> 12, 0xBEEF1, 1 << 16),
        (lambda x: x & 0xFF00, 0x4200, 1 << 8),
        (lambda x: x ^ 0x5A5A_5A5A, 0xC0DE, 1),
        (lambda x: x * 0x9E37_79B1 & WORD, 0x1234_5678, 1),
    ],
)
def test_one_change_shows_where_two_sides_meet(side, wanted, change):
    before, after = ((side(x) & WORD, wanted) for x in (0x1_2345, 0x1_2345 + change))
    assert wanted in [
        side(x & WORD) & WORD for x in meeting_values(0x1_2345, change, before, after)
    ]


def test_a_computed_value_is_solved_in_firmware_that_has_no_branch_on_it():
    wrong = "= fill->pattern + (fill->pattern * 3 + fill->row_bytes == 0x12345679);"
    worker = Worker(npu_setup(built_image(("paged/fill.c", "= fill->pattern;", wrong))), 1)
    bench = worker.runner.bench
    comparisons = Comparisons(bench.machine.debug, bench.target.case_generator(), Random(1))
    fill = CommandSpec(Opcode.FILL, {"destination": "a_data", "row_bytes": 4, "pattern": 987654321})
    comparisons.add([submit("a_main", fill)], is_urgent=False)
    failure = None
    while comparisons.has_work and failure is None:
        failure = worker.runner.run([*comparisons.start_case(), *worker.ending]).failure
        comparisons.end_case()
    assert failure is not None
    assert failure.signature.fields == ("DMA pattern",)


def test_a_choice_is_drawn_more_while_it_finds_things_and_is_never_starved():
    choice, random = AdaptiveChoice({"early": 1, "late": 1}), Random(1)
    for finder, other in (("early", "late"), ("late", "early")):
        for _ in range(3000):
            choice.credit(choice.draw(random) == finder, 100)
        draws = Counter(choice.draw(random) for _ in range(1000))
        assert draws[finder] > 2 * draws[other] > 200


def test_a_case_is_rare_while_few_others_have_reached_its_edges():
    edges = np.zeros(64, np.uint8)
    coverage = Coverage(edges)
    edges[3] = 1
    for _ in range(50):
        coverage.absorb(set())
    common, usual_rarity = coverage.new, coverage.rarity
    edges[40] = 1
    coverage.absorb(set())
    assert usual_rarity < 0.01 < 1 <= coverage.rarity
    assert (coverage.fewest_cases(common), coverage.fewest_cases(coverage.new)) == (51, 1)


def test_a_cheap_choice_does_not_pay_for_the_dear_ones_in_its_cases():
    choice, random, costs = AdaptiveChoice({1: 1, 50: 1}), Random(1), Counter()
    for _ in range(1000):
        choice.credit(1, sum(choice.draw(random) for _ in range(4)))
    costs.update(choice.draw(random) for _ in range(1000))
    assert costs[1] > 4 * costs[50]
