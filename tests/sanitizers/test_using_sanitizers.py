"""Options, platform keys, snapshots and reads by other masters."""

import json
import re

import pytest

from ringcheck import Settings
from ringcheck.cpu.bindings import MARK_CAPACITY
from ringcheck.machine.platform import load_platform
from ringcheck.target.bench import Bench
from ringcheck_models.block import DmaStarted
from ringcheck_models.events import JobStarted
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.jobs import DmaJob, DmaOperation
from support.command_line import ringcheck
from support.firmware import needs_gcc
from support.memory_bugs import FOLDER, INSTRUMENTED, PROGRAM, build, edited, line_of, run

STALE = edited("sink = second[n - 1]", "sink = first[n - 1]")
SENT = edited("    UART = copy.kind;", "    memcpy((void *)0x80100000, &copy, sizeof copy);")


def chip(folder, text, base="virt"):
    path = folder / "chip.toml"
    path.write_text(f'format = "ringcheck-platform"\nversion = 1\nextends = "{base}"\n{text}')
    return path


def finished(image):
    bench = Bench(Settings(image=image, platform="virt", sanitize=True).load(needs_host=False))
    bench.begin().finish()
    return bench, bench.chip.emulated.reporter


def test_an_image_that_runs_by_itself_needs_the_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ("run", build(tmp_path, STALE), "--platform", "virt", "--json")
    assert ringcheck(*arguments).status == 0
    ran = ringcheck(*arguments, "--sanitize", "--bundle", "fault.zip")
    assert ran.status == 1
    assert "--sanitize" in ran.out
    replayed = ringcheck("replay", "fault.zip")
    assert replayed.status == 1
    assert "FREED" in replayed.out


def test_a_target_has_them_unless_told_and_no_count_changes():
    on, off = (
        json.loads(ringcheck("run", "--json", *each).out) for each in ([], ["--no-sanitize"])
    )
    note = "the firmware's use of memory: the sanitizers are off"
    assert note in off["unchecked"]
    off["unchecked"].remove(note)
    assert on == off | {"repeat": on["repeat"]}


@pytest.mark.parametrize(("name", "is_excused"), [("use_h*", True), ("use_stack", False)])
def test_a_suppression_goes_by_symbol_and_is_listed(tmp_path, name, is_excused):
    result = run(build(tmp_path, STALE), chip(tmp_path, f'sanitizers.suppress = ["{name}"]'))
    assert (result.failure is None) == is_excused
    assert f"what the sanitizers find in {name}: it is suppressed" in result.unchecked


def test_globals_past_the_limit_are_listed(tmp_path, monkeypatch):
    image = build(tmp_path, PROGRAM)
    note = "OVERRUN: of the globals after the first 1, which is the limit"
    assert not any("which is the limit" in each for each in run(image).unchecked)
    monkeypatch.setattr("ringcheck.checks.sanitizers.monitor.MAX_GLOBALS", 1)
    assert note in run(image).unchecked


def test_a_declared_allocator_is_followed(tmp_path):
    image = build(tmp_path, STALE, flags="-O2 -Dmalloc=pool_take -Dfree=pool_give")
    assert run(image).failure is None
    declared = """sanitizers.allocators = [
        { function = "pool_take", size_argument = 1 },
        { function = "pool_give", freed_argument = 1 },
        { function = "pool_grab", block_size = 16 },
    ]"""
    result = run(image, chip(tmp_path, declared))
    assert result.failure.requirement == "FREED"
    assert "the blocks of pool_grab: the image has no such function" in result.unchecked


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('suppress = [""]', "suppress: each entry"),
        ('supress = ["a"]', "supress"),
        ('allocators = [{ function = "a" }]', "needs size_argument"),
        ('allocators = [{ function = "a", size_argument = 9 }]', "size_argument"),
    ],
)
def test_bad_keys_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"chip.toml.*{cause}"):
        load_platform(chip(tmp_path, f"[sanitizers]\n{text}"))


def test_padding_is_a_fault_only_when_the_host_reads_it(tmp_path):
    bench, reporter = finished(build(tmp_path, SENT))
    assert bench.chip.read(0x8010_0000, 1) + bench.chip.read(0x8010_0004, 1) == b"\n\x08"
    assert reporter.violation is None
    bench.chip.read(0x8010_0000, 8)
    assert "the host reads an unwritten value at 0x80100001" in reporter.violation.observed
    assert "made in use_replies" in reporter.violation.observed
    assert line_of(SENT, "((volatile char *)to)[i]") in reporter.violation.location


def test_a_write_by_another_master_defines_and_a_snapshot_undoes_it(tmp_path):
    bench, reporter = finished(build(tmp_path, SENT))
    machine = bench.machine
    saved = machine.snapshot(bench)
    job = DmaStarted(
        machine.now, "mover", reads=(range(0x8010_0000, 0x8010_0008),), writes=(), transfer=1
    )
    machine.write(0x8010_0001, bytes(3))
    machine.emit(job)
    assert reporter.violation is None
    machine.restore(saved)
    machine.emit(job)
    assert "mover reads an unwritten value" in reporter.violation.observed


def test_each_row_of_a_job_is_checked_but_not_the_bytes_between(tmp_path):
    bench, reporter = finished(build(tmp_path, SENT))

    def copy(address, **shape):
        job = DmaJob(operation=DmaOperation.COPY, source_address=address, row_bytes=1, **shape)
        bench.machine.emit(JobStarted(bench.machine.now, "mover", 0, job))
        return reporter.violation

    assert copy(0x8010_0000, rows=2, source_row_stride=4) is None
    assert copy(0x8010_0004, rows=0xFFFF, planes=0xFFFF, source_plane_stride=-4) is None
    found = copy(0x8010_0005, rows=2, source_row_stride=1, planes=2, source_plane_stride=-5)
    assert "mover reads an unwritten value at 0x80100001" in found.observed


