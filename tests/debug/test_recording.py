import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from ringcheck.cpu.features import CpuFeatures
from ringcheck.debug import instruction_trace
from ringcheck.debug.coverage import measure
from ringcheck.debug.cpu_profile import CpuProfile
from ringcheck.debug.instructions import decode
from ringcheck.debug.recorder import Recorder
from ringcheck_firmware.reference import IMAGE_PATH, SOURCE_FOLDER
from support.command_line import assert_refused, ringcheck
from support.debugged import COMPILERS, WITH_CFI, build_in, line_of, program_image, raw_copy
from support.programs import RAM, RAM_END, boot, run_to_halt

OPTIONS = ("--coverage", "--instruction-trace", "--cpu-profile")

needs_genhtml = pytest.mark.skipif(
    not shutil.which("genhtml") and not os.environ.get("CI"), reason="lcov is not installed"
)


def run_on_virt(image, *options):
    return ringcheck("run", image, "--platform", "virt", "--max-instructions", 10_000, *options)


def trace_rows(path):
    return [row.split() for row in path.read_text().splitlines() if not row.startswith("#")]


def genhtml(coverage, folder):
    command = ["genhtml", "-o", folder / "html", coverage]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert (ran.returncode, "ERROR" in ran.stderr) == (0, False), ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """The built-in sample, with every option."""
    folder = tmp_path_factory.mktemp("sample")
    paths = [folder / name for name in ("lines.info", "trace.txt", "profile.JSON")]
    options = [word for pair in zip(OPTIONS, paths, strict=True) for word in pair]
    return ringcheck("run", "--json", *options).json, *paths


@pytest.fixture(scope="module", params=COMPILERS)
def program(request, tmp_path_factory):
    """A user's program that fails, built in a folder of its own, with every option."""
    folder = tmp_path_factory.mktemp("my program")
    elf = build_in(folder, request.param, f"{WITH_CFI} -O1")
    names = ("lines.info", "trace.txt", "profile.json")
    options = [
        word for pair in zip(OPTIONS, names, strict=True) for word in (pair[0], folder / pair[1])
    ]
    assert run_on_virt(elf, *options).status == 1
    return folder


def test_recording_changes_no_result(sample):
    report, *_ = sample
    plain = ringcheck("run", "--json").json
    assert report == {**plain, "lines": report["lines"], "lines_run": report["lines_run"]}


def test_the_trace_and_the_profile_account_for_every_instruction_and_page_in(sample):
    report, _, trace, profile = sample
    with trace.open() as rows:
        kinds = Counter(row[24:29] for row in rows if not row.startswith("#"))
    assert kinds.total() - kinds["trap "] - kinds["reset"] == report["instructions"]
    functions = {each["name"]: each for each in json.loads(profile.read_text())["functions"]}
    for key, count in (("own_instructions", "instructions"), ("page_ins", "page_ins")):
        assert sum(each[key] for each in functions.values()) == report[count]
    assert functions["pager_load"]["calls"] == report["page_ins"]
    assert functions["kernel_softmax"]["page_ins"] > functions["pager_load"]["page_ins"] == 0
    assert functions["trap_entry"]["calls"] == kinds["trap "]
    # A handler's instructions count for it alone, so these two share out all but the start-up.
    shared = sum(functions[name]["total_instructions"] for name in ("firmware_main", "trap_entry"))
    assert 0 < report["instructions"] - shared < 20


@needs_genhtml
def test_genhtml_accepts_the_reference_coverage_from_another_folder(sample, tmp_path):
    report, coverage, *_ = sample
    summary = genhtml(coverage, tmp_path)
    assert f"({report['lines_run']} of {report['lines']} lines)" in summary
    assert re.search(r"\(\d+ of \d+ functions\)", summary)


@needs_genhtml
def test_genhtml_accepts_a_users_coverage(program, tmp_path):
    genhtml(program / "lines.info", tmp_path)
    assert list(tmp_path.rglob("program.c.gcov.html"))


