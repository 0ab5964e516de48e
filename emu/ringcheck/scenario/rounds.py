"""A host's main loop, in a form that a debugger can send back to an earlier round."""

from collections.abc import Callable
from contextvars import ContextVar
from itertools import count

Round = Callable[[int], bool]


def _play_in_order(state: object, play: Round) -> None:
    all(map(play, count()))


round_loop: ContextVar[Callable[[object, Round], None]] = ContextVar(
    "round_loop", default=_play_in_order
)


def play_rounds(state: object, play: Round) -> None:
    """Play rounds 0, 1 and so on until one returns False.

    Between two, a snapshot of the machine and `state` must hold all that the host knows.
    """
    round_loop.get()(state, play)
