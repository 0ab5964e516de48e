"""Each construct of SystemRDL 2.0 is honoured, is invisible to software, or is refused."""

import re
from pathlib import Path

import pytest
from systemrdl import RDLCompiler

from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_models.block import BusError, ResetKind
from support.command_line import assert_refused, ringcheck

CHIP = """format = "ringcheck-platform"
version = 1
cpu.boot_address = 0
memories.ram = { base = 0, size = "4K" }
[blocks.unit]
type = "stub"
base = 0x1000_0000
systemrdl = "unit.rdl"
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def describe(body, keys=""):
    """The body begins on line 2."""
    Path("unit.rdl").write_text(f"addrmap unit {{\n{body}\n}};")
    Path("chip.toml").write_text(CHIP + keys)
    return "chip.toml"


def stub(body, keys=""):
    return Machine(load_platform(describe(body, keys))).blocks["unit"]


def after_writing(block, *values, at=0):
    for value in values:
        block.write(at, value)
    return block.read(at)


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        ("sw = rw", 0b1010),
        ("sw = r", 0b1100),
        ("sw = w; hw = r", 0),
        ("woset", 0b1110),
        ("woclr", 0b0100),
        ("onwrite = wot", 0b0110),
        ("onwrite = wzs", 0b1101),
        ("onwrite = wzc", 0b1000),
        ("onwrite = wzt", 0b1001),
        ("onwrite = wclr", 0),
        ("onwrite = wset", 0b1111),
    ],
)
def test_each_effect_of_a_write(effect, expected):
    block = stub(f"reg {{ field {{ {effect}; }} f[11:8] = 4'b1100; }} R;")
    assert after_writing(block, 0xFA5F) == expected << 8


@pytest.mark.parametrize(("effect", "expected"), [("rclr", 0), ("rset", 0xF)])
def test_each_effect_of_a_read(effect, expected):
    block = stub(f"reg {{ field {{ {effect}; }} f[4] = 5; }} R;")
    assert (block.read(0), block.read(0)) == (5, expected)


def test_a_write_once_field_takes_one_write_after_each_reset():
    block = stub("reg { field { sw = rw1; } once[4] = 0; field {} often[4] = 0; } R;")
    assert after_writing(block, 0x11, 0x22) == 0x21
    block.reset(ResetKind.WARM)
    assert after_writing(block, 0x33, 0x44) == 0x43


ALIASES = """
    reg { field {} low[4] = 1; field {} high[4] = 2; } P[2] @ 0;
    reg setter { field { woset; } low[4] = 1; };
    reg taker { field { sw = r; rclr; } high[7:4] = 2; };
    alias P setter SET[2] @ 8;
    alias P taker TAKE[2] @ 16;"""


def test_an_alias_shows_its_own_fields_of_its_primary_with_its_own_effects():
    block = stub(ALIASES)
    assert after_writing(block, 0xF8, at=12) == 0x09
    assert (block.read(0), block.read(4)) == (0x21, 0x29)
    assert (block.read(20), block.read(4)) == (0x20, 0x09)
    assert (after_writing(block, 0x76), block.read(8), block.read(16)) == (0x76, 0x06, 0x70)


@pytest.mark.parametrize("name", ["p[0]", "set[0]"])
def test_a_value_from_the_platform_shows_under_every_name(name):
    block = stub(ALIASES, f'registers."{name}".value = 0x45')
    assert (block.read(0), block.read(8), block.read(4)) == (0x45, 0x05, 0x21)


def test_reads_and_writes_of_one_address_reach_different_registers():
    block = stub("""regfile {
        reg { field { sw = w; hw = r; } data[8] = 0; } TX[2] @ 0;
        reg { field { sw = r; hw = w; } data[8] = 0x22; } RX[2] @ 0;
        reg echo { field { sw = r; hw = r; } data[8] = 0; };
        alias TX echo LAST[2] @ 8;
    } port[2];""")
    assert after_writing(block, 0x55, at=20) == 0x22
    assert [block.read(at) for at in (8, 12, 24, 28)] == [0, 0, 0, 0x55]
    assert block.register_name(20) == "port[1].RX[1]"


def test_a_read_only_field_shows_through_a_write_only_one():
    fields = "field { sw = r; } rx[7:0] = 0x22; field { sw = w; hw = r; } tx[7:0] = 0x11;"
    assert after_writing(stub(f"reg {{ {fields} }} R;"), 0xFF) == 0x22


def test_names_that_differ_in_case_are_two_registers():
    body = "reg { field {} f[4] = 1; } a; reg { field {} f[4] = 2; } A;"
    assert [stub(body).read(at) for at in (0, 4)] == [1, 2]
    assert_refused(ringcheck("inspect", describe(body, "registers.a.value = 3")), '"a" and "A"')


def test_a_memory_holds_its_entries_and_no_other_bits():
    block = stub("""
        external mem {
            mementries = 1 << 20; memwidth = 12;
            reg { regwidth = 16; field {} bit0; } view[1 << 20];
        } RAM[2] @ 0 += 0x400000;""")
    last = 0x60_0000 - 4
    assert after_writing(block, 0xFEDC_BA98, at=last) == 0x0EDC_0A98
    block.write_narrow(last + 2, 1, 0x11)
    assert (block.read(last), block.read(last - 0x40_0000)) == (0x0E11_0A98, 0)
    assert block.register_name(last) == f"RAM[1][{(1 << 20) - 2}]"
    with pytest.raises(BusError):
        block.read(0x20_0000)


@pytest.mark.parametrize(("access", "expected"), [("rw", 2), ("r", 7), ("w", 0), ("rw1", 1)])
def test_a_memory_s_access(access, expected):
    body = f"external mem {{ mementries = 4; memwidth = 64; sw = {access}; }} RAM;"
    assert after_writing(stub(body, "registers.ram.value = 7"), 1, 2, at=24) == expected


def test_a_reset_spares_memories_and_fields_with_no_reset_value():
    block = stub(
        """
        reg { field {} kept[4]; field {} lost[4] = 1; } R @ 0;
        reg { field {} given[8]; } GIVEN @ 4;
        external mem { mementries = 2; memwidth = 32; } RAM @ 8;""",
        "registers.given.value = 3",
    )
    for at in (0, 4, 12):
        block.write(at, 0x77)
    block.reset(ResetKind.COLD)
    assert [block.read(at) for at in (0, 4, 12)] == [0x17, 3, 0x77]


def test_snapshots_rewind_a_memory_and_a_write_once_field():
    body = """reg { field { sw = rw1; } f[4] = 0; } R @ 0;
        external mem { mementries = 2; memwidth = 32; } M @ 8;"""
    machine = Machine(load_platform(describe(body)))
    block, snapshot = machine.blocks["unit"], machine.snapshot()
    for value in (1, 2):
        assert (block.read(12), after_writing(block, value, at=12)) == (0, value)
        assert after_writing(block, value) == value
        machine.restore(snapshot)


def test_bits_outside_fields_read_as_rsvdset_says():
    assert after_writing(stub("rsvdset; reg { field {} f[7:4] = 0; } R;"), 0x50) == 0xFFFF_FF5F


def test_an_msb0_field_has_its_highest_bit_first():
    assert stub("reg { field {} f[4:7] = 4'b0011; } R;").read(0) == 0b1100 << 4


def test_an_access_below_a_stated_accesswidth_faults():
    body = "reg { accesswidth = 16; field {} f[16] = 0x1234; } R;"
    assert stub(body).read_narrow(0, 2) == 0x1234
    with pytest.raises(BusError):
        stub(body).write_narrow(0, 1, 0)
    assert stub(body, 'ignore = ["accesswidth"]').read_narrow(1, 1) == 0x12


def test_idle_hardware_changes_nothing():
    block = stub("""
        signal { activelow; } pin;
        reg {
            field { hwset; we = pin; swmod; resetsignal = pin; } a[4] = 0;
            field { counter; incr = pin; saturate; swwe = false; } b[4] = 0;
            field { intr; constraint { this inside {1, 3}; } small; } c[4] = 0;
            c->enable = a;
        } R;
        reg { field {} f; } GONE;
        GONE->ispresent = false;""")
    assert (after_writing(block, 0x321), block.register_name(4)) == (0x321, None)


TWO_FIELDS = "signal {} pin; reg { field {} a = 0; field { %s } b; } R;\n"
ONE_REGISTER = "reg { field {} f; } R;"


@pytest.mark.parametrize(
    ("name", "body"),
    [
        *((name, TWO_FIELDS % "" + f"R.b->{name} = R.a;") for name in ("next", "we", "wel")),
        *((name, TWO_FIELDS % "" + f"R.b->{name} = R.a->swmod;") for name in ("hwset", "hwclr")),
        *((name, TWO_FIELDS % "counter;" + f"R.b->{name} = R.a;") for name in ("incr", "decr")),
        *(("reset", TWO_FIELDS % "" + f"R.b->reset = {source};") for source in ("R.a", "pin")),
        *(("swwe", TWO_FIELDS % "" + f"R.b->swwe = {source};") for source in ("R.a", "true")),
        ("swwel", TWO_FIELDS % "" + "R.b->swwel = pin;"),
        ("onread", "external reg {\nfield { onread = ruser; } f; } R;"),
        ("onwrite", "external reg {\nfield { onwrite = wuser; } f; } R;"),
        ("bigendian", f"{ONE_REGISTER}\nbigendian;"),
        ("shared", "reg {\nshared; field {} f; } R;"),
        ("accesswidth", "reg { regwidth = 64;\naccesswidth = 64; field {} f; } R;"),
        ("bridge", f"addrmap {{ {ONE_REGISTER} }} A; addrmap {{ {ONE_REGISTER} }} B @ 8;\nbridge;"),
        (
            "alias",
            "reg both { field { sw = r; } a[0:0]; field { sw = w; hw = r; } b[0:0]; }; both P;\n"
            "alias P both Q;",
        ),
    ],
)
def test_what_a_stub_cannot_honour_is_refused_until_the_platform_ignores_it(name, body):
    ran = ringcheck("inspect", describe(body))
    assert_refused(ran, "unit.rdl: line 3: ", f"cannot honour {name}", f'ignore = ["{name}"]')
    assert ringcheck("inspect", describe(body, f'ignore = ["{name}"]')).status == 0


def test_peakrdl_s_buffering_is_refused_and_other_properties_of_the_user_s_are_not():
    for name, status in (("buffer_writes", 2), ("owner", 0)):
        describe(f"reg {{ {name} = true; field {{}} f; }} R;")
        declaration = f"property {name} {{ type = boolean; component = reg; }};"
        Path("unit.rdl").write_text(declaration + Path("unit.rdl").read_text())
        assert ringcheck("inspect", "chip.toml").status == status


def test_an_ignored_memory_leaves_room_for_real_memory():
    body = f"{ONE_REGISTER} external mem {{ mementries = 1024; memwidth = 32; }} RAM @ 0x1000;"
    ram = '\n[memories.sram]\nbase = 0x1000_1000\nsize = "4K"'
    assert_refused(ringcheck("inspect", describe(body, ram)), "overlaps")
    assert ringcheck("inspect", describe(body, 'ignore = ["mem"]' + ram)).status == 0


@pytest.mark.parametrize(
    ("body", "keys", "cause"),
    [
        (ONE_REGISTER, 'ignore = ["swe"]', 'did you mean "swwe"'),
        (
            "external mem { mementries = 1 << 60; memwidth = 32; } RAM;",
            "",
            "unit.rdl: line 2: RAM ends past",
        ),
        ("external mem { mementries = 1; memwidth = 1 << 60; } RAM;", "", "RAM is wider"),
        (
            "external mem { mementries = 4; memwidth = 32; } RAM;",
            "registers.x.offset = 12",
            "overlap",
        ),
    ],
)
def test_a_bad_stub_is_refused(body, keys, cause):
    assert_refused(ringcheck("inspect", describe(body, keys)), cause)


def test_the_guide_places_every_property_of_the_language():
    guide = (Path(__file__).parents[2] / "docs" / "platforms.md").read_text()
    named = set(re.findall(r"`(\w+)", guide.partition("### SystemRDL")[2].partition("\n## ")[0]))
    properties = RDLCompiler().env.property_rules.rdl_properties
    assert {name for name in properties if " " not in name} - named == set()
