import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ringcheck_firmware.reference import SOURCE_FOLDER
from support.command_line import ringcheck
from support.firmware import edit

KWS = Path(__file__).parents[3] / "shared/models/kws_ref_model.tflite"
ANCHOR = "uint32_t elements ="
LINE = (SOURCE_FOLDER / "paged/softmax.c").read_text().partition(ANCHOR)[0].count("\n") + 1
STRAY_ADDRESS = 0x4300_0000
# The monitors hear of this store in a batch, long after its register has been used again.
STRAY_STORE = f'__asm__ volatile("li t6, {STRAY_ADDRESS}; sw t6, 0(t6); li t6, 0" ::: "t6");'
RARE_TRAP = 'if (conv->output_channels > conv->input_channels) __asm__("unimp");'


@pytest.fixture(scope="module")
def stray(tmp_path_factory):
    """A copy of the firmware whose softmax makes the store, and whose depthwise kernel can trap."""
    folder = tmp_path_factory.mktemp("stray") / "my fw"
    ringcheck("init", folder)
    edit(folder, "paged/softmax.c", ANCHOR, f"{STRAY_STORE} {ANCHOR}")
    edit(folder, "paged/depthwise_conv_2d.c", "    TRY(", f"{RARE_TRAP} TRY(")
    assert ringcheck("build", folder, "-o", folder.parent / "stray.elf").status == 0
    return folder.parent / "stray.elf"


def assert_at_the_store(failure):
    assert (failure["requirement"], failure["instruction"]) == ("RING-014", "sw t6, 0(t6)")
    assert failure["registers"]["t6"] == STRAY_ADDRESS
    innermost, *_, outermost = failure["backtrace"]
    assert (innermost["function"], innermost["line"]) == ("kernel_softmax", LINE)
    assert innermost["pc"] == failure["registers"]["pc"]
    assert outermost["function"] == "firmware_main"
    assert all(access["register"] for access in failure["accesses"])
    assert 0 <= innermost["pc"] - failure["branches"][-1]["target"] < 64


def test_run_shows_the_machine_at_the_offending_store_traced_or_not(stray, tmp_path):
    plain = ringcheck("run", stray, "--json").json
    assert_at_the_store(plain["failure"])
    assert plain["instructions"] == plain["failure"]["instructions"]
    traced = ringcheck("run", stray, "--json", "--instruction-trace", tmp_path / "trace")
    assert traced.json == plain
    assert "sw t6, 0(t6)" in (tmp_path / "trace").read_text().splitlines()[-1]


def test_the_text_fits_one_screen(stray):
    out = ringcheck("run", stray).out
    report = out[out.index("FAILED") :].splitlines()
    labels = [row.split()[0] for row in report[1:] if row[2:3].strip()]
    labels = list(dict.fromkeys(labels))
    assert labels[-9:-6] == ["repeat", "image", "unchecked"]
    assert labels[-6:] == ["at", "stack", "regs", "branches", "devices", "log"]
    assert len(report) <= 45
    assert re.search(r"write remap\.\S+ = 0x\w+, in pager_load \(pager\.c:\d+\)", out)
    assert out.count("Boot") == ringcheck("run").out.count("Boot"), "the second run is silent"


def test_conform_shows_the_offending_store(stray):
    results = ringcheck("conform", stray, "--only", "COMP-005", "--json").json["results"]
    (failure,) = (each["failure"] for each in results if each["failure"])
    assert_at_the_store(failure)
    assert failure["log"]


def test_conform_shows_only_the_first_of_several_failures_in_full(stray):
    out = ringcheck("conform", stray, "--only", "COMP-002,COMP-005").out
    assert (out.count("  repeat  "), out.count("  regs  "), out.count("  callers  ")) == (2, 1, 2)


@pytest.mark.skipif(not KWS.exists(), reason="../shared/models is absent")
def test_infer_shows_the_offending_store(stray, tmp_path):
    np.save(tmp_path / "in.npy", np.zeros((1, 49, 10, 1), np.int8))
    options = ("--image", stray, "--input", tmp_path / "in.npy", "--cpu-profile", tmp_path / "p")
    failure = ringcheck("infer", KWS, *options, "--json").json["failure"]
    assert_at_the_store(failure)
    assert "kernel_conv_2d" in (tmp_path / "p").read_text()


def test_coverage_finds_the_sources_of_a_copy_from_any_folder(stray, tmp_path):
    assert ringcheck("run", stray, "--coverage", tmp_path / "c").status == 1
    assert f"SF:{stray.parent}/my fw/paged/softmax.c\n" in (tmp_path / "c").read_text()


def test_a_pass_loads_neither_the_disassembler_nor_the_dwarf_reader():
    script = (
        "import sys; from ringcheck.cli.main import execute; assert execute(['run']) == 0;"
        "print({'capstone', 'ringcheck.machine.dwarf'} & set(sys.modules), end='')"
    )
    out = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
    assert out.endswith("set()")
