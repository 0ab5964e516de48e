"""`--load`: more images, each with its symbols."""

import shlex
import zipfile
from pathlib import Path

import pytest

from ringcheck import InputError, Settings
from ringcheck.fuzz.recipe import Recipe
from support.command_line import assert_refused, ringcheck
from support.crafted import PLATFORM
from support.debugger import needs_gdb, serving
from support.firmware import needs_gcc
from support.virt import FIXTURES, NO_STEPS, assemble, convert, gcc, on_virt

pytestmark = needs_gcc

APP = 0x8010_0000
CALL_APP = f"li sp, 0x80200000; li t0, {APP}; jalr t0; j ."
FAILING_APP = """
__attribute__((noinline)) void give_up(int code) {
    *(volatile int *)0x100000 = code << 16 | 0x3333;
}
volatile int code = 7;
__attribute__((section(".text.unlikely"))) void _start(void) {
    give_up(code);
    code = 0;
}
"""
TOHOST = ".data; .globl tohost; tohost: .dword 0"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(name, text, *flags, **options):
    Path(name).mkdir(exist_ok=True)
    return assemble(Path(name), text, *flags, **options).rename(f"{name}.elf")


@pytest.fixture
def failing():
    Path("app.c").write_text(FAILING_APP)
    return build("boot", CALL_APP), gcc(Path("app.elf"), f"-Wl,-Ttext={APP:#x}", "app.c")


@pytest.mark.parametrize("kind", ["elf", "ihex", "srec", "binary"])
def test_a_boot_loader_enters_an_image_of_any_format(kind):
    boot, app = build("boot", CALL_APP), build("job@2", "pass", base=APP)
    given = app if kind == "elf" else f"{convert(app, kind)}{f'@{APP:#x}' * (kind == 'binary')}"
    ran = on_virt(boot, "--load", given)
    assert (ran.status, f"  loaded    {given} (" in ran.out) == (0, True), ran
    assert on_virt(boot).status == 1


def test_a_failure_has_the_symbols_and_lines_of_both(failing):
    boot, app = failing
    options = ("--coverage", "both.info", "--cpu-profile", "both.txt", "--json")
    report = on_virt(boot, "--load", app, *options).json
    failure = report["failure"]
    assert failure["location"] == "give_up (app.c:3)"
    frames = [(each["function"], Path(each["file"]).name) for each in failure["backtrace"]]
    assert frames == [("give_up", "app.c"), ("_start", "app.c"), ("_start", "program.S")]
    assert report["repeat"] == "ringcheck run boot.elf --load app.elf --platform virt"
    assert [each["image"] for each in report["loads"]] == ["app.elf"]
    _, of_app, of_boot = Path("both.info").read_text().split("SF:")
    assert ("DA:3,1" in of_app, "DA:8,0" in of_app, ",1\n" in of_boot) == (True, True, True)
    assert "give_up" in Path("both.txt").read_text()


def test_a_raw_image_takes_its_symbols_from_nothing_but_leaves_the_others_theirs(failing):
    boot, app = failing
    failure = on_virt(convert(boot, "binary"), "--load", app, "--json").json["failure"]
    assert [each["function"] for each in failure["backtrace"]] == ["give_up", "_start", None]


def test_tohost_may_be_in_a_loaded_image():
    app = build("app", f"la t0, tohost; li t1, 11; sw t1, 0(t0); j .; {TOHOST}", base=APP)
    assert on_virt(build("boot", CALL_APP), "--load", app, "--json").json["exit_code"] == 5


def test_an_image_may_reuse_the_memory_of_anothers_tohost():
    boot = build("boot", f"{CALL_APP}; {TOHOST}", "-Wl,-Tdata=0x80002000")
    text = "put 0x80002000, 7; put 0x80002004, 0; la t0, tohost; li t1, 11; sw t1, 0(t0); j ."
    app = build("app", f"{text}; {TOHOST}", base=APP)
    assert on_virt(boot, "--load", app, "--json").json["exit_code"] == 5


