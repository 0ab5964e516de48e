"""Resuming, the corpus, the baseline, the history and the reports."""

import json
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ringcheck.fuzz import history
from ringcheck.fuzz.folder import CampaignFolder
from ringcheck.fuzz.history import HistoryWriter, Sample, load_histories, load_history
from ringcheck.fuzz.worker import Worker
from ringcheck.scenario import Say
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck_firmware.reference import IMAGE_PATH, SOURCE_FOLDER
from support.campaigns import (
    FINDING,
    FIXTURES,
    broken_image,
    fuzz,
    repeat,
    seed_with_failing_case,
    stored,
)
from support.command_line import assert_refused, ringcheck
from support.npu import load_ring_scenario, npu_setup


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return folder, fuzz("--out", folder, cases=20).json


@pytest.fixture
def earlier(first_run):
    """The report of a campaign on the reference image, whose folder is in the default place."""
    shutil.copytree(first_run[0], "fuzz-out")
    return first_run[1]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_resumed_campaign_starts_with_all_that_was_reached_and_makes_new_cases(earlier):
    before = stored("fuzz-out", "corpus")
    report = fuzz(cases=10).json
    assert report["resumed"] == len(before) == earlier["corpus"]
    assert report["edges"] >= earlier["edges"]
    assert report["states"] >= earlier["states"]
    assert stored("fuzz-out", "corpus").items() > before.items()

    first, second = load_histories("fuzz-out", pytest.fail)
    for run, summary in ((first, earlier), (second, report)):
        last = run.samples[-1]
        assert (last.cases, last.edges) == (summary["cases"], summary["edges"])
        assert [each.edges for each in run.samples] == sorted(each.edges for each in run.samples)


def test_a_corpus_serves_another_build_and_its_damaged_files_are_skipped(earlier):
    image = broken_image(".")
    cut, noise, *_ = sorted(Path("fuzz-out/corpus").glob("*.toml"))
    cut.write_text(cut.read_text().rpartition('"')[0])
    noise.write_bytes(bytes(range(256)))
    shutil.copy(FIXTURES / "corpus-v1.toml", "fuzz-out/corpus")
    ran = fuzz(image, cases=1)
    assert ran.json["resumed"] == earlier["corpus"] - 1
    assert ran.json["edges"] > 0.8 * earlier["edges"]
    assert [line.split(": ")[1] for line in ran.err.splitlines()] == [
        f"skipped {path}" for path in (cut, noise)
    ]
    assert noise.read_bytes() == bytes(range(256))


def test_an_earlier_finding_fails_the_run_until_it_is_fixed():
    image = broken_image(".")
    Path("fuzz-out/findings").mkdir(parents=True)
    path = shutil.copy(FINDING, "fuzz-out/findings")
    ran = fuzz(image, cases=1)
    finding = ran.json["findings"][0]
    assert (ran.status, finding["scenario"], repeat(finding).status) == (1, path, 1)
    ran = fuzz(cases=1)
    assert (ran.status, ran.json["fixed"], Path(path).exists()) == (0, [path], True)


