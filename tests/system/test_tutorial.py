"""docs/tutorial.md, played from its own text, and the hints that a new user needs on the way."""

import glob
import re
import shlex
import shutil

import pytest

from ringcheck_firmware.reference import IMAGE_PATH
from support.campaigns import FINDING, broken_image, seed_with_failing_case
from support.command_line import assert_refused, ringcheck
from support.debugger import needs_gdb, serving
from support.manual import fenced_blocks, play


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shape_of(line):
    """Counts, addresses and hashes change with the firmware. Signs and requirements do not."""
    return re.sub(r"(?<![A-Z]-)\b(0x\w+|[0-9a-f]{8,}|\d[\d,]*)\b", "N", " ".join(line.split()))


def assert_shows(shown, printed):
    lines = map(shape_of, printed.splitlines())
    for line in filter(None, map(shape_of, shown.splitlines())):
        start, cut, _ = line.partition(" [...]")
        assert any(each.startswith(start) if cut else each == line for each in lines), (
            f"{line}\nis not in\n{printed}"
        )


def play_under_gdb(line, transcript):
    _, command, pattern, *flags = shlex.split(line, comments=True)
    assert flags == ["--gdb", "0"]
    session = re.findall(r"\(gdb\) (.*)\n((?:(?!\(gdb\)).*\n)*)", transcript)
    assert session
    with serving(command, *glob.glob(pattern)) as server:
        answers = server.gdb(*(command for command, _ in session))
        assert server.finish().status == 1
    for (_, shown), printed in zip(session, answers, strict=True):
        assert_shows(shown, printed)
        assert "??" not in printed


@pytest.mark.campaign
@needs_gdb
def test_the_tutorial_finds_locates_and_fixes_the_bug(tmp_path):
    languages, texts = zip(*fenced_blocks("tutorial.md"), strict=True)
    assert set(languages[::2]) == {"sh"}
    for commands, shown in zip(texts[::2], texts[1::2], strict=True):
        if "--gdb" in commands:
            play_under_gdb(commands, shown)
        else:
            assert_shows(shown, play(commands.splitlines(), tmp_path))


def test_a_finding_leads_to_the_command_that_checks_a_fix(tmp_path):
    image = broken_image(tmp_path).name
    seed_with_failing_case("my out")
    found = ringcheck("fuzz", image, "--cases", 1, "--seed", 1, "--out", "my out")
    assert "--gdb 0" in found.out
    check = shlex.split(found.out.splitlines()[-1])[1:]
    unfixed = ringcheck(*check)
    assert (unfixed.status, "hint" in unfixed.out) == (1, False)

    shutil.copy(IMAGE_PATH, image)
    assert ringcheck(*check).status == 0
    old = ringcheck("replay", "my out")
    assert old.status == 1
    assert old.out.endswith("To check a new build, add --image IMAGE\n")


def test_a_campaign_without_an_image_says_what_it_fuzzed():
    ran = ringcheck("fuzz", "--cases", 1, "--seed", 1)
    assert f"\n  image     {IMAGE_PATH} (" in ran.out


def test_an_image_among_the_findings_is_sent_to_its_option():
    shutil.copy(IMAGE_PATH, "fw.elf")
    shutil.copy(FINDING, "f.toml")
    assert_refused(ringcheck("replay", "fw.elf", "f.toml"), "replay f.toml --image fw.elf")


def test_sources_in_place_of_an_image_are_sent_to_build():
    assert "ringcheck fuzz firmware.elf" in ringcheck("init", "mine").out
    assert_refused(ringcheck("fuzz", "mine"), "ringcheck build mine -o firmware.elf")
