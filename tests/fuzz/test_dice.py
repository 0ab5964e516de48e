from random import Random

import pytest

from ringcheck.fuzz.dice import Dice


def draws(random):
    return [
        (random.choice(range(count)), random.randint(-3, count - 4), random.random())
        for count in (*range(1, 70), 1 << 32, (1 << 40) + 1)
    ]


def test_dice_draw_what_the_standard_generator_draws():
    assert draws(Dice(7)) == draws(Random(7))


def test_an_empty_range_is_an_error_and_not_a_hang():
    with pytest.raises(IndexError):
        Dice(1).choice(())
    with pytest.raises(ValueError, match="from 2 to 1"):
        Dice(1).randint(2, 1)
