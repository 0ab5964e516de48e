"""An output replaces only an empty file or one of its own kind."""

import os
import shutil
import stat
from pathlib import Path

import click
import numpy as np
import pytest

from ringcheck.cli import main
from ringcheck_firmware.reference import IMAGE_PATH
from support.campaigns import FIXTURES
from support.command_line import assert_refused, ringcheck
from support.small_models import Sample, plain_network

RECORDINGS = "--coverage --instruction-trace --cpu-profile --trace --report"
# For each command: arguments with which it works, and the parameters that say where it writes.
OUTPUTS = {
    "run": ("", f"{RECORDINGS} --bundle --waves"),
    "infer": (
        "m.tflite --input in.npy",
        f"{RECORDINGS} --bundle --output --layers --save-scenario",
    ),
    "convert": ("m.tflite", "--output"),
    "conform": ("--only CMD-009", f"{RECORDINGS} --bundle --waves --junit --out"),
    "fuzz": ("--cases 1", "--coverage --report --junit --sarif --out"),
    "replay": ("case.toml", f"{RECORDINGS} --waves --junit"),
    "explain": ("case.toml", ""),
    "sweep": ("case.toml --stride 100000", "--out"),
    "mutate": ("--mutants 1 --cases 0", "--report --out"),
    "corpus merge": ("case.toml", "out"),
    "corpus minimize": ("--image ref.elf", "out"),
    "init": ("", "folder"),
    "build": ("", "--output"),
    "pack": ("ref.elf", "--output"),
    "inspect": ("ref.elf", ""),
}
# Every other parameter that takes text. The firmware, not Ringcheck, writes in --host-folder.
NOT_OUTPUTS = {
    *("image", "model", "path", "paths", "sources", "folder"),
    *("--image", "--input", "--scenario", "--baseline", "--platform", "--profile", "--host-folder"),
    *("--device-module", "--target", "--transport", "--scheduler", "--rtl", "--only", "--range"),
    *("--corpus", "--signature", "--input-shape", "--key", "--trust", "--encrypt", "--sign"),
    *("--cc", "--cflags", "--fault", "--from", "--registers", "--load", "--console-input"),
}
EVERY_OUTPUT = [(name, flag) for name, (_, flags) in OUTPUTS.items() for flag in flags.split()]
SUFFIXES = {("infer", "--output"): ".npy", ("infer", "--layers"): ".npz"}
PRECIOUS = {
    "fw.elf": IMAGE_PATH.read_bytes(),
    "mine.toml": (FIXTURES / "all-in-flight.toml").read_bytes(),
    "notes.c": b"int main(void) { return 0; }\n",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    np.save(folder / "in.npy", Sample(plain_network(), folder / "m.tflite").input)
    shutil.copy(IMAGE_PATH, folder / "ref.elf")
    shutil.copy(FIXTURES / "corpus-v1.toml", folder / "case.toml")
    return folder


@pytest.fixture(autouse=True)
def _among_inputs(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))


def giving(name, flag, path, *more):
    words = [flag, path] if flag.startswith("-") else [path]
    words += ["--rtl", "mailbox"] * (flag == "--waves")
    return ringcheck(*name.split(), *words, *OUTPUTS[name][0].split(), *more)


