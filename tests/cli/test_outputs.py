"""Outputs never destroy inputs, and a terminal that fails is not the firmware's failure."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from ringcheck.cpu.core import Core
from ringcheck.fuzz.corpus import Corpus
from ringcheck.fuzz.sweep.sweeper import Sweeper
from ringcheck.machine.image import load_image
from ringcheck_firmware.reference import IMAGE_PATH
from support.command_line import assert_refused, ringcheck

SCENARIO = Path(__file__).parents[2] / "fixtures" / "all-in-flight.toml"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("infer m.tflite --input in.npy --output ./in.npy", "is also an input"),
        ("infer m.tflite --input in.npy --output m.tflite", "is also an input"),
        ("infer m.tflite --input in.npy --output o.npz --layers o.npz", "another output"),
        ("infer m.tflite --input in.npy --output notes.txt --force", "must end in .npy or .npz"),
        ("conform fw.elf --junit fw.elf", "is also an input"),
        (
            f"pack {shlex.quote(str(IMAGE_PATH))} -o notes.txt",
            "is a text file, and -o would replace it",
        ),
    ],
)
def test_an_output_does_not_replace_another_file(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("m.tflite", "in.npy", "fw.elf", "notes.txt"):
        (tmp_path / name).write_text("precious")
    assert_refused(ringcheck(*shlex.split(arguments)), cause)
    assert {path.read_text() for path in tmp_path.iterdir()} == {"precious"}


@pytest.mark.parametrize(
    ("ending", "status"),
    [(">/dev/full", 2), ("--json >/dev/full", 2), (">&-", 0), ("| true", 0)],
)
def test_standard_output_that_fails(ending, status):
    script = f'set -o pipefail; "$0" -m ringcheck inspect "$1" {ending}'
    ran = subprocess.run(
        ["bash", "-c", script, sys.executable, IMAGE_PATH], capture_output=True, timeout=60
    )
    assert (ran.returncode, b"Traceback" in ran.stderr) == (status, False)


@pytest.mark.parametrize(
    "script",
    [
        '"$0" -m ringcheck --help >/dev/full',
        '"$0" -um ringcheck --version >/dev/full',
        '"$0" -m ringcheck corpus merge --help >/dev/full',
        '"$0" -m ringcheck no-such-command 2>/dev/full',
    ],
)
def test_help_and_usage_on_a_full_device(script):
    ran = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, timeout=60)
    assert (ran.returncode, b"Traceback" in ran.stderr) == (2, False)


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, "no memory")])
@pytest.mark.parametrize("command", ["run", "conform", "fuzz", f"sweep {SCENARIO}"])
def test_running_out_of_memory_is_no_bug_of_ours(tmp_path, monkeypatch, command, error):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Core, "__init__", mock.Mock(side_effect=error))
    ran = ringcheck(*command.split(" ", 1), "--json")
    assert_refused(ran, "error: out of memory")
    assert ran.json["status"] == "error"


@pytest.mark.parametrize("jobs", [1, 2])
def test_running_out_of_memory_in_a_fuzz_case(tmp_path, monkeypatch, jobs):
    monkeypatch.setattr(Corpus, "next_case", mock.Mock(side_effect=MemoryError))
    ran = ringcheck("fuzz", "--cases", 5, "--jobs", jobs, "--out", tmp_path)
    assert_refused(ran, "error: out of memory")


@pytest.mark.parametrize("kind", [MemoryError, SystemError])
def test_a_shortage_of_memory_is_not_blamed_on_the_image(monkeypatch, kind):
    def read(*_):
        raise kind

    monkeypatch.setattr("ringcheck.machine.elf._read", read)
    monkeypatch.setattr("ringcheck_protocol.exhaustion._is_memory_short", lambda: True)
    assert_refused(ringcheck("inspect", IMAGE_PATH), "error: out of memory")


@pytest.mark.parametrize("room_mib", [8, 50, 100, 130])
def test_a_limit_on_memory_is_status_2_whichever_library_meets_it(room_mib):
    """Some cannot be loaded, and some end the process themselves."""
    script = f"""
