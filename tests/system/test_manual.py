"""The manual's examples and links.

An `sh` block is run, and a line in it that fails says `# Fails`. Python is executed, TOML is
loaded, and `text` is only shown.
"""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import psutil
import pytest

from ringcheck.cli.main import ringcheck as command_group
from ringcheck.convert.profile import load_profile
from ringcheck.convert.sample_network import sample_input, sample_model
from ringcheck_firmware.reference import IMAGE_PATH
from support.campaigns import NO_SPAN_CHECK, seed_with_failing_case
from support.command_line import ringcheck
from support.debugged import program_image
from support.debugger import virt_elf
from support.firmware import built_elf
from support.manual import PAGES, ROOT, fenced_blocks, play
from support.simulator import require_simulator
from support.tflite_builder import to_tflite

PLAYED_ELSEWHERE = {
    ("c-driver.md", "c"): "tests/c_driver/test_guide.py",
    ("c-driver.md", "sh"): "tests/c_driver/test_guide.py",
    ("conformance.md", "python"): "tests/conformance/test_plugin.py",
    ("own-protocol.md", "sh"): "tests/fuzz/test_own_protocol.py",
    ("platforms.md", "python"): "tests/machine/test_own_chip.py",
    ("platforms.md", "sh"): "tests/machine/test_own_chip.py",
    ("platforms.md", "systemrdl"): "tests/machine/test_own_chip.py",
    ("platforms.md", "toml"): "tests/machine/test_own_chip.py",
    ("runtime.md", "python"): "tests/runtime/test_commands.py",
    ("cores.md", "python"): "tests/machine/test_custom_instructions.py",
    ("rings.md", "python"): "tests/fuzz/test_nvme.py",
    ("rings.md", "toml"): "tests/fuzz/test_nvme.py",
    ("rings.md", "sh"): "tests/fuzz/test_nvme.py",
    ("rpmsg.md", "sh"): "tests/rpmsg/test_fuzzing.py",
    ("rpmsg.md", "toml"): "tests/rpmsg/test_fuzzing.py",
    ("targets.md", "python"): "tests/fuzz/test_target_hooks.py",
    ("targets.md", "sh"): "tests/fuzz/test_target_hooks.py",
    ("tutorial.md", "sh"): "tests/system/test_tutorial.py",
}
QUICK_PAGES = {"running.md", "runtime.md", "tracing.md"}
# test_installation.py installs, and runs `make run`. The other targets are tests and benchmarks.
SET_UP = re.compile(r"make [a-z]|\. \.venv|pip |git clone|python benchmarks/")
PYTEST = re.compile(r"\S*/pytest (.*)")
CLUSTER = re.compile(r"\bHOST\b")
PLATFORM = 'format = "ringcheck-platform"\nversion = 1\nextends = "virt"\n'
STRAY_STORE = ("resident/main.c", "boot_announce();", "*(volatile int *)0x43000000 = 0;")


def examples(language):
    return [
        pytest.param(text, id=f"{page}-{number}")
        for page in sorted(PAGES)
        for number, (tag, text) in enumerate(fenced_blocks(page))
        if tag == language and (page, language) not in PLAYED_ELSEWHERE
    ]


def shell_lines(page):
    return "".join(text for tag, text in fenced_blocks(page) if tag == "sh").splitlines()


def plain_lines(page):
    return [
        line
        for line in shell_lines(page)
        if (page, "sh") not in PLAYED_ELSEWHERE
        and not (SET_UP.match(line) or PYTEST.search(line) or CLUSTER.search(line))
    ]


def lay_out(page, folder):
    """The files that the page takes its reader to have."""
    for name in ("examples", "fixtures"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("fw.elf", "firmware.elf", "fixed.elf"):
        shutil.copy(IMAGE_PATH, folder / name)
    shutil.copy(ROOT / "fixtures" / "all-in-flight.toml", folder / "scenario.toml")
    (folder / "model.tflite").write_bytes(to_tflite(sample_model()))
    np.save(folder / "input.npy", sample_input())
    if page == "running.md":
        (folder / "chip.toml").write_text(PLATFORM)
        for name in ("virt.elf", "own.elf", "boot.elf", "shell.elf"):
            (folder / name).write_bytes(virt_elf())
        (folder / "app.elf").write_bytes(program_image(base=0x8010_0000).data)
        (folder / "table.bin").write_bytes(bytes(range(16)))
    if page == "fuzzing.md":
        (folder / "fw.elf").write_bytes(built_elf(NO_SPAN_CHECK))
        seed_with_failing_case(folder / "fuzz-out")
    if page == "reports.md":
        (folder / "broken.elf").write_bytes(built_elf(STRAY_STORE))


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_block_is_of_a_kind_that_is_tested_or_is_plain_text(page):
    for tag, text in fenced_blocks(page):
        assert tag in ("sh", "python", "toml", "text") or (page, tag) in PLAYED_ELSEWHERE, text


def test_the_pages_that_are_played_elsewhere_are_read_there():
    for (page, _), test in PLAYED_ELSEWHERE.items():
        assert page in (ROOT / test).read_text("utf-8")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.campaign] * (page not in QUICK_PAGES))
        for page in sorted(PAGES)
        if plain_lines(page)
    ],
)
def test_the_commands_of_a_page_do_what_it_says(page, tmp_path):
    lines = plain_lines(page)
    if any("--rtl" in line for line in lines):
        require_simulator()
    if "genhtml" in "".join(lines) and not (shutil.which("genhtml") or os.environ.get("CI")):
        pytest.skip("lcov is not installed")
    lay_out(page, tmp_path)
    play(lines, tmp_path)


