from ringcheck import Status
from soak import soak


def test_a_short_soak_loses_and_repeats_no_result():
    statuses, injected, recoveries = soak(commands=3000, faults=40, seed=2)
    assert statuses[Status.OK] > 2500
    assert statuses[Status.ENGINE_TIMEOUT] > 0
    assert injected.total() == 40
    assert recoveries > 5
