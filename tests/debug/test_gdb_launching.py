"""What editors and probe scripts ask of a server: reset, run, load, and a stop at `ebreak`."""

import json
import re
import shlex
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from ringcheck.machine.image import load_image
from ringcheck_firmware.reference import IMAGE_PATH
from support.command_line import next_message, ringcheck
from support.debugger import SECONDS, Client, needs_gdb, serving, virt_elf
from support.firmware import needs_gcc
from support.virt import assemble

LAUNCH_JSON = Path(__file__).parents[2] / "examples/vscode/launch.json"
VIRT = ("--platform", "virt")


@pytest.fixture
def guest(tmp_path):
    (tmp_path / "fw.elf").write_bytes(virt_elf())
    return ("run", tmp_path / "fw.elf", *VIRT)


def converse(server, *exchanges, mode="remote"):
    """Each exchange is a command, and a pattern for what it prints."""
    server.suggestion = server.suggestion.replace("target remote", f"target {mode}")
    answers = server.gdb(*(command for command, _ in exchanges))
    for (command, expected), answer in zip(exchanges, answers, strict=True):
        assert re.search(expected, answer, re.DOTALL), (command, answer)
    return server.finish()


@needs_gdb
def test_reset_and_run_start_again_without_the_changes_and_print_again(guest):
    with serving(*guest) as server:
        ran = converse(
            server,
            ("tbreak call_out", ""),
            ("continue", "call_out"),
            ("set var code = 7", ""),
            ("print $pc", "call_out"),
            ("monitor reset halt", "starts again"),
            ("print $pc", "0x80000000"),
            ("print {code, total}", r"\{0, 0\}"),
            ("monitor rest", 'did you mean "reset".*Protocol error'),
            ("monitor reset run", "usage: .*Protocol error"),
            ("break *_start", ""),
            ("run", "Breakpoint 2, .*_start"),
            ("continue", "exited normally"),
            ("run now", "failed"),
            ("set args", ""),
            ("run", "Breakpoint 2, .*_start"),
            ("kill", "killed"),
            ("delete", ""),
            ("run", "exited normally"),
            mode="extended-remote",
        )
    assert (ran.status, ran.out) == (0, "begin\n" + "begin\nend\n" + ringcheck(*guest).out)
    assert "takes no arguments" in ran.err


@needs_gdb
def test_load_of_the_image_starts_again_and_of_another_writes_nothing(tmp_path):
    # It differs only in its last page, which is beyond the controller's memory.
    other = tmp_path / "other.elf"
    flat = IMAGE_PATH.read_bytes()
    last = load_image(IMAGE_PATH).segments[-1].data
    at = flat.rindex(last)
    other.write_bytes(flat[:at] + bytes(len(last)) + flat[at + len(last) :])
    with serving("run") as server:
        ran = converse(
            server,
            ("load", "Transfer rate"),
            ("tbreak kernel_conv_2d", ""),
            ("continue", "kernel_conv_2d"),
            (f"load {other}", "Load failed"),
            ("finish", "RC_STATUS_OK"),
            ("load", "Transfer rate"),
            ("monitor counts", "instruction 0,"),
            ("print $sp", r" 0x0\b"),
            ("continue", "exited normally"),
        )
    assert ran.status == 0
    assert ran.out.endswith(ringcheck("run").out)
    assert "load is refused, and nothing was written" in ran.err


def test_load_knows_each_image_of_a_run(guest, tmp_path):
    (tmp_path / "table.bin").write_bytes(bytes(range(16)))
    table = ("--load", f"{tmp_path}/table.bin@0x80200000")
    with serving(*guest, *table) as server, Client(server.port) as client:
        client.ask("s")
        assert client.ask(f"M80200000,10:{bytes(16).hex()}") == "E0e"
        assert client.instructions() == 1
        assert client.ask(f"M80200000,10:{bytes(range(16)).hex()}") == "OK"
        assert client.instructions() == 0
        assert client.ask("D") == "OK"
        assert "table.bin as it was" in server.finish().err


def test_a_row_of_writes_is_made_whole_or_not_at_all(guest):
    with serving(*guest) as server, Client(server.port) as client:
        assert client.ask("M80200000,2:abcd") == "OK"
        assert client.ask("Mf0000000,2:abcd") == "E0e"
        assert client.ask("m80200000,2") == "0000"
        assert (client.ask("M80200000,2:abcd"), client.ask("M80200002,1:ef")) == ("OK", "OK")
        assert client.ask("m80200000,3") == "abcdef"
        # Another image, whose first section is too short to tell that it is a load.
        code = client.ask("m80000000,c")
        assert client.ask("M80000000,4:13000000") == "OK"
        assert client.ask(f"M80000004,8:{code[8:]}") == "E0e"
        assert client.ask("m80000000,c") == code
        assert client.ask("!") == client.ask("vKill;1") == "OK"
        assert client.ask("c") == "X09"
        client.socket.close()
        assert server.finish().status == 130


EBREAKS = """
    handle_traps_at handler
before: nop
short:  c.ebreak
    nop
    semihost 0x13  # SYS_ERRNO
.option norvc
long:   ebreak
after:  addi s0, s0, -2  # It passes if both trapped.
    beqz s0, 1f
    exit_with s0
1:  pass
.balign 4
handler:
    addi s0, s0, 1
    csrr t0, mepc
    addi t0, t0, 4
    csrw mepc, t0
    mret
"""


