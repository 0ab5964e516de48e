"""`mark` and `repeat`."""

import pytest

from ringcheck.scenario import MarkStart, Repeat, Run, Scenario, Verdict, save_scenario
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.objects import Free, MakeBuffer, MakeContext, MakeQueue
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck_protocol.commands import Counter, Opcode
from ringcheck_protocol.errors import InputError
from support.npu import load_ring_scenario, npu_bench

MARK = MarkStart()


def test_each_round_makes_its_objects_anew(tmp_path):
    fill = CommandSpec(Opcode.FILL, {"destination": "out", "row_bytes": 4})
    jobs = CommandSpec(Opcode.READ_COUNTER, {"counter": Counter.CONTEXT_DMA_JOBS.value})
    steps = (
        *(MakeContext("app"), MakeQueue("work", "app"), Submit("work", CommandSpec(Opcode.NOP))),
        *(MARK, MakeBuffer("out", "app", 4), Submit("work", fill), Free("out"), Repeat(4)),
        Submit("work", jobs, expect_value=5),
    )
    save_scenario(Scenario("ring", steps), tmp_path / "rounds.toml")
    outcome = npu_bench().play(load_ring_scenario(tmp_path / "rounds.toml"))
    assert outcome.verdict is Verdict.PASSED, outcome.failure
    assert "Round 5 of 5." in outcome.account


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ((Run(1), Repeat(1)), "has no steps to repeat"),
        ((MARK, Repeat(1)), "has no steps to repeat"),
        ((MARK, Run(1), Repeat(1), Repeat(1)), "has no steps to repeat"),
        ((MakeContext("app"), MARK, Free("app"), Repeat(1)), "free step cannot be played twice"),
    ],
)
def test_what_cannot_be_repeated_is_refused(steps, cause):
    with pytest.raises(InputError, match=cause):
        npu_bench().play(Scenario("ring", steps))