@pytest.mark.parametrize("is_set", [False, True])
def test_a_register_that_a_debugger_sets_counts_as_written(tmp_path, is_set):
    code = "add sp, sp, -16; lw t0, 0(sp); flw f1, 0(sp); ebreak; feq.s t1, f1, f1; xor t0, t0, t1"
    source = edited("use_stack(eight);", f'__asm__("{code}; beqz t0, 1f; 1: addi sp, sp, 16");')
    image = build(tmp_path, source, flags="-O0 -mcpu=generic_rv32+m+f")
    bench = Bench(Settings(image=image, platform="virt", sanitize=True).load(needs_host=False))
    machine = bench.machine
    machine.debug.write_csr(0x300, 1 << 13)
    machine.debug.stop_at_ebreak(True)
    machine.run(max_instructions=10**4)
    machine.debug.set_pc(machine.pc + 4)
    if is_set:
        machine.debug.set_register(5, 0)
        machine.debug.set_float_register(1, bytes(4))
    machine.run(max_instructions=4)
    assert (bench.chip.emulated.reporter.violation is None) == is_set


@pytest.mark.parametrize(
    ("name", "rule"), [("prvTaskCheckFreeStackSpace", None), ("count_set", "UNINITIALISED")]
)
def test_a_known_gauge_may_have_its_stack_from_an_initialiser(tmp_path, name, rule):
    gauge = f"""extern int __stack_top[]; int *volatile top = __stack_top;
        NOINLINE void {name}(void) {{ for (int i = 1; i < 20; i++) if (top[-i]) sink++; }}
        int main(void) {{ volatile char unused[64];"""
    source = edited("int main(void) {", gauge).replace("use_stack(eight);", f"{name}();")
    failure = run(build(tmp_path, source, flags="-O0")).failure
    assert (failure and failure.requirement) == rule


@pytest.mark.parametrize(
    "features", ["generic_rv32+m+zca+zcb+zcmp+zicond", "generic_rv32+m+c+f+d+zba+zbb+zbs"]
)
@pytest.mark.parametrize(
    ("source", "rule"),
    [
        (PROGRAM, None),
        (edited("if (n > 0) {", "if (n > 8) {"), "UNINITIALISED"),
        (edited("fill(values, n);", "fill(values, n + 8);"), "RETURN-ADDRESS"),
        (edited("i < n; i++) {\n        first[i]", "i <= n; i++) {\n        first[i]"), "OVERRUN"),
    ],
    ids=["sound", "unwritten", "return", "heap"],
)
def test_the_extensions_are_followed(tmp_path, features, source, rule):
    isa = "rv32im_zca_zcb_zcmp_zicond" if "zcmp" in features else "rv32imfdc_zba_zbb_zbs"
    image = build(tmp_path, source, flags=f"-Os -fomit-frame-pointer -mcpu={features}")
    failure = run(image, chip(tmp_path, f'cpu.isa = "{isa}"')).failure
    assert (failure and failure.requirement) == rule


@pytest.mark.parametrize(("name", "rule"), [("strcpy", None), ("copy_name", "OVERRUN")])
def test_a_string_routine_may_load_the_rest_of_the_last_word(tmp_path, name, rule):
    source = edited(
        "int main(void) {", f"NOINLINE void {name}(char *s) {{ sink = s[3]; }}\nint main(void) {{"
    )
    source = source.replace("use_stack(eight);", f"{name}(malloc(2));")
    failure = run(build(tmp_path, source, flags="-O0")).failure
    assert (failure and failure.requirement) == rule


def test_the_manual_gives_the_flags_that_are_tested():
    page = (FOLDER.parents[1] / "docs" / "sanitizers.md").read_text()
    given = [block.split() for block in re.findall(r"```text\n(.*?)```", page, re.S)]
    assert given == [list(INSTRUMENTED["gcc"]), list(INSTRUMENTED["zig"])]


def test_the_reference_firmware_runs_instrumented(tmp_path):
    assert ringcheck("build", "--sanitize", "-o", tmp_path / "checked.elf").status == 0
    assert b"__asan_load4_noabort" in (tmp_path / "checked.elf").read_bytes()
    larger = chip(tmp_path, 'memories.itcm.size = "64K"', "npu")
    assert ringcheck("run", tmp_path / "checked.elf", "--platform", larger).status == 0


@needs_gcc
def test_a_walk_to_a_rounded_mark_is_no_overrun(tmp_path):
    source = edited("word < __bss_end;", "(uintptr_t)word < (((uintptr_t)__bss_end + 3) & ~3);")
    source = source.replace(
        "uint32_t __bss_start[], __bss_end[]", "char __bss_start[], __bss_end[]"
    )
    source = source.replace("= __bss_start;", "= (void *)__bss_start;")
    assert run(build(tmp_path, source, "gcc")).failure is None


@needs_gcc
@pytest.mark.parametrize("label", ["entry{}", "data_{}", "_list{}_start"])
def test_a_walk_between_marks_is_no_overrun_among_many_labels(tmp_path, label):
    """An assembler's tables have labels with no size, as a linker's marks are."""
    table = "".join(rf"{label.format(n)}: .word {n}\n" for n in range(2 * MARK_CAPACITY))
    source = PROGRAM + rf'__asm__(".pushsection .rodata\n{table}.popsection");'
    image = build(tmp_path, source, "gcc")
    assert label.format(MARK_CAPACITY).encode() in image.read_bytes()
    assert run(image).failure is None
