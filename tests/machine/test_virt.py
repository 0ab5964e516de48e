import struct

import pytest

from ringcheck.machine.image import load_image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck.target import console
from support.command_line import assert_refused, ringcheck
from support.firmware import needs_gcc
from support.virt import assemble, build_fixture, convert, needs_qemu, on_qemu, on_virt

pytestmark = needs_gcc

FORMATS = ("ihex", "srec", "binary")


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    return build_fixture(tmp_path_factory.mktemp("scheduler"), "scheduler/scheduler.c")


@pytest.fixture(scope="module")
def devices(tmp_path_factory):
    return build_fixture(tmp_path_factory.mktemp("devices"), "virt_devices/devices.c")


def test_the_scheduler_preempts_both_tasks_and_keeps_their_registers(scheduler):
    sums, expected = [1, 2], ""
    for task in [0, 1] * 3:
        for step in range(20_000):
            sums[task] = ((sums[task] ^ sums[task] >> 7) * 2654435761 + step) % 2**32
        expected += f"task {task} preempted {sums[task]:08x}\n"
    ran = on_virt(scheduler)
    assert ran.status == 0
    assert ran.out.startswith(expected + "\n  image  ")
    assert ran.out.splitlines()[-1].startswith("PASSED")


@needs_qemu
@pytest.mark.parametrize(("program", "code"), [("scheduler", 0), ("devices", 42)])
def test_qemu_prints_the_same(request, program, code):
    elf = request.getfixturevalue(program)
    report = on_virt(elf, "--json").json
    assert on_qemu(elf) == (code, report["console"])
    assert report["exit_code"] == code


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_runs_alike_across_a_reset(devices, kind):
    keys = ("status", "exit_code", "console", "instructions", "cycles")
    elf, other = (on_virt(path, "--json").json for path in (devices, convert(devices, kind)))
    assert elf["console"].count("data 00001234\n") == 2
    assert [other[key] for key in keys] == [elf[key] for key in keys]


def test_a_line_that_is_still_high_at_its_completion_is_claimed_again(tmp_path):
    elf = assemble(
        tmp_path,
        """put 0xc000028, 1; put 0xc002000, 1 << 10; put 0x10000001, 2, sb
        li s0, 0xc200004; lw a0, (s0); sw a0, (s0); lw a0, (s0); exit_with a0""",
    )
    assert on_virt(elf, "--json").json["exit_code"] == 10


def test_a_snapshot_rewinds_the_devices(devices):
    machine = Machine(load_platform("virt"))
    machine.load(load_image(devices))
    machine.run(max_instructions=3000)
    snapshot = machine.snapshot()
    logs = []
    for _ in range(2):
        machine.restore(snapshot)
        machine.run(2_000_000)
        logs.append((list(machine.event_log), machine.registers))
    assert logs[0] == logs[1]
    assert logs[0][0][-1].code == 42


def test_a_reset_clears_bss_and_spares_noinit(tmp_path):
    elf = assemble(
        tmp_path,
        """lw a0, boots; addi a0, a0, 1; sw a0, boots, t0
        lw a1, cleared; addi a1, a1, 16; sw a1, cleared, t0
        li t0, 3; beq a0, t0, 1f; put 0x100000, 0x7777
        1: add a0, a0, a1; exit_with a0
        .bss; cleared: .word 0
        .section .noinit, "aw", @nobits; boots: .word 0""",
    )
    assert on_virt(elf, "--json").json["exit_code"] == 3 + 16


@pytest.mark.parametrize("kind", ["elf32-littleriscv", "ihex", "srec"])
def test_an_image_starts_at_its_entry(tmp_path, kind):
    elf = assemble(tmp_path, "exit_with zero\n_start: pass")
    assert on_virt(convert(elf, kind)).status == 0