def test_coverage_tells_run_from_unrun_and_discarded(program):
    records = (program / "lines.info").read_text().split("end_of_record")
    (rows,) = (each.split("\n") for each in records if f"SF:{program}/program.c\n" in each)
    assert {"FNDA:1,main", "FNDA:1,check", "FNDA:0,never_called"} < set(rows)
    assert {f"DA:{line_of('finish')},1", f"DA:{line_of('never')},0"} < set(rows)
    assert f"FN:{line_of('never') - 1},never_called" in rows
    assert not [row for row in rows if "discarded" in row or f"DA:{line_of('discarded')}," in row]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_discarded_function_does_not_count_where_real_code_is_at_address_zero(compiler):
    files = measure(program_image(compiler, "-g -O1", base=0), [(0, 24)])
    files = {Path(path).name: file for path, file in files.items()}
    assert any(files["start.S"].lines.values())
    assert not any(files["program.c"].lines.values())
    assert "discarded" not in files["program.c"].functions
    assert line_of("discarded") not in files["program.c"].lines


def test_the_reference_sources_are_found_wherever_its_image_is(tmp_path):
    image = shutil.copy(IMAGE_PATH, tmp_path)
    assert (
        ringcheck("run", image, "--max-instructions", 9, "--coverage", tmp_path / "c").status == 1
    )
    assert f"SF:{SOURCE_FOLDER}/resident/main.c\n" in (tmp_path / "c").read_text()


def test_the_profile_agrees_with_the_source_and_the_trace(program):
    profile = json.loads((program / "profile.json").read_text())
    functions = {each["name"]: each for each in profile["functions"]}
    calls = {name: functions[name]["calls"] for name in ("recurse", "leaf", "on_trap", "main")}
    assert calls == {"recurse": 4, "leaf": 6, "on_trap": 2, "main": 1}
    rows = [row for row in trace_rows(program / "trace.txt") if row[2] != "trap"]
    names = [row[-1].partition("+")[0] for row in rows]
    assert Counter(names) == {name: each["own_instructions"] for name, each in functions.items()}
    in_recursion = len(names) - names[::-1].index("recurse") - names.index("recurse")
    assert functions["recurse"]["total_instructions"] == in_recursion
    _, top, *later = (int(row[-2][3:], 16) for row in rows if row[-2].startswith("sp="))
    deepest = names[[row[-2] for row in rows].index(f"sp={min(later):08x}")]
    assert profile["stacks"] == [{"top": top, "depth_bytes": top - min(later), "function": deepest}]
    assert 5000 < profile["stack_high_water_bytes"] < 5100


def test_a_task_switch_keeps_stacks_and_totals_apart():
    machine = boot("""
        handle_traps_at switch
        li s0, RAM + 0x1000
        la s1, second
        li sp, RAM_END
        j first
    first:
        addi sp, sp, -48
        call yield
        halt
    second:
        addi sp, sp, -96
        spin
        call yield
    yield:
        ecall
        ret
    .balign 4
    switch:
        csrw mscratch, s0
        csrrw sp, mscratch, sp
        csrr s0, mscratch
        csrrw s1, mepc, s1
        addi s1, s1, 4
        mv t0, ra
        mv ra, s2
        mv s2, t0
        mret
    """)
    recorder = Recorder(None, CpuProfile(machine.image.debug_info))
    recorder.attach(machine)
    run_to_halt(machine)
    recorder.flush()
    profile = json.loads(recorder.profile.as_json())
    stacks = [(each["top"], each["depth_bytes"]) for each in profile["stacks"]]
    assert stacks == [(RAM + 0x1000, 96), (RAM_END, 48)]
    own, total = (
        {f["name"]: f[f"{kind}_instructions"] for f in profile["functions"]}
        for kind in ("own", "total")
    )
    assert (total["first"], total["second"]) == (own["first"] + 1, own["second"])


