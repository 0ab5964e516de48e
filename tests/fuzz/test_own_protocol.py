"""examples/jobbox and docs/own-protocol.md."""

import ast
import re
import shlex
import sys
from pathlib import Path
from unittest import mock

import pytest
from elftools.elf.elffile import ELFFile

from ringcheck.target.bench import Bench
from ringcheck.target.settings import Settings
from ringcheck_models.block import DmaStarted
from ringcheck_protocol.jobs import DmaJob, DmaOperation
from ringcheck_protocol.registers import EngineRegisters
from support.command_line import assert_refused, ringcheck
from support.firmware import edit
from support.jobbox import (
    CHIP,
    EXAMPLE,
    TARGET,
    add_members,
    begin_method,
    first_step,
    fuzz,
    run,
    shell,
)

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "own-protocol.md").read_text()
RESET = '{ action = "fault", block = "mailbox", fault = "warm_reset", after = { event = "%s" } },'


def test_the_guide_finds_the_planted_bug_and_nothing_once_it_is_repaired(folder):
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
    assert step["fields"]["source"] + step["fields"].get("length", 1) > 0xFFFF
    assert_refused(ringcheck("replay", finding), '"jobbox"', "--target")


@pytest.mark.campaign
def test_a_long_campaign_finds_nothing_in_the_repaired_firmware(folder):
    edit(folder, "firmware.c", "uint16_t end =", "uint32_t end =")
    shell("make", folder)
    assert fuzz("--cases", 20_000, "--jobs", 2).status == 0


def test_other_processes_find_the_bug_too(folder):
    findings = fuzz("--cases", 200, "--jobs", 2).json["findings"]
    assert [finding["requirement"] for finding in findings] == ["DMA-RANGE"]