def test_a_baseline_excuses_its_findings_in_every_report():
    image = broken_image(".")
    shutil.copytree(SOURCE_FOLDER, ".", dirs_exist_ok=True)
    seed_with_failing_case("first")
    seed_with_failing_case()
    reports = ("--junit", "j.xml", "--sarif", "s.sarif")
    for options, status, key, tag, level in (
        (("--out", "first"), 1, "findings", "failure", "error"),
        (("--baseline", "first"), 0, "known", "skipped", "note"),
    ):
        ran = fuzz(image, *options, *reports, cases=4)
        count = len(ran.json[key])
        assert (ran.status, count > 0) == (status, True)
        assert len(list(ElementTree.parse("j.xml").iter(tag))) == count

        log = json.loads(Path("s.sarif").read_text())
        (run,) = log["runs"]
        assert (log["version"], len(run["results"])) == ("2.1.0", count)
        for result in run["results"]:
            assert result["level"] == level
            assert result["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]
            place = result["locations"][0]["physicalLocation"]
            lines = Path(place["artifactLocation"]["uri"]).read_text().splitlines()
            assert lines[place["region"]["startLine"] - 1].strip()
    assert not stored("fuzz-out", "findings")


def test_a_baseline_does_not_excuse_what_it_no_longer_shows():
    Path("known.toml").write_text(FINDING.read_text().replace("source_offset = 769", "rows = 1"))
    seed_with_failing_case()
    ran = fuzz(broken_image("."), "--baseline", "known.toml", cases=1)
    assert (ran.status, ran.json["known"], ran.json["fixed"]) == (1, [], ["known.toml"])


@pytest.mark.parametrize("name", ["all-in-flight.toml", "scenario-v1.toml"])
def test_a_seed_keeps_its_traffic_and_loses_its_expectations(name):
    worker = Worker(npu_setup(), 0)
    steps = load_ring_scenario(FIXTURES / name).steps
    seed = worker.middle(steps)
    sent = [[each.command for each in part if type(each) is Submit] for part in (steps, seed)]
    assert sent[0] == sent[1]
    assert worker.middle(worker.whole(seed)) == seed
    # As a mutation may: without the writes and faults that the expectations rest on.
    changed = worker.runner.playable(each for each in seed if each.action not in ("write", "fault"))
    for case in (seed, changed, [each for each in seed if type(each) is not Submit]):
        assert worker.runner.run([*worker.runner.playable(case), *worker.ending]).failure is None


def test_merging_adds_each_case_once_and_minimizing_keeps_the_coverage(earlier):
    count = earlier["corpus"]
    Path("renamed").mkdir()
    for name, data in stored("fuzz-out", "corpus").items():
        if b".bin" not in data:
            Path("renamed", f"old-{name}").write_bytes(data)
    Path("renamed/damaged.toml").write_text("[")
    ran = ringcheck("corpus", "merge", "all", "fuzz-out", "renamed", "--json")
    assert (ran.json["added"], ran.json["corpus"]) == (count, count)
    assert "skipped renamed/damaged.toml" in ran.err

    case = load_ring_scenario(min(Path("all/corpus").glob("*.toml")))
    steps = (case.steps[0], Say("Nothing new."), *case.steps[1:])
    CampaignFolder("all").save("corpus", replace(case, steps=steps))
    ran = ringcheck("corpus", "minimize", "all", "--image", IMAGE_PATH, "--json")
    assert 0 < ran.json["removed"] == count + 1 - len(stored("all", "corpus"))
    report = fuzz("--out", "all", cases=1).json
    assert report["edges"] >= earlier["edges"]
    assert report["states"] >= earlier["states"]


def test_a_corpus_of_another_target_is_refused_with_the_missing_option():
    Path("other/corpus").mkdir(parents=True)
    Path("other/corpus/a.toml").write_text(FINDING.read_text().replace('"ring"', '"jobbox"'))
    for command in (("merge", "all", "other"), ("minimize", "other", "--image", IMAGE_PATH)):
        assert_refused(ringcheck("corpus", *command), "a.toml", "--target")
    assert not Path("all").exists()


def test_minimizing_keeps_a_case_that_fails():
    ringcheck("corpus", "merge", "out", FINDING)
    ran = ringcheck("corpus", "minimize", "out", "--image", broken_image("."), "--json")
    assert (ran.json["corpus"], "since it fails: DMA-005" in ran.err) == (1, True)


@pytest.mark.parametrize("option", ["--junit", "--sarif", "--coverage"])
def test_a_report_among_the_cases_is_refused_before_the_campaign(option):
    seed_with_failing_case()
    assert_refused(fuzz(option, "fuzz-out/corpus/report", cases=1), "directly in fuzz-out")
    assert not Path("fuzz-out/history").exists()


def test_a_folder_has_one_user_at_a_time(earlier):
    before = sorted(Path("fuzz-out").rglob("*"))
    with CampaignFolder("fuzz-out"):
        for command in (
            ("fuzz", "--cases", 1),
            ("corpus", "merge", "fuzz-out", FINDING),
            ("corpus", "minimize", "fuzz-out", "--image", IMAGE_PATH),
        ):
            assert_refused(ringcheck(*command), "is in use by another campaign")
    assert sorted(Path("fuzz-out").rglob("*")) == before


def test_a_long_history_is_thinned_evenly(monkeypatch):
    monkeypatch.setattr(history, "SAVE_MILLISECONDS", 1 << 60)
    writer = HistoryWriter(CampaignFolder("."), "00", 1)
    for second in range(1, 10_001):
        writer.add(Sample(1000 * second, second, 0, 0, 0, 0), is_last=second == 10_000)
    (run,) = load_histories(".", pytest.fail)
    cases = [sample.cases for sample in run.samples]
    assert (cases[0], cases[-1]) == (0, 10_000)
    assert len(cases) <= history.MAX_SAMPLES
    assert max(later - sooner for sooner, later in pairwise(cases)) < 100


def test_the_stored_history_opens():
    assert load_history(FIXTURES / "history-v1.toml").samples[-1] == Sample(
        612, 300, 1096, 249, 136, 1
    )
