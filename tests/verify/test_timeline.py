"""The values that a token may hold always include the true one, and stay few."""

import random
import sys

import pytest

from ringcheck.targets.npu.reference.tokens import (
    MAX_CANDIDATES,
    TokenHistory,
    after_signal,
    has_reached,
)


def size_bytes(item):
    if isinstance(item, dict):
        return sys.getsizeof(item) + sum(map(size_bytes, item.values()))
    return sys.getsizeof(item)


@pytest.mark.parametrize("points", [range(8), range(0, 2**32, 2**29 + 1)])
def test_the_true_value_is_never_ruled_out(points):
    for seed in range(300):
        chance = random.Random(seed)
        timeline, value, offered, applied = TokenHistory(0), 0, {}, set()
        for _ in range(30):
            signaller = chance.randrange(3)
            if signaller not in offered:
                offered[signaller] = chance.choice(points)
                timeline.offer(signaller, offered[signaller])
            elif signaller not in applied:
                applied.add(signaller)
                value = after_signal(value, offered[signaller])
            else:
                applied.remove(signaller)
                timeline.settle(signaller, [offered.pop(signaller)], [], 0)
            assert value in timeline.possible(), seed
            point = chance.choice(points)
            assert has_reached(value, point) or not timeline.has_reached(point), seed


def test_signals_that_always_overlap_leave_nothing_behind():
    timeline = TokenHistory(0)
    timeline.offer("blocked", 1)
    for value in range(2, 3000):
        timeline.offer(value, value)
        timeline.settle(value, [value], [], 0)
    assert timeline.possible() == {1, 2999}
    assert size_bytes(vars(timeline)) < 4000


def test_too_many_doubts_make_the_value_unknown_until_it_is_read():
    timeline = TokenHistory(0)
    for value in range(1, 4 * MAX_CANDIDATES):
        timeline.settle(None, [], [value], 0)
    assert len(timeline.possible()) <= MAX_CANDIDATES
    assert timeline.may_have_reached(value)
    assert not timeline.has_reached(1)
    timeline.begin_reading()
    assert 700 in timeline.end_reading(700)
    assert timeline.has_reached(700)
    assert not timeline.may_have_reached(701)