def test_a_reboot_loads_each_image_again_and_clears_its_bss():
    app = """
        la s0, loaded; la s1, zeroed; li s2, 0x80300000
        lw a0, 0(s0); lw a1, 0(s1); add a0, a0, a1; lw t0, 0(s2); bnez t0, 1f
        sw s0, 0(s0); sw s0, 0(s1); sw s0, 0(s2); put 0x100000, 0x7777; j .
    1:  exit_with a0
        .data; loaded: .word 42
        .bss; zeroed: .word 0
    """
    ran = on_virt(build("boot", CALL_APP), "--load", build("app", app, base=APP), "--json")
    assert ran.json["exit_code"] == 42


def test_overlapping_images_are_refused_with_both_names():
    boot, app = build("boot", CALL_APP), build("app", "pass", base=0x8000_0004)
    both = (
        "app.elf: segment .text (0x80000004-",
        "overlaps segment .text (0x80000000-",
        "boot.elf",
    )
    assert_refused(on_virt(boot, "--load", app), *both)
    Path("a.bin").write_bytes(bytes(8))
    Path("b.bin").write_bytes(bytes(8))
    first = ("--load", "a.bin@0x80001000", "--load")
    assert_refused(on_virt(boot, *first, "b.bin@0x80001007"), "b.bin: segment", "of a.bin")
    assert on_virt(boot, *first, "b.bin@0x80001008").status == 1
    alias = 'aliases.low = { of = "ram", base = 0x40000000 }'
    Path("chip.toml").write_text(f'{PLATFORM}extends = "virt"\n{alias}')
    ran = ringcheck("run", boot, "--platform", "chip.toml", "--load", "a.bin@0x40000000")
    assert_refused(ran, "a.bin: segment", "of boot.elf, through an alias")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("a.bin", "a.bin: is a raw image, so --load needs its address"),
        ("a.bin@0x8g", "--load a.bin@0x8g: 0x8g is not an address"),
        ("a.bin@0x100000000", "a.bin: does not fit in 32 bits"),
        ("a.bin@16", "a.bin: segment raw (0x00000010-0x00000018) is outside every memory"),
        ("boot.elf@0x80100000", "boot.elf: is an ELF file, which sets its own load addresses"),
        ("absent.elf", "absent.elf: cannot read"),
    ],
)
def test_a_bad_load_is_refused(given, cause):
    Path("a.bin").write_bytes(bytes(8))
    assert_refused(on_virt(build("boot", CALL_APP), "--load", given), cause)


@pytest.mark.parametrize("address", ["@0x80100000", "@0x8g"])
def test_no_output_replaces_a_loaded_file(address):
    Path("a.info").write_text(content := "TN:\nSF:a.c\nend_of_record\n")
    options = ("--load", f"a.info{address}", "--coverage", "a.info", "--force")
    assert_refused(on_virt(build("boot", CALL_APP), *options), "a.info: is also an input")
    assert Path("a.info").read_text() == content


def test_a_bundle_holds_every_image_and_a_new_build_of_one_can_be_tried(failing):
    boot, app = failing
    assert on_virt(boot, "--load", app, "--bundle", "b.zip").status == 1
    app.unlink()
    (result,) = ringcheck("replay", "b.zip", "--json").json["results"]
    assert (result["same_failure"], result["recorded_image"]) == (True, True)
    assert result["failure"]["location"] == "give_up (app.c:3)"
    assert "app.elf, sha256" in ringcheck("inspect", "b.zip").out
    ran = ringcheck("replay", "b.zip", "--load", build("fixed", "pass", base=APP))
    assert (ran.status, "which is not as recorded" in ran.out) == (0, True)
    with zipfile.ZipFile("b.zip") as source, zipfile.ZipFile("c.zip", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name) + b"!" * (name == "load1.elf"))
    assert_refused(ringcheck("replay", "c.zip"), '"load1.elf" does not have the recorded hash')


def test_the_stored_bundle_repeats_its_images_and_its_input():
    (result,) = ringcheck("replay", FIXTURES / "bundle-v2.zip", "--json").json["results"]
    assert (result["same_failure"], result["failure"]["signature"]["fields"]) == (True, ["120"])


