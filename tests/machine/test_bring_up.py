"""An access to an address where nothing is modelled, and the lines that stub it."""

import re
from pathlib import Path

import pytest

from support.command_line import assert_refused, ringcheck
from support.crafted import PLATFORM
from support.firmware import needs_gcc
from support.virt import assemble, on_virt

pytestmark = needs_gcc

# Each map has CLOCKS at 0x4000_2000, whose STATUS is 0x31, and GPIO at 0x4000_3000.
_SVD_PART = """<peripheral><name>{}</name><baseAddress>{:#x}</baseAddress><registers>
<register><name>CONTROL</name><addressOffset>0</addressOffset></register>
<register><name>STATUS</name><addressOffset>8</addressOffset><access>read-only</access>
<resetValue>0x31</resetValue></register></registers></peripheral>"""
_IPXACT_PART = """<addressBlock><name>{}</name><baseAddress>{:#x}</baseAddress><range>12</range>
<width>32</width><register><name>CONTROL</name><addressOffset>0</addressOffset><size>32</size>
<field><name>A</name><bitOffset>0</bitOffset><bitWidth>8</bitWidth></field></register>
<register><name>STATUS</name><addressOffset>8</addressOffset><size>32</size><field><name>A</name>
<bitOffset>0</bitOffset><resets><reset><value>0x31</value></reset></resets><bitWidth>8</bitWidth>
<access>read-only</access></field></register></addressBlock>"""
_PLACES = (("CLOCKS", 0x4000_2000), ("GPIO", 0x4000_3000))
MAPS = {
    "chip.svd": "<device><name>C</name><width>32</width><size>32</size><peripherals>"
    + "".join(_SVD_PART.format(*each) for each in _PLACES)
    + "</peripherals></device>",
    "chip.rdl": """addrmap part {
        reg { field {} a[8] = 0; } CONTROL @ 0; reg { field { sw = r; } a[8] = 0x31; } STATUS @ 8;
    };
    addrmap chip { part CLOCKS @ 0x40002000; part GPIO @ 0x40003000; };""",
    "chip.xml": '<component xmlns="http://www.accellera.org/XMLSchema/IPXACT/1685-2014">'
    "<vendor>v</vendor><library>l</library><name>c</name><version>1</version>"
    "<memoryMaps><memoryMap><name>map</name>"
    + "".join(_IPXACT_PART.format(*each) for each in _PLACES)
    + "</memoryMap></memoryMaps></component>",
}
START_UP = """
    put 0x40002000, 1; put 0x40002008, 0; li t0, 0x40003000; lw a0, 8(t0); li t0, 0x40002000
    lw a1, 8(t0); add a0, a0, a1; exit_with a0
"""


@pytest.fixture(autouse=True)
def _among_maps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in MAPS.items():
        Path(name).write_text(text)


def chip(text):
    Path("chip.toml").write_text(f'{PLATFORM}extends = "virt"\n{text}\n')


def run(*options):
    return ringcheck("run", "program.elf", "--platform", "chip.toml", *options)


def pasted_until_it_exits():
    """Each access that was reported, and the firmware's code."""
    accesses = []
    while found := re.search(
        r"  no model  (.*), in .*\n.*\n((?:            .*\n)+)", (ran := run()).out
    ):
        accesses.append(found[1])
        assert len(accesses) < 6
        Path("chip.toml").write_text(Path("chip.toml").read_text() + found[2])
    assert ran.status == 1, ran
    return accesses, int(re.search(r"failure code (\d+)", ran.out)[1])


@pytest.mark.parametrize("name", MAPS)
def test_a_map_names_the_register_and_gives_its_whole_peripheral(name):
    assemble(Path(), START_UP)
    chip(f'register_map = "{name}"')
    accesses = ["write CLOCKS.CONTROL at 0x40002000", "read GPIO.STATUS at 0x40003008"]
    assert pasted_until_it_exits() == (accesses, 0x62)


def test_with_no_map_the_stub_is_the_free_part_of_the_page():
    assemble(Path(), f"put 0x10000800, 1, sb; put 0x10000ffc, 1; {START_UP}")
    chip("")
    accesses = ["write 0x10000800", "write 0x40002000", "read 0x40003008"]
    assert pasted_until_it_exits() == (accesses, 0)