def test_the_example_is_short_and_uses_only_the_public_api():
    documented = GUIDE + "".join(
        (ROOT / "docs" / n).read_text() for n in ("api.md", "reference.md")
    )
    assert len((EXAMPLE / "jobbox.py").read_text().splitlines()) < 90
    for path in EXAMPLE.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store}
        own |= {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
        for node in nodes:
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("ringcheck") for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("ringcheck"):
                section = f"## `{node.module}`" in documented
                assert section, node.module
                assert all(f"### `{each.name}" in documented for each in node.names)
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


@pytest.mark.parametrize(
    ("method", "line", "rule"),
    [
        ("start", "self.stack = range(0x2_0FFC, 0x2_1000)", "STACK"),
        ("start", "self.boot_cycles = 1", "BOOT"),
        ("start", "self.result_cycles = 1", "ONE-RESULT"),
        ("send", "self.result_cycles = 1", "ONE-RESULT"),
    ],
)
def test_a_setting_may_be_made_in_a_method(folder, method, line, rule):
    begin_method(folder, method, line)
    assert run("--json").json["failure"]["requirement"] == rule


@pytest.mark.parametrize(("method", "size", "status"), [("start", 1024, 0), ("send", 1, 1)])
def test_a_property_may_use_what_a_method_sets(folder, method, size, status):
    given = "dma_reads = (range(INPUT, INPUT + SIZE),)"
    edit(folder, "jobbox.py", given, "dma_reads = property(lambda self: [self.window])")
    begin_method(folder, method, f"self.window = range(INPUT, INPUT + {size})")
    ran = run()
    assert (ran.status, "FAILED DMA-RANGE" in ran.out) == (status, bool(status))


@pytest.mark.parametrize("line", ["stack = range(8)", "demand_paged = [range(8)]"])
def test_a_setting_that_its_monitor_cannot_follow_may_not_change(folder, line):
    begin_method(folder, "send", f"self.{line}")
    assert_refused(run(), f"{line.split()[0]}: may not change")


@pytest.mark.parametrize(
    ("before", "after", "rule"),
    [
        ("self.begin_dma(); self.begin_dma(); self.end_dma()", "pass", "RESET-WRITES"),
        ("self.begin_dma()", "self.begin_dma(); self.end_dma()", "RESET-WRITES"),
        ("self.begin_dma(); self.begin_dma(); self.end_dma()", "self.end_dma()", None),
        ("old = self.begin_dma()", "self.begin_dma(); self.end_dma(old)", None),
        ("self.begin_dma(); new = self.begin_dma()", "self.end_dma(new); " * 2, "RESET-WRITES"),
    ],
)
def test_each_transfer_of_a_block_must_end(folder, before, after, rule):
    restart = "self.soc.restart_cpu()"
    edit(folder, "devices.py", restart, f"{before}; {restart}; self.soc.after(1, later)")
    later = f"        def later():\n            {after}\n"
    edit(folder, "devices.py", "        for offset in", f"{later}        for offset in")
    first_step(folder, RESET % "message_sent")
    assert (run("--json").json.get("failure") or {}).get("requirement") == rule


@pytest.mark.parametrize(
    ("kept", "use"),
    [
        ("hashlib.sha256()", "self.kept.update(b'a') or self.kept.digest()"),
        ("io.BytesIO()", "self.kept.write(b'a') and self.kept.tell()"),
        ("None", "self.log.append(1) or len(self.log)"),
    ],
)
def test_no_case_sees_what_an_earlier_one_left_in_the_target(folder, kept, use):
    edit(folder, "jobbox.py", "import construct", "import hashlib, io\nimport construct")
    add_members(
        folder,
        "log = []",
        "def __init__(self, chip):",
        f"    super().__init__(chip); self.kept, self.count = {kept}, 0",
    )
    note = (
        f"self.count += 1; print(self.count, {use}, file=(log := open('seen', 'a'))); log.close()"
    )
    begin_method(folder, "send", note)
    assert fuzz("--cases", 20).status in (0, 1)
    lines = Path("seen").read_text().splitlines()
    assert len(lines) > len(set(lines)) == len({line.split()[0] for line in lines})


def test_an_object_that_first_appears_after_the_boot_is_refused_by_name(folder):
    begin_method(folder, "send", "self.tags = {'next': iter(range(9))}")
    assert run().status == 0
    sweep = ringcheck("sweep", "jobs.toml", "--image", "jobbox.elf", *CHIP, *TARGET, "--stride", 99)
    assert_refused(sweep, "jobbox.py: Jobbox: ", "self.tags['next']", "save_snapshot")


def booted_session():
    chip = {"platform": "chip.toml", "device_modules": ["devices.py"], "target": TARGET[1]}
    session = Bench(Settings(image="jobbox.elf", **chip).load()).begin().session
    session.boot()
    return session


def test_a_session_says_which_checks_have_had_nothing_to_check(folder):
    session, copy = booted_session(), bytes([1, 0, 200, 0, 0, 0, 0, 0])
    no_reset = "RESET-WRITES: no reset came while DMA ran"
    assert session.unchecked() == (
        "ONE-RESULT: no message was sent",
        "results: no message had a result",
        "DMA-RANGE: no DMA ran",
        no_reset,
    )
    session.exchange("copy", copy)
    assert session.unchecked() == (no_reset,)
    machine = session.machine
    machine.subscribe(DmaStarted, lambda _: machine.inject("mailbox", "warm_reset"))
    session.exchange("copy", copy)
    assert session.unchecked() == ()


@pytest.mark.parametrize(
    ("old", "new", "gap"),
    [
        ("stack =", "_stack =", "STACK: the target gives no stack"),
        ("0x2_0C00, 0x2_1000", "4, 8", "STACK: the stack pointer was never in the target's stack"),
        ("dma_reads =", "_reads =", "DMA-RANGE: the target gives no dma_reads"),
        (
            "(range(OUTPUT, OUTPUT + SIZE),)",
            "property(lambda self: None)",
            "DMA-RANGE: the target gives no dma_writes",
        ),
        ("def check(", "def _check(", "results: the target defines no check"),
        ("def is_ready(", "def _is_ready(", "BOOT: the target defines no is_ready"),
    ],
)
def test_a_session_says_which_checks_are_off(folder, old, new, gap):
    edit(folder, "jobbox.py", old, new)
    session = booted_session()
    session.run(2000)
    session.exchange("copy", bytes([1, 0, 4, 0, 0, 0, 0, 0]))
    assert set(session.unchecked()) == {gap, "RESET-WRITES: no reset came while DMA ran"}


def test_run_and_replay_agree_on_a_fragile_finding(folder):
    (finding,) = fuzz("--cases", 200).json["findings"]
    path = Path(finding["scenario"])
    path.write_text("fragile = true\n" + path.read_text())
    edit(folder, "firmware.c", "uint16_t end =", "uint32_t end =")
    shell("make", folder)
    commands = (("run", "jobbox.elf", "--scenario"), ("replay", "--image", "jobbox.elf"))
    for command in commands:
        assert ringcheck(*command, path, *CHIP, *TARGET, "--json").json["status"] == "passed"
    # As on Verilog, where no other timing can be tried.
    unsearched = Settings(target=TARGET[1]).load_scenario(path)
    search = mock.Mock(return_value=unsearched)
    with (
        mock.patch("ringcheck.cli.run.suited", search),
        mock.patch("ringcheck.debug.replay.suited", search),
    ):
        for command in commands:
            ran = ringcheck(*command, path, *CHIP, *TARGET, "--json")
            assert (ran.status, ran.json["status"]) == (1, "inconclusive")
    assert search.call_count == 2


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        ("'a sum of 7', 9", [""]),
        ("'BAD_LENGTH', 'OK'", ["BAD_LENGTH"]),
        ("{'status': 0, 'value': 1}, {'status': 0, 'value': 2}", ["value"]),
        ("1, 2, field='crc'", ["crc"]),
    ],
)
def test_a_signature_has_the_kind_of_message_and_what_was_wrong(folder, arguments, fields):
    old = "        output = bytearray(self.output_before)\n"
    edit(folder, "jobbox.py", old, f"        raise CheckFailed('MINE', {arguments})\n{old}")
    signature = run("--json").json["failure"]["signature"]
    assert (signature["rule"], signature["fields"]) == (
        "MINE",
        [f"copy {f}".strip() for f in fields],
    )


