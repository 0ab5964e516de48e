"""Layouts from headers and images, and registers from SVD, IP-XACT and SystemRDL."""

import subprocess
import sys
import tomllib
from random import Random

import pytest
from elftools.elf.elffile import ELFFile

from ringcheck import InputError, RegisterBlock, c_types, register_map
from ringcheck.cli.drafting import draft
from ringcheck.describe.messages import read_message
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform

HEADER = """
#include <stdint.h>
#define LIMIT (1u << 31)
#define BELOW (-5)
#define SIZE sizeof(struct job)
#define _SHIFT 3
#define TEXT "text"
#define RATIO 1.5
#define PORT ((volatile int *)64)
typedef enum { OFF, ON = 7 } mode;
struct __attribute__((packed)) job {
    uint8_t opcode;
    uint32_t length : 20, : 2;
    int32_t bias : 6;
    union { uint16_t word; struct { uint8_t low, high; }; };
    struct { int16_t x; } points[2];
    mode power;
    float scale;
    char label[3];
};
typedef struct { uint16_t count; uint8_t data[]; } packet;
struct nest { enum { INNER = 4 } kind; };
struct wide { long double value; };
struct clash { int a_b; struct { int b; } a; };
"""
SAMPLE = """
const struct job sample = {1, 0xabcde, -3, {0x1234}, {{-2}, {9}}, ON, 0.5, {'a', 'b', 'c'}};
void _start(void) { __asm__ volatile("" ::"r"(&sample)); }
"""
FIELDS = {"opcode": 1, "length": 0xABCDE, "bias": -3, "word": 0x1234, "low": 0x34, "high": 0x12}
FIELDS |= {"points_0_x": -2, "points_1_x": 9, "power": 7, "scale": 0.5, "label": b"abc"}


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    path = tmp_path_factory.mktemp("header") / "a header.h"
    path.write_bytes(b"\xef\xbb\xbf" + HEADER.replace("\n", "\r\n").encode())
    return c_types(path)


