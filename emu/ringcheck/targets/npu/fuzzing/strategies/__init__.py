"""Every strategy of the generator. A weight is its share of the draws, so slow ones are light."""

from ringcheck.targets.npu.fuzzing.strategies import (
    interference,
    lifetimes,
    pressure,
    races,
    recovery,
    soc,
    streams,
    waits,
    work,
)

STRATEGIES = (
    *work.STRATEGIES,
    *waits.STRATEGIES,
    *races.STRATEGIES,
    *interference.STRATEGIES,
    *pressure.STRATEGIES,
    *lifetimes.STRATEGIES,
    *recovery.STRATEGIES,
    *soc.STRATEGIES,
    *streams.STRATEGIES,
)
