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
from support.command_line import ringcheck
from support.debugger import SECONDS, Client, needs_gdb, serving, virt_elf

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


# a0 counts traps, and the handler returns past the `ebreak`. The run passes if there were two.
EBREAKS = (
    "97020000 93820204 73905230"  # 00: mtvec = 40
    "0100 0290 0100"  # 0c: c.nop; c.ebreak; c.nop
    "0100 2a84 13053001"  # 12: c.nop; s0 = a0; a0 = SYS_ERRNO
    "1310f001 73001000 13507040"  # 1a: a semihosting call
    "2285 73001000"  # 26: a0 = s0; ebreak
    "b7021000 37530000 13033355 2a93 23a06200 01a0"  # 2c: finish with 0x5553 + a0
    "0505 73231034 1103 73101334 73002030"  # 40: a0++; mepc += 4; mret
)


@pytest.fixture
def ebreaks(tmp_path):
    (tmp_path / "ebreaks.bin").write_bytes(bytes.fromhex(EBREAKS))
    return ("run", tmp_path / "ebreaks.bin", *VIRT, "--json", "--max-instructions", 1000)


def stop_of(client, packet):
    """Where in the program a plain SIGTRAP leaves it, and how many traps it has taken."""
    assert client.ask(packet) == "T05thread:1;"
    return int(client.ask("p20")[:2], 16), int(client.ask("pa")[:2], 16)


def test_an_ebreak_stops_the_run_and_going_on_takes_its_trap(ebreaks):
    plain = ringcheck(*ebreaks)
    with serving(*ebreaks) as server, Client(server.port) as client:
        assert [stop_of(client, "c") for _ in range(2)] == [(0x0E, 0), (0x28, 1)]
        assert stop_of(client, "s") == (0x40, 1)
        assert "replaylog:begin" in client.ask("bc")
        # gdb leaves a breakpoint with a step, which must not hide an `ebreak` that it lands on.
        assert [stop_of(client, "s") for _ in range(4)][-1] == (0x0E, 0)
        assert stop_of(client, "c") == (0x0E, 0)
        client.monitor("ebreak off")
        assert client.ask("c") == "W00"
        ran = server.finish()
    assert (plain.status, ran.json) == (0, plain.json)


def test_an_ebreak_can_be_skipped_as_a_change_of_the_run(ebreaks):
    with serving(*ebreaks) as server, Client(server.port) as client:
        client.monitor("ebreak skip")
        assert [stop_of(client, "c") for _ in range(2)] == [(0x0E, 0), (0x28, 0)]
        assert stop_of(client, "s") == (0x2C, 0)
        assert "replaylog:begin" in client.ask("bc")
        assert client.ask("Z0,8000002c,4") == "OK"
        client.ask("c")
        assert (client.ask("p20"), client.ask("pa")) == ("2c000080", "00000000")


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
            assert re.search(launch["serverStarted"], server.stderr.readline())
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
