"""Every move of the generator. A weight is a move's share of the draws, so dear ones are light."""

from ringcheck.fuzz.ring.moves import lifetimes, pressure, races, recovery, soc, work

MOVES = (*work.MOVES, *races.MOVES, *pressure.MOVES, *lifetimes.MOVES, *recovery.MOVES, *soc.MOVES)