import resource, sys
from ringcheck.cli.main import main
held_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held_bytes + ({room_mib} << 20),) * 2)
main()"""
    ran = subprocess.run([sys.executable, "-c", script, "run"], capture_output=True, timeout=60)
    assert (ran.returncode, b"out of memory" in ran.stderr) == (2, True), ran.stderr


@pytest.mark.parametrize(
    "starve", [mock.Mock(side_effect=MemoryError), lambda: os.kill(os.getpid(), signal.SIGKILL)]
)
def test_a_sweep_whose_worker_runs_out_of_memory(tmp_path, monkeypatch, starve):
    parent, make = os.getpid(), Sweeper.__init__
    monkeypatch.setattr(
        Sweeper, "__init__", lambda *given: make(*given) if os.getpid() == parent else starve()
    )
    options = ("--kind", "timer", "--stride", 5000, "--jobs", 2, "--out", tmp_path, "--json")
    assert_refused(ringcheck("sweep", SCENARIO, *options), "out of memory")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("absent.elf", "absent.elf: cannot read"),
        ("--platform absent", "absent"),
        ("--device-module absent", "could not be imported"),
        ("--transport absent:Board", "could not be imported"),
        ("--transport builtins:object --platform npu", "needs the emulator"),
        ("--rtl absent", 'has no block "absent"'),
        ("--report page.html", "nothing to write to --report"),
        ("--out saved", "nothing to write to --out"),
    ],
)
def test_listing_the_cases_checks_the_other_options(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    assert_refused(ringcheck("conform", "--list", *options.split()), cause)
    assert os.listdir() == []


def test_inspect_fails_on_a_damaged_page(tmp_path):
    image = bytearray(load_image(IMAGE_PATH).flatten(0))
    page = ringcheck("inspect", IMAGE_PATH, "--json").json["pages"][0]
    image[page["image_offset"]] ^= 1
    (tmp_path / "fw.bin").write_bytes(image)
    ran = ringcheck("inspect", tmp_path / "fw.bin", "--json")
    assert (ran.status, ran.json["status"]) == (1, "failed")


def test_a_compiler_that_writes_nothing_is_refused(tmp_path):
    assert_refused(ringcheck("build", "-o", tmp_path / "fw.elf", "--cc", "true"), "wrote no image")


def test_build_finds_the_firmware_folder_from_inside_it(tmp_path, monkeypatch):
    ringcheck("init", tmp_path / "mine")
    (tmp_path / "mine" / "resident" / "added.c").write_text("#error mine\n")
    monkeypatch.chdir(tmp_path / "mine" / "paged")
    assert_refused(ringcheck("build", "-o", tmp_path / "fw.elf"), "added.c")


@pytest.mark.parametrize(
    "arguments",
    [
        "run --scenario scenario-v1.toml --instruction-trace scenario-v1.bin",
        "run --platform child.toml --cpu-profile parent.toml",
        "run --device-module my_devices --coverage my_devices.py",
        "conform --platform child.toml --junit parent.toml",
        "conform --device-module my_devices.py --junit my_devices.py",
        "convert converted-v1.tflite --platform child.toml -o parent.toml",
    ],
)
def test_an_output_does_not_replace_a_file_that_an_input_names(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    for name in ("scenario-v1.toml", "scenario-v1.bin", "converted-v1.tflite"):
        shutil.copy(Path(__file__).parents[2] / "fixtures" / name, name)
    for name, parent in (("child.toml", "parent.toml"), ("parent.toml", "npu")):
        Path(name).write_text(f'format = "ringcheck-platform"\nversion = 1\nextends = "{parent}"')
    Path("my_devices.py").write_text("from ringcheck import Block\nDEVICES = {'mine': Block}")
    *_, output = words = arguments.split()
    before = Path(output).read_bytes()
    ran = ringcheck(*words, "--force")
    sys.modules.pop("my_devices", None)
    assert_refused(ran, output, "is also an input")
    assert Path(output).read_bytes() == before