def test_python_names_them_in_settings(failing):
    boot, app = failing
    settings = Settings(image=boot, loads=[app], platform="virt")
    with settings.open() as setup:
        assert setup.play(NO_STEPS).failure.location == "give_up (app.c:3)"
    with pytest.raises(InputError, match="must be a list"):
        Settings(loads="app.elf").load()


@needs_gdb
def test_the_suggested_debugger_has_the_symbols_of_both(failing):
    boot, app = failing
    with serving("run", boot, "--load", app, "--platform", "virt") as server:
        assert "give_up (code=7)" in server.gdb("break give_up", "continue")[1]


class TestUnderATarget:
    """The NPU's host loads the first image. The table lies in DDR that the host leaves alone."""

    LOAD = ("--load", "table.bin@0x43f00000")

    @pytest.fixture(autouse=True)
    def _table(self):
        Path("table.bin").write_bytes(b"a table")

    @pytest.mark.parametrize(
        "command",
        [
            ("conform", "--only", "CMD-009"),
            ("fuzz", "--cases", 1),
            ("sweep", FIXTURES / "corpus-v1.toml", "--stride", 1_000_000, "--kind", "reset"),
        ],
        ids=lambda command: command[0],
    )
    def test_each_command_loads_them(self, command):
        assert_refused(
            ringcheck(*command, "--load", "table.bin@0xf0000000"), "outside every memory"
        )
        assert_refused(ringcheck(*command, "--load", "table.bin@0"), "overlaps", "reference.elf")

    def test_a_board_is_refused(self):
        ran = ringcheck("conform", *self.LOAD, "--transport", "board.py:Board")
        assert_refused(ran, "--load: needs the emulator")

    def test_a_cluster_is_sent_them(self, tmp_path):
        settings = Settings(loads=self.LOAD[1:])
        setup = settings.load()
        assert Recipe.of(settings, setup).make(tmp_path).origin == setup.origin

    def test_the_fixtures_load_them(self, pytester):
        (pytester.path / "table.bin").write_bytes(b"a table")
        pytester.makepyfile("""
            def test_device(device):
                assert device.bench.machine.read(0x43f00000, 7) == b"a table"
            def test_probe(ringcheck_probe):
                assert ringcheck_probe.session.machine.read(0x43f00000, 7) == b"a table"
        """)
        pytester.runpytest_inprocess(f"--ringcheck-load={self.LOAD[1]}").assert_outcomes(passed=2)
        pytester.makeini(f"[pytest]\nringcheck_load = {self.LOAD[1]}")
        pytester.runpytest_inprocess("-k", "device").assert_outcomes(passed=1)


def test_a_finding_records_them_and_replays_alone():
    example = FIXTURES.parent / "examples" / "jobbox"
    code = ("--device-module", example / "devices.py", "--target", f"{example}/jobbox.py:Jobbox")
    boot = build("boot", "li t0, 0x100; jr t0", base=0, arch="rv32imc")
    app = build("app", "nop; crash: unimp", base=0x100, arch="rv32imc")
    Path("table.bin").write_bytes(b"a table")
    loads = ("--load", app, "--load", "table.bin@0x1000")
    options = ("--platform", example / "chip.toml", "--cases", 1, "--json")
    (finding,) = ringcheck("fuzz", boot, *loads, *code, *options).json["findings"]
    assert "--load" not in finding["repeat"]
    assert "version = 3" in Path(finding["scenario"]).read_text()
    (result,) = ringcheck(*shlex.split(finding["repeat"])[1:], "--json").json["results"]
    assert (result["recorded_image"], result["failure"]["location"][:5]) == (True, "crash")
    assert [each["address"] for each in result["loads"]] == [None, 0x1000]
    replay = ("replay", finding["scenario"], *code)
    assert not ringcheck(*replay, "--load", app, "--json").json["results"][0]["recorded_image"]
    next(Path("fuzz-out").rglob("images/*.bin")).unlink()
    assert_refused(ringcheck(*replay), "which is not in", "with --load FILE")
