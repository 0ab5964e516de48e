"""examples/rpmsg meets each requirement, and a broken copy of it fails each."""

from dataclasses import replace

import pytest

import rpmsg_bugs
from ringcheck.conformance.runner import ConformanceRun, Grade
from ringcheck.targets.rpmsg.requirements import REQUIREMENTS

BUGS = rpmsg_bugs.BUGS
RESET_LINE = """
[blocks.control]
type = "reset_line"
base = 0x4000_1000
registers.reset = { offset = 0 }
request = "RESET"
"""


def grades(settings, ids):
    return {
        each.requirement.id: each.grade for each in ConformanceRun(settings.load()).results(ids)
    }


def test_the_example_passes_them_all(sound):
    assert grades(sound, list(REQUIREMENTS)) == dict.fromkeys(REQUIREMENTS, Grade.PASSED)


def test_each_has_a_bug():
    assert {bug["requirement"] for bug in BUGS.values()} == REQUIREMENTS.keys()


def test_each_cites_its_source():
    assert all(each.text.endswith(").") for each in REQUIREMENTS.values())


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.campaign] * (n == "wide_difference")) for n in BUGS]
)
def test_a_bug_fails_its_own(name, tmp_path, board):
    id_ = BUGS[name]["requirement"]
    settings = rpmsg_bugs.build(BUGS[name], tmp_path / "copy", board(RESET_LINE))
    wanted = Grade.FAILED if REQUIREMENTS[id_].level.value == "MUST" else Grade.WARNING
    assert grades(settings, [id_]) == {id_: wanted}


def test_one_that_is_always_broken_leaves_the_others_tested(tmp_path, board):
    settings = rpmsg_bugs.build(BUGS["no_return_notification"], tmp_path / "copy")
    ids = ["USED-001", "BUFFER-004", "NOTIFY-002"]
    assert [*map(grades(settings, ids).get, ids)] == [Grade.PASSED, Grade.PASSED, Grade.FAILED]
    waiving = replace(settings, platform=board('host.waive = ["notify-002"]'))
    assert [*map(grades(waiving, ids).get, ids)] == [Grade.PASSED, Grade.PASSED, Grade.SKIPPED]


def test_a_missing_notification_hides_no_hostile_buffer(tmp_path):
    silent = BUGS["no_return_notification"]
    both = BUGS["read_only_reply"] | {"old2": silent["old"], "new2": silent["new"]}
    assert grades(rpmsg_bugs.build(both, tmp_path), ["HOSTILE-006"])["HOSTILE-006"] is Grade.FAILED