def test_a_file_with_no_section_table_loads_without_its_headers(tmp_path):
    elf = assemble(tmp_path, "pass", "-s")
    data = bytearray(elf.read_bytes())
    data[32:36], data[48:52] = bytes(4), bytes(4)
    elf.write_bytes(data)
    assert on_virt(elf).status == 0


@pytest.mark.parametrize(
    ("arch", "abi"), [("rv32gc", "ilp32d"), ("rv32imacv", "ilp32"), ("rv32ec", "ilp32e")]
)
def test_an_image_runs_whatever_extensions_it_names(tmp_path, arch, abi):
    text = "li a0, 0x100000; li a1, 0x5555; sw a1, 0(a0)"
    assert on_virt(assemble(tmp_path, text, arch=arch, abi=abi)).status == 0


def test_an_extension_that_no_core_has_is_named(tmp_path):
    ran = on_virt(assemble(tmp_path, "vsetvli a0, a0, e8", arch="rv32imacv", abi="ilp32"))
    assert (ran.status, "0x00057557 may be of V, which no core" in ran.out) == (1, True)


def test_an_image_for_virt_is_pointed_there(scheduler):
    assert_refused(ringcheck("run", scheduler), "hint: it fits --platform virt")


def test_the_device_tree_is_well_formed(scheduler):
    machine = Machine(load_platform("virt"))
    machine.load(load_image(scheduler))
    _, size, at, names = struct.unpack(">4I", machine.read(machine.registers[11], 16))
    tree, path, found = machine.read(machine.registers[11], size), [], {}
    while (token := tree[at + 3]) != 9:
        at += 4
        if token == 1:
            path.append(tree[at:].partition(b"\0")[0].decode())
            at += len(path[-1]) + 1
        elif token == 2:
            path.pop()
        else:
            length, name = struct.unpack_from(">II", tree, at)
            key = "/".join([*path, tree[names + name :].partition(b"\0")[0].decode()])
            found[key], at = tree[at + 8 :][:length], at + 8 + length
        at += -at % 4
    assert path == []
    assert found["/memory@80000000/reg"] == struct.pack(">QQ", 0x8000_0000, 128 << 20)
    assert found["/cpus/timebase-frequency"] == struct.pack(">I", 10_000_000)
    assert found["/chosen/stdout-path"] == b"/soc/serial@10000000\0"


def test_the_console_is_harmless_and_bounded(tmp_path, monkeypatch):
    elf = assemble(
        tmp_path,
        r"""la a1, text; semihost 4; pass
        text: .asciz "\033[2Ja\tb\r\n\377\303\251 no end" """,
    )
    assert on_virt(elf).out.startswith("\\x1b[2Ja   b\n\\xffé no end\n")
    monkeypatch.setattr(console, "KEPT_BYTES", 6)
    report = on_virt(elf, "--json").json
    assert (report["console"], report["console_dropped_bytes"]) == ("no end", 13)


TOHOST = ".data; .balign 8; tohost: .dword 0; fromhost: .dword 0"
EXIT_BLOCK = "la a1, 1f; semihost 0x20; .balign 4; 1: .word 0x20026, "


@pytest.mark.parametrize(
    ("text", "code", "printed"),
    [
        ("put 0x100000, 0x5555, sh", 0, ""),
        ("li a0, 7; exit_with a0", 7, ""),
        ("li a1, 0x20026; semihost 0x18", 0, ""),
        ("li a1, 0x20023; semihost 0x18", 1, ""),
        (EXIT_BLOCK + "0", 0, ""),
        (EXIT_BLOCK + "-3", -3, ""),
        (f"li a0, 1; sw a0, tohost, t0; j .; {TOHOST}", 0, ""),
        (f"li a0, 11; sw a0, tohost, t0; sw zero, tohost + 4, t0; j .; {TOHOST}", 5, ""),
        (
            f"""la s0, tohost; li a0, 'A'; li a1, 0x01010000
            sw a0, 0(s0); sw a1, 4(s0); 1: lw t0, 0(s0); bnez t0, 1b
            sw a1, 4(s0); sw a0, 0(s0); 1: lw t0, 0(s0); bnez t0, 1b
            la a0, call; sw a0, 0(s0); sw zero, 4(s0); 1: lw t0, fromhost; beqz t0, 1b
            lw a0, call; exit_with a0
            {TOHOST}; call: .word 64, 0, 1, 0, text, 0, 2, 0; text: .ascii "hi" """,
            2,
            "AAhi",
        ),
    ],
    ids=range(9),
)
def test_each_way_of_ending_gives_its_code(tmp_path, text, code, printed):
    elf = assemble(tmp_path, text)
    report, ran = on_virt(elf, "--json").json, on_virt(elf)
    assert (report["exit_code"], report["console"], ran.status) == (code, printed, int(code != 0))
    assert (f"exited with failure code {code}\n" in ran.out) == (code != 0)


