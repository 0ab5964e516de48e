import hashlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ringcheck import open_device
from ringcheck.debug.bundle import writing as bundle_writing
from ringcheck.machine.image import parse_image
from ringcheck.targets.npu.views.device_state import read_device_state
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_protocol.control import ControlBlock
from support.bundles import SAMPLE, edited_sample
from support.command_line import assert_refused, ringcheck
from support.hostile_firmware import BROKEN, BUG, HOSTILE, SHOWN, SYMBOL_SHOWN, hostile_image
from support.manual import ROOT
from support.small_models import Sample, plain_network
from support.virt import FIXTURES

ON_VIRT = ("--platform", "virt")
PLATFORM = 'format = "ringcheck-platform"\nversion = 1\n'
SAME = "the recorded failure came again, at the same instruction"
DEVICES = """
from ringcheck import Block
class Idle(Block):
    size_bytes = 4
DEVICES = {"idle": Idle}
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return hostile_image(tmp_path_factory.mktemp("hostile"))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RINGCHECK_BUNDLES")
    Path("illegal.bin").write_bytes(bytes(16))


def failing(*options):
    ran = ringcheck("run", "illegal.bin", *options, "--json")
    assert (ran.status, ran.json["status"]) == (1, "failed"), ran
    return ran


def assert_repeats(report, *options):
    ran = ringcheck("replay", report["bundle"], *options, "--json")
    (result,) = ran.json["results"]
    assert (ran.status, result["same_failure"]) == (1, True)
    assert result["failure"] == report["failure"]


def test_a_bundle_alone_explains_and_repeats_a_run_in_a_new_process(image, tmp_path):
    Path("inputs/boards").mkdir(parents=True)
    base = tmp_path / "inputs/base.toml"
    base.write_text(f'{PLATFORM}extends = "npu"\n[memories.ddr]\nsize = "8M"\n')
    Path("inputs/boards/chip.toml").write_text(f'{PLATFORM}extends = "{base}"\n')
    shutil.copy(image, "inputs")
    shutil.copy(FIXTURES / "scenario-v1.bin", "inputs/data.bin")
    digest = hashlib.sha256(Path("inputs/data.bin").read_bytes()).hexdigest()
    more = f"""{{ action = "say", text = {json.dumps(f"said {HOSTILE}")} }},
        {{ action = "write", buffer = "in", data = {{ file = "data.bin", sha256 = "{digest}" }} }},
        {{ action = "submit\""""
    Path("inputs/steps.toml").write_text(
        BUG.witness_path.read_text().replace('{ action = "submit"', more)
    )
    given = ("--platform", "inputs/boards/chip.toml", "--scenario", "inputs/steps.toml")
    report = ringcheck("run", f"inputs/{image.name}", *given, "--json").json
    shutil.rmtree("inputs")

    text = ringcheck("inspect", report["bundle"]).out
    assert "\x1b" not in text
    assert "\u202e" not in text
    for expected in (f"{SHOWN}.elf", f"said {SHOWN}", f"\n  {SHOWN}\n", SYMBOL_SHOWN):
        assert expected in text
    assert report["failure"]["observed"] in text
    assert "Of 1 command, 1 did not complete, from COPY 0 on." in text

    command = [sys.executable, "-m", "ringcheck", "replay", report["bundle"], "--json"]
    ran = subprocess.run(command, capture_output=True, timeout=120)
    (result,) = json.loads(ran.stdout)["results"]
    assert (ran.returncode, result["same_failure"]) == (1, True)
    assert result["failure"] == report["failure"]

    fixed = ringcheck("replay", report["bundle"], "--image", IMAGE_PATH)
    assert fixed.status == 0
    assert "the recorded failure did not come" in fixed.out


def test_a_bundle_repeats_a_conformance_case(image):
    report = ringcheck("conform", image, "--only", BROKEN, "--json").json
    first = next(result for result in report["results"] if result["result"] == "failed")
    held = ringcheck("inspect", report["bundle"], "--json").json
    assert (held["conform"]["only"], held["failure"]["requirement"]) == ([BROKEN], first["id"])
    assert held["device"]["queues"][0]["rings"]["descriptors"]
    assert SAME in ringcheck("replay", report["bundle"]).out
    assert ringcheck("replay", report["bundle"], "--image", IMAGE_PATH).status == 0


def test_a_bundle_repeats_an_inference():
    flat = bytearray(IMAGE_PATH.read_bytes())
    pages = ringcheck("inspect", IMAGE_PATH, "--json").json
    section = next(page["section"] for page in pages["pages"] if "conv" in page["section"])
    segments = parse_image(bytes(flat), "fw.elf").segments
    flat[flat.index(next(each.data for each in segments if each.name.endswith(section)))] ^= 1
    Path("fw.elf").write_bytes(flat.replace(b".debug_", b".hidden"))  # Quicker to explain.
    np.save("in.npy", Sample(plain_network(), Path("model.tflite")).input)
    given = ("--input", "in.npy", "--image", "fw.elf", "--profile", "microcontroller")
    report = ringcheck("infer", "model.tflite", *given, "--json").json
    for name in ("fw.elf", "in.npy", "model.tflite"):
        os.remove(name)
    assert_repeats(report)
    assert "The latest fault is PAGE_CORRUPT" in ringcheck("inspect", report["bundle"]).out
    assert ringcheck("replay", report["bundle"], "--image", IMAGE_PATH).status == 0


def test_a_platform_with_no_rings_gives_a_bundle_without_them():
    Path("regs.rdl").write_text("addrmap unit { reg { field {} value[32]; } ID; };")
    block = (
        f'[blocks.unit]\ntype = "stub"\nbase = 0x11000000\nsystemrdl = "{Path.cwd()}/regs.rdl"\n'
    )
    Path("chip.toml").write_text(f'{PLATFORM}extends = "virt"\n{block}')
    report = failing("--platform", "chip.toml", "--load-address", "0x80000100").json
    os.remove("regs.rdl")
    assert ringcheck("inspect", report["bundle"], "--json").json["device"] is None
    assert_repeats(report)
    Path("loop.bin").write_bytes(bytes.fromhex("6f000000"))
    other = ringcheck("replay", report["bundle"], "--image", "loop.bin", *ON_VIRT).out
    assert "this is not the recorded failure" in other
    assert "virt, which differs from the recorded chip.toml" in other


def test_a_platform_whose_name_is_not_utf8_is_bundled():
    name = os.fsdecode(b"caf\xe9.toml")
    Path(name).write_text(f'{PLATFORM}extends = "virt"\n')
    assert_repeats(failing("--platform", name).json)


def test_repeats_leave_one_file_in_a_folder_that_git_ignores(monkeypatch):
    path = failing(*ON_VIRT).json["bundle"]
    assert f"  bundle    {path}\n" in ringcheck("run", "illegal.bin", *ON_VIRT).out
    assert set(Path("fault-out").iterdir()) == {Path(path), Path("fault-out/.gitignore")}
    assert ringcheck("replay", "fault-out", "--json").json["failed"] == 1
    shutil.rmtree("fault-out")
    assert failing(*ON_VIRT, "--no-bundle").json["bundle"] is None
    monkeypatch.setenv("RINGCHECK_BUNDLES", "")
    assert failing(*ON_VIRT).json["bundle"] is None
    assert failing(*ON_VIRT, "--bundle", "chosen").json["bundle"] == "chosen"
    assert sorted(os.listdir()) == ["chosen", "illegal.bin"]
    assert_refused(ringcheck("run", "chosen"), "is a fault bundle", "ringcheck replay chosen")


def test_a_repeat_leaves_a_bundle_that_was_changed():
    path = Path(failing(*ON_VIRT).json["bundle"])
    path.write_bytes(annotated := path.read_bytes() + b"notes")
    assert "has been changed" in failing(*ON_VIRT).err
    assert path.read_bytes() == annotated


def test_a_bundle_replaces_no_input_and_hides_no_failure(monkeypatch):
    assert_refused(ringcheck("run", "illegal.bin", "--bundle", "./illegal.bin"), "is also an input")
    Path("base.toml").write_text(base := f'{PLATFORM}extends = "virt"\n')
    Path("chip.toml").write_text(f'{PLATFORM}extends = "base.toml"\n')
    options = ("--platform", "chip.toml", "--bundle", "base.toml", "--force")
    assert_refused(ringcheck("run", "illegal.bin", *options), "base.toml: is also an input")
    ran = failing("--platform", "chip.toml", "--bundle", "absent/b.zip")
    assert "warning: no fault bundle was saved: absent/b.zip: cannot write" in ran.err
    assert ran.json["bundle"] is None
    assert Path("base.toml").read_text() == base
    monkeypatch.setattr(bundle_writing, "pack_bundle", lambda *_: 1 // 0)
    assert "ZeroDivisionError" in failing(*ON_VIRT).err


def test_a_users_code_is_named_and_must_be_given_again(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("idle_devices.py").write_text(DEVICES + "open('imported', 'w').close()")
    block = '[blocks.idle]\ntype = "idle"\nbase = 0x11000000\n'
    Path("chip.toml").write_text(f'{PLATFORM}extends = "virt"\n{block}')
    module = ("--device-module", "idle_devices.py")
    report = failing("--platform", "chip.toml", *module).json
    os.remove("imported")
    del sys.modules["idle_devices"]
    assert not [name for name in zipfile.ZipFile(report["bundle"]).namelist() if ".py" in name]
    assert_refused(ringcheck("replay", report["bundle"]), '--device-module "idle_devices.py"')
    assert not os.path.exists("imported")
    assert_repeats(report, *module)
    del sys.modules["idle_devices"]


def test_the_sample_says_which_queue_is_stuck_on_what_and_still_repeats():
    text = ringcheck("inspect", SAMPLE).out
    assert (
        "Queue 1 of context 1 is active, on TOKEN_WAIT, and waits for a token."
        " Of 3 commands, 2 did not complete, from TOKEN_WAIT 1 on."
    ) in text
    assert "Queue 0 of context 1 is active. Of 1 command, all completed." in text
    assert "completed command 0 with OK" in text
    shown = re.search(
        r"bundle-v1.zip`:\s+```text\n(.*?)```", (ROOT / "docs/reports.md").read_text(), re.S
    )
    assert all(part in text for part in shown[1].split("      ...\n"))
    (result,) = ringcheck("replay", SAMPLE, "--json").json["results"]
    assert (result["same_failure"], result["recorded_image"]) == (True, True)


@pytest.mark.parametrize("seed", range(3))
def test_any_bytes_in_the_control_block_and_the_rings_can_be_bundled_and_shown(seed):
    device, dice = open_device(monitors=False), random.Random(seed)
    context = device.context()
    queue, buffer = context.queue(), context.buffer(64)
    for _ in range(3):
        queue.fill(buffer, 1)
    plan = queue.raw.plan
    for address, length_bytes in (
        (device.raw.control_address, ControlBlock.size_bytes),
        (plan.descriptor_address, 64 * plan.descriptor_entries),
        (plan.completion_address, 32 * plan.completion_entries),
        (device.trace.plan.address, 16 * device.trace.plan.entries),
    ):
        device.bench.chip.transport.write(
            address, bytes(b % (256, 8, 32)[seed] for b in dice.randbytes(length_bytes))
        )
    state = read_device_state(device.raw, device)
    path = edited_sample(device=json.loads(json.dumps(state, default=vars)))
    ran = ringcheck("inspect", path)
    assert ran.status == 0, ran.err
    assert "Of 3 commands, 3 did not complete" in ran.out
    assert "The last events of the trace" in ran.out


def test_a_bundle_to_which_an_archiver_added_a_comment_opens_the_same():
    shutil.copy(SAMPLE, "a.zip")
    plain = ringcheck("inspect", "a.zip")
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.comment = b"From the nightly run"
    commented = ringcheck("inspect", "a.zip")
    assert (commented.status, commented.out) == (0, plain.out)
