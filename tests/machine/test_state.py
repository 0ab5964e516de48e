"""Saving and restoring Python objects in place."""

import functools
import itertools
import random
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass

import numpy as np
import pytest

from ringcheck.machine.state import Shared, capture


@dataclass(slots=True)
class Slotted:
    count: int = 0

    def bump(self, *others):
        for item in (self, *others):
            item.count += 1


@dataclass(frozen=True)
class Frozen:
    items: list


class Statistics(Shared):
    runs = 0


class Holder:
    shared_attributes = ("cache",)


@pytest.mark.parametrize(
    ("item", "change"),
    [
        ([1, [2]], lambda item: item.pop().append(3)),
        ({"a": {1}, "b": 2}, lambda item: item.pop("a").add(2)),
        (Counter(a=2), lambda item: item.update("ab")),
        (OrderedDict(a=1, b=2), lambda item: item.move_to_end("a")),
        (deque([1, 2], maxlen=2), lambda item: item.append(3)),
        ((bytearray(b"ab"),), lambda item: item[0].extend(b"c")),
        (np.arange(4), lambda item: item.fill(9)),
        (Slotted(), Slotted.bump),
        (Frozen([]), lambda item: item.items.append(1)),
    ],
)
def test_contents_come_back_in_the_same_object(item, change):
    before, saved = repr(item), capture(item)
    for _ in range(2):
        change(item)
        assert repr(item) != before
        saved.restore()
        assert repr(item) == before


def test_generators_of_random_numbers_rewind():
    python, numpy = random.Random(1), np.random.default_rng(1)
    saved = capture(python, numpy)
    drawn = python.random(), numpy.random()
    saved.restore()
    assert (python.random(), numpy.random()) == drawn


def test_objects_are_reached_through_callbacks_and_cycles():
    holder, owner, argument, log = Holder(), Slotted(), Slotted(), []
    holder.itself = holder
    holder.callbacks = [functools.partial(owner.bump, argument), functools.partial(log.append, 1)]
    saved = capture(holder)
    for callback in holder.callbacks:
        callback()
    holder.late = 1
    saved.restore()
    assert (owner.count, argument.count, log, hasattr(holder, "late")) == (0, 0, [], False)


def test_shared_objects_are_left_alone():
    holder = Holder()
    holder.cache, holder.statistics = {}, Statistics()
    saved = capture(holder)
    holder.cache[1] = holder.statistics.runs = 1
    saved.restore()
    assert (holder.cache, holder.statistics.runs) == ({1: 1}, 1)


def test_an_iterator_is_refused_rather_than_left_to_drift():
    with pytest.raises(TypeError, match="cannot rewind count"):
        capture([itertools.count()])


class Meter:
    limit = 0

    def __init__(self):
        self.count, self.notes = 0, []

    @functools.cached_property
    def double(self):
        return 2 * self.count


@pytest.mark.parametrize("given", [{}, {"limit": 0}, {"limit": 3}, {"unheard_of": 0}])
@pytest.mark.parametrize(
    "change",
    [
        lambda meter: setattr(meter, "count", 1),
        lambda meter: setattr(meter, "limit", 9),
        lambda meter: setattr(meter, "unheard_of", 9),
        lambda meter: delattr(meter, "count"),
        lambda meter: meter.notes.append(meter.double),
    ],
)
def test_attributes_come_back_however_they_were_set(given, change):
    meter = Meter()
    for name, value in given.items():
        setattr(meter, name, value)
    saved = capture(meter, Meter())
    for _ in range(2):
        change(meter)
        saved.restore()
        assert vars(meter) == {"count": 0, "notes": [], **given}


def test_objects_that_share_one_dictionary_still_do_after_a_capture():
    class Part:
        pass

    first, second = Part(), Part()
    second.__dict__ = first.__dict__
    first.level = 1
    saved = capture(first, second)
    first.level = 2
    assert second.level == 2
    saved.restore()
    assert (first.level, second.level) == (1, 1)


def test_an_earlier_capture_outlives_a_later_one():
    class Part:
        level = 0

    part, saved = Part(), []
    for level in (1, 2):
        part.level = level
        saved.append(capture(part))
    saved[0].restore()
    assert part.level == 1