def test_the_trace_shows_traps(program):
    trap = (
        r"\n +\d+  8000\w{4}  trap      machine ecall, mtval 0{8}, to \w{8}  system_call\+0x\w+\n"
    )
    assert len(re.findall(trap, (program / "trace.txt").read_text())) == 2


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        (0x1141, "c.addi sp, -0x10"),
        (0xFD75, "c.bnez a0, 0xffc"),
        (0x2011, "c.jal 0x1004"),
        (0xFE051EE3, "bnez a0, 0xffc"),
        (0x008000EF, "jal 0x1008"),
        (0x34202573, "csrr a0, mcause"),
        (0x30046073, "csrsi mstatus, 8"),
        (0x7C0025F3, "csrr a1, 0x7c0"),
        (0x7C059073, "csrw 0x7c0, a1"),
        (0x100525AF, "lr.w a1, (a0)"),
        (0x06B5262F, "amoadd.w.aqrl a2, a1, (a0)"),
        (0x30200073, "mret"),
        (0xFFFFFFFF, "None"),
    ],
)
def test_disassembly(encoding, text):
    assert str(decode(encoding.to_bytes(4, "little"), 0x1000, CpuFeatures())) == text


def test_a_trace_ends_at_its_limit_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(instruction_trace, "MAX_TRACE_BYTES", 5000)
    ran = ringcheck("run", "--instruction-trace", tmp_path / "trace")
    assert (ran.status, "size limit" in ran.err) == (0, True)
    text = (tmp_path / "trace").read_text()
    assert 4800 < len(text) <= 5000
    assert text.endswith("\n# The trace ends here, at its limit of 5,000 bytes.\n")


def test_a_hostile_symbol_stays_text_and_the_profile_is_a_table(tmp_path):
    data = program_image("zig", f"{WITH_CFI} -O2 -gdwarf-5").data
    (tmp_path / "fw.elf").write_bytes(data.replace(b"serve\0", b"\x1b[J\n,\0"))
    ran = run_on_virt(tmp_path / "fw.elf", *(w for o in OPTIONS for w in (o, tmp_path / o[2:])))
    texts = [ran.out, *((tmp_path / option[2:]).read_text() for option in OPTIONS)]
    assert all("?[J?" in text and "\x1b" not in text for text in texts)
    assert re.search(r"\n +\d+ +\d+\.\d +\d+ +\d+\.\d +6 +0  leaf\n", texts[-1])


@pytest.mark.parametrize("option", OPTIONS)
def test_a_bad_path_is_refused_before_the_run_and_nothing_is_lost(tmp_path, option):
    image = shutil.copy(IMAGE_PATH, tmp_path / "fw.elf")
    (tmp_path / "old").write_text("kept")
    other = OPTIONS[OPTIONS.index(option) - 1]
    for path, cause in (
        (image, "is also an input"),
        (tmp_path / "old", "is also another output"),
        (tmp_path / "no folder/file", "cannot write"),
        (tmp_path, "cannot write"),
    ):
        ran = ringcheck("run", image, other, tmp_path / "old", option, path)
        assert_refused(ran, path, cause)
        assert ran.out == ""
    assert sorted(each.name for each in tmp_path.iterdir()) == ["fw.elf", "old"]
    assert ((tmp_path / "old").read_text(), image.read_bytes()) == ("kept", IMAGE_PATH.read_bytes())


def test_a_raw_image_has_a_profile_and_no_coverage(tmp_path):
    image = tmp_path / "fw.bin"
    image.write_bytes(raw_copy(program_image("zig", f"{WITH_CFI} -O2 -gdwarf-5")).data)
    assert_refused(run_on_virt(image, "--coverage", tmp_path / "c"), "has no line information")
    run_on_virt(image, "--cpu-profile", tmp_path / "p")
    assert re.search(r"at most 5,0\d\d bytes deep", (tmp_path / "p").read_text())


def test_conform_and_fuzz_record_all_their_cases(tmp_path):
    def instructions(only):
        assert (
            ringcheck("conform", "--only", only, "--cpu-profile", tmp_path / "p.json").status == 0
        )
        return json.loads((tmp_path / "p.json").read_text())["instructions"]

    assert 0 < instructions("BOOT-001") < instructions("BOOT-001,BOOT-002")
    options = ("--cases", 3, "--seed", 1, "--out", tmp_path, "--coverage", tmp_path / "c")
    report = ringcheck("fuzz", *options, "--json").json
    assert 0 < report["lines_run"] < report["lines"]
