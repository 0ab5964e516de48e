"""examples/crc_unit, and what can go wrong with a user's Verilog."""

import codecs
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from ringcheck.cosim import link
from ringcheck.cosim.simulation import Simulation
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_models.block import BusError
from support.command_line import assert_refused, next_message, ringcheck

ROOT = Path(__file__).parents[2]
RUN = ("run", "crc.elf", "--platform", "chip.toml")
BASE = 0x1100_0000
SPIN = 'always @(posedge irq) begin $display("spinning"); $fflush; while (irq); end'


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built") / "crc"
    shutil.copytree(ROOT / "examples" / "crc_unit", folder, ignore=shutil.ignore_patterns("*.elf"))
    environment = {**os.environ, "MAKEFLAGS": "", "PYTHON": sys.executable}
    subprocess.run(["make"], cwd=folder, env=environment, check=True, timeout=300)
    return folder


@pytest.fixture(autouse=True)
def scratch(built, tmp_path, monkeypatch):
    """Ringcheck's temporary folder, which must be empty at the end, as it must have no child."""
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "crc $(unit) 'x'"))
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    children = set(psutil.Process().children())
    yield folder
    assert list(folder.iterdir()) == []
    assert set(psutil.Process().children()) <= children


def change(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def add_verilog(text):
    change("crc_unit.v", "endmodule", f"{text}\nendmodule")


def set_key(line):
    key = line.split(" =")[0]
    kept = [each for each in Path("chip.toml").read_text().splitlines() if not each.startswith(key)]
    Path("chip.toml").write_text("\n".join((*kept, line, "")))


def simulate(*options):
    return ringcheck(*RUN, "--rtl", "crc", *options)


def test_the_example_prints_what_the_manual_shows():
    manual = (ROOT / "docs" / "cosimulation.md").read_text()
    ran = simulate()
    assert (ran.status, ran.err) == (0, "")
    assert ran.out.startswith("cbf43926")
    digest = re.search(r"crc.elf \(\w+\)", manual)[0]  # It follows the compiler's version.
    assert re.sub(r"crc.elf \(\w+\)", digest, ran.out) in manual
    assert Path("chip.toml").read_text() in manual


def test_its_type_names_a_block_too():
    assert ringcheck(*RUN, "--rtl", "verilog").status == 0


def test_a_parameter_reaches_the_module():
    change("chip.toml", "0xEDB8_8320", "0x82F6_3B78")
    assert simulate("--json").json["console"] == "e3069283\n"  # CRC-32C's check value.


def test_with_no_busy_port_every_cycle_is_clocked_to_the_same_result():
    skipping = simulate("--json").json
    set_key('ports.busy = ""')
    report = simulate("--json").json
    assert (report["console"], report["cycles"]) == (skipping["console"], skipping["cycles"])
    assert report["rtl_cycles"] > report["cycles"] - 64 > skipping["rtl_cycles"]


def test_sync_cycles_bounds_how_late_an_interrupt_is_seen():
    coarse = simulate("--json").json
    set_key("sync_cycles = 1")
    exact = simulate("--json").json
    assert exact["instructions"] == coarse["instructions"]
    assert exact["cycles"] < exact["instructions"] + 9 * 12 < coarse["cycles"]


def test_other_names_and_an_active_low_reset():
    text = re.sub(r"s_axil_\w+", lambda port: port[0].upper(), Path("crc_unit.v").read_text())
    Path("crc_unit.v").write_text(text.replace("(rst)", "(!rst)").replace("clk", "ACLK"))
    for line in ('prefix = "S_AXIL_"', 'reset_active = "low"', 'ports.clock = "ACLK"'):
        set_key(line)
    assert simulate().status == 0


@pytest.mark.parametrize(("kind", "stays_pending"), [("level", True), ("pulse", False)])
def test_only_a_level_stays_pending_while_its_port_is_high(kind, stays_pending):
    change("chip.toml", '"virt"', '"npu"')
    set_key(f'interrupt_kind = "{kind}"')
    with Simulation(load_platform("chip.toml"), ["crc"], pytest.fail) as simulation:
        machine = Machine(simulation.platform)
        pending = machine.platform.blocks["intc"].base
        machine.write_register(BASE, 1)
        machine.run(100)
        assert machine.read_register(pending) == 1 << 20
        machine.write_register(pending, 1 << 20)
        assert machine.read_register(pending) == stays_pending << 20


def test_narrow_accesses_use_the_strobes_and_an_error_response_is_a_fault():
    with Simulation(load_platform("chip.toml"), ["all"], pytest.fail) as simulation:
        machine = Machine(simulation.platform)
        machine.hold_cpu()
        block = machine.blocks["crc"]
        block.write_narrow(1, 1, ord("b"))
        block.write_narrow(0, 1, ord("a"))
        machine.run(100)
        assert (block.read(4), block.read_narrow(6, 2)) == (0xE8B7BE43, 0xE8B7)
        with pytest.raises(BusError):
            machine.read_register(BASE + 12)
        machine.reboot()
        machine.hold_cpu()
        machine.run(1)
        assert block.read(4) == 0


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_a_byte_order_mark_and_crlf_change_nothing(mark, encoding):
    text = Path("crc_unit.v").read_text().replace("\n", "\r\n")
    Path("crc_unit.v").write_bytes(mark + text.encode(encoding))
    assert simulate().status == 0
    Path("crc_unit.v").write_bytes(mark + f"\r\n)({text}".encode(encoding))
    assert_refused(simulate(), "crc_unit.v:2: syntax error")


def include_parts():
    """Moves the source into a folder, with one include beside it and one found from chip.toml."""
    change("crc_unit.v", "remainder <= ~32'd0;", "remainder <= `SEED;")
    Path("my rtl").mkdir()
    Path("inc").mkdir()
    Path("my rtl/crc.v").write_text('`include "defs.vh"\n' + Path("crc_unit.v").read_text())
    Path("my rtl/defs.vh").write_text('`include "inc/seed.vh"\n')
    Path("inc/seed.vh").write_text("`define SEED ~32'd0\n")
    set_key('sources = ["my rtl/crc.v"]')


def test_the_current_folder_hides_no_include(monkeypatch):
    include_parts()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for name in ("defs.vh", "ringcheck_shell.vh"):
        Path(name).write_text("not Verilog")
    assert ringcheck("run", "../crc.elf", "--platform", "../chip.toml", "--rtl", "crc").status == 0


def test_an_include_may_have_a_byte_order_mark():
    include_parts()
    for name, encoding in (("my rtl/defs.vh", "utf-16"), ("inc/seed.vh", "utf-8-sig")):
        Path(name).write_text(Path(name).read_text(), encoding=encoding, newline="\r\n")
    assert simulate().status == 0


def test_no_output_replaces_an_include():
    include_parts()
    assert_refused(simulate("--coverage", "inc/seed.vh", "--force"), "is also an input")


@pytest.mark.parametrize(
    "command", [("replay", ROOT / "fixtures" / "scenario-v1.toml"), ("conform", "--only=CMD-009")]
)
def test_a_fault_in_the_verilog_is_an_error_in_junit(command):
    change("chip.toml", '"virt"', '"npu"')
    options = ("--platform", "chip.toml", "--rtl", "crc", "--junit", "j.xml", "--report", "r.html")
    assert ringcheck(*command, *options).status == 0
    add_verilog("always @(posedge clk) $finish;")
    ran = ringcheck(*command, *options, "--json")
    (error,) = ElementTree.parse("j.xml").iter("error")
    assert (ran.status, Path("r.html").exists()) == (1, False)
    assert ran.json["failure"]["what"] in error.get("message")


def test_no_output_of_replay_replaces_a_source():
    change("chip.toml", '"virt"', '"npu"')
    finding = ROOT / "fixtures" / "scenario-v1.toml"
    options = ("--platform", "chip.toml", "--rtl", "crc", "--junit", "crc_unit.v", "--force")
    assert_refused(ringcheck("replay", finding, *options), "is also an input")


def test_a_missing_include_is_refused_even_after_the_module():
    change("crc_unit.v", "endmodule", 'endmodule\n`include "gone.vh"')
    assert_refused(simulate(), "Include file gone.vh not found")


@pytest.mark.parametrize("name", ["with space", 'é $(touch run) `touch run` "'])
def test_the_temporary_folder_may_have_any_name(monkeypatch, scratch, name):
    (folder := scratch.with_name(name)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    before = set(Path().iterdir())
    ran = simulate("--waves", "w.vcd")
    assert (ran.status, ran.err) == (0, "")
    assert set(Path().iterdir()) - before == {Path("w.vcd")}


def test_a_platform_file_alone_runs_no_verilog():
    add_verilog('integer file; initial file = $fopen("has run", "w");')
    assert_refused(ringcheck(*RUN), "block crc is Verilog", "--rtl crc or --rtl all")
    assert "verilog" in ringcheck("inspect", "chip.toml").out
    change("chip.toml", '"virt"', '"npu"')
    for command in ("conform", "conform --rtl mailbox", "fuzz --cases 1"):
        ran = ringcheck(*command.split(), "--platform", "chip.toml")
        assert_refused(ran, "block crc is Verilog")
    assert not Path("has run").exists()
    assert ringcheck("run", "--platform", "chip.toml", "--rtl", "all").status == 0
    assert Path("has run").exists()


def test_a_text_parameter_stays_text():
    text = 'a")) x(); `include "y" \\\n z'
    change("crc_unit.v", "#(", '#(parameter NAME = "", parameter signed [63:0] LOW = 0,')
    add_verilog('initial $display("%0s %0d", NAME, LOW);')
    values = (
        f'{{ name = "NAME", value = {json.dumps(text)} }}, {{ name = "LOW", value = -{1 << 40} }}'
    )
    set_key(f"parameters = [{values}]")
    ran = simulate("--json")
    assert (ran.json["status"], ran.err) == ("passed", f"{text} -{1 << 40}\n")


def add_inputs():
    ports = "input wire Scan, input wire signed [69:0] seed, inout wire pad, output wire spare,"
    change("crc_unit.v", "input  wire        clk,", f"input wire clk, {ports}")
    add_verilog('initial #1 $display("%b %0d", Scan, seed);')


def test_an_unconnected_input_is_refused_by_name():
    add_inputs()
    set_key('ports.wstrb = ""')
    ran = simulate()
    assert_refused(ran, "chip.toml: block crc: ", "Scan, seed, s_axil_wstrb\n", "tie_offs")


def test_a_tied_input_holds_its_value_which_must_fit():
    add_inputs()
    set_key('tie_offs = [{ name = "Scan", value = true }, { name = "seed", value = 5 }]')
    ran = simulate()
    assert (ran.status, ran.err) == (0, "1 5\n")
    change("chip.toml", "value = true", "value = 2")
    assert_refused(simulate(), "block crc: ", "(Scan)", "expects 1 bit")


@pytest.mark.parametrize(
    ("line", "causes"),
    [
        (
            'module = "crc_unit x(); initial $finish; //"',
            ["blocks.crc.module", "not a Verilog name"],
        ),
        ('ports.clock = "clk(), .rst"', ["blocks.crc.ports.clock", "not a Verilog name"]),
        ('ports.clock = ""', ["blocks.crc.ports.clock", "not a Verilog name"]),
        ('ports.clok = "clk"', ["unknown key", 'did you mean "clock"']),
        ('prefix = "`x"', ["blocks.crc.prefix"]),
        ('parameters = [{ name = "A(1), .B", value = 1 }]', ["parameters[1].name"]),
        ('parameters = [{ name = "A", value = 1.5 }]', ["parameters[1].value"]),
        ('parameters = [{ name = "WIDTH", value = 1 }]', ["WIDTH", "not found"]),
        ('tie_offs = [{ name = "a(), .b", value = 0 }]', ["tie_offs[1].name"]),
        ('tie_offs = [{ name = "a", value = "1)" }]', ["tie_offs[1].value"]),
        ('tie_offs = [{ name = "a", value = -1 }]', ["tie_offs[1].value"]),
        ('tie_offs = [{ name = "rst", value = 0 }]', ["tie_offs", "rst is already connected"]),
        ('tie_offs = [{ name = "absent", value = 0 }]', ["``absent'' is not a port"]),
        ('ports.busy = ""\ntie_offs = [{ name = "working", value = 0 }]', ["Output", "working"]),
        ("sources = []", ["blocks.crc.sources"]),
        ('sources = ["plugin.vpi"]', ["does not end in .v or .sv"]),
        ('sources = ["a\\nb.v"]', ["control character"]),
        ('sources = ["-mplugin.v"]', ["/-mplugin.v: cannot read"]),
        ('module = "initial"', ["Unknown module type: initial"]),
        ('ports.irq = "interrupt"', ["block crc: error: port ``interrupt'' is not a port"]),
        ('ports.rdata = "s_axil_rresp"\nports.rresp = ""', ["expects 2 bit"]),
    ],
)
def test_a_bad_entry_is_refused(line, causes):
    set_key(line)
    assert_refused(simulate(), *causes)


def test_verilog_that_does_not_compile_is_refused_in_the_simulators_words():
    change("crc_unit.v", "reg [3:0] bits_left;", "reg [3:0] bits_left")
    ran = simulate("--json", "--waves", "w.vcd")
    assert_refused(ran, "does not compile", "crc_unit.v:37: syntax error")
    assert (ran.json["status"], Path("w.vcd").exists()) == ("error", False)


@pytest.mark.parametrize(
    ("old", "new", "doing", "observed"),
    [
        (
            "{writes, writes, reads}",
            "{2'b0, reads}",
            "write of crc+0x0",
            "s_axil_awready is still 0",
        ),
        ("s_axil_bvalid <= 1;", "", "write of crc+0x0", "s_axil_bvalid is still 0"),
        ("s_axil_rvalid <= 1;", "", "read of crc+0x4", "s_axil_rvalid is still 0"),
        ("remainder <= ~32'd0;", "", "read of crc+0x4", "s_axil_rdata is unknown: 'bxxxx"),
        ("{bits_left, irq,", "{bits_left,", "reset of crc", "irq is unknown"),
        ("{bits_left, irq,", "{irq,", "reset of crc", "working is unknown"),
    ],
)
def test_a_silent_or_unknown_port_fails_with_its_name_and_time(old, new, doing, observed):
    change("crc_unit.v", old, new)
    ran = simulate("--json", "--waves", "w.vcd")
    failure = ran.json["failure"]
    assert (ran.status, ran.json["status"]) == (1, "failed")
    assert re.search(f"{re.escape(doing)} at cycle [0-9]", failure["what"])
    assert re.fullmatch(rf"crc\.{observed}.*, at [\d,]+ ns of simulated time", failure["observed"])
    assert failure["location"]
    assert ran.json["repeat"] == "ringcheck run crc.elf --platform chip.toml --rtl crc"
    assert "s_axil_rdata" in Path("w.vcd").read_text()


@pytest.mark.parametrize(
    ("verilog", "cause"),
    [
        ("always @(posedge irq) $finish;", "called $finish"),
        ("initial $stop;", "called $finish or $stop"),
        ('always @(posedge irq) $fatal(1, "too hot");', "exited with status 1"),
        (SPIN, "loop that takes no simulated time"),
        ('always @(posedge irq) while (irq) $display("%0200d", 1);', "no simulated time"),
    ],
)
def test_a_simulation_that_ends_or_spins_gives_a_reason(monkeypatch, verilog, cause):
    if "while" in verilog:
        monkeypatch.setattr(link, "SILENCE_SECONDS", 0.5)
        monkeypatch.setattr(link, "MAX_PRINTED_BYTES", 10_000)
    add_verilog(verilog)
    ran = simulate()
    assert ran.status == 1
    assert cause in ran.out
    assert ("too hot" in ran.err) == ("too hot" in verilog)
    assert len(ran.err) < 100_000


def test_what_verilog_prints_stays_text_and_out_of_the_json():
    add_verilog('always @(posedge irq) $display("%c[2J done", 27);')
    ran = simulate("--json")
    assert ran.json["status"] == "passed"
    assert ran.err == "\\x1b[2J done\n" * 9


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [
        ("ringcheck", signal.SIGINT, 130),
        ("ringcheck", signal.SIGKILL, -signal.SIGKILL),
        ("vvp", signal.SIGKILL, 1),
    ],
)
def test_no_process_outlives_a_signal_even_if_it_spins(scratch, victim, number, status):
    add_verilog(SPIN)
    with subprocess.Popen(
        [sys.executable, "-m", "ringcheck", *RUN, "--rtl", "all"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert next_message(process.stderr) == "spinning\n"
        children = psutil.Process(process.pid).children(recursive=True)
        (vvp,) = (child for child in children if child.name() == "vvp")
        (vvp if victim == "vvp" else process).send_signal(number)
        out, _ = process.communicate(timeout=60)
    assert process.returncode == status
    assert ("died of signal 9" in out) == (victim == "vvp")
    deadline = time.monotonic() + 60
    while not all(map(is_gone, children)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert all(map(is_gone, children))


def test_a_failure_of_the_verilog_has_a_bundle_that_repeats_with_the_users_copy():
    add_verilog("always @(posedge irq) $finish;")
    assert simulate("--bundle", "b.zip", "--json").json["bundle"] == "b.zip"
    assert_refused(ringcheck("replay", "b.zip", "--rtl", "all"), "never taken from a bundle")
    ran = ringcheck("replay", "b.zip", "--rtl", "all", "--platform", "chip.toml", "--json")
    assert (ran.status, ran.json["same_failure"]) == (1, True)
