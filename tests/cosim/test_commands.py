"""`run`, `conform` and `replay` with the twins in place of the models."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ringcheck.cosim import simulator
from ringcheck.machine.image import load_image
from ringcheck_firmware.reference import IMAGE_PATH
from support.command_line import assert_refused, ringcheck
from support.firmware import edit
from support.planted_bugs import PLANTED, planted_elf

FIXTURES = Path(__file__).parents[2] / "fixtures"
QUICK_REQUIREMENTS = "ENG-005,WDOG-002,WDOG-007,FAULT-007,EPOCH-004"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def sample_on_rtl():
    return ringcheck("run", "--rtl", "all", "--json").json


def without_times(account):
    return [line.split(" after ")[0].split(" in ")[0] for line in account]


def test_the_sample_gives_the_models_data_and_statuses(sample_on_rtl):
    on_models = ringcheck("run", "--json").json
    for key in ("status", "data_sha256", "completions", "epoch", "failure"):
        assert sample_on_rtl[key] == on_models[key]
    assert without_times(sample_on_rtl["account"]) == without_times(on_models["account"])
    assert sample_on_rtl["status"] == "passed"
    assert sample_on_rtl["repeat"] == "ringcheck run --rtl all"
    assert 0 < sample_on_rtl["rtl_cycles"] < on_models["cycles"] // 100
    assert "rtl_cycles" not in on_models


@pytest.mark.parametrize(("name", "mark"), [("my waves.VCD", b"dma0_shell"), ("w.fst", b"Icarus")])
def test_waves_change_no_count(sample_on_rtl, name, mark):
    ran = ringcheck("run", "--rtl", "all", "--waves", name, "--json")
    assert (ran.json, ran.err) == (sample_on_rtl, "")
    assert [path.name for path in Path().iterdir()] == [name]
    data = Path(name).read_bytes()
    assert mark in data
    assert data.startswith(b"$date") == name.endswith("VCD")


def test_blocks_are_named_singly_by_entry_or_by_type():
    def clocks(*names):
        options = [word for name in names for word in ("--rtl", name)]
        return ringcheck("conform", "--only", "BOOT-003", *options, "--json").json["rtl_cycles"]

    assert clocks("dma0") < clocks("dma0, DMA1") == clocks("dma") < clocks("data_mover")
    assert clocks("data_mover", "mailbox,reset") == clocks("all")


def test_a_quick_subset_of_the_suite_passes():
    report = ringcheck("conform", "--rtl", "all", "--only", QUICK_REQUIREMENTS, "--json").json
    assert report["passed"] == report["requirements"] == len(QUICK_REQUIREMENTS.split(","))
    assert [result["reason"] for result in report["results"] if result["reason"]] == []
    assert report["rtl_cycles"] > 0


@pytest.mark.campaign
def test_the_whole_suite_passes_but_for_the_decoder_that_the_twin_lacks():
    report = ringcheck("conform", "--rtl", "all", "--json").json
    others = [each for each in report["results"] if each["result"] != "passed" or each["reason"]]
    lacking = {f"{area}-00{n}": "skipped" for area in ("DECODE", "KEY") for n in range(1, 5)}
    assert {each["id"]: each["result"] for each in others} == lacking
    total = ringcheck("conform", "--list", "--json").json["requirements"]
    assert report["passed"] == total - len(lacking)


@pytest.mark.parametrize("bug", ["job_outlives_queue_reset", "waiter_survives_reset"])
@pytest.mark.campaign
def test_a_finding_replays(bug):
    Path("images").mkdir()
    Path("bad.elf").write_bytes(planted_elf(bug))
    sha256 = load_image("bad.elf").sha256
    Path("bad.elf").rename(f"images/{sha256}.elf")
    origin = f'\n[origin]\nimage_sha256 = "{sha256}"\nplatform = "npu"\n'
    Path("finding.toml").write_text(PLANTED[bug].witness_path.read_text() + origin)

    (on_models,) = ringcheck("replay", "finding.toml", "--json").json["results"]
    ran = ringcheck("replay", "finding.toml", "--rtl", "all", "--json")
    (on_rtl,) = ran.json["results"]
    assert (ran.status, on_rtl["repeat"]) == (1, "ringcheck replay finding.toml --rtl all")
    assert ran.json["rtl_cycles"] > 0
    for key in ("requirement", "step", "location"):
        assert on_rtl["failure"][key] == on_models["failure"][key] is not None
    assert ringcheck("replay", PLANTED[bug].witness_path, "--rtl", "all").status == 0


@pytest.mark.parametrize(
    ("block", "old", "new", "only"),
    [
        (
            "data_mover",
            "job[`RC_DMA_JOB_PATTERN_BITS]",
            "~job[`RC_DMA_JOB_PATTERN_BITS]",
            "DMA-002",
        ),
        ("mailbox", "irq[`RC_REQUEST_LINE] <= 1", "irq[0] <= 1", "BOOT-003"),
        ("reset_controller", "bite_armed <= bite_cycles != 0", "bite_armed <= 0", "WDOG-007"),
    ],
)
def test_a_fault_in_the_verilog_changes_the_result(monkeypatch, block, old, new, only):
    copy = shutil.copytree(simulator.MODELS_FOLDER, Path("models").absolute())
    edit(copy, f"{block}/{block}.v", old, new)
    monkeypatch.setattr(simulator, "MODELS_FOLDER", copy)
    ran = ringcheck("conform", "--rtl", block, "--only", only, "--json")
    assert (ran.status, ran.json["passed"]) == (1, 0)
    assert ran.json["failed"] > 0


@pytest.mark.parametrize(
    ("arguments", "repeat"),
    [
        ("conform --only WDOG-007", "conform --only WDOG-007 --rtl reset"),
        ("replay .", "replay reset.toml --rtl reset"),
    ],
)
def test_verilog_that_ends_a_suite_says_what_repeats_it(monkeypatch, arguments, repeat):
    copy = shutil.copytree(simulator.MODELS_FOLDER, Path("models").absolute())
    stop = "always @(posedge warm_reset) $finish;\nendmodule"
    edit(copy, "reset_controller/reset_controller.v", "endmodule", stop)
    monkeypatch.setattr(simulator, "MODELS_FOLDER", copy)
    shutil.copy(PLANTED["waiter_survives_reset"].witness_path, "reset.toml")
    ran = ringcheck(*arguments.split(), "--rtl", "reset")
    assert ran.status == 1
    assert "called $finish" in ran.out
    assert f"  repeat    ringcheck {repeat}\n  image  " in ran.out


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        ("run --rtl mialbox", ['has no block "mialbox"', 'did you mean "mailbox"']),
        ("run --rtl dma,", ['has no block ""']),
        ("run --rtl core", ["core has no Verilog twin", "dma0, dma1"]),
        (f"run {IMAGE_PATH} --rtl all --platform virt", ["no block of platform"]),
        ("run --waves w.vcd", ["--waves needs --rtl"]),
        ("run --rtl all --waves w.txt", ["must end in .vcd or .fst"]),
        ("run --rtl all --waves nowhere/w.vcd", ["cannot write"]),
        ("run --rtl all --waves w.vcd --coverage w.vcd", ["another output"]),
        ("run --rtl all --gdb 0", ["--gdb", "snapshots"]),
        ("conform --rtl all --transport board:open", ["not --transport"]),
    ],
)
def test_bad_options_are_refused(arguments, causes):
    assert_refused(ringcheck(*arguments.split()), *causes)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("victim", ["scenario-v1.toml", "scenario-v1.bin"])
def test_waves_replace_no_input_that_is_read_late(victim):
    for name in ("scenario-v1.toml", "scenario-v1.bin"):
        shutil.copy(FIXTURES / name, name)
    Path("w.vcd").symlink_to(victim)
    options = ("--rtl", "mailbox", "--waves", "w.vcd", "--force")
    ran = ringcheck("run", "--scenario", "scenario-v1.toml", *options)
    assert_refused(ran, victim, "is also an input")
    assert Path(victim).read_bytes() == (FIXTURES / victim).read_bytes()


@pytest.mark.parametrize("name", ["w.vcd", "w.fst"])
def test_a_refusal_leaves_no_earlier_waves(name):
    assert ringcheck("run", "--rtl", "mailbox", "--waves", name).status == 0
    ran = ringcheck("run", "--scenario", "gone.toml", "--rtl", "mailbox", "--waves", name)
    assert_refused(ran, "gone.toml: cannot read")
    assert list(Path().iterdir()) == []


def test_with_no_simulator_the_refusal_says_how_to_get_one(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(simulator, "ICARUS_PREFIX", tmp_path)
    assert_refused(ringcheck("run", "--rtl", "all"), "Icarus Verilog is not installed", "hint: run")


def test_a_run_on_the_models_imports_nothing_of_the_bridge():
    script = (
        "import sys; from ringcheck.cli.main import execute\n"
        "for command in ('conform', 'replay'): execute([command, '--help'])\n"
        "assert execute(['run']) == 0\n"
        "sys.exit([name for name in sys.modules if 'cosim' in name or 'cocotb' in name] or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, capture_output=True)
