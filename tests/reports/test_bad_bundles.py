import dataclasses
import os
import random
import struct
import zipfile
from pathlib import Path

import pytest

from ringcheck.debug.bundle import archive
from ringcheck.debug.bundle.manifest import Absent
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_protocol.errors import InputError
from support.allocations import allocations
from support.bundles import SAMPLE, edited_sample
from support.command_line import assert_refused, ringcheck

PLATFORM = 'format = "ringcheck-platform"\nversion = 1\n'
NOTHING_ABSENT = dataclasses.asdict(Absent([], None, None, None, None))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_both_refuse(path, cause):
    for command in ("inspect", "replay"):
        assert_refused(ringcheck(command, path), f"error: {path}: ", cause)


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"version": 3, "image": "of another shape"}, "hint: upgrade Ringcheck"),
        ({"version": "1"}, "version: must be a whole number"),
        ({"format": "other"}, "does not say that it is a ringcheck-bundle"),
        ({"log": [1]}, "$.log[0]"),
        ({"log": float("nan")}, "NaN is not a whole number"),
        ({"run": None}, "exactly one of"),
        ({"run": {"scenario": None, "max_instructions": 0}}, "max_instructions"),
        ({"platform": {"name": "", "file": "../chip.toml"}}, "which is not in it"),
        ({"members": {"bundle.json": None}}, "it has no bundle.json"),
        ({"members": {"bundle.json": "[" * 100_000}}, "nested too deeply"),
        ({"members": {"bundle.json": b"\xff"}}, "is not valid"),
        ({"members": {"image.raw": "other"}}, "does not have the recorded hash"),
        ({"members": {"../escaped": ""}}, "is not a plain path"),
        ({"members": {"/escaped": ""}}, "is not a plain path"),
        ({"members": {"a/" * 2000 + "b": ""}}, "is not a plain path"),
        ({"method": zipfile.ZIP_BZIP2}, "neither stored nor deflated"),
    ],
)
def test_a_wrong_bundle_is_refused_with_its_cause(edits, cause):
    assert_both_refuse(edited_sample(**edits), cause)


def test_a_truncated_empty_or_oversized_file_is_refused():
    path = Path("bad.zip")
    for data, cause in ((SAMPLE.read_bytes()[:-30], "is truncated"), (b"", "not a fault bundle")):
        path.write_bytes(data)
        assert_both_refuse(path, cause)
    os.truncate(path, archive.MAX_BUNDLE_BYTES + 1)
    assert_both_refuse(path, "the limit is")
    path.write_bytes(SAMPLE.read_bytes()[:-10] + struct.pack("<I6x", 1 << 30))
    assert_both_refuse(path, "has an index past the limit")


def test_a_damaged_byte_is_refused_or_changes_nothing():
    whole, dice, good = SAMPLE.read_bytes(), random.Random(1), archive.load_bundle(SAMPLE)
    refusals = 0
    for position in (*dice.sample(range(len(whole)), 20), *range(len(whole) - 130, len(whole))):
        Path("bad.zip").write_bytes(whole[:position] + b"\xee" + whole[position + 1 :])
        try:
            found = archive.load_bundle("bad.zip")
        except InputError:
            refusals += 1
        else:
            assert (found.manifest, found.files) == (good.manifest, good.files)
    assert refusals > 50


@pytest.mark.parametrize(("declared_bytes", "cause"), [(None, "unpacks to"), (10, "is damaged")])
def test_a_zip_bomb_is_refused_without_being_unpacked(declared_bytes, cause):
    path = edited_sample()
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("zeros", bytes(24 << 20))
        bomb.getinfo("zeros").file_size = declared_bytes or 24 << 20
    with allocations() as traced, pytest.raises(InputError, match=cause):
        archive.load_bundle(path)
    assert traced.peak_bytes < 4 << 20


def test_our_own_bundle_of_zeros_is_not_taken_for_a_bomb(monkeypatch):
    monkeypatch.setattr(archive, "MAX_MANIFEST_BYTES", 100_000)
    monkeypatch.setattr(archive, "MAX_EXPANSION", 5)
    sample = archive.load_bundle(SAMPLE)
    files = {**sample.files, "zeros": bytes(1 << 20)}
    Path("own.zip").write_bytes(archive.pack_bundle(sample.manifest, files))
    assert archive.load_bundle("own.zip").files == files


def test_a_bundles_platform_reads_no_file_outside_it_and_runs_no_verilog(tmp_path):
    def replay(platform, *options):
        members = {"platform/npu.toml": PLATFORM + platform, "platform/unit.v": "module unit;"}
        return ringcheck("replay", edited_sample(members), *options)

    Path("outside.toml").write_text(f'{PLATFORM}extends = "npu"')
    for name in (f"{tmp_path}/outside.toml", "../" * 20 + f"{tmp_path}/outside.toml"):
        assert_refused(replay(f'extends = "{name}"'), "edited.zip: names a file outside itself")
    block = 'type = "verilog"\nbase = 0x11000000\nsources = ["unit.v"]\nmodule = "unit"'
    ran = replay(f'extends = "npu"\n[blocks.unit]\n{block}', "--rtl", "all")
    assert_refused(ran, "is never taken from a bundle")
    assert_refused(replay("extends = 5"), "error: edited.zip: platform/npu.toml: extends")


@pytest.mark.parametrize("option", ["target", "host_folder"])
def test_what_a_bundle_only_names_must_be_given(option):
    ran = ringcheck("replay", edited_sample(absent=NOTHING_ABSENT | {option: "named"}))
    assert_refused(ran, f'--{option.replace("_", "-")} "named"')


@pytest.mark.parametrize("option", ["rtl", "transport"])
def test_a_pass_on_the_models_does_not_clear_a_failure_on_verilog_or_a_board(option):
    steps = 'target = "ring"\nsteps = [{ action = "say", text = "nothing" }]'
    members = {"scenario/scenario.toml": f'format = "ringcheck-scenario"\nversion = 1\n{steps}'}
    path = edited_sample(members, absent=NOTHING_ABSENT | {option: "named"})
    ran = ringcheck("replay", path, "--image", IMAGE_PATH)
    assert ran.status == 1
    assert (
        f"INCONCLUSIVE\n  in doubt  it failed {('with', 'behind')[option != 'rtl']} --{option}"
        in ran.out
    )
