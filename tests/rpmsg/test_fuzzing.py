"""Campaigns on examples/rpmsg, and the guide in docs/rpmsg.md."""

import math
from dataclasses import replace

import pytest

import rpmsg_bugs
from ringcheck.fuzz.triage import Triage
from ringcheck.fuzz.worker import Order, Worker
from ringcheck.scenario import Scenario
from ringcheck.targets.rpmsg.steps import AwaitRemote, CorruptNext, SendPayload
from support.command_line import ringcheck
from support.manual import ROOT, fenced_blocks, play

BUGS = rpmsg_bugs.BUGS
SLOW = ("early_suppression_check", "wide_difference", "unchecked_head")


def failed_case(settings, cases):
    worker, done = Worker(settings.load(), 1), 0
    while done < cases:
        report = worker.work(Order(1, (), cases - done, math.inf))
        assert report.breakdown is None
        if report.failed:
            return report.failed[0]
        done += report.cases
    return None


def test_the_example_is_clean(sound):
    assert failed_case(sound, 140) is None


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.campaign] * (name in SLOW))
        for name in BUGS
        if BUGS[name].get("timed")
    ],
)
def test_a_known_kind_passes_the_sample_and_is_found_with_the_right_verdict(name, tmp_path):
    settings = rpmsg_bugs.build(BUGS[name], tmp_path / "copy")
    setup = settings.load()
    assert setup.play(settings.load_scenario(rpmsg_bugs.EXAMPLE / "sample.toml")).failure is None
    failed = failed_case(settings, 3000)
    finding = Triage(setup, 1, tmp_path / "out", bool).add(failed.failure, failed.steps, 0, 0)[0]
    is_hostile = BUGS[name]["requirement"].startswith("HOSTILE")
    assert any(step.is_hostile for step in finding.scenario.steps) == is_hostile
    assert ("only a hostile host" in finding.failure.observed) == is_hostile
    assert ("a conforming host" in finding.failure.observed) != is_hostile


def test_a_corruption_that_was_not_the_cause_is_not_blamed(tmp_path):
    setup = rpmsg_bugs.build(BUGS["kept_after_error"], tmp_path / "copy").load()
    steps = (CorruptNext("payload_length"), SendPayload("echo"), SendPayload(9), AwaitRemote())
    failure = setup.play(Scenario("rpmsg", steps)).failure
    assert failure.requirement == "HOSTILE-008"
    (finding,) = Triage(setup, 1, tmp_path / "out", bool).add(failure, steps, 0, 0)
    assert finding.failure.requirement == "BUFFER-001"


def test_a_trusted_host_corrupts_nothing(tmp_path, board):
    settings = rpmsg_bugs.build(BUGS["unchecked_length"], tmp_path / "copy")
    trusting = replace(settings, platform=board("host.trusted = true"))
    scenario = Scenario("rpmsg", (CorruptNext("payload_length", 400), SendPayload("echo")))
    assert settings.load().play(scenario).failure.requirement == "HOSTILE-008"
    result = trusting.load().play(scenario)
    assert result.failure is None
    assert "HOSTILE-011: the platform file waives them" in result.unchecked[0]


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.campaign
def test_comparisons_lead_to_a_service_s_constants(is_typed, tmp_path):
    old = "    uint32_t vectors = "
    new = "    if (operation == RELU && count == 0x1234) {\n__builtin_trap();\n}\n" + old
    settings = rpmsg_bugs.build({"old": old, "new": new}, tmp_path)
    failure = failed_case(
        settings if is_typed else replace(settings, platform="rpmsg"), 2000
    ).failure
    assert "breakpoint" in failure.observed or "illegal" in failure.observed


def test_the_guide(tmp_path):
    blocks = fenced_blocks("rpmsg.md")
    for text in (text for tag, text in blocks if tag == "toml"):
        (tmp_path / text.split()[1]).write_text(text)
    shown = play("".join(text for tag, text in blocks if tag == "sh").splitlines(), tmp_path)
    assert "59 requirements: 59 passed" in shown
    assert "only a hostile host causes this, with a bad payload_length on tx" in shown


def test_the_reference_s_subclass_checks_replies(sound, tmp_path):
    (source,) = (text for _, text in fenced_blocks("rpmsg-reference.md") if "(Rpmsg)" in text)
    bug = {"old": "reply->outcome = BAD_LENGTH;", "new": "reply->outcome = DONE;"}
    broken = rpmsg_bugs.build(bug, tmp_path)
    (tmp_path / "own_remote.py").write_text(source)
    own = ("--platform", sound.platform, "--target", f"{tmp_path}/own_remote.py:Accelerator")
    assert ringcheck("conform", sound.image, *own, "--only=MESSAGE").status == 0
    ran = ringcheck("conform", broken.image, *own, "--only=MESSAGE", "--no-bundle")
    assert (ran.status, "FAILED SHORT" in ran.out) == (1, True)


def test_the_target_is_small():
    files = (ROOT / "emu/ringcheck/targets/rpmsg").glob("*.py")
    assert sum(each.read_text().count("\n") for each in files if each.name != "cases.py") <= 1500
