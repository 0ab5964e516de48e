"""The extensions that QEMU 7.2 lacks, every encoding against LLVM's, and what reports say."""

import random
import re
import struct
import sysconfig

import pytest

from ringcheck.cpu import isa
from ringcheck.cpu.encodings import find_instruction
from ringcheck.cpu.features import CpuFeatures
from ringcheck.debug.instructions import decode
from ringcheck.machine.events import StackOverflow, Trap, WatchedAccesses
from ringcheck.machine.image import load_image
from ringcheck.machine.machine import Machine
from support.command_line import ringcheck
from support.programs import (
    PLATFORM,
    PROBE,
    RAM,
    collect,
    compile_program,
    run_to_halt,
    small_platform,
)
from support.qemu import assemble

NEW = ("zba", "zbb", "zbc", "zbs", "zbkb", "zbkx", "zicond", "zicbom", "zicboz", "zicbop", "zcb")
EVERYTHING = "_".join(("rv32imaf_zca_zcf_zcmp_zihintpause", *NEW))
FEATURES = "+" + "+".join(("f", "zca", "zcf", "zcmp", "zihintpause", *NEW))
ARCH = ".option arch, " + ", ".join(f"+{name}" for name in ("f", "zcmp", *NEW)) + "\n"
VIRT = 'format = "ringcheck-platform"\nversion = 1\nextends = "virt"\n'

SOURCE = """
typedef unsigned u32;
#define APART __attribute__((noinline))
static struct { unsigned char b[4]; short s[2]; unsigned short h[2]; } table[16];
APART u32 shuffled(u32 x, u32 y) {
#ifdef __riscv_zbkb
    return __builtin_riscv_zip_32(x) ^ __builtin_riscv_unzip_32(y) * 3 ^
           __builtin_riscv_brev8_32(x) * 5 ^ __builtin_riscv_xperm4_32(x, y) * 7 ^
           __builtin_riscv_xperm8_32(y, x & 0x07030103) * 9;
#else
    u32 zip = 0, unzip = 0, brev = 0, nibbles = 0, bytes = 0;
    for (int i = 0; i < 16; i++) {
        zip |= (x >> i & 1) << 2 * i | (x >> (i + 16) & 1) << (2 * i + 1);
        unzip |= (y >> 2 * i & 1) << i | (y >> (2 * i + 1) & 1) << (i + 16);
    }
    for (int i = 0; i < 32; i++) brev |= (x >> i & 1) << (i ^ 7);
    for (int i = 0; i < 32; i += 4)
        if ((y >> i & 15) < 8) nibbles |= (x >> 4 * (y >> i & 15) & 15) << i;
    for (int i = 0, at; i < 32; i += 8)
        if ((at = (x & 0x07030103) >> i & 255) < 4) bytes |= (y >> 8 * at & 255) << i;
    return zip ^ unzip * 3 ^ brev * 5 ^ nibbles * 7 ^ bytes * 9;
#endif
}
APART u32 narrow(volatile typeof(*table) *t, u32 x, u32 y) {
    t->b[1] = x, t->b[2] = y, t->s[0] = 0, ((volatile short *)t)[1] = x * y;
    return t->b[3] + t->b[0] * ((volatile short *)t)[1] + ((volatile unsigned short *)t)[1];
}
APART u32 choose(u32 c, u32 x, u32 y) { return (c & 4 ? x : 0) + (c & 8 ? 0 : y); }
APART u32 halves(u32 x, u32 y) { return (x & 0xffff) | y << 16; }
APART u32 bytes(u32 x, u32 y) { return (x & 0xff) | (y & 0xff) << 8; }
APART u32 byte(u32 x) { return x & 255; }
APART u32 half(u32 x) { return x & 65535; }
APART u32 signed_byte(u32 x) { return (signed char)x; }
APART u32 signed_half(u32 x) { return (short)x; }
APART u32 inverse(u32 x) { return ~x; }
APART int nothing(u32 x) { table[0].b[0] += byte(x); return 0; }
APART u32 deep(u32 x, u32 y, u32 n) {
    if (!n) return *(volatile u32 *)(DEPTH_FAULTS ? 4 : (u32)table) + shuffled(x, y);
    u32 a = halves(x, y), b = bytes(y, x), c = half(x), d = signed_byte(y), e = signed_half(x);
    u32 f = inverse(y), g = choose(x, a, b), h = narrow(&table[x & 15], y, a);
    u32 i = deep(b, h, n - 1);
    return nothing(i) + a * x + b * y + c * n + (d ^ e) + (f ^ g) + h + byte(i) * i;
}
__attribute__((used)) void start(void) {
    u32 sum = 1;
    for (u32 round = 0; round < 200; round++) sum += deep(sum * 2654435761u, sum >> 3, 3);
    for (int i = 28; i >= 0; i -= 4) *(volatile char *)0x10000000 = 'a' + (sum >> i & 15);
    *(volatile u32 *)0x100000 = 0x5555;
}
__attribute__((naked, section(".text"))) void _start(void) {
    __asm__("li sp, 0x80100000; call start");
}
"""


