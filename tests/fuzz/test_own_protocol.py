"""examples/jobbox, docs/own-protocol.md, and what can go wrong in a user's target."""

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
from support.jobbox import CHIP, EXAMPLE, TARGET, fuzz, run, shell

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "own-protocol.md").read_text()
RESET = '{ action = "fault", block = "mailbox", fault = "warm_reset", after = { event = "%s" } },'


def first_step(folder, step):
    edit(folder, "jobs.toml", "steps = [", f"steps = [\n{step}")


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
        ('name = "jobbox"', 'name = "a ring"', "name: must be"),
        ('name = "jobbox"', 'name = "other"', 'Jobbox is "other"'),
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


def add_members(folder, *lines):
    text = "".join(f"    {line}\n" for line in lines)
    edit(folder, "jobbox.py", "    def start(self):", f"{text}\n    def start(self):")


def begin_method(folder, method, line):
    (heading,) = re.findall(rf"def {method}\(.*\n", Path("jobbox.py").read_text())
    edit(folder, "jobbox.py", heading, f"{heading}        {line}\n")


@pytest.mark.parametrize(
    ("old", "new", "member"),
    [
        ("dma_reads =", "dma_read =", "dma_reads"),
        ("dma_writes =", "DMA_WRITES =", "dma_writes"),
        ("def check(", "def checks(", "check"),
        ("def check(", "def chekc(", "check"),
        ("def is_ready(", "def ready(", "is_ready"),
        ("def is_ready(", "def isReady(", "is_ready"),
        ("def receive(", "def recieve(", "receive"),
        ("stack =", "stacks =", "stack"),
        ("= result_cycles =", "= results_cycle =", "result_cycles"),
        ("stack = range", "@property\n    def stak(self): return range", "stack"),
        ("self.chip.write(INPUT, INPUT_DATA)", "self.dma_read = []", "dma_reads"),
        ("self.output_before =", "self.dma_write = []; self.output_before =", "dma_writes"),
        ("stack = range", "def top(self): return self.Stack.stop\n    Stack = range", "stack"),
    ],
)
def test_a_near_miss_of_a_member_is_refused(folder, old, new, member):
    edit(folder, "jobbox.py", old, new)
    assert_refused(run(), "jobbox.py: Jobbox: ", f'did you mean "{member}"')


def test_a_misspelt_override_is_refused(folder):
    with Path("jobbox.py").open("a") as file:
        file.write("\nclass Jobbox(Jobbox):\n    def checks(self, message, result): pass\n")
    assert_refused(run(), 'did you mean "check"')


def test_helpers_may_have_names_like_members(folder):
    add_members(
        folder,
        "checks = 0",
        "def dma_read(self, address): pass",
        "def check_crc(self): pass",
        "def checksum(self): pass",
        "def restart(self): pass",
        "def _stack(self): pass",
    )
    begin_method(folder, "start", "self.sent = self.received = self.started = self.fault = None")
    begin_method(folder, "send", "self.message, self.ready, self.stacks = message, True, []")
    begin_method(folder, "check", "self.checks += 1; self.stacks.append(result)")
    assert run().status == 0


@pytest.mark.parametrize(
    ("method", "line", "cause"),
    [
        ("check", "return False", "may not return False"),
        ("check", "return True", "may not return True"),
        ("check", "return ['wrong sum']", "may not return a list"),
        ("check", "return CheckFailed('SUM', 1, 2)", "may not return a CheckFailed"),
        ("check", "yield", "is a generator"),
        ("check", "return (each for each in ())", "is a generator"),
        ("receive", "return CheckFailed('SUM', 1, 2)", "may not return a CheckFailed"),
        ("is_ready", "yield", "is a generator"),
        ("start", "return False", "may not return False"),
        ("send", "yield", "is a generator"),
    ],
)
def test_a_verdict_that_is_returned_is_refused(folder, method, line, cause):
    begin_method(folder, method, line)
    assert_refused(run(), "jobbox.py: line ", f"Jobbox.{method}: {cause}")


def test_a_check_that_is_a_coroutine_is_refused(folder):
    edit(folder, "jobbox.py", "def check(", "async def check(")
    assert_refused(run(), "Jobbox.check: is a generator or coroutine")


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