@pytest.mark.parametrize("version", [4, 5])
def test_a_layout_matches_the_bytes_that_the_compiler_makes(header, tmp_path, version):
    (tmp_path / "a.c").write_text(HEADER + SAMPLE)
    flags = ["-target", "riscv32-freestanding-none", "-nostdlib", "-O1", "-g", f"-gdwarf-{version}"]
    command = [sys.executable, "-m", "ziglang", "cc", *flags, "a.c", "-o", "a.elf"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with open(tmp_path / "a.elf", "rb") as file:
        data = ELFFile(file).get_section_by_name(".rodata").data()[: header.SIZE]
    for job in (header.job, c_types(tmp_path / "a.elf").job):
        assert dict(job.parse(data)) == FIELDS
        assert job.build(FIELDS) == data


def test_only_integer_macros_are_constants(header):
    assert (header.LIMIT, header.BELOW, header["ON"]) == (1 << 31, -5, 7)
    assert (header["_SHIFT"], header.INNER) == (3, 4)
    assert not {"TEXT", "RATIO", "PORT"} & set(dir(header))


@pytest.mark.parametrize(("name", "cause"), [("wide", "long double"), ("clash", "called a_b")])
def test_a_type_with_no_mapping_is_refused_by_name(header, name, cause):
    with pytest.raises(ValueError, match=f"{name} cannot be mapped: .*{cause}"):
        header[name]


def test_a_layout_is_a_message(header):
    message = read_message(header.packet.where(count=range(3, 6), data=range(1, 4)), "packet")
    random = Random(1)
    drawn = [header.packet.parse(message.encode(message.draw(random))) for _ in range(100)]
    assert {each.count for each in drawn} == {3, 4, 5}
    assert {len(each.data) for each in drawn} == {1, 2, 3}


SVD = """<device><name>D</name><size>32</size><peripherals>
<peripheral><name>A</name><baseAddress>0x1000</baseAddress><registers>
<register><name>STATUS</name><addressOffset>4</addressOffset><resetValue>0x31</resetValue><fields>
<field><name>DONE</name><bitRange>[5:4]</bitRange>
<modifiedWriteValues>oneToClear</modifiedWriteValues></field>
<field><name>BUSY</name><bitOffset>0</bitOffset><bitWidth>1</bitWidth><access>read-only</access>
</field></fields></register></registers></peripheral>
<peripheral derivedFrom="A"><name>B</name><baseAddress>0x2000</baseAddress></peripheral>
</peripherals></device>"""
RDL = """addrmap a { reg { field { sw = r; } BUSY[0:0] = 1;
field { onwrite = woclr; } DONE[5:4] = 3; } STATUS @ 4; };"""
IPXACT = """<component xmlns="http://www.accellera.org/XMLSchema/IPXACT/1685-2014">
<vendor>v</vendor><library>l</library><name>a</name><version>1</version>
<memoryMaps><memoryMap><name>map</name><addressBlock><name>block</name>
<baseAddress>0</baseAddress><range>8</range><width>32</width>
<register><name>STATUS</name><addressOffset>4</addressOffset><size>32</size>
<field><name>BUSY</name><bitOffset>0</bitOffset><resets><reset><value>1</value></reset></resets>
<bitWidth>1</bitWidth><access>read-only</access></field>
<field><name>DONE</name><bitOffset>4</bitOffset><resets><reset><value>3</value></reset></resets>
<bitWidth>2</bitWidth><access>read-write</access><modifiedWriteValue>oneToClear</modifiedWriteValue>
</field></register></addressBlock></memoryMap></memoryMaps></component>"""
CHIP = """format = "ringcheck-platform"
version = 1
name = "chip"
cpu.boot_address = 0
memories.rom = { base = 0, size = "4K" }
blocks.a = { type = "own", base = 0x1000, register_map = "%s" }
"""


class Noting(RegisterBlock):
    def on_write_STATUS(self, value):
        self.seen = value, self["status"]


@pytest.mark.parametrize(("name", "text"), [("a.svd", SVD), ("a.rdl", RDL), ("a.xml", IPXACT)])
def test_each_kind_of_register_file_gives_addresses_and_a_block(tmp_path, name, text):
    (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    registers = register_map(tmp_path / name, base=0 if name == "a.svd" else 0x1000)
    registers = registers.A if name == "a.svd" else registers
    assert (registers.STATUS, registers.STATUS_DONE) == (0x1004, 0x30)
    (tmp_path / "chip.toml").write_text(CHIP % name)
    machine = Machine(load_platform(tmp_path / "chip.toml", {"own": Noting}))
    machine.write_register(0x1004, 0x10)
    assert (machine.read_register(0x1004), machine.blocks["a"].seen) == (0x21, (0x10, 0x21))


def test_an_ambiguous_name_and_an_entity_are_refused(tmp_path):
    (path := tmp_path / "a.svd").write_text(SVD)
    assert register_map(path).B.STATUS == 0x2004
    with pytest.raises(AttributeError, match=r"could be A\.STATUS or B\.STATUS"):
        register_map(path)["STATUS"]
    path.write_text('<!DOCTYPE device [<!ENTITY name "A">]>' + SVD)
    with pytest.raises(InputError, match="has a DOCTYPE"):
        register_map(path)


CLEARED = "<readAction>clear</readAction>"


def element(tag, name, offset, *inner, source=None):
    origin = f' derivedFrom="{source}"' if source else ""
    place = {"peripheral": "baseAddress", "field": "bitOffset"}.get(tag, "addressOffset")
    return f"<{tag}{origin}><name>{name}</name><{place}>{offset}</{place}>{''.join(inner)}</{tag}>"


def device(folder, *registers, base="0x1000", more=""):
    inner = "<prependToName>A_</prependToName><registers>", *registers, "</registers>"
    peripherals = element("peripheral", "A", base, *inner) + more
    text = f"<device><name>D</name><size>32</size><peripherals>{peripherals}</peripherals></device>"
    (folder / "a.svd").write_text(text)
    return folder / "a.svd"


def block(folder, kind, keys=""):
    (folder / "chip.toml").write_text((CHIP % "a.svd").replace('"own"', f'"{kind}"{keys}'))
    return Machine(load_platform(folder / "chip.toml", {"own": Noting} if kind == "own" else None))


def test_clusters_nest_and_pass_on_their_properties(tmp_path):
    pair = "<dim>2</dim><dimIncrement>0x100</dimIncrement>"
    halves = element("register", "LOW", 0), element("register", "HIGH", 2)
    inner = element("cluster", "IN", 0x20, "<size>16</size>", *halves)
    path = device(tmp_path, element("cluster", "CH[%s]", 0x400, pair, inner, halves[0]))
    channel = register_map(path).CH[1]
    assert (channel.LOW, channel.IN.LOW, channel.IN.HIGH) == (0x1500, 0x1520, 0x1522)
    assert block(tmp_path, "stub").blocks["a"].register_name(0x522) == "CH[1].IN.HIGH"


def test_anything_can_be_derived_by_any_path(tmp_path):
    field = element("field", "F", 4, "<bitWidth>2</bitWidth>")
    array = "<dim>2</dim><dimIncrement>4</dimIncrement><dimIndex>1-2</dimIndex>"
    own = element("field", "G", 8, source="A.FIRST.F")
    path = device(
        tmp_path,
        element("register", "THIRD", 8, source="SECOND"),
        element("register", "SECOND", 4, source="A.FIRST"),
        element("register", "FIRST", 0, f"<fields>{field}</fields>"),
        element("register", "ROW%s", 16, array, source="FIRST"),
        element("register", "FIFTH", 32, source="ROW2"),
        element("register", "FOURTH", 12, f"<fields>{own}</fields>"),
    )
    registers = register_map(path)
    assert (registers.THIRD_F, registers.FOURTH_G, registers.FIFTH_F) == (0x30, 0x300, 0x30)
    assert (registers.ROW2, registers.FIFTH) == (0x1014, 0x1020)
    with pytest.raises(InputError, match=r'line 1: .*"NONE"'):
        register_map(device(tmp_path, element("register", "R", 0, source="NONE")))


def test_a_base_that_is_no_number_is_refused(tmp_path):
    with pytest.raises(InputError, match="baseAddress"):
        register_map(device(tmp_path, element("register", "R", 0), base="0x1O00"))


def test_registers_can_share_an_address(tmp_path):
    path = device(
        tmp_path,
        element("register", "STATUS", 0, "<access>write-only</access>"),
        element("register", "RECEIVED", 0, "<access>read-only</access><resetValue>7</resetValue>"),
        element("register", "HALF", 6, "<size>16</size>"),
        element("register", "WHOLE", 4),
    )
    registers, machine = register_map(path), block(tmp_path, "own")
    assert (registers.STATUS, registers.RECEIVED, registers.HALF) == (0x1000, 0x1000, 0x1006)
    machine.write_register(0x1000, 5)
    assert (machine.read_register(0x1000), machine.blocks["a"].seen) == (7, (5, 5))


def test_a_write_reaches_the_handler_of_each_register_in_it(tmp_path):
    halves = [element("register", n, at, "<size>16</size>") for n, at in (("X", 0), ("STATUS", 2))]
    device(tmp_path, *halves)
    machine = block(tmp_path, "own")
    machine.write_register(0x1000, 0x5_0009)
    assert machine.blocks["a"].seen == (5, 5)


def test_a_read_that_clears_a_doorbell_ends_its_interrupt(tmp_path):
    names = enumerate(("RING", "PENDING", "HOST"))
    device(tmp_path, *(element("register", n, 4 * at, CLEARED) for at, n in names))
    keys = ', pending = "PENDING", host_interrupt = "HOST"'
    machine = block(tmp_path, "doorbell", keys + ', rings = ["RING"]')
    machine.write_register(0x1008, 1)
    assert machine.host_interrupt
    assert (machine.read_register(0x1008), machine.host_interrupt) == (1, False)
    with pytest.raises(InputError, match="rings: is missing"):
        block(tmp_path, "doorbell", keys)


def test_a_dma_channel_whose_status_for_done_is_zero_can_be_stopped(tmp_path):
    names = ("source", "destination", "length", "start", "stop", "status")
    device(tmp_path, *(element("register", n, 4 * at) for at, n in enumerate(names)))
    keys = "".join(f', {name} = "{name}"' for name in names) + ", done = 0"
    machine, levels = block(tmp_path, "dma_channel", keys), []
    machine.blocks["a"].set_interrupt = levels.append
    machine.write_register(0x1010, 1)
    assert levels == [False]


def test_a_draft_leaves_out_peripherals_that_no_platform_could_hold(tmp_path):
    places = {"ALTERNATE": 0x1000, "IN_MEMORY": 0x8100, "ODD": 0x3002, "B": 0x2000}
    more = "".join(element("peripheral", n, at, source="A") for n, at in places.items())
    path = device(tmp_path, element("register", "R", 0), more=more)
    (tmp_path / "a.c").write_text("void _start(void) {}")
    flags = ["-target", "riscv32-freestanding-none", "-nostdlib", "-O1", "-Wl,--image-base=0x8000"]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags, "a.c"], cwd=tmp_path, check=True)
    text = draft(str(tmp_path / "a.out"), str(path), str(tmp_path))["chip.toml"]
    (tmp_path / "chip.toml").write_text(text)
    assert set(Machine(load_platform(tmp_path / "chip.toml")).blocks) == {"a", "b"}
    assert all(f"# {name} " in text for name in ("ALTERNATE", "IN_MEMORY", "ODD"))


