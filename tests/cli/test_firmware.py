from pathlib import Path

import pytest

from ringcheck_firmware.pack import read_sections
from ringcheck_firmware.reference import IMAGE_PATH
from support.command_line import assert_refused, ringcheck
from support.firmware import edit
from support.npu import SAMPLE_PATH

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def folder(tmp_path):
    assert ringcheck("init", tmp_path / "my firmware").status == 0
    return tmp_path / "my firmware"


def test_a_copy_saved_on_windows_builds_to_the_reference_image(folder, monkeypatch):
    for path in filter(Path.is_file, folder.rglob("*")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.chdir(folder)
    assert ringcheck("build", "-o", "fw.elf", "--json").json["pages"] > 2
    built, reference = (ringcheck("inspect", f, "--json").json for f in ("fw.elf", IMAGE_PATH))
    assert (built["header"], built["pages"]) == (reference["header"], reference["pages"])


def test_init_overwrites_nothing(folder):
    (folder / "link.ld").write_text("mine")
    assert_refused(ringcheck("init", folder), "already exists")
    assert (folder / "link.ld").read_text() == "mine"


def test_a_failed_build_shows_the_compilers_message_and_keeps_the_old_image(folder):
    edit(folder, "paged/fill.c", "fill->pattern", "fill->patern")
    (folder / "fw.elf").write_bytes(IMAGE_PATH.read_bytes())
    assert_refused(ringcheck("build", folder, "-o", folder / "fw.elf"), "fill.c:", "patern")
    assert (folder / "fw.elf").read_bytes() == IMAGE_PATH.read_bytes()


def test_build_names_what_it_lacks(tmp_path):
    output = ("-o", tmp_path / "fw.elf")
    assert_refused(ringcheck("build", tmp_path, *output), "is not a firmware folder")
    assert_refused(ringcheck("build", *output, "--cc", "no-such-cc"), "no-such-cc: cannot run it")
    assert_refused(ringcheck("build", *output, "--cflags", "'-O2"), "--cflags")


def test_pack_repairs_the_header_of_a_patched_image(tmp_path):
    elf = IMAGE_PATH.read_bytes()
    (tmp_path / "fw.elf").write_bytes(elf.replace(b"a cold reset", b"a COLD reset"))
    assert_refused(ringcheck("run", tmp_path / "fw.elf"), "ringcheck pack")
    assert ringcheck("pack", tmp_path / "fw.elf").status == 0
    assert "a COLD reset" in ringcheck("run", tmp_path / "fw.elf", "--json").json["log"][0]
    assert_refused(ringcheck("pack", FIXTURES / "image-v1.bin"), "is not an ELF file")


def test_inspect_lists_every_pageable_section():
    sections = read_sections(IMAGE_PATH.read_bytes(), "reference")
    names = [each.name[len(".paged.") :] for each in sections if each.name.startswith(".paged.")]
    pages = ringcheck("inspect", IMAGE_PATH, "--json").json["pages"]
    assert [(page["section"], page["intact"]) for page in pages] == [(n, True) for n in names]


@pytest.mark.parametrize(
    ("path", "kind", "shown"),
    [
        (FIXTURES / "image-v1.bin", "image", "ABI        1.0"),
        (FIXTURES / "platform-v1.toml", "platform", "memory"),
        (SAMPLE_PATH, "scenario", 'expect="STALE_EPOCH"'),
    ],
)
def test_inspect_tells_files_apart_by_content(tmp_path, path, kind, shown):
    (tmp_path / "file").write_bytes(path.read_bytes())
    assert ringcheck("inspect", tmp_path / "file", "--json").json["kind"] == kind
    assert shown in ringcheck("inspect", tmp_path / "file").out


def test_inspect_refuses_what_it_does_not_know(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert_refused(ringcheck("inspect", tmp_path / "notes.txt"), "is not an image")
    assert_refused(ringcheck("inspect", tmp_path), "is a folder")
