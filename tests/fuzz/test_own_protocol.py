"""examples/jobbox, docs/own-protocol.md, and what can go wrong in a user's target."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import ringcheck as public
from ringcheck_protocol.jobs import DmaJob, DmaOperation
from ringcheck_protocol.registers import EngineRegisters
from support.command_line import assert_refused, ringcheck
from support.firmware import edit

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "jobbox"
GUIDE = (ROOT / "docs" / "own-protocol.md").read_text()
CHIP = ("--platform", "chip.toml", "--device-module", "devices.py")
TARGET = ("--target", "jobbox.py:Jobbox")
RESET = '{ action = "fault", block = "mailbox", fault = "warm_reset", after = { event = "%s" } },'


def shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "MAKEFLAGS": "", "PYTHON": sys.executable}
    subprocess.run(command, shell=True, cwd=folder, env=environment, check=True, timeout=300)


def copy_example(source, folder):
    ignored = shutil.ignore_patterns("__pycache__", "*-out", *["*.elf"] * (source == EXAMPLE))
    return shutil.copytree(source, folder / "job box", ignore=ignored)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = copy_example(EXAMPLE, tmp_path_factory.mktemp("built"))
    shell("make", folder)
    return folder


@pytest.fixture
def folder(built, tmp_path, monkeypatch):
    monkeypatch.chdir(copy := copy_example(built, tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield copy
    for name in ("jobbox", "devices"):
        sys.modules.pop(name, None)


def run(*options):
    return ringcheck("run", "jobbox.elf", *CHIP, *TARGET, "--scenario", "jobs.toml", *options)


def fuzz(*options):
    return ringcheck("fuzz", "jobbox.elf", *CHIP, *TARGET, "--seed", 1, "--json", *options)


def first_step(folder, step):
    edit(folder, "jobs.toml", "steps = [", f"steps = [\n{step}")


def test_the_guide_finds_the_planted_bug_and_nothing_once_it_is_mended(folder):
    lines = "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.S)).splitlines()
    chip, failures = "", []
    for line in lines:
        if line.startswith("chip="):
            (chip,) = shlex.split(line.removeprefix("chip="))
        elif line.startswith("ringcheck"):
            ran = ringcheck(*shlex.split(line.replace("$chip", chip), comments=True)[1:])
            assert ran.status == line.endswith("# Fails."), (line, ran)
            failures += [ran.out] * ran.status
        else:
            shell(line, folder)
    assert len(failures) == 2
    assert re.search(r"```text\n(FAILED.*?)```", GUIDE, re.S)[1] in failures[0]
    (finding,) = Path("fuzz-out/findings").glob("*.toml")
    (step,) = ringcheck("inspect", finding, *TARGET, "--json").json["steps"]
    assert step["message"] == "copy"
    assert step["fields"]["source"] + step["fields"]["length"] > 0xFFFF
    assert_refused(ringcheck("replay", finding), '"jobbox"', "--target")


@pytest.mark.campaign
def test_a_long_campaign_finds_nothing_in_the_mended_firmware(folder):
    edit(folder, "firmware.c", "uint16_t end =", "uint32_t end =")
    shell("make", folder)
    assert fuzz("--cases", 20_000, "--jobs", 2).status == 0


def test_other_processes_find_the_bug_too(folder):
    findings = fuzz("--cases", 200, "--jobs", 2).json["findings"]
    assert [finding["requirement"] for finding in findings] == ["DMA-RANGE"]


def test_the_example_is_short_and_uses_only_the_public_api():
    documented = GUIDE + (ROOT / "docs" / "api.md").read_text()
    assert len((EXAMPLE / "jobbox.py").read_text().splitlines()) < 90
    for path in EXAMPLE.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store}
        for node in nodes:
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("ringcheck") for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("ringcheck"):
                assert node.module == "ringcheck"
                assert {alias.name for alias in node.names} <= set(public.__all__)
            elif isinstance(node, ast.Attribute) and node.attr not in own:
                is_ours = re.fullmatch(r"self(\.soc|\.chip)?", ast.unparse(node.value))
                assert not is_ours or re.search(rf"[`.]{node.attr}\b", documented), node.attr


def test_the_overlays_run_at_one_address(built):
    with open(built / "jobbox.elf", "rb") as file:
        sections = [ELFFile(file).get_section_by_name(name) for name in (".fold", ".store")]
    assert [(each["sh_addr"], each["sh_size"] > 0) for each in sections] == [(0x10000, True)] * 2


@pytest.mark.parametrize(
    ("rule", "file", "old", "new"),
    [
        ("BOOT", "jobbox.py", "(READY) == 1", "(READY) == 2"),
        ("ONE-RESULT", "jobbox.py", "write_register(GO, 1)", "write_register(GO, 0)"),
        ("ONE-RESULT", "jobbox.py", "self.chip.write_register(RESULT, 0)", "pass"),
        ("DMA-RANGE", "jobbox.py", "range(OUTPUT, OUTPUT + SIZE)", "range(OUTPUT, OUTPUT + 63)"),
        ("STACK", "jobbox.py", "0x2_0C00", "0x2_0FFC"),
        ("TRAP", "chip.toml", "base = 0x1_0000\n", 'base = 0x1_0000\naccess = "rw"\n'),
        ("RESET-CAUSE", "devices.py", "self.stop(IDLE if", "self.soc.restart_cpu() or (IDLE if"),
        ("JOB-RESULT", "jobbox.py", "else xor", "else add"),
        ("JOB-OUTPUT", "jobbox.py", "data[::-1]", "data"),
    ],
)
def test_each_monitor_can_object(folder, rule, file, old, new):
    edit(folder, file, old, new)
    ran = run("--json")
    assert (ran.status, ran.json["failure"]["requirement"]) == (1, rule)


def test_a_reset_drops_the_message_and_must_stop_its_dma(folder):
    first_step(folder, RESET % "dma_started")
    ran = run()
    assert ran.status == 0
    assert "A reset dropped the copy message." in ran.out
    edit(folder, "firmware.c", "    COPIER->state = COPIER_IDLE;\n", "")
    edit(folder, "devices.py", "50 + value", "5000 + value")
    shell("make", folder)
    sys.modules.pop("devices", None)
    sys.modules.pop(str(folder / "devices.py"), None)
    assert run("--json").json["failure"]["requirement"] == "RESET-WRITES"


@pytest.mark.parametrize(("rows", "status"), [(2, 0), (3, 1)])
def test_the_built_in_data_mover_is_confined_too(folder, rows, status):
    block = 'type = "data_mover"\nbase = 0x4000_2000\njob_memory = "sram"\nwrites = ["shared"]'
    edit(folder, "chip.toml", "[blocks.copier]", f"[blocks.mover]\n{block}\n[blocks.copier]")
    job = DmaJob(
        operation=DmaOperation.FILL,
        destination_address=0x3_0600,
        destination_row_stride=256,
        row_bytes=4,
        rows=rows,
    )
    start = f"self.chip.write(0x2_0100, {job.pack()})"
    start += f"; self.chip.write_register({0x4000_2000 + EngineRegisters.START}, 0x2_0100)"
    edit(folder, "jobbox.py", "self.chip.write(INPUT, ", f"{start}; self.chip.write(INPUT, ")
    ran = run()
    assert ran.status == status
    assert ("writes 0x00030600 to 0x00030804" in ran.out) == bool(status)


def test_a_run_ends_at_its_limit_of_instructions(folder):
    ran = run("--max-instructions", 100, "--json")
    assert (ran.status, ran.json["instructions"]) == (1, 100)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("self.chip.write(INPUT, INPUT_DATA)", "self.chip.write(1 << 31, b'x')", "Jobbox.start"),
        ("    return OK, 0", "    return OK, 1 // 0", "carry_out: ZeroDivisionError"),
        ("output = bytearray(self.output_before)", "assert False", "AssertionError"),
        ("output = bytearray(self.output_before)", "raise SystemExit", "SystemExit"),
        ("output = bytearray(self.output_before)", "raise CheckFailed('../x', 1, 2)", "rule"),
    ],
)
def test_an_exception_in_the_target_is_the_users_and_no_finding(folder, old, new, cause):
    edit(folder, "jobbox.py", old, new)
    line = Path("jobbox.py").read_text().partition(new)[0].count("\n") + 1
    sweep = ringcheck("sweep", "jobs.toml", "--image", "jobbox.elf", *CHIP, *TARGET)
    for ran in (run(), fuzz("--cases", 50), sweep):
        assert_refused(ran, f"jobbox.py: line {line}: ", cause)
    assert not list(Path().glob("fuzz-out/findings/*"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("class Jobbox(Target)", "class Jobbox", "not a subclass of ringcheck.Target"),
        ('name = "jobbox"', 'name = "ring"', "name: must be"),
        ('name = "jobbox"', 'name = "other"', 'is "jobbox", and --target'),
        ("def receive", "def take", "defines no receive"),
        ("range(0x2_0C00, 0x2_1000)", "(1, 2)", "stack: must be a range"),
        ("(range(INPUT, INPUT + SIZE),)", "range(8)", "dma_reads: must be a list"),
        ("result_cycles = 10_000", "result_cycles = 0", "cycles: must be from 1"),
        ('name = "jobbox"', 'name = "jobbox"\n    faults = ["eror"]', 'did you mean "error"'),
        ("def start(self):", "def start(self):\n        self.n = iter([])", "cannot rewind"),
    ],
)
def test_a_mistake_in_the_declarations_is_refused(folder, old, new, cause):
    edit(folder, "jobbox.py", old, new)
    assert_refused(fuzz("--cases", 5), cause)


@pytest.mark.parametrize("reference", ["jobbox.py:Jobbox", "jobbox:Jobbox"])
def test_no_report_replaces_the_target(folder, reference):
    for command in (
        ("fuzz", "jobbox.elf", "--cases", 1, "--junit"),
        ("fuzz", "jobbox.elf", "--cases", 1, "--coverage"),
        ("replay", "jobs.toml", "--image", "jobbox.elf", "--junit"),
        ("run", "jobbox.elf", "--scenario", "jobs.toml", "--cpu-profile"),
    ):
        ran = ringcheck(*command, "jobbox.py", *CHIP, "--target", reference)
        assert_refused(ran, "jobbox.py: is also an input")


def test_a_data_file_imports_nothing_and_the_error_names_the_option(folder):
    Path("jobbox.py").write_text("open('imported', 'w')")
    for command in (
        ("inspect", "jobs.toml"),
        ("run", "--scenario", "jobs.toml"),
        ("run", "jobbox.elf", *CHIP),
        ("fuzz", "jobbox.elf", *CHIP),
        ("sweep", "jobs.toml"),
        ("replay", "jobs.toml"),
    ):
        assert_refused(ringcheck(*command), 'target: is "jobbox"', "add --target")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ('message = "cpy"', 'did you mean "copy"'),
        ('message = "copy", fields = { length = 65536 }', "steps[1].fields.length: must be 0 to"),
        ('message = "copy", fields = 3', "must be a table"),
        ('message = "copy", data = "00"', "cannot stand beside"),
    ],
)
def test_a_mistake_in_a_scenario_is_refused(folder, step, cause):
    first_step(folder, f'{{ action = "send", {step} }},')
    assert_refused(run(), cause)


def test_a_bundle_repeats_once_the_target_is_given_again(folder):
    report = run("--max-instructions", 300, "--bundle", "b.zip", "--json").json
    assert_refused(ringcheck("replay", "b.zip", *CHIP[2:]), '--target "jobbox.py:Jobbox"')
    (result,) = ringcheck("replay", "b.zip", *CHIP[2:], *TARGET, "--json").json["results"]
    assert (result["same_failure"], result["failure"]) == (True, report["failure"])


def test_the_console_is_in_the_report_and_the_bundle(folder):
    with Path("devices.py").open("a") as file:
        file.write(
            "\nclass Talker(DEVICES['job_mailbox']):\n"
            "    def write(self, offset, value):\n"
            "        self.print(b'last words\\n')\n"
            "        super().write(offset, value)\n"
            "DEVICES['job_mailbox'] = Talker\n"
        )
    first_step(
        folder,
        '{ action = "fault", block = "cpu", fault = "stall", after = { event = "message_sent" } },',
    )
    report = run("--report", "run.html", "--bundle", "run.zip", "--json").json
    assert report["status"] == "failed"
    assert 'id="log"' in Path("run.html").read_text("utf-8")
    assert "last words" in ringcheck("inspect", "run.zip", "--json").json["log"]
    for given in (["run.zip"], ["jobs.toml", "--image", "jobbox.elf"]):
        (result,) = ringcheck("replay", *given, *CHIP, *TARGET, "--json").json["results"]
        assert "last words" in result["log"]
