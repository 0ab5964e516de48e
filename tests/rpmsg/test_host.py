"""Starting a remote: its resource table, the `host` keys, and what the tools show of it."""

import struct
from dataclasses import replace

import pytest

import rpmsg_bugs
from ringcheck.debug.gdb.memory import MemoryView
from ringcheck.debug.gdb.monitor import MonitorCommands
from ringcheck.machine.image import load_image
from ringcheck.scenario import Fault, Scenario
from ringcheck.target.bench import Bench
from ringcheck.targets.rpmsg.steps import AwaitRemote, ProbeRemote, SendPayload
from support.command_line import assert_refused, ringcheck

SAMPLE = rpmsg_bugs.EXAMPLE / "sample.toml"
CARVEOUT, TRACE, VDEV = 28, 84, 132
VRING = VDEV + 28


def with_table(sound, folder, offset, value):
    """A copy of the image with one word of its table changed."""
    image = load_image(sound.image)
    data = bytearray(image.data)
    struct.pack_into("<I", data, data.index(image.section(".resource_table").data) + offset, value)
    (path := folder / "edited.elf").write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("offset", "value", "causes"),
    [
        (0, 2, ["resource table: ver: is 2"]),
        (4, 257, ["num: is 257; the limit is 256"]),
        (4, 2, ["no vdev has the id 7"]),
        (8, 1, ["resource table: reserved: must be zero"]),
        (16, 4, ["entry 0: offset: is 4"]),
        (24, 0x7FFF_FFFF, ["entry 2: type: is truncated"]),
        (CARVEOUT + 4, 0x1234_0000, ["entry 0 (carveout): da:", "not in one memory"]),
        (CARVEOUT + 12, 64, ["entry 0 (carveout): len: must be at least 16,384"]),
        (CARVEOUT + 12, 1 << 30, ["entry 0 (carveout): no memory", "has room"]),
        (CARVEOUT + 20, 1, ["entry 0 (carveout): reserved"]),
        (TRACE + 8, 1 << 24, ["entry 1 (trace): da:"]),
        (VDEV + 20, 0xFFFF_FFFF, ["entry 2 (vdev): config_len: is truncated"]),
        (VDEV + 24, 0x100, ["entry 2 (vdev): num_of_vrings: must be 2"]),
        (VDEV + 24, 0x300, ["entry 2 (vdev): num_of_vrings: is 3"]),
        (VRING, 0x7000_0004, ["vring 0: da: 0x70000004 is not a multiple"]),
        (VRING, 0x6000_0000, ["vring 0: da: overlaps what", "loads at 0x60000000"]),
        (VRING + 4, 0, ["vring 0: align: is 0"]),
        (VRING + 28, 12, ["vring 1: num: is 12"]),
    ],
)
def test_a_bad_table_names_its_entry_and_field(sound, tmp_path, offset, value, causes):
    image = with_table(sound, tmp_path, offset, value)
    assert_refused(ringcheck("run", image, "--platform=rpmsg"), "edited.elf", *causes)