def build(folder, features, *flags):
    (folder / "a.c").write_text(SOURCE)
    flags = ("-Oz", "-fomit-frame-pointer", "-DDEPTH_FAULTS=0", "-w", *flags)
    return assemble(folder / "a.c", folder, features, *flags)


def run(elf, folder, isa_text, *options):
    (folder / "p.toml").write_text(f'{VIRT}cpu.isa = "{isa_text}"')
    return ringcheck("run", elf, "--platform", folder / "p.toml", "--json", *options).json


def boot(assembly, keys=""):
    machine = Machine(small_platform(f'{PLATFORM}cpu.isa = "{EVERYTHING}"\n{keys}'))
    machine.load(
        compile_program(f"{ARCH}handle_traps_at 1f; j 2f; .balign 4; 1: halt; 2:{assembly}")
    )
    return machine


def test_a_program_gives_the_same_result_with_and_without_them(tmp_path):
    plain = run(build(tmp_path, ""), tmp_path, "rv32ima")
    elf = build(tmp_path, FEATURES)
    traced = run(elf, tmp_path, EVERYTHING, "--instruction-trace", tmp_path / "trace.txt")
    assert run(elf, tmp_path, EVERYTHING)["console"] == traced["console"] == plain["console"]
    assert (plain["status"], len(plain["console"])) == ("passed", 8)
    used = {line[34:].split()[0] for line in (tmp_path / "trace.txt").read_text().splitlines()[2:]}
    wanted = """zip unzip brev8 xperm4 xperm8 pack packh czero.eqz czero.nez c.lbu c.lh c.lhu c.sb
        c.sh c.mul c.not c.zext.b c.zext.h c.sext.b c.sext.h cm.push cm.popret cm.popretz
        cm.mva01s"""
    assert set(wanted.split()) - used == set()


def test_backtraces_follow_pushes_with_or_without_frame_information(tmp_path):
    elf = build(tmp_path, FEATURES, "-DDEPTH_FAULTS=1")
    bare = tmp_path / "bare.elf"
    bare.write_bytes(elf.read_bytes().replace(b".debug_", b".other_").replace(b".eh_fr", b".no_fr"))
    for image in (elf, bare):
        frames = run(image, tmp_path, EVERYTHING)["failure"]["backtrace"]
        assert [each["function"] for each in frames] == [*["deep"] * 4, "start", "_start"]


@pytest.mark.parametrize("text", [EVERYTHING, "rv32gc_zcb_zbb"])
def test_the_core_has_just_the_encodings_that_llvm_assembles(tmp_path, text):
    """What the core takes, and only that, is written out and assembled to the same bits."""
    extensions, chooser = isa.closure(isa.names_in(text[4:])), random.Random(1)
    cpu = CpuFeatures(extensions)
    halves = [h for h in range(1 << 16) if h & 0xE003 in (0x8000, 0xA002) or h & 0xFC03 == 0x9C01]
    words = [
        top << 20 | chooser.getrandbits(5) << 15 | function << 12 | rd << 7 | opcode
        for opcode, functions in ((0x13, (1, 5)), (0x33, range(8)), (0x0F, (2,)))
        for function in functions
        for top in range(0, 4096, 1 if opcode != 0x33 else 16)
        for rd in [0 if opcode == 0x0F else chooser.randrange(1, 32)]
    ]
    lines, expected = [], b""
    for encoding in (*halves, *words):
        code = struct.pack("<I", encoding)[: 4 if encoding & 3 == 3 else 2]
        shown = decode(code, 0, cpu)
        if find_instruction(extensions, encoding) is not None:
            lines.append(str(shown))
            expected += code
        elif text == EVERYTHING and shown is not None:  # Capstone knows of no core.
            assert re.fullmatch(r"s(ll|rl|ra)i|c.fsdsp", shown.mnemonic), shown
    (tmp_path / "a.S").write_text(
        ".option exact\n.globl _start\n_start:\n" + "\n".join(lines) + "\n"
    )
    elf = assemble(tmp_path / "a.S", tmp_path, FEATURES if text == EVERYTHING else "+c+d+zcb+zbb")
    assert load_image(elf).flatten(0x8000_0000) == expected
    assert len(lines) > 1500


