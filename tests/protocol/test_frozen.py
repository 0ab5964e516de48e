"""`frozen` gives what `dataclass(frozen=True)` gives."""

import copy
import dataclasses
import inspect
import pickle
from dataclasses import FrozenInstanceError, dataclass, field
from typing import ClassVar

import pytest

from ringcheck_protocol.frozen import frozen


def family(decorate, decorate_child):
    @decorate
    class Base:
        kind: ClassVar[str] = "base"
        first: int
        secret: bytes = field(default=b"key", repr=False)
        note: str = field(default="", compare=False)
        named: int = field(default=7, kw_only=True)

        def __post_init__(self):
            if self.first < 0:
                raise ValueError("negative")

    @decorate_child
    class Child(Base):
        items: list = field(default_factory=list, hash=False)
        secret: bytes = b"plain"

    return Base, Child


def behaviour(base, child):
    one, other = child(1, items=[2]), child(1, b"plain", "another note", [2], named=7)
    match one:
        case child(first, secret, _, items):
            matched = first, secret, items
    with pytest.raises(ValueError, match="negative"):
        dataclasses.replace(one, first=-1)
    for change in (lambda: setattr(one, "first", 2), lambda: delattr(one, "items")):
        with pytest.raises(FrozenInstanceError):
            change()
    parameters = inspect.signature(child).parameters.values()
    return (
        (repr(base(1)), repr(one), hash(base(1)), hash(one), matched),
        (one == other, one == child(2, items=[2]), one == child(1), base(1) == child(1, b"key")),
        (child(1).items is child(1).items, copy.deepcopy(one) == one, dataclasses.asdict(one)),
        (base.secret, child.secret, child.kind, hasattr(child, "items")),
        [(each.name, each.kind, each.default is each.empty) for each in parameters],
    )


STANDARD = dataclass(frozen=True)


@pytest.mark.parametrize("decorate_child", [frozen, STANDARD])
def test_it_behaves_as_a_dataclass_and_so_does_a_users_subclass(decorate_child):
    assert behaviour(*family(frozen, decorate_child)) == behaviour(*family(STANDARD, STANDARD))


@frozen(eq=False, kw_only=True)
class Point:
    x: int


def test_options_and_pickling():
    assert Point(x=1) != Point(x=1)
    assert pickle.loads(pickle.dumps(Point(x=3))).x == 3
    with pytest.raises(TypeError):
        Point(1)


def test_a_plain_subclass_may_have_attributes_of_its_own():
    class Counted(Point):
        pass

    point = Counted(x=1)
    point.count = 2
    assert vars(point) == {"x": 1, "count": 2}
    with pytest.raises(FrozenInstanceError):
        point.x = 2
