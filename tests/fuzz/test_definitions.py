"""Layouts from headers and images, and registers from SVD, IP-XACT and SystemRDL."""

import subprocess
import sys
from random import Random

import pytest
from elftools.elf.elffile import ELFFile

from ringcheck import InputError, RegisterBlock, c_types, register_map
from ringcheck.describe.messages import read_message
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform

HEADER = """
#include <stdint.h>
#define LIMIT (1u << 31)
#define BELOW (-5)
#define SIZE sizeof(struct job)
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