def test_a_push_or_pop_happens_whole_or_not_at_all():
    machine = boot("li sp, RAM + 8; li ra, 1; li s0, 2; li s1, 3; cm.push {ra, s0-s1}, -16")
    traps = collect(machine, Trap)
    run_to_halt(machine)
    assert [(each.cause, each.value) for each in traps] == [(7, RAM - 4)]
    assert (machine.registers[2], machine.read(RAM, 8)) == (RAM + 8, bytes(8))


def test_a_pair_of_registers_moves_each_way():
    moves = "li a0, 1; li a1, 2; cm.mvsa01 s7, s0; cm.mva01s s0, s7"
    assert run_to_halt(boot(f"{moves}; report s7; report a0; report a1; halt")) == [1, 2, 1]


def test_monitors_see_each_word_of_a_push_and_its_stack_pointer():
    machine = boot("li sp, RAM + 0x40; li ra, 1; li s0, 2; cm.push {ra, s0}, -48; halt")
    machine.limit_stack(RAM + 0x20, RAM + 0x40)
    machine.watch(RAM, 0x40)
    overflows, batches = collect(machine, StackOverflow), collect(machine, WatchedAccesses)
    run_to_halt(machine)
    stores = [(each.address - RAM, each.value) for batch in batches for each in batch.accesses]
    assert (stores, [each.sp for each in overflows]) == ([(0x38, 1), (0x3C, 2)], [RAM + 0x10])


def test_a_float_register_is_not_the_stack_pointer():
    machine = boot(
        "li sp, RAM; li t0, 0x2000; csrs mstatus, t0; flw f2, 0(sp); fadd.s f2, f2, f2; halt"
    )
    entries = []
    machine.debug.trace(lambda batch: entries.extend(batch["destination"].tolist()))
    run_to_halt(machine)
    assert entries[-3:] == [34, 34, 0]


def test_cbo_zero_clears_one_block_and_hints_are_no_fences():
    program = "li a0, RAM + 40; cbo.clean (a0); cbo.flush (a0); cbo.inval (a0); cbo.zero (a0)"
    machine = boot(f"{program}; prefetch.w 0(zero); .word 0x0100000f; halt", "cpu.cache_block = 32")
    machine.write(RAM, b"\1" * 96)
    traps = collect(machine, Trap)
    run_to_halt(machine)
    assert machine.read(RAM, 96) == b"\1" * 32 + bytes(32) + b"\1" * 32
    assert (traps, machine.fence_count) == ([], 0)


@pytest.mark.parametrize(("menvcfg", "cause"), [(0x70, 2), (0x80, 8)])
def test_user_mode_needs_leave_to_zero_a_block(menvcfg, cause):
    enter = "la t0, 8f; csrw mepc, t0; mret; 8: li a0, RAM; cbo.zero (a0); ecall"
    opening = "li t0, -1; csrw pmpaddr0, t0; csrwi pmpcfg0, 0x1f"
    machine = boot(f"li t0, {menvcfg}; csrw 0x30a, t0; {opening}; {enter}")
    traps = collect(machine, Trap)
    run_to_halt(machine)
    assert [each.cause for each in traps] == [cause]


def test_a_double_on_registers_is_two_accesses():
    program = ".option arch, +d\nli t0, 0x2000; csrs mstatus, t0; li a0, RAM; fld f1, 0(a0)"
    machine = Machine(small_platform(f'{PLATFORM}cpu.isa = "rv32gc"'))
    machine.load(compile_program(f"{program}; fsd f1, 0(tp); halt"))
    machine.write(RAM, struct.pack("<II", 7, 900))
    assert run_to_halt(machine) == [7]
    assert [(e.address - PROBE, e.value) for e in machine.debug.recent_accesses()[:2]] == [
        (0, 7),
        (4, 900),
    ]