def test_the_make_targets_and_benchmarks_that_are_named_exist():
    text = "".join(path.read_text("utf-8") for path in PAGES.values())
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text("utf-8"), re.M)
    assert set(re.findall(r"(?:^|`)make ([a-z]+)(?:`| +#|$)", text, re.M)) <= set(targets)
    for script in re.findall(r"benchmarks/\w+\.py", text):
        assert (ROOT / script).exists(), script


@pytest.mark.campaign
@pytest.mark.parametrize(
    "arguments", [m[1] for page in PAGES for m in map(PYTEST.search, shell_lines(page)) if m]
)
def test_a_pytest_command_selects_some_tests(arguments):
    """The suite runs those anyway."""
    command = [sys.executable, "-m", "pytest", *shlex.split(arguments, comments=True), "--co"]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True, timeout=300)


@pytest.mark.campaign
def test_the_commands_for_a_cluster_start_one(tmp_path):
    """On this machine alone, on a free port, and for seconds in place of an hour."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    scheduler, worker, client = (
        line.replace("HOST", "127.0.0.1").replace("8786", port)
        for line in shell_lines("fuzzing.md")
        if CLUSTER.search(line)
    )
    shutil.copy(IMAGE_PATH, tmp_path / "fw.elf")
    local = ("--dashboard-address", "127.0.0.1:0", "--no-dashboard")

    def stop(process):
        for each in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()

    with contextlib.ExitStack() as stack:
        for line, more, sign in (
            (scheduler, ("--port", port), "Scheduler at"),
            (worker, ("--host", "127.0.0.1"), "Registered to"),
        ):
            program, *words = shlex.split(line, comments=True)
            command = [Path(sys.executable).with_name(program), *words, *local, *more]
            process = psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
            stack.callback(stop, stack.enter_context(process))
            assert any(sign in logged for logged in process.stderr)
        printed = play([f"{client} --cases 40"], tmp_path)
    assert printed.startswith("No findings")


@pytest.mark.parametrize("example", examples("python"))
def test_a_python_example_runs(example):
    exec(example, {})


@pytest.mark.parametrize("example", examples("toml"))
def test_a_toml_example_loads(example, tmp_path):
    """A few steps follow the scenario that begins their guide. Other fragments change a chip."""
    if example.startswith("[[steps]]"):
        example = f"{fenced_blocks('scenarios.md')[0][1]}\n{example}"
    elif not example.startswith("format"):
        example = PLATFORM + example
    shutil.copy(ROOT / "examples" / "crc_unit" / "crc_unit.v", tmp_path)
    (path := tmp_path / "example.toml").write_text(example)
    if "ringcheck-profile" in example:
        load_profile(path)
    else:
        ran = ringcheck("inspect", path)
        assert ran.status == 0, ran.err


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_command_and_option_that_a_page_names_exists(page):
    text = PAGES[page].read_text("utf-8")
    context = click.Context(command_group)
    for name, rest in re.findall(r"(?:^|`|\$ )ringcheck ([a-z]+)([^`#&\n]*)", text, re.M):
        command = command_group.get_command(context, name)
        assert command is not None, name
        commands = [command, *getattr(command, "commands", {}).values()]
        keys = [key for each in commands for key in each.params]
        options = {flag for key in keys for flag in (*key.opts, *key.secondary_opts)}
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", rest)) <= options, (name, rest)


def anchors(path):
    text = re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_link_of_a_page_leads_somewhere(page):
    path = PAGES[page]
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        target = path.parent / name if name else path
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), (name, anchor)


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text("utf-8")
    assert [page for page in PAGES if page != "README.md" and f"{page})" not in readme] == []
