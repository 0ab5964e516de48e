"""Every verdict names the image, and the checks that were off or had nothing to check."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ringcheck.machine.image import load_image
from ringcheck_firmware.reference import IMAGE_PATH
from support.campaigns import FINDING, broken_image
from support.command_line import ringcheck
from support.minimal_firmware import minimal_elf
from support.virt import assemble, on_virt

NO_SUSPEND = "power gating: the device was never suspended"
COMMANDS = {
    "run": (("run", "fw.elf", "--scenario", FINDING), NO_SUSPEND),
    "replay": (("replay", FINDING, "--image", "fw.elf"), NO_SUSPEND),
    "fuzz": (("fuzz", "fw.elf", "--cases", 1, "--seed", 1), NO_SUSPEND),
    "conform": (("conform", "fw.elf", "--only", "DMA-005"), "--only leaves them out"),
    "sweep": (
        ("sweep", FINDING, "--image", "fw.elf", "--kind", "reset", "--stride", 500),
        "499 instructions in 500: --stride",
    ),
}


@pytest.fixture(autouse=True)
def sha256(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return load_image(shutil.copy(IMAGE_PATH, "fw.elf")).sha256


@pytest.mark.parametrize("name", COMMANDS)
def test_a_pass(name, sha256):
    words, unchecked = COMMANDS[name]
    has_junit = name not in ("run", "sweep")
    text = ringcheck(*words, *["--junit", "out.xml"] * has_junit)
    assert text.status == 0
    assert f"fw.elf ({sha256[:12]})" in text.out
    assert any(line.endswith(unchecked) for line in text.out.splitlines() if "unchecked" in line)
    shutil.rmtree("fuzz-out", ignore_errors=True)
    report = ringcheck(*words, "--json").json
    report = report["results"][0] if name == "replay" else report
    assert (report["image"], report["image_sha256"]) == ("fw.elf", sha256)
    assert any(each.endswith(unchecked) for each in report["unchecked"])
    if has_junit:
        properties = ElementTree.parse("out.xml").iter("property")
        assert [(each.get("name"), each.get("value")) for each in properties] == [
            ("image", "fw.elf"),
            ("image_sha256", sha256),
            *(("unchecked", each) for each in report["unchecked"]),
        ]


@pytest.mark.parametrize("name", ["run", "replay", "conform", "sweep"])
def test_a_failure(name, tmp_path):
    sha256 = load_image(broken_image(tmp_path).replace("fw.elf")).sha256
    ran = ringcheck(*COMMANDS[name][0])
    assert ran.status == 1
    assert f"fw.elf ({sha256[:12]})" in ran.out


def test_only_what_did_not_happen_is_listed():
    unchecked = ringcheck("run", "--json").json["unchecked"]
    assert NO_SUSPEND in unchecked
    assert not [text for text in unchecked if text.startswith(("commands", "engine", "faults"))]
    assert (
        NO_SUSPEND not in ringcheck("fuzz", "--cases", 100, "--seed", 1, "--json").json["unchecked"]
    )


def test_a_platform_with_no_target_has_no_monitors(tmp_path):
    image = assemble(tmp_path, "pass")
    report = on_virt(image, "--json").json
    assert (report["status"], report["image"]) == ("passed", str(image))
    assert "no target" in report["unchecked"][0]


def test_a_conformance_run_that_skips_everything_is_no_pass():
    Path("fw.elf").write_bytes(minimal_elf())
    ran = ringcheck("conform", "fw.elf", "--only", "TRACE", "--json")
    assert (ran.status, ran.json["status"], ran.json["passed"]) == (1, "inconclusive", 0)
    assert "the device does not offer TRACE" in ran.json["unchecked"][0]