def commands_of(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from ((f"{name} {inner}", each) for inner, each in commands_of(command))
        else:
            yield name, command


def test_the_table_has_every_parameter_that_could_name_an_output():
    commands = dict(commands_of(main.ringcheck))
    assert commands.keys() == OUTPUTS.keys()
    for name, command in commands.items():
        listed = set(OUTPUTS[name][1].split())
        for each in command.params:
            flag = each.opts[-1]
            if each.type.name in ("file", "folder", "directory", "path", "filename"):
                assert flag in listed, (name, flag)
            elif each.type.name not in ("boolean", "number", "integer", "float", "choice"):
                assert flag in listed | NOT_OUTPUTS, (name, flag)


@pytest.mark.parametrize(("name", "flag"), EVERY_OUTPUT)
def test_no_output_replaces_an_elf_a_scenario_or_a_c_file(name, flag):
    for victim, content in PRECIOUS.items():
        if (name, victim) == ("pack", "fw.elf"):  # A packed image is what it writes.
            content = content.replace(b"epoch", b"EPOCH")
        # With the ending that the option asks for, so that only the contents can save it.
        path = Path(victim + SUFFIXES.get((name, flag), ".vcd" * (flag == "--waves")))
        path.write_bytes(content)
        before = sorted(os.listdir())
        ran = giving(name, flag, path)
        assert_refused(ran, path)
        assert (path.read_bytes(), ran.out, sorted(os.listdir())) == (content, "", before)


@pytest.mark.parametrize("name", ["run", "infer", "convert", "conform", "fuzz", "replay", "pack"])
def test_every_output_replaces_its_own_kind_and_keeps_the_mode(name):
    flags = set(OUTPUTS[name][1].split()) - {"--out", "--waves", "--bundle"}
    paths = {flag: Path(flag[2:] + SUFFIXES.get((name, flag), "")) for flag in flags}
    for path in paths.values():
        path.touch()
        path.chmod(0o604)
    words = [word for pair in paths.items() for word in pair]
    for _ in range(2):
        ran = ringcheck(name, *OUTPUTS[name][0].split(), *words)
        assert ran.status == 0, ran
        for path in paths.values():
            assert (path.stat().st_size > 0, stat.S_IMODE(path.stat().st_mode)) == (True, 0o604)


@pytest.mark.parametrize(
    ("name", "flag", "sample"),
    [
        ("run", "--cpu-profile", "cpu-profile-v1.txt"),
        ("run", "--cpu-profile", "cpu-profile-v1.json"),
        ("run", "--instruction-trace", "instruction-trace-v1.txt"),
        ("run", "--bundle", "bundle-v1.zip"),
        ("convert", "--output", "converted-v1.tflite"),
    ],
)
def test_stored_samples_are_of_their_kind(name, flag, sample):
    assert giving(name, flag, shutil.copy(FIXTURES / sample, sample)).status == 0


def test_the_refusal_guesses_that_the_image_was_meant():
    assert ringcheck("run", "--coverage", "ref.elf").err.splitlines()[:2] == [
        "error: ref.elf: is an ELF file, and --coverage would replace it with LCOV",
        "  hint: did you mean `ringcheck run ref.elf --coverage ref.info`?",
    ]


def test_force_replaces_another_kind_but_only_with_a_result():
    (notes := Path("notes.c")).write_text("mine")
    assert_refused(giving("replay", "--junit", notes, "--force", "--image", "absent.elf"), "absent")
    assert notes.read_text() == "mine"
    assert giving("replay", "--junit", notes, "--force").status == 0
    assert "<testsuites" in notes.read_text()


@pytest.mark.parametrize(("name", "flag"), [p for p in EVERY_OUTPUT if p[1][:2] == "--"])
def test_a_read_only_file_is_respected_even_with_force(name, flag):
    path = Path("kept" + SUFFIXES.get((name, flag), ".vcd"))
    path.touch(0o444)
    ran = giving(name, flag, path, *["--force"] * (flag != "--out"))
    assert_refused(ran, path, "is not a folder" if flag == "--out" else "is read-only")
    assert (path.read_bytes(), ran.out) == (b"", "")


def test_packing_in_place_keeps_the_mode_and_respects_it():
    os.chmod("ref.elf", 0o750)
    assert ringcheck("pack", "ref.elf").status == 0
    assert ringcheck("pack", "ref.elf", "-o", "./ref.elf").status == 0
    assert stat.S_IMODE(os.stat("ref.elf").st_mode) == 0o750
    os.chmod("ref.elf", 0o550)
    assert_refused(ringcheck("pack", "ref.elf"), "is read-only")


def test_with_no_sources_build_replaces_only_its_own_build_of_the_reference():
    assert_refused(ringcheck("build", "-o", "ref.elf"), "with the reference firmware")
    assert ringcheck("build", "-o", "new.elf").status == 0
    assert_refused(ringcheck("build", "-o", "new.elf", "--cc", "true"), "wrote no image")
    assert_refused(ringcheck("build", "-o", "ref.elf", "--cc=true", "--force"), "wrote no image")


def test_a_like_format_is_not_enough():
    shutil.copy("m.tflite", "source.tflite")
    shutil.copy("in.npy", "other-input.npy")
    shutil.copy(shutil.which("true"), "program")
    np.savez("data.npz", images=np.zeros(4))
    Path("index.html").write_text('<!DOCTYPE html>\n<html lang="en"><p>Mine</p></html>')
    for name, flag, path in (
        ("convert", "--output", "source.tflite"),
        ("infer", "--output", "other-input.npy"),
        ("infer", "--layers", "data.npz"),
        ("pack", "--output", "program"),
        ("run", "--report", "index.html"),
        ("run", "--bundle", "data.npz"),
    ):
        before = Path(path).read_bytes()
        assert_refused(giving(name, flag, path), f"{path}: is ", "would replace it")
        assert Path(path).read_bytes() == before


def test_swapping_the_input_and_the_output_loses_nothing():
    ran = ringcheck("infer", "m.tflite", "--input", "out.npy", "--output", "in.npy")
    assert_refused(ran, "out.npy: cannot read")
    assert Path("in.npy").exists()


def test_a_saved_scenario_is_not_replaced_once_it_is_edited():
    assert giving("infer", "--save-scenario", "saved.toml").status == 0
    edited = Path("saved.toml").read_text().replace("seed = 0", "seed = 5")
    Path("saved.toml").write_text(edited)
    assert_refused(giving("infer", "--save-scenario", "saved.toml"), "saved.toml: is a scenario")
    assert Path("saved.toml").read_text() == edited
