"""The examples of docs/platforms.md, and what can go wrong around them."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ringcheck.machine import systemrdl
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck.machine.user_devices import BlockTypes
from ringcheck_models.block import Block, BusError
from ringcheck_protocol.errors import InputError
from support.command_line import assert_refused, ringcheck
from support.firmware import needs_gcc
from support.virt import assemble, convert

GUIDE = (Path(__file__).parents[2] / "docs" / "platforms.md").read_text()
HEADING = 'format = "ringcheck-platform"\nversion = 1\n'
ALARM, GPIO, CLOCKS = 0x4000_4000, 0x4000_3000, 0x4000_2000
FINISH = "put 0x40001000, 0x5555"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for text, name in re.findall(r"```\w+\n((?:#|//) (\S+)\n.*?)```", GUIDE, re.DOTALL):
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield tmp_path
    sys.modules.pop("countdown", None)


def changed(text, base="devices.toml"):
    Path("mine.toml").write_text(f'{HEADING}extends = "{base}"\n{text}\n')
    return "mine.toml"


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def chip(platform="devices.toml"):
    return Machine(load_platform(platform, BlockTypes(["countdown.py"])))


def build(text):
    elf = assemble(Path(), text, base=0x0800_0000, arch="rv32imc_zicsr")
    return elf.rename("firmware.elf")


def run(text, platform="devices.toml"):
    options = ("--platform", platform, "--device-module", "countdown.py")
    return ringcheck("run", build(text), *options)


@needs_gcc
def test_the_guide_s_commands_run():
    elf = build(f"put 0x40000000, 'k'; put 0x200027fc, 1; {FINISH}")
    commands = re.findall(r"^ringcheck (.*)", GUIDE, re.MULTILINE)
    assert len(commands) == 2
    for command in commands:
        ran = ringcheck(*shlex.split(command))
        assert (ran.status, ran.out[:3]) == (0, "k\n\n")
    for kind in ("ihex", "srec", "binary"):
        assert ringcheck("run", convert(elf, kind), "--platform", "chip.toml").status == 0


@needs_gcc
@pytest.mark.parametrize("is_edge", [False, True], ids=["level", "edge"])
@pytest.mark.parametrize("controller", [None, "plic", "interrupt_controller"])
def test_a_device_interrupts_once(is_edge, controller):
    if is_edge:
        edit("countdown.py", "set_interrupt(True)", "raise_interrupt()")
        edit("countdown.py", "self.set_interrupt(False)", "pass")
    wiring = f'blocks.intc = {{ type = "{controller}", base = 0x50000000 }}\n'
    enable, claim, complete = {
        None: ("", "", ""),
        "plic": (
            "put 0x50000004, 1; put 0x50002000, 2",
            "li s1, 0x50200004; lw s2, (s1)",
            "sw s2, (s1)",
        ),
        "interrupt_controller": ("put 0x50000004, 2", "", "put 0x50000000, 2"),
    }[controller]
    ran = run(
        f"""handle_traps_at 2f; {enable}
        li a0, 0x800; csrw mie, a0; csrsi mstatus, 8; put {ALARM}, 100; wfi
        li a0, 1; bne s0, a0, .; bne s3, a0, .; {FINISH}
        .balign 4; 2: addi s0, s0, 1; {claim}; li a1, {ALARM}; lw s3, 4(a1); {complete}; mret""",
        changed(wiring + "blocks.alarm.interrupt = 1") if controller else "devices.toml",
    )
    assert ran.status == 0, ran.out
    assert re.search(r"PASSED .* 1,0\d\d cycles", ran.out)


def test_a_shared_input_is_high_while_any_block_is():
    machine = chip(changed("blocks.alarm.count = 2"))
    levels = []
    for name, level in (("alarm0", True), ("alarm1", True), ("alarm0", False), ("alarm1", False)):
        machine.blocks[name].set_interrupt(level)
        levels.append(machine.debug.read_csr(0x344))
    assert levels == [0x800, 0x800, 0x800, 0]


def test_a_device_takes_part_in_snapshots():
    machine = chip()
    machine.write_register(ALARM, 5)
    snapshot = machine.snapshot()
    for _ in range(2):
        machine.run(100)
        assert (machine.debug.read_csr(0x344), machine.read_register(ALARM + 4)) == (0x800, 1)
        machine.restore(snapshot)
        assert (machine.debug.read_csr(0x344), machine.read_register(ALARM + 4)) == (0, 0)
    machine.blocks["alarm"].counts = iter(range(3))
    with pytest.raises(InputError, match="alarm: a snapshot cannot rewind"):
        machine.snapshot()


@needs_gcc
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("self.done = 0", "self.done = int('x')", "ValueError"),
        ("self.done += 1", "self.done /= 0", "Countdown.expire: ZeroDivisionError"),
        ("self.soc.after(value", "self.soc.after(-value", "cycles in the past"),
        ("return self.done", "return self.absent", "AttributeError"),
        ("def read(self, offset):", "def read(self):", "TypeError"),
        ("def read(self, offset):", "def read(self, _): pass\n    def x(s, offset):", "None"),
        ("def expire(self):", "def expire(self, extra):", "TypeError"),
        ("DEVICES = {", "DEVICES = {1 / 0: 0, ", "ZeroDivisionError"),
    ],
)
def test_a_device_s_error_names_its_line(old, new, cause):
    line = Path("countdown.py").read_text().partition(old)[0].count("\n") + 1
    edit("countdown.py", old, new)
    ran = run(f"li a0, {ALARM}; put {ALARM}, 1; .rept 20; nop; .endr; lw a1, 4(a0); {FINISH}")
    assert_refused(ran, f"countdown.py: line {line}: ", cause)


@needs_gcc
def test_a_failure_repeats_with_its_modules_and_names_registers():
    ran = run(f"li a0, {CLOCKS}; 1: lw a1, 4(a0); andi a1, a1, 2; beqz a1, 1b")
    assert "polls clocks.STATUS for ever" in ran.out
    assert "--platform devices.toml --device-module countdown.py\n" in ran.out


@pytest.mark.parametrize("type_name", ["countdown", "countdown.py", "countdown:Countdown"])
def test_a_platform_file_cannot_load_code(type_name):
    Path("countdown.py").write_text("open('ran', 'w')")
    ran = ringcheck("inspect", changed(f'blocks.alarm.type = "{type_name}"'))
    assert_refused(ran, "blocks.alarm.type: unknown value", "--device-module")
    assert not Path("ran").exists()


def test_an_installed_device_needs_no_option(folder):
    package = folder / "my_chip-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: my-chip\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[ringcheck.devices]\ncountdown=countdown:Countdown")
    sys.path.append(str(folder))
    assert re.search(
        "alarm .* Countdown, interrupt external", ringcheck("inspect", "devices.toml").out
    )


@needs_gcc
def test_code_that_is_written_through_an_alias_runs():
    platform = changed('aliases.mirror = { of = "sram", base = 0x30000000, offset = "4K" }')
    call = "li s0, 50; 1: li t0, 0x20001000; jalr t0; addi s0, s0, -1; bnez s0, 1b"
    ran = run(
        f"""put 0x30000000, 0x80824505; {call}; mv s1, a0  # li a0, 1; ret
        put 0x30000000, 0x80824509; {call}; sub a0, a0, s1; beqz a0, .; {FINISH}""",
        platform,
    )
    assert ran.status == 0, ran.out


@needs_gcc
def test_the_rest_of_a_memory_s_last_page_is_not_memory():
    assert "stored to 0x20002800, outside every memory" in run("put 0x20002800, 1; j .").out
    neighbour = changed("memories.backup = { base = 0x20002800, size = 100 }")
    assert run(f"put 0x20002800, 1; {FINISH}", neighbour).status == 0


def test_a_stub_follows_its_masks_at_every_width():
    machine = chip(
        changed(
            "blocks.clocks.registers.flags = { offset = 9, size = 1, value = 0x81,"
            " read_only = 0x80, read_to_clear = 0x80, write_one_to_set = 0x3, write_only = 0x4 }"
        )
    )
    clocks = machine.blocks["clocks"]
    clocks.write(0, 0x1122_3344)
    clocks.write_narrow(1, 1, 0xAA)
    assert (clocks.read(0), clocks.read_narrow(2, 2)) == (0x1122_AA44, 0x1122)
    clocks.write(4, 0x112)
    assert clocks.read(4) == 0x123
    clocks.write(8, 0x600)
    assert (clocks.read(8), clocks.read_narrow(9, 1)) == (0x8300, 0x03)
    assert [clocks.register_name(offset) for offset in (5, 8, 9)] == ["STATUS", None, "FLAGS"]
    with pytest.raises(BusError):
        clocks.read_narrow(8, 1)
    machine.reboot()
    machine.run(0)
    assert (clocks.read(0), clocks.read(4)) == (0, 0x31)


@pytest.mark.parametrize(("others", "expected"), [("zero", 0), ("store", 0x1234)])
def test_a_stub_s_other_bytes(others, expected):
    machine = chip(changed(f'blocks.clocks = {{ size = "1K", others = "{others}" }}'))
    machine.write_register(CLOCKS + 0x3FC, 0x1234)
    assert machine.read_register(CLOCKS + 0x3FC) == expected


def test_a_stub_reads_systemrdl():
    Path("types.rdl").write_bytes(
        b"\xef\xbb\xbf// <% in a comment %>\r\n"
        b"reg flag { field { sw = rw; hw = w; onwrite = woclr; } f[4] = 0xf; };"
    )
    edit("gpio.rdl", "addrmap gpio {", '`include "types.rdl"\naddrmap gpio { flag IRQ[2] @ 8;')
    machine = chip()
    assert [machine.read_register(GPIO + at) for at in (0, 4, 12)] == [0xFF, 5, 0xF]
    for at in (0, 4, 12):
        machine.write_register(GPIO + at, 0x1203)
    assert [machine.read_register(GPIO + at) for at in (0, 4, 12)] == [3, 5, 0xC]
    assert machine.blocks["gpio"].register_name(12) == "IRQ[1]"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n<% my $count = 2; %>", "other.rdl: line 2: has embedded Perl"),
        ('"//" <%=1%>', "other.rdl: line 1: has embedded Perl"),
        ('`include "other.rdl"', "the includes form a loop"),
        ('`include\n"gpio.rdl"', "must stand alone"),
        ("\n\nreg { nonsense };", "other.rdl: line 3: "),
    ],
)
def test_bad_systemrdl_is_refused_and_starts_no_process(text, cause, monkeypatch):
    started = []
    monkeypatch.setattr(subprocess, "run", lambda *arguments, **_: started.append(arguments))
    Path("other.rdl").write_text(text)
    edit("gpio.rdl", "addrmap", '`include "other.rdl"\naddrmap')
    assert_refused(ringcheck("inspect", "stubs.toml"), cause)
    assert started == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('aliases.boot.of = "flsh"', 'did you mean "flash"'),
        ("aliases.boot.base = 0x100", "not a whole number of 4K pages"),
        ("aliases.boot.base = 0x20000000", "overlaps"),
        ('memories.rom = { base = 0x20002800, size = 4, access = "r" }', "shares a 4K page"),
        ("blocks.uart.base = 0x20002800", "takes all of each 4K page"),
        ("blocks.uart.interrupt = 3", "there is no controller"),
        ('blocks.uart.interrupt = "extrenal"', 'did you mean "external"'),
        ("blocks.clocks.registers.status.offset = 2", '"CONTROL" and "STATUS" overlap'),
        ("blocks.clocks.registers.status.readonly = 1", 'did you mean "read_only"'),
        ("blocks.clocks.size = 4", "the registers end at 0x8"),
        ('blocks.gpio.addrmap = "absent"', "absent"),
        ("tohost = 0x70000000", "is not in a memory"),
    ],
)
def test_a_bad_chip_is_refused(text, cause):
    assert_refused(ringcheck("inspect", changed(text, "stubs.toml")), cause)


@pytest.mark.parametrize("name", ["npu", "virt"])
def test_built_in_platforms_explain_themselves_and_name_their_registers(name):
    machine = Machine(load_platform(name))
    assert [b["name"] for b in ringcheck("inspect", name, "--json").json["blocks"]] == [
        *machine.blocks
    ]
    with_registers = [b for b in machine.blocks.values() if type(b).read is not Block.read]
    assert all(b.register_name(0) or b.register_name(4) for b in with_registers)


def test_register_names_tell_registers_from_fields():
    blocks = Machine(load_platform("npu")).blocks
    names = [blocks["mailbox"].register_name(offset) for offset in (0, 8, 0x10, 0x14, 0x47)]
    assert names == ["IMAGE_ADDRESS", "BOOT_EPOCH", "HOST_INTERRUPT", None, "SUBMITTED[1]"]


RING_ALARM = f"put {ALARM}, 1\n1: j 1b"


@pytest.mark.parametrize("line", ["self.done += 1", 'DEVICES = {"countdown": Countdown}'])
def test_a_module_that_exits_is_no_pass(line):
    edit("countdown.py", line, "raise SystemExit(0)")
    assert_refused(run(RING_ALARM), "countdown.py: line ", "SystemExit(0)")


def test_an_action_that_lets_no_time_pass_does_not_hang():
    edit("countdown.py", "self.done += 1", "self.soc.after(0, self.expire)")
    assert_refused(run(RING_ALARM), "countdown.py: line ", "Countdown.expire", "no delay")


def test_what_a_device_prints_stays_out_of_the_json():
    edit("countdown.py", "self.done = 0", 'print("made")')
    options = ("--platform", "devices.toml", "--device-module", "countdown.py", "--json")
    ran = ringcheck("run", build(FINISH), *options)
    assert (ran.json["status"], ran.err) == ("passed", "made\n")


def test_systemrdl_that_takes_for_ever_is_refused(monkeypatch):
    monkeypatch.setattr(systemrdl, "COMPILE_CPU_SECONDS", 0.2)
    types = [f"regfile t{n + 1} {{ t{n} left; t{n} right; }};" for n in range(30)]
    lines = ["reg t0 { field {} bit0; };", *types, "addrmap gpio { t30 whole; };"]
    Path("gpio.rdl").write_text("\n".join(lines))
    assert_refused(ringcheck("inspect", "stubs.toml"), "gpio.rdl: takes more than the limit")


def add_member(text):
    edit("countdown.py", "    def expire(self):", f"    {text}\n\n    def expire(self):")


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ("def rest(self, kind): pass", 'did you mean "reset"'),
        ("def conect(self): pass", 'did you mean "connect"'),
        ("def isSteady(self, offset): return True", 'did you mean "is_steady"'),
        ("def counter(self): return {}", 'did you mean "counters"'),
        ("fault = ('hang',)", 'did you mean "faults"'),
        ("size_byte = 4", 'did you mean "size_bytes"'),
        ("def connect(self): self.registers_name = {}", 'did you mean "register_names"'),
        ("def connect(self): self.faults = ('hang',)", "faults: must be set in the class"),
        ("faults = ('hang',)", "defines no inject"),
        ("faults = 'hang'", "must be a tuple of names"),
        ("def reset(self, kind): yield", "Countdown.reset: is a generator"),
        ("async def inject(self, fault, amount): pass", "Countdown.inject: is a generator or co"),
        ("def connect(self): return False", "Countdown.connect: may not return False"),
        ("def connect(self): return ValueError('no')", "may not return a ValueError"),
    ],
)
def test_a_member_of_a_device_that_would_go_unused_is_refused(member, cause):
    add_member(member)
    with pytest.raises(InputError, match=cause):
        chip()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("raise BusError", "return BusError", "Countdown.write: may not return BusError"),
        ("raise BusError", "return False", "Countdown.write: may not return False"),
        ("self.done += 1", "yield", "Countdown.write: TypeError: the action is a generator"),
    ],
)
def test_a_refusal_or_an_action_that_would_be_lost_is_refused(old, new, cause):
    edit("countdown.py", old, new)
    with pytest.raises(InputError, match=cause):
        chip().write_register(ALARM + 4 * old.startswith("raise"), 1)


def test_a_device_s_helpers_may_have_names_like_members():
    add_member(
        "def read8(self, offset): pass\n"
        "    def get_interrupt(self): pass\n"
        "    def reset_counters(self): pass\n"
        "    def counter(self): return self.resets\n"
        "    def connect(self):\n"
        "        self.resets = self.reads = self.ready = self.injects = 0\n"
        "        self.fault, self.connected = None, self.counter()"
    )
    assert chip().blocks["alarm"].connected == 0


@pytest.mark.parametrize("name", ["npu", "virt"])
def test_every_built_in_model_can_be_a_user_s_base(name):
    Path("countdown.py").write_text(
        "from ringcheck_models.catalog import BLOCK_TYPE_NAMES, block_type\n"
        "mine = {'__module__': __name__}\n"
        "DEVICES = {n: type('Mine', (block_type(n),), mine) for n in BLOCK_TYPE_NAMES}"
    )
    machine = chip(name)
    machine.reboot()
    machine.run(0)
    machine.restore(machine.snapshot())
    assert machine.counters() == Machine(load_platform(name)).counters()


def test_a_transfer_that_ends_before_it_starts_is_refused():
    add_member("def connect(self): self.begin_dma(writes=[range(0x2000_0000, 64)])")
    with pytest.raises(InputError, match=r"range\(0x20000000, 0x40\) ends before it starts"):
        chip()
