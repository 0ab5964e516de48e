import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ringcheck.machine.image import load_image
from ringcheck_firmware.reference import IMAGE_PATH
from support.campaigns import FINDING, broken_image, fuzz, repeat, seed_with_failing_case
from support.command_line import assert_refused, ringcheck
from support.debugger import Client, serving

HEADING = 'format = "ringcheck-platform"\nversion = 1\n'
NEVER_FIRES = """
[[steps]]
action = "fault"
fault = "hang"
after = { event = "job_started", source = "dma*", count = 1000 }
"""


@pytest.fixture(autouse=True)
def image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return broken_image(tmp_path).name


def test_the_printed_command_needs_nothing_but_the_folder(image):
    Path("chips").mkdir()
    Path("base.toml").write_text(f'{HEADING}extends = "npu"\n[memories.tensor]\nsize = "128K"\n')
    Path("chips/npu.toml").write_text(f'{HEADING}extends = "../base.toml"\n')
    seed_with_failing_case("my out")
    ran = fuzz(image, "--platform", "chips/npu.toml", "--out", "my out", cases=1)
    finding = ran.json["findings"][0]
    for path in (image, "base.toml", "chips/npu.toml"):
        Path(path).write_text("overwritten by a later build")

    again = repeat(finding, "--json")
    (result,) = again.json["results"]
    assert (again.status, result["recorded_image"], result["recorded_platform"]) == (1, True, True)
    assert result["failure"]["observed"] == finding["observed"]
    assert "after a cold reset" in result["log"][0]
    assert "npu, which differs from the recorded" in repeat(finding, "--platform", "npu").out

    (copy,) = Path("my out").rglob("base.toml")
    copy.write_text(copy.read_text().replace("128K", "256K"))
    assert_refused(repeat(finding), "has changed since", "--platform")

    (copy,) = Path("my out/findings/images").iterdir()
    shutil.copy(IMAGE_PATH, copy)
    assert_refused(repeat(finding, "--platform", "npu"), "was recorded on image", "--image")


def test_a_finding_without_its_image_is_not_played_on_the_reference():
    assert_refused(ringcheck("replay", FINDING), "was recorded on image", "--image")


@pytest.mark.parametrize("name", ["chip", "platforms/0123456789abcdef/../../chip.toml"])
def test_a_recorded_platform_is_never_looked_for_elsewhere(image, name):
    Path("platforms/0123456789abcdef").mkdir(parents=True)
    Path("chip.toml").write_text(f'{HEADING}extends = "npu"\n')
    Path("f.toml").write_text(FINDING.read_text().replace('"npu"', f'"{name}"'))
    assert_refused(ringcheck("replay", "f.toml", "--image", image), "neither built in nor beside")


def test_one_finding_is_explained_and_recorded(image):
    ran = ringcheck("replay", FINDING, "--image", image, "--cpu-profile", "p.json")
    assert ran.status == 1
    assert f"({load_image(image).sha256[:12]}), which differs from the recorded" in ran.out
    for text in ("The firmware booted", "FAILED DMA-005", "  stack  ", "  regs  ", "  repeat  "):
        assert text in ran.out
    assert "  log       epoch 1, after a cold reset" in ran.out
    assert json.loads(Path("p.json").read_text())["instructions"] > 10_000


def test_a_folder_is_a_regression_suite(image):
    Path("suite").mkdir()
    shutil.copy(FINDING, "suite/span.toml")
    assert ringcheck("replay", "suite", "--image", IMAGE_PATH).status == 0

    Path("suite/unfired.toml").write_text(FINDING.read_text() + NEVER_FIRES)
    for firmware, status, tags in (
        (IMAGE_PATH, "inconclusive", ["system-out", "error"]),
        (image, "failed", ["failure", "failure"]),
    ):
        ran = ringcheck("replay", "suite", "--image", firmware, "--junit", "j.xml", "--json")
        assert (ran.status, ran.json["status"]) == (1, status)
        assert [case[0].tag for case in ElementTree.parse("j.xml").iter("testcase")] == tags
    assert "1 passed, 0 failed, 1 inconclusive" in (
        ringcheck("replay", "suite", "--image", IMAGE_PATH).out
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing", "cannot read"),
        ("empty", "has no findings"),
        ("a.toml cut.toml", "cut.toml"),
        ("a.toml b.toml --gdb 0", "takes one finding"),
        ("a.toml --junit a.toml", "is also an input"),
    ],
)
def test_bad_input_is_refused_before_any_run(image, arguments, cause):
    Path("empty").mkdir()
    for name, length in (("a", None), ("b", None), ("cut", 100)):
        Path(f"{name}.toml").write_text(FINDING.read_text()[:length])
    ran = ringcheck("replay", *arguments.split(), "--image", image)
    assert_refused(ran, cause)
    assert ran.out == ""


def test_a_debugger_runs_to_the_failure_and_back(image):
    expected = ringcheck("replay", FINDING, "--image", image)
    with serving("replay", FINDING, "--image", image) as server:
        with Client(server.port) as client:
            client.ask("c")
            at_failure = client.instructions()
            client.ask("bc")
            assert client.instructions() == 0
            client.ask("c")
            assert client.instructions() == at_failure > 10_000
            client.ask("D")
        ran = server.finish()
    assert (ran.status, ran.out) == (1, expected.out)


def replayed(folder):
    results = ringcheck("replay", folder, "--image", IMAGE_PATH, "--json").json["results"]
    return [Path(result["scenario"]).relative_to(folder).as_posix() for result in results]


def put(path, source=FINDING):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, path)


def test_a_folder_is_searched_at_every_depth():
    names = ["top.toml", "dma/deep/er.TOML", "errors/mine.toml", "findings/old.toml"]
    names.append("history/last-year.toml")
    for name in names:
        put(f"suite/{name}")
    put("suite/dma/chip.toml", FINDING.with_name("platform-v1.toml"))
    Path("suite/dma/Cargo.toml").write_text('[package]\nname = "fw"\n')
    Path("suite/dma/loop").symlink_to("..")
    assert replayed("suite") == names


def test_of_a_campaign_only_the_findings_and_the_top_level_are_replayed(image):
    seed_with_failing_case()
    (finding, *_) = fuzz(image, cases=1).json["findings"]
    put("fuzz-out/mine.toml")
    assert replayed("fuzz-out") == ["mine.toml", f"findings/{Path(finding['scenario']).name}"]


def test_a_damaged_scenario_in_a_subfolder_is_not_passed_over():
    put("suite/good.toml")
    put("suite/sub/bad.toml")
    Path("suite/sub/bad.toml").write_text(FINDING.read_text().partition("\n")[2])
    assert_refused(ringcheck("replay", "suite", "--image", IMAGE_PATH), "bad.toml")