def test_a_draft_finds_commands_with_a_header_and_keeps_rom_read_only(tmp_path):
    (tmp_path / "a.c").write_text("""
        enum acme_op { ACME_OP_VEC_FREE = 1, ACME_OP_FILL } op = ACME_OP_FILL;
        struct header { char op; short tag; };
        struct acme_vec_free { struct header h; int vector; } first;
        typedef struct { struct header h; int count; } acme_cmd_fill_t;
        acme_cmd_fill_t second;
        void _start(void) { second.count = first.vector + op; }
    """)
    (tmp_path / "a.ld").write_text("""
        MEMORY { ROM : ORIGIN = 0x1000, LENGTH = 4K  RAM : ORIGIN = 0x80000, LENGTH = 4K }
        SECTIONS { .text : { *(.text*) } > ROM  .data : { *(.*data* .*bss*) } > RAM AT> ROM }
    """)
    flags = ["-target", "riscv32-freestanding-none", "-nostdlib", "-O1", "-g", "-Wl,-T,a.ld"]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags, "a.c"], cwd=tmp_path, check=True)
    files = draft(str(tmp_path / "a.out"), None, str(tmp_path))
    assert "Command(c.acme_vec_free, h_op=c.ACME_OP_VEC_FREE)" in files["target.py"]
    assert "Command(c.acme_cmd_fill_t, h_op=c.ACME_OP_FILL)" in files["target.py"]
    memories = tomllib.loads(files["chip.toml"])["memories"]
    assert [each["access"] for each in memories.values()] == ["rx", "rw"]