def test_a_peripheral_that_is_partly_modelled_gets_one_register_at_a_time():
    assemble(Path(), START_UP)
    taken = 'blocks.clocks_control = { type = "stub", base = 0x40002004, size = 4 }'
    chip(f'register_map = "chip.svd"\n{taken}')
    accesses, code = pasted_until_it_exits()
    assert ([each.split()[1] for each in accesses], code) == (
        ["CLOCKS.CONTROL", "CLOCKS.STATUS", "GPIO.STATUS"],
        0x62,
    )


@pytest.mark.parametrize(("key", "code"), [("", 0), ('register_map = "chip.rdl"', 0x62)])
def test_a_stub_gains_a_register_that_it_lacks(key, code):
    assemble(Path(), START_UP.replace("put 0x40002008, 0;", "put 0x40002005, 0, sb;"))
    stub = 'type = "stub"\nbase = 0x40002000\nsize = 16\ncount = 2\nstride = 0x1000'
    chip(f"{key}\n[blocks.part]\n{stub}\nregisters.control = {{ offset = 0 }}")
    accesses, exit_code = pasted_until_it_exits()
    assert ([each.split()[-1] for each in accesses], exit_code) == (
        ["0x40002005", "0x40003008"],
        code,
    )


@pytest.mark.parametrize(
    "handler",
    [
        "j .",
        "li s0, 2000; 1: put 0x10000000, '.', sb; addi s0, s0, -1; bnez s0, 1b; exit_with s0",
        "csrr t0, mepc; addi t0, t0, 4; csrw mepc, t0; mret",
    ],
    ids=["spins", "prints", "skips"],
)
def test_a_built_in_platform_gets_a_whole_file_whatever_the_handler_does(handler):
    wait = "li t1, 0x40002000; li t2, 0; sw t1, 8(t1); lw t2, 8(t1); beqz t2, .; pass"
    text = f".option norvc; handle_traps_at handler; {wait}; handler: {handler}"
    access = on_virt(assemble(Path(), text), "--json").json["failure"]["unmodelled"]
    assert (access["address"], access["register"]) == (0x4000_2008, None)
    Path("chip.toml").write_text(access["stub"])
    assert run().status == 0


@pytest.mark.parametrize("access", ["put 0x20000000, 1", "put 0x2000000, 1, sb", "jr zero"])
def test_a_refusal_by_something_that_is_modelled_gets_no_stub(access):
    ran = on_virt(assemble(Path(), f"{access}; pass"), "--json")
    assert (ran.status, ran.json["failure"]["unmodelled"]) == (1, None)


def test_names_from_a_map_stay_text_and_still_paste():
    Path("chip.svd").write_text(MAPS["chip.svd"].replace("CLOCKS", '1"\\\u202e'))
    assemble(Path(), START_UP)
    chip('register_map = "chip.svd"')
    assert "\u202e" not in run().out
    assert pasted_until_it_exits()[1] == 0x62


def test_a_bundle_holds_the_map():
    assemble(Path(), START_UP)
    chip('register_map = "chip.svd"')
    run("--bundle", "b.zip")
    Path("chip.svd").unlink()
    for command in ("replay", "inspect"):
        assert "write CLOCKS.CONTROL at 0x40002000" in ringcheck(command, "b.zip").out


def test_a_bad_map_is_refused():
    assemble(Path(), "pass")
    chip('register_map = "absent.svd"')
    assert_refused(run(), "absent.svd: cannot read")
    chip('register_map = "chip.svd"\nblocks.a = { type = "stub", peripheral = "CLOCK" }')
    assert_refused(run(), 'blocks.a.peripheral: chip.svd has no peripheral "clock"', '"clocks"')
    Path("chip.rdl").write_text(MAPS["chip.rdl"].replace("field {}", "field { swwe; }"))
    chip('register_map = "chip.rdl"')
    assert_refused(run(), "chip.rdl: line 2", 'ignore = ["swwe"]')
    chip('register_map = "chip.rdl"\nignore = ["swwe"]')
    assert run().status == 0