def test_a_verdict_names_the_checks_that_the_target_leaves_off(folder):
    assert not any("STACK" in text for text in run("--json").json["unchecked"])
    edit(folder, "jobbox.py", "    stack = range(0x2_0C00, 0x2_1000)\n", "")
    sys.modules.pop("jobbox")
    assert "  unchecked STACK: the target gives no stack" in run().out
    assert "STACK: the target gives no stack" in fuzz("--cases", 5).json["unchecked"]


@pytest.mark.parametrize(
    ("fetch", "rules"),
    [
        ("length_bytes", set()),
        ("(IN_MEMORY[0] & 0) + length_bytes", set()),
        ("IN_MEMORY[0] >> 16", {"DMA-RANGE", "JOB-OUTPUT"}),
    ],
)
@pytest.mark.campaign
def test_a_message_in_memory_is_rewritten_after_its_load(folder, fetch, rules):
    """Only a second load whose value is used does harm."""
    edit(folder, "firmware.c", "uint16_t end =", "uint32_t end =")
    edit(
        folder,
        "firmware.c",
        "#define COPIER",
        "#define IN_MEMORY ((volatile uint32_t *)0x20800)\n#define COPIER",
    )
    edit(folder, "firmware.c", "MAILBOX->job[index]", "IN_MEMORY[index]")
    edit(
        folder,
        "firmware.c",
        "COPIER->length_bytes = length_bytes",
        f"COPIER->length_bytes = {fetch}",
    )
    shell("make", folder)
    begin_method(folder, "send", "self.chip.write(0x2_0800, self.sent)")
    begin_method(folder, "send", "self.sent = message[:16].ljust(16, bytes(1))")
    begin_method(folder, "receive", "assert self.chip.read(0x2_0800, 16) == self.sent")
    begin_method(folder, "start", "self.sent = self.chip.read(0x2_0800, 16)")
    found = {each["requirement"] for each in fuzz("--cases=150").json["findings"]}
    assert (bool(found), found - rules) == (bool(rules), set())
