"""`ringcheck mutate`, on examples/jobbox."""

import os
import signal
import sys
import zlib
from pathlib import Path

import pytest

from ringcheck.fuzz.folder import CampaignFolder
from ringcheck.machine.image import load_image
from ringcheck.mutation import scoring, trial
from ringcheck.mutation.mutants import ImageCode
from ringcheck.mutation.results import load_results
from support.command_line import assert_refused, ringcheck
from support.firmware import edit
from support.jobbox import CHIP, EXAMPLE, TARGET, add_members, begin_method, copy_example, shell

UNUSED = """__attribute__((used, retain)) void unused(void) {
    MAILBOX->ready = 2; // <script>\x1b[2J
}

static bool fits("""
# As a boot ROM might. The CRC is kept in place of code that never runs.
CHECKED_BOOT = """
import zlib
from ringcheck.machine.image import Segment
from jobbox import Jobbox

AT, FIRST_CRC = {at}, {crc}

def crc_of(image):
    flat = image.flatten(0)
    return zlib.crc32(flat[:AT] + flat[AT + 4 :])

class Checked(Jobbox):
    def is_ready(self):
        stored, crc = self.chip.read(AT, 4), crc_of(self.chip.setup.image)
        return (crc == FIRST_CRC or stored == crc.to_bytes(4, "little")) and super().is_ready()

class Repaired(Checked):
    @classmethod
    def repair_checksums(cls, image):
        yield Segment(AT, crc_of(image).to_bytes(4, "little"), "crc")
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = copy_example(EXAMPLE, tmp_path_factory.mktemp("built"))
    edit(folder, "firmware.c", "static bool fits(", UNUSED)
    shell("make", folder)
    return folder


@pytest.fixture(autouse=True)
def folder(built, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(copy_example(built, tmp_path))
    return Path.cwd()


@pytest.fixture
def choose(monkeypatch):
    """Makes the sample the mutants of one function."""

    def choose(function):
        def sample(code, count, _):
            return [each for each in code.mutants if each.site.function == function][:count]

        monkeypatch.setattr(ImageCode, "sample", sample)

    return choose


def mutate(*options, mutants=4, cases=0, image="jobbox.elf"):
    counts = ("--mutants", mutants, "--cases", cases)
    return ringcheck("mutate", image, *CHIP, *TARGET, *counts, *options)


def stored():
    (path,) = Path("mutate-out").glob("*.toml")
    return path


def test_a_corpus_catches_what_the_suite_misses(choose):
    choose("fold")
    alone = mutate("--json", mutants=8).json
    ran = mutate("--json", "--jobs", 2, "--corpus", "jobs.toml", mutants=8, cases=15)
    assert (alone["status"], alone["mutants"], ran.json["resumed"]) == ("passed", 8, 0)
    assert 0 < alone["caught"] < ran.json["caught"] == 8 - len(ran.json["survivors"])
    assert sum(ran.json["caught_by"].values()) == ran.json["caught"]
    assert "only the conformance suite" in str(alone["unchecked"])
    # The other overlay has the same addresses.
    lines = Path("firmware.c").read_text().splitlines()
    other = lines.index(next(line for line in lines if 'IN_OVERLAY("store")' in line))
    assert {(each["function"], each["line"] <= other) for each in alone["survivors"]} == {
        ("fold", True)
    }


def test_a_mutant_that_no_case_reaches_survives_and_its_source_stays_text(choose):
    choose("unused")
    ran = mutate("--report", "page.html", "--min-score", 1)
    assert (ran.status, ran.out.splitlines()[-1]) == (
        1,
        "FAILED  0 of 3 mutants caught (0%), 3 survivors",
    )
    assert "firmware.c:59 in unused\n  | MAILBOX->ready = 2; // <script>\\x1b[2J\n" in ran.out
    assert ran.out.count("no case reaches it") == 3
    page = Path("page.html").read_text()
    assert "// &lt;script&gt;\\x1b[2J" in page
    assert page.count("no case reaches it") == 3


def test_an_interrupted_run_resumes_until_the_checks_change(folder, monkeypatch):
    record = scoring.MutationRun._record

    def stop_at_the_third(run, *arguments):
        record(run, *arguments)
        if len(run.score().tried) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(scoring.MutationRun, "_record", stop_at_the_third)
        ran = mutate("--json")
    assert (ran.status, ran.json["status"], len(load_results(stored()))) == (130, "interrupted", 3)
    resumed = mutate("--json").json
    assert (resumed["resumed"], resumed["mutants"]) == (3, 4)
    add_members(folder, "# Any edit may change what is checked.")
    again = mutate("--json").json
    assert (again["resumed"], again["survivors"]) == (0, resumed["survivors"])


def test_a_stored_scenario_must_pass():
    overflow = '{ action = "send", data = "01 00 10 00 ff ff 00 00" },'
    edit(".", "jobs.toml", "steps = [", f"steps = [{overflow}")
    assert_refused(mutate("--corpus", "jobs.toml"), "already fails jobs.toml", "DMA-RANGE")


def test_an_image_that_fails_the_suite_is_refused(folder):
    begin_method(folder, "check", "raise CheckFailed('JOB-RESULT', 'this', 'that')")
    assert_refused(mutate(), "jobbox.elf: already fails", "JOB-RESULT")


def test_a_checksum_is_refused_until_the_target_repairs_it(choose):
    choose("fold")
    image = load_image("jobbox.elf")
    flat = image.flatten(0)
    at = next(
        each.start for each in image.debug_info.symbol_map[1] if each and each.name == "unused"
    )
    crc = zlib.crc32(flat[:at] + flat[at + 4 :])
    Path("checked.py").write_text(CHECKED_BOOT.format(at=at, crc=crc))
    assert_refused(mutate("--target=checked.py:Checked"), "for nothing", "repair_checksums")
    survivors = mutate("--target=checked.py:Repaired", "--json").json["survivors"]
    assert any(each["cases"] for each in survivors)


def test_a_case_that_breaks_off_is_no_catch(folder, choose):
    choose("fold")
    edit(folder, "jobbox.py", 'raise CheckFailed("JOB-RESULT"', 'raise KeyError("JOB-RESULT"')
    report = mutate("--json", mutants=3).json
    doubts = [doubt for each in report["survivors"] for doubt in each["doubts"]]
    assert report["caught"] == 0
    assert "KeyError" in doubts[0]
    assert "broke off" in str(report["unchecked"])
    assert len(load_results(stored())) < 3


def test_the_mutant_of_a_killed_worker_is_tried_again(choose, monkeypatch):
    choose("fold")
    run, parent = trial.TrialRunner.run, os.getpid()

    def die_once(*arguments):
        if os.getpid() != parent and not os.path.exists("died"):
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return run(*arguments)

    monkeypatch.setattr(trial.TrialRunner, "run", die_once)
    ran = mutate("--json", mutants=2)
    assert ran.json["mutants"] == 2
    assert "the campaign goes on" in ran.err


def test_bad_input_is_refused():
    os.mkdir("mutate-out")
    Path(f"mutate-out/mutants-{load_image('jobbox.elf').sha256[:12]}.toml").write_text("my notes")
    assert_refused(mutate(), stored(), "remove that file")
    assert stored().read_text() == "my notes"
    with CampaignFolder("busy"):
        assert_refused(mutate("--out", "busy"), "is in use")
    os.mkdir("empty")
    assert_refused(mutate("--corpus", "empty"), "holds no scenario")
    assert_refused(mutate("--min-score", "nan"), "is not from 0 to 100")
    assert_refused(mutate("--scheduler", "nowhere", "--out", "new"), "is not an address")
    Path("raw.bin").write_bytes(bytes(64))
    assert_refused(mutate(image="raw.bin"), "is not an ELF file")