@pytest.mark.parametrize("command", ["run", "conform", "fuzz"])
def test_a_missing_table_is_refused(sound, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    data = sound.image.read_bytes().replace(b".resource_table", b".another_tables")
    (tmp_path / "bare.elf").write_bytes(data)
    ran = ringcheck(command, "bare.elf", "--platform=rpmsg")
    assert_refused(ran, "bare.elf: resource table: is missing", "host.vrings")


@pytest.mark.parametrize(
    ("text", "causes"),
    [
        ("host.trustd = true", ["host.trustd: unknown key", '"trusted"']),
        ('host.waive = ["USED-03"]', ["host.waive", "did you mean"]),
        ('host.waive = ["USED-003"]', ["cannot go on without USED-003"]),
        ('host.memory = "ddr"', ["host.memory: unknown value"]),
        ("host.buffer_size = 510", ["host.buffer_size: must be a multiple of 4"]),
        ("host.resource_table = 16", ["host.resource_table", "loads nothing"]),
        ("host.buffers = 0x7000_8000", ["host.buffers: da: overlaps the vring"]),
        ("host.buffers = 0x6000_0000", ["host.buffers: da: overlaps what"]),
        ("host.held_buffers = 16", ["host.held_buffers: must be 0 to 15"]),
        ("host.vrings = [0x7000_0000]\nhost.vring_entries = 4", ["host.vrings", "must be 2"]),
        ('host.endpoints.echo.payload = "requst"', ["endpoints.echo.payload", '"request"']),
        ('host.endpoints.echo.reply = "one"', ["endpoints.echo.reply: unknown key"]),
        ("blocks.mailbox.kick_bits = [1]", ["kick_bits: must have two numbers"]),
        ("blocks.mailbox.count = 2", ["has 2 blocks of type ipc_mailbox"]),
    ],
)
def test_a_bad_key_is_refused(sound, board, text, causes):
    assert_refused(ringcheck("run", sound.image, "--platform", board(text)), "board.toml", *causes)


def test_another_target_refuses_host_keys(board):
    ran = ringcheck("run", "--platform", board("host.trusted = true", "npu"))
    assert_refused(ran, "host.trusted: unknown key")


def test_a_raw_image_s_table_is_found_by_its_address(sound, tmp_path, board):
    image = load_image(sound.image)
    (tmp_path / "raw.bin").write_bytes(image.flatten(0x6000_0000))
    platform = board(f"host.resource_table = {image.section('.resource_table').address}", "rpmsg")
    arguments = ("--platform", platform, "--scenario", SAMPLE)
    assert ringcheck("run", tmp_path / "raw.bin", *arguments).status == 0


def test_rings_may_come_from_the_platform_file(tmp_path, board):
    edits = {
        "old1": "{ADDRESS_ANY, VRING_ALIGN, ENTRIES, 0, 0},",
        "new1": "{0x70100000, VRING_ALIGN, ENTRIES, 0, 0},",
        "old2": "{ADDRESS_ANY, VRING_ALIGN, ENTRIES, 0, 0}}",
        "new2": "{0x70200000, VRING_ALIGN, ENTRIES, 1, 0}}",
        "old3": ".address = ADDRESS_ANY",
        "new3": ".address = 0x70300000",
        "old4": "while (!(table.vdev.status & STATUS_DRIVER_OK)) {",
        "new4": "if (!MAILBOX->status) {",
    }
    keys = """[host]
    vrings = [0x7010_0000, 0x7020_0000]
    vring_entries = 16
    buffers = 0x7030_0000
    name_service = false
    endpoints = { echo.address = 30, accelerator.address = 31 }"""
    settings = rpmsg_bugs.build(edits, tmp_path / "copy", board(keys))
    result = settings.load().play(settings.load_scenario(SAMPLE))
    assert (result.verdict.value, result.counts["messages"]) == ("passed", 2)


def test_a_remote_that_never_comes_up_fails_once_and_says_what_is_missing(sound, board):
    platform = board("host.endpoints.camera = {}")
    ran = ringcheck("conform", sound.image, "--platform", platform, "--no-bundle")
    assert (ran.status, ran.out.count("FAILED START-001")) == (1, 1)
    assert "an announcement of camera, after DRIVER_OK and a kick" in ran.out
    assert "0 passed, 1 failed" in ran.out


@pytest.mark.parametrize(
    ("step", "verdict"),
    [
        (
            SendPayload("accelerator", fields={"operation": 1}, expect=bytes([2, *bytes(7)])),
            "passed",
        ),
        (SendPayload("accelerator", fields={"operation": 1}, expect=bytes(8)), "failed"),
        (SendPayload("echo", b"ping", expect=b"pong"), "failed"),
        (SendPayload("camera"), "inconclusive"),
    ],
)
def test_a_scenario_s_expectation(sound, step, verdict):
    assert sound.load().play(Scenario("rpmsg", (step,))).verdict.value == verdict


def test_an_expectation_that_is_never_met_is_no_pass(sound, board):
    setup = replace(sound, platform=board('host.waive = ["MESSAGE-003"]')).load()
    assert setup.play(Scenario("rpmsg", (SendPayload(9, expect=b""),))).verdict.value != "passed"


def test_a_reset_that_a_fault_causes_is_followed_by_a_restart(sound, board):
    text = '[blocks.line]\ntype = "reset_line"\nbase = 0x4000_1000\nrequest = "RESET"\n'
    setup = replace(sound, platform=board(text + "registers.reset.offset = 0")).load()
    steps = (
        SendPayload(),
        AwaitRemote(),
        Fault("warm_reset", "line"),
        SendPayload(),
        ProbeRemote(),
    )
    result = setup.play(Scenario("rpmsg", steps))
    assert result.verdict.value == "passed"
    assert sum(line.startswith("The host was ready") for line in result.account) == 2


def test_a_sweep_kicks_at_each_point(sound, tmp_path):
    arguments = ("--image", sound.image, "--platform", sound.platform, "--out", tmp_path / "out")
    ran = ringcheck("sweep", SAMPLE, *arguments, "--stride=100")
    assert (ran.status, "doorbell" in ran.out) == (0, True)


def test_gdb_shows_the_vrings_and_endpoints(sound):
    bench = Bench(sound.load())
    player = bench.begin()
    player.play([SendPayload("echo")])
    rx, tx, echo, _ = MonitorCommands(None, bench, MemoryView(bench)).answer("queues")
    assert rx.endswith("available index 18, used index 2, 16 of 16 with the remote")
    assert tx.endswith("available index 1, used index 0, 1 of 16 with the remote")
    assert echo == "endpoint echo at 30: announced, 1 replies due"


def test_a_report_and_a_bundle_show_them_with_the_trace_buffer(tmp_path):
    settings = rpmsg_bugs.build(rpmsg_bugs.BUGS["kept_after_error"], tmp_path)
    scenario = tmp_path / "stray.toml"
    scenario.write_text(SAMPLE.read_text().replace('"wait"', '"send", to = 9'))
    files = (
        "--scenario",
        scenario,
        "--report",
        tmp_path / "r.html",
        "--bundle",
        tmp_path / "b.zip",
    )
    assert ringcheck("run", settings.image, "--platform", settings.platform, *files).status == 1
    page = (tmp_path / "r.html").read_text()
    assert all(f'"{name}"' in page for name in ("echo", "tx vring", "notifications"))
    shown = ringcheck("inspect", tmp_path / "b.zip").out
    assert "endpoint accelerator at 31" in shown
    assert "dropped a message for no endpoint" in shown
    assert ringcheck("replay", tmp_path / "b.zip").status == 1
