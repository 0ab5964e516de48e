"""Ringcheck replaces or removes a scenario only if it saved it, and nobody has changed it since."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ringcheck.fuzz.folder import CORPUS, CampaignFolder, case_name
from ringcheck.scenario import Say
from ringcheck.targets.npu.steps.objects import Write
from ringcheck_firmware.reference import IMAGE_PATH
from support.campaigns import FIXTURES, broken_image, fuzz, repeat, seed_with_failing_case
from support.command_line import ringcheck
from support.npu import load_ring_scenario
from support.planted_bugs import planted_elf

CASE = load_ring_scenario(FIXTURES / "corpus-v1.toml")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def echo(number):
    """It has a data file, and reaches nothing that the one before it does not."""
    says = [Say("Nothing new.")] * number
    return replace(
        CASE, steps=(*CASE.steps[:4], Write("a_data", bytes(100)), *CASE.steps[4:], *says)
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def substitute(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def data_of(path):
    (data,) = path.parent.glob(f"{path.stem}-*.bin")
    return data


def minimize():
    return ringcheck("corpus", "minimize", "out", "--image", IMAGE_PATH, "--json")


@pytest.mark.parametrize("is_sealed", [True, False], ids=["today", "0.1.0"])
def test_minimizing_removes_only_untouched_cases(is_sealed):
    changes = [
        lambda path: substitute(path, "[[steps]]", "# Keep this one.\n[[steps]]"),
        lambda path: substitute(path, "Kept by the fuzzer", "Shows the bug of last May"),
        lambda path: substitute(path, "Nothing new.", "Edited."),
        lambda path: substitute(path, "seed = 1\n", "seed = 1\nfragile = true\n"),
        lambda path: path.rename(path.with_name("mine.toml")),
        lambda path: path.chmod(0o444),
        lambda path: data_of(path).write_bytes(b"mine"),
    ]
    paths = [CampaignFolder("out").save(CORPUS, echo(n)) for n in range(len(changes) + 3)]
    for path in [] if is_sealed else paths:
        path.write_text(path.read_text().partition("\n# Once")[0])
    for change, path in zip(changes, paths[1:], strict=False):
        change(path)
    *_, copied, untouched = paths
    shutil.copy(copied, "out/corpus/copy.toml")  # It names the same data file.
    gone = {copied.name, untouched.name, data_of(untouched).name}
    kept = {name: data for name, data in contents("out/corpus").items() if name not in gone}
    ran = minimize()
    assert contents("out/corpus") == kept
    assert ran.json["removed"] == 2
    assert "mine.toml: adds nothing, but stays" in ran.err


def test_a_case_that_the_first_version_stored_can_be_removed():
    from ringcheck.fuzz.folder import remove_case

    path = Path(shutil.copy(FIXTURES / "corpus-v1.toml", f"{case_name(CASE.steps)}.toml"))
    assert (remove_case(path), path.exists()) == (1, False)


def test_merging_does_not_replace_a_case_that_was_edited():
    original = CampaignFolder("source").save(CORPUS, echo(1))
    assert ringcheck("corpus", "merge", "out", "source").status == 0
    substitute(edited := Path("out/corpus", original.name), "Nothing new.", "Edited.")
    assert ringcheck("corpus", "merge", "out", "source", "--json").json["corpus"] == 2
    assert "Edited." in edited.read_text()


def test_saving_again_removes_only_the_data_that_is_no_longer_used():
    from ringcheck.fuzz.folder import save_case

    path = save_case(echo(0), Path("case [1].toml"))
    Path("case [1]-0123456789ab.bin").write_text("mine")
    assert save_case(CASE, path) == path
    assert sorted(os.listdir()) == ["case [1]-0123456789ab.bin", "case [1].toml"]


def test_conform_saves_a_stimulus_beside_one_that_was_edited():
    words = ("conform", broken_image("."), "--only", "DMA-005", "--out", "out")
    assert ringcheck(*words).status == 1
    first = contents("out")
    assert (ringcheck(*words).err, contents("out")) == ("", first)
    substitute(path := Path("out/DMA-005.toml"), "[[steps]]", "# Mine.\n[[steps]]")
    for _ in range(2):
        assert "the stimulus is in out/DMA-005-2.toml" in ringcheck(*words).err
    assert "# Mine." in path.read_text()
    assert len(list(Path("out").glob("*.toml"))) == 2


def test_a_sweep_saves_a_failure_beside_one_that_was_edited():
    Path("fw.elf").write_bytes(planted_elf("lost_interrupt"))
    words = ("sweep", FIXTURES / "all-in-flight.toml", "--image=fw.elf", "--kind=engine", "--json")
    first = ringcheck(*words, "--stride", 1 << 30).json["kinds"]["engine"]["first"]
    words += ("--range", f"{first + 100}:{first + 220}")
    path = Path(ringcheck(*words).json["findings"][0]["scenario"])
    substitute(path, "[[steps]]", "# Mine.\n[[steps]]")
    again = Path(ringcheck(*words).json["findings"][0]["scenario"])
    assert ("# Mine." in path.read_text(), again.exists(), again != path) == (True, True, True)


def test_a_campaign_leaves_a_platform_copy_that_was_edited():
    Path("chip.toml").write_text('format = "ringcheck-platform"\nversion = 1\nextends = "npu"\n')
    words = (broken_image("."), "--platform", "chip.toml")
    seed_with_failing_case()
    fuzz(*words, cases=1)
    (copy,) = Path("fuzz-out/findings/platforms").glob("*/chip.toml")
    substitute(copy, "extends", "# Mine.\nextends")
    ran = fuzz(*words, cases=1)
    assert "# Mine." in copy.read_text()
    assert repeat(ran.json["findings"][0]).status == 1


def test_a_campaign_saves_a_finding_beside_one_that_was_edited():
    image = broken_image(".")
    seed_with_failing_case()
    path = Path(fuzz(image, cases=1).json["findings"][0]["scenario"])
    path.write_text(mine := (FIXTURES / "corpus-v1.toml").read_text())
    again = fuzz(image, cases=1).json["findings"][0]
    assert (path.read_text(), repeat(again).status) == (mine, 1)