def test_code_reads_its_own_bytes_where_unicorn_found_no_ops():
    """The block is longer than Unicorn translates at once."""
    body = "la a1, 3f; 3: .rept 700\nlw a2, 0(a1); addi a1, a1, 4; sh1add a0, a0, a2\n.endr\n"
    ending = "addi s0, s0, -1; beqz s0, 5f; j 4b; 5: report a0; halt"
    results = []
    for is_stepped in (False, True):
        machine = boot(f".option norvc\nli s0, 4; 4: {body} {ending}")
        if is_stepped:
            machine.debug.trace(len)
        results.append(run_to_halt(machine))
    assert results[0] == results[1] != [0]


@pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="other layouts")
def test_the_pinned_unicorn_has_the_layouts_that_are_expected():
    assert boot("halt")._core.translates_all


@pytest.mark.parametrize(
    ("features", "line", "encoding", "extension"),
    [
        ("+zbb+zbs", "cpop a0, a0; bseti a0, a0, 1", "0x60251513", "Zbb"),
        ("+zca+zcmp", "li sp, 0x80100000; cm.push {ra}, -16", "0xb842", "Zcmp"),
        ("+c+d", "li sp, 0x80100000; c.fsdsp f16, 48(sp)", "0xb842", "D"),
        ("+f", "csrr a0, fcsr", "0x00302573", "F"),
        ("", "csrr a0, tselect", "0x7a002573", "Sdtrig"),
        ("+zca+zcb+zbb", "c.sext.b a0", "0x9d65", "Zcb and Zbb"),
    ],
)
def test_a_failure_names_the_isa_that_would_run_it(tmp_path, features, line, encoding, extension):
    finish = "li t0, 0x100000; li t1, 0x5555; sw t1, 0(t0)"
    (tmp_path / "a.S").write_text(
        f".globl _start\n_start: li t0, 0x2000; csrs mstatus, t0; {line}; {finish}"
    )
    elf = assemble(tmp_path / "a.S", tmp_path, features)
    lack = run(elf, tmp_path, "rv32imc")["failure"]["lacking"]
    assert f"{encoding} needs {extension}, which this rv32imc core lacks" in lack
    assert run(elf, tmp_path, re.search('cpu.isa = "(.*)"', lack)[1])["status"] == "passed"


@pytest.mark.parametrize(
    ("features", "line", "isa", "cause"),
    [
        ("+d+zca+zcmp", "cm.push {ra}, -16", "rv32gc", "is built for Zcmp"),
        ("+d+zca+zcmp+zcb", "cm.push {ra}, -16; c.not a0", "rv32gc", "needs Zcb"),
        ("+c+d", "c.fsdsp f16, 48(sp); addi sp, sp, -16", "rv32g_zcmp", "is built for Zcd"),
    ],
)
def test_a_failure_says_when_zcmp_runs_as_zcd_or_the_reverse(tmp_path, features, line, isa, cause):
    start = "li t0, 0x2000; csrs mstatus, t0; li sp, 0x80100010"
    finish = "li t0, 0x80100000; 1: bne sp, t0, 1b; li t0, 0x100000; li t1, 0x5555; sw t1, 0(t0)"
    (tmp_path / "a.c").write_text(f'__asm__(".globl _start; _start: {start}; {line}; {finish}");')
    elf = assemble(tmp_path / "a.c", tmp_path, features)
    lack = run(elf, tmp_path, isa)["failure"]["lacking"]
    assert cause in lack
    assert run(elf, tmp_path, re.search('cpu.isa = "(.*)"', lack)[1])["status"] == "passed"


@pytest.mark.parametrize("line", ["fadd.s f1, f1, f1", "c.fldsp f1, 0(sp)", "frcsr a0", "unimp"])
def test_a_failure_says_when_floating_point_is_off(tmp_path, line):
    (tmp_path / "a.S").write_text(f".globl _start\n_start: {line}")
    lack = run(assemble(tmp_path / "a.S", tmp_path), tmp_path, "rv32gc")["failure"]["lacking"]
    assert ("off until mstatus.FS is set" in (lack or "")) == (line != "unimp")
