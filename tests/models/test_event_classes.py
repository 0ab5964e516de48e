"""An event class behaves as any frozen dataclass, though its initialiser may be replaced."""

from dataclasses import FrozenInstanceError, astuple, dataclass, field, replace

import pytest

from ringcheck_models.block import Event


def test_a_plain_event_has_defaults_and_is_frozen():
    @dataclass(frozen=True, slots=True)
    class Plain(Event):
        first: int
        second: int = 5

    event = Plain(1, "block", first=3)
    assert astuple(event) == (1, "block", 3, 5)
    assert replace(event, second=6) == Plain(1, "block", 3, 6)
    with pytest.raises(FrozenInstanceError):
        event.first = 4


def test_an_initialiser_that_does_more_than_store_still_does():
    @dataclass(frozen=True, slots=True)
    class Checked(Event):
        def __post_init__(self):
            raise ValueError("checked")

    @dataclass(frozen=True, slots=True)
    class Made(Event):
        items: tuple = field(default_factory=tuple)

    @dataclass(frozen=True, slots=True, kw_only=True)
    class Named(Event):
        number: int = 2

    with pytest.raises(ValueError, match="checked"):
        Checked(1, "block")
    assert Made(1, "block").items == ()
    assert Named(1, "block").number == 2
