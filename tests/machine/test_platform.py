"""Platform files, and the TOML reader under them."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck.tomlfile import declared_format, parse_toml
from ringcheck_models.block import Block, InterruptSink, Placement
from ringcheck_protocol.errors import InputError

FIXTURE = Path(__file__).parents[2] / "fixtures" / "platform-v1.toml"
HEADER = 'format = "ringcheck-platform"\nversion = 1\n'
BASE = f"""{HEADER}name = "base"
target = "mine"
[cpu]
boot_address = 0x100
[memories.ram]
base = 0
size = "16K"
[blocks.sink]
type = "sink"
base = 0x2000_0000
[blocks.unit]
type = "unit"
base = 0x1000_0000
count = 2
stride = 0x200
interrupt = 4
reads = ["ram"]
"""


@dataclass(frozen=True)
class UnitSettings:
    reads: tuple[str, ...]
    depth: int = 4
    eager: bool = False

    def __post_init__(self):
        if self.depth == 3:
            raise ValueError("depth must be a power of two")


class Unit(Block):
    settings_type = UnitSettings

    def __init__(self, soc, placement, settings):
        super().__init__(soc, placement, settings)
        self.settings = settings

    def connect(self):
        if not set(self.settings.reads) <= set(self.soc.memories):
            raise ValueError("reads a memory that does not exist")


def load(folder, content, name="chip.toml"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_platform(folder / name, {"unit": Unit, "sink": InterruptSink})


def load_variant(folder, changes):
    load(folder, BASE, "the base.toml")
    return load(folder, f'{HEADER}extends = "the base.toml"\n{changes}')


def test_the_version_1_sample_builds():
    platform = load_platform(FIXTURE)
    assert (platform.name, platform.target, platform.start_held) == ("big-npu", "ring", True)
    assert str(platform.memories["itcm"]) == "itcm 0x00000000+128K"
    assert platform.memories["scratch"].size_bytes == 8192
    assert "core3" in Machine(platform).blocks


def test_extends_overrides_single_keys(tmp_path):
    platform = load_variant(tmp_path, 'memories.ram.size = "1 MiB"\nblocks.unit.count = 3')
    assert (platform.name, platform.target, platform.boot_address) == ("chip", "mine", 0x100)
    assert platform.memories["ram"].size_bytes == 1 << 20
    assert platform.blocks["unit2"].placement == Placement("unit2", 0x1000_0400, 6, 2)
    assert platform.blocks["unit2"].settings == UnitSettings(("ram",))


@pytest.mark.parametrize(
    "content",
    [
        BASE.encode("utf-8-sig"),
        BASE.encode("utf-16"),
        BASE.replace("\n", "\r\n\r\n"),
        BASE.replace("ram", "RAM").replace("size", "Size").replace('"unit"', '"Unit"'),
        BASE.replace('"16K"', "16384"),
        BASE.replace('"16K"', '"16 kb"'),
    ],
    ids=range(6),
)
def test_ordinary_variations_read_the_same(tmp_path, content):
    assert load(tmp_path, content) == load(tmp_path, BASE)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("memories.ram.sise = 1", 'memories.ram.sise: unknown key\n  hint: did you mean "size"'),
        ("memorys.a = 1", 'did you mean "memories"'),
        ("blocks.unit.eagre = true", 'did you mean "eager"'),
        ('blocks.unit.type = "unti"', 'did you mean "unit"'),
        ("memories.more = { bsae = 0, size = 4096 }", 'base: is missing\n  hint: is "bsae" meant'),
        ("memories.more = { base = 0x3000, size = 8192 }", r"ram 0x00000000\+16K overlaps more"),
        ("windows.w = { base = 0x10000000, size = 4096 }", "overlaps unit0"),
        ("blocks.unit.stride = 4", "unit0 .* overlaps unit1"),
        ("windows.w = { base = 2, size = 4096 }", "windows.w.base: 0x2 is not a multiple"),
        ("blocks.unit.base = 0x10000001", "not a multiple of 4"),
        ('memories.ram.size = "9G"', "size: must be 1 to"),
        ('memories.ram.size = "big"', '"big" is not a size'),
        ("memories.ram.size = true", "must be a whole number, not true"),
        ("memories.ram = 3", "must be a table"),
        ("memories.top = { base = 0xfffff000, size = 8192 }", "past the end"),
        ("cpu.boot_address = 0x4000", "not an even address in an executable memory"),
        ("blocks.unit.count = 1000000", "count: must be 1 to 256"),
        ("blocks.unit.interrupt = 31", "unit1 has interrupt 32"),
        ("blocks.unit.depth = 3", "blocks.unit: depth must be a power of two"),
        ("blocks.unit.reads = [1]", "item 1 must be a string"),
        ('blocks.unit0 = { type = "sink", base = 0x30000000 }', 'two blocks are named "unit0"'),
        ('blocks.two = { type = "sink", base = 0x30000000 }', "more than one interrupt"),
        ('blocks.cpu = { type = "sink", base = 0x30000000 }', "reserved"),
        ('"a\\u001b" = 1', r'"a\\x1b": unknown key'),
        ("name = 1\nName = 2", "appears twice"),
        ("name = \n", "not valid TOML.*line 4"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a." * 500_000 + "a = 1", "nested too deeply"),
        ("cpu.boot_address = " + "9" * 9000, "not valid TOML.*digits"),
        ("cpu.boot_address = 0x" + "f" * 9000, "so large a number"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_file_is_refused_by_name_place_and_cause(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"(?s)chip.toml: .*{message}"):
        load_variant(tmp_path, changes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "does not say that it is a ringcheck-platform file"),
        (BASE.replace("version = 1", "version = 2"), "reads versions up to 1"),
        (BASE.replace("-platform", "-scenario"), 'is "ringcheck-scenario", not'),
        (b"\n\xff\xfe", "line 2: is not UTF-8"),
        (HEADER + 'extends = "chip.toml"', "forms a loop"),
        (HEADER + 'extends = "nup"', 'did you mean "npu"'),
        (b"#" * (5 << 20), "the limit is"),
    ],
    ids=range(7),
)
def test_a_file_of_another_kind_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content)


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match='did you mean "npu"'):
        load_platform("npuu")


def test_a_block_can_refuse_its_neighbours(tmp_path):
    with pytest.raises(InputError, match="block unit0: reads a memory that does not exist"):
        Machine(load_variant(tmp_path, 'blocks.unit.reads = ["rom"]'))


def test_an_array_of_tables_names_the_entry():
    text = b'format = "f"\nversion = 1\n[[step]]\nn = 1\n[[step]]\nN = -1'
    first, second = parse_toml(text, "s.toml", "f", 1).tables("step")
    assert first.integer("n") == 1
    with pytest.raises(InputError, match=r"s.toml: step\[2\].n: must be 0 to 9, not -1"):
        second.integer("n", maximum=9)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from([line for line in BASE.splitlines() if "=" in line]),
    st.sampled_from(["-1", "0", "1.5", "nan", '""', '"\\u0000"', "[]", "[[]]", "{}", "07:00:00"]),
)
def test_any_value_gives_a_platform_or_a_refusal(tmp_path_factory, line, value):
    text = BASE.replace(line, f"{line.split('=')[0]} = {value}")
    try:
        outcome = load(tmp_path_factory.getbasetemp(), text).source
    except InputError as error:
        outcome = error.message
    assert "chip.toml" in outcome


@pytest.mark.parametrize("text", ["= " + "7" * 5000, "{ " + "a." * 100], ids=["digits", "dots"])
def test_a_comment_or_a_string_may_hold_what_a_value_may_not(tmp_path, text):
    platform = load_variant(tmp_path, f'# {text}\ntarget = "{text}"')
    assert platform.target == text.strip()


def test_a_file_with_carriage_returns_alone_says_what_it_is():
    assert declared_format(b'# Ours.\rformat = "ringcheck-platform"\r') == "ringcheck-platform"