@pytest.mark.parametrize(
    ("text", "what", "observed"),
    [
        ("nop; j .", "spins for ever, at pc 0x80000002", ""),
        ("li a0, 0x10000005; 1: lb a1, 0(a0); andi a1, a1, 1; beqz a1, 1b", "polls uart.LSR", ""),
        ("put 0x2004000, 5000; j .", "spins for ever", ""),
        ("put 0x2004000, -1; j .", "spins for ever", ""),
        ("wfi", "asleep", ""),
        ("nop; lw a0, 0(zero)", "handler cannot run", "on address 0x00000000 at pc 0x80000002"),
        ("handle_traps_at 1f; unimp; .balign 4; 1: j .", "in its trap handler", "pc 0x8000000c"),
        ("handle_traps_at 1f; ecall; .balign 4; 1: mret", "same trap for ever", "pc 0x8000000c"),
        ("li a0, 128; csrw mie, a0; csrsi mstatus, 8; nop", "handler cannot run", "interrupt 7"),
        ("put 0x100000, 0x7777", "was reset 1,000 times", ""),
    ],
    ids=range(10),
)
def test_stuck_firmware_ends_at_once_with_the_reason(tmp_path, text, what, observed):
    ran = on_virt(assemble(tmp_path, text), "--json")
    assert ran.status == 1
    assert what in ran.json["failure"]["what"]
    assert observed in ran.json["failure"]["observed"]
    assert ran.json["instructions"] < 5_000_000


COUNTER = "; .data; .balign 4; counter: .word 0"


@pytest.mark.parametrize(
    "text",
    [
        "li a0, -100000; csrw mcycle, a0; 1: rdcycleh a0; beqz a0, 1b; pass",
        "put 0x200bff8, -1000; 1: lw a1, 4(t5); beqz a1, 1b; pass",
        "la a0, counter; 1: lw a1, (a0); addi a1, a1, 1; sw a1, (a0); srli a1, a1, 16;"
        "beqz a1, 1b; pass" + COUNTER,
        "la a0, counter; li a2, 1; 1: amoadd.w zero, a2, (a0); lh a1, 2(a0); beqz a1, 1b; pass"
        + COUNTER,
        "put 0x2004000, 90000; handle_traps_at 1f; li a0, 128; csrw mie, a0; csrsi mstatus, 8;"
        "j .; .balign 4; 1: pass",
        "put 0x2004004, 1; li a0, 128; csrw mie, a0; wfi; pass",
        "handle_traps_at 2f; 1: li t0, 0; ecall; j 1b; .balign 4;"
        "2: csrr t0, mepc; addi t0, t0, 4; csrw mepc, t0;"
        "rdcycle t0; srli t0, t0, 15; bnez t0, 3f; mret; 3: pass",
    ],
    ids=["cycle", "mtime", "memory", "atomic", "interrupt", "long sleep", "system calls"],
)
def test_firmware_that_is_only_waiting_runs_on(tmp_path, text):
    ran = on_virt(assemble(tmp_path, text))
    assert ran.status == 0, ran.out