@pytest.fixture
def ebreaks(tmp_path):
    return ("run", assemble(tmp_path, EBREAKS), *VIRT, "--json", "--max-instructions", 1000)


def stop_of(client, packet):
    """The label at which a plain SIGTRAP leaves the program, and how many traps it has taken."""
    assert client.ask(packet) == "T05thread:1;"
    return re.search(r" in (\w+)", client.monitor("counts"))[1], int(client.ask("p8")[:2], 16)


@needs_gcc
def test_an_ebreak_stops_the_run_and_going_on_takes_its_trap(ebreaks):
    plain = ringcheck(*ebreaks)
    with serving(*ebreaks) as server, Client(server.port) as client:
        assert [stop_of(client, "c") for _ in range(2)] == [("short", 0), ("long", 1)]
        assert stop_of(client, "s") == ("handler", 1)
        assert "replaylog:begin" in client.ask("bc")
        # gdb leaves a breakpoint with a step, which must not hide an `ebreak` that it lands on.
        assert [stop_of(client, "s")[0] for _ in range(4)][-2:] == ["before", "short"]
        assert stop_of(client, "c") == ("short", 0)
        client.monitor("ebreak off")
        assert client.ask("c") == "W00"
        ran = server.finish()
    assert (plain.status, ran.json) == (0, plain.json)


@needs_gcc
def test_an_ebreak_can_be_skipped_as_a_change_of_the_run(ebreaks):
    with serving(*ebreaks) as server, Client(server.port) as client:
        client.monitor("ebreak skip")
        assert [stop_of(client, "c") for _ in range(2)] == [("short", 0), ("long", 0)]
        assert stop_of(client, "s") == ("after", 0)
        assert "replaylog:begin" in client.ask("bc")
        assert client.ask("c").startswith("T06")
        assert "failure code 65534" in client.printed


@needs_gcc
def test_a_skipped_ebreak_that_begins_a_handler_does_not_stop_the_replay(tmp_path):
    elf = assemble(tmp_path, "handle_traps_at handler\necall\n.balign 4\nhandler: ebreak\npass")
    with serving("run", elf, *VIRT) as server, Client(server.port) as client:
        client.monitor("ebreak skip")
        assert [stop_of(client, packet)[0] for packet in "css"] == ["handler"] * 3
        assert "replaylog:begin" in client.ask("bc")
        assert client.ask("c") == "W00"


def test_an_ebreak_with_no_handler_stops_then_fails_then_ends(tmp_path):
    (tmp_path / "trap.bin").write_bytes(bytes.fromhex("0100 0290"))
    with serving("run", tmp_path / "trap.bin", *VIRT) as server, Client(server.port) as client:
        assert [client.ask("c")[:3] for _ in range(3)] == ["T05", "T06", "W01"]


@needs_gdb
def test_the_launch_file_starts_a_session_of_the_machine_interface(guest, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        text = LAUNCH_JSON.read_text().replace("3333", str(free.getsockname()[1]))
    (launch,) = json.loads(text.replace("${workspaceFolder}", str(tmp_path)))["configurations"]
    (tmp_path / ".venv").symlink_to(sys.prefix)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [launch["debugServerPath"], *shlex.split(launch["debugServerArgs"])]
    mi = [Path(launch["miDebuggerPath"]).name, "--interpreter=mi", "-nx"]
    with (
        subprocess.Popen(command, cwd=launch["cwd"], stderr=subprocess.PIPE, **pipes) as server,
        subprocess.Popen(mi, **pipes) as gdb,
    ):
        watchdog = threading.Timer(SECONDS, gdb.kill)
        watchdog.start()

        def ask(command):
            """Its result, or the stop that it leads to."""
            print(command, file=gdb.stdin, flush=True)
            ends = "*stopped" if command.startswith("-exec-") else "^"
            answer = next(line for line in gdb.stdout if line.startswith((ends, "^error")))
            return answer if "bogus" in command else re.fullmatch(r"(?!\^error).*\n", answer)[0]

        try:
            assert launch["filterStderr"]
            assert re.search(launch["serverStarted"], next_message(server.stderr))
            mode = "extended-remote" if launch["useExtendedRemote"] else "remote"
            ask("-gdb-set mi-async on")
            ask(f"-environment-cd {launch['cwd']}")
            ask(f"-file-exec-and-symbols {launch['program']}")
            ask(f"-target-select {mode} {launch['miDebuggerServerAddress']}")
            ask('-interpreter-exec console "monitor reset halt"')
            ask("-target-download")
            assert ask('-interpreter-exec console "monitor bogus"').startswith("^error")
            ask("-break-insert -f main")
            ask("-break-insert -f call_out")
            assert 'func="main"' in ask("-" + launch["launchCompleteCommand"])
            assert 'current-thread-id="1"' in ask("-thread-info")
            assert "end-stepping-range" in ask("-exec-next")
            assert 'func="call_out"' in ask("-exec-continue")
            assert re.search('func="call_out".*func="main"', ask("-stack-list-frames 0 1000"))
            assert 'value="19900"' in ask('-var-create - * "total"')
            assert 'func="main"' in ask("-exec-run")
            assert 'value="0"' in ask("-data-evaluate-expression total")
            ask("-break-delete")
            assert "exited-normally" in ask("-exec-continue")
            ask("-gdb-exit")
            assert server.wait(SECONDS) == 0
        finally:
            watchdog.cancel()
            server.kill()
            gdb.kill()
