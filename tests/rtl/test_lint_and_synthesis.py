"""Every shipped top-level module lints clean in Verilator, and synthesizes with no latch."""

import os
import re
import shutil
import subprocess

import pytest

from ringcheck.cosim.simulator import MODELS_FOLDER, twin_sources
from support.rtl_runner import PlantedBug

SOURCES = {path: path.read_text() for path in sorted(MODELS_FOLDER.rglob("*.v"))}
LATCH = PlantedBug("mailbox/mailbox.v", "always @* begin", "always @* if (!cold_reset) begin")

needs_verilator, needs_yosys = (
    pytest.mark.skipif(
        not shutil.which(program) and not os.environ.get("CI"), reason=f"{program} is not installed"
    )
    for program in ("verilator", "yosys")
)


def is_instantiated(module):
    """Lint sees to it that a file has the name of its module."""
    instance = re.compile(rf"^\s*{module}\s+(#|\w+\s*\()", re.MULTILINE)
    return any(instance.search(text) for text in SOURCES.values())


TOPS = [(path.parent.name, path.stem) for path in SOURCES if not is_instantiated(path.stem)]


def files_of(block, models_folder):
    """Relative paths, since a Yosys script would split one at a space."""
    files = twin_sources(block, models_folder).files
    return [str(path.relative_to(models_folder)) for path in files]


def run(command, folder):
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    return ran.returncode, ran.stdout + ran.stderr


def lint(block, top, models_folder=MODELS_FOLDER):
    command = ["verilator", "--lint-only", "-Wall", "-Iverilog", "--top-module", top]
    return run([*command, *files_of(block, models_folder)], models_folder)


def synthesize(block, top, models_folder=MODELS_FOLDER, to_gates=False):
    """Latches are inferred before the mapping to gates, which takes nearly all the time."""
    script = (
        f"read_verilog -sv -defer -Iverilog {' '.join(files_of(block, models_folder))}",
        f"synth -top {top}" + ("" if to_gates else " -run :fine"),
        "check -assert",
        "select -assert-none t:$*latch* t:$_DLATCH* t:$sr t:$_SR_*",
    )
    return run(["yosys", "-q", "-p", "; ".join(script)], models_folder)


def test_the_tops_are_found():
    tops = {top for _, top in TOPS}
    assert tops >= {"mailbox", "reset_controller", "compute_datapath"}
    assert not tops & {"axil_registers", "requantize"}


def test_no_warning_is_waived():
    assert [path.name for path, text in SOURCES.items() if "lint_off" in text] == []


@needs_verilator
@pytest.mark.parametrize(("block", "top"), TOPS)
def test_lint_is_clean(block, top):
    assert lint(block, top) == (0, "")


@needs_yosys
@pytest.mark.parametrize("to_gates", [False, pytest.param(True, marks=pytest.mark.campaign)])
@pytest.mark.parametrize(("block", "top"), TOPS)
def test_synthesis_has_no_latch(block, top, to_gates):
    status, output = synthesize(block, top, to_gates=to_gates)
    assert status == 0, output


@needs_verilator
def test_lint_fails_on_a_warning_that_only_wall_gives(tmp_path):
    spare_wire = PlantedBug("mailbox/mailbox.v", "endmodule", "wire spare = clk; endmodule")
    status, output = lint("mailbox", "mailbox", spare_wire.plant(tmp_path))
    assert status
    assert "%Warning-UNUSED" in output


@needs_yosys
@pytest.mark.parametrize("to_gates", [False, pytest.param(True, marks=pytest.mark.campaign)])
def test_synthesis_fails_on_a_latch(tmp_path, to_gates):
    status, output = synthesize("mailbox", "mailbox", LATCH.plant(tmp_path), to_gates)
    assert status
    assert "selection is not empty" in output
