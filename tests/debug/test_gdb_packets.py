"""The server under clients that are careless, cut off or not debuggers at all."""

import random
import re
import socket

import pytest

from ringcheck.debug.gdb.connection import MAX_PACKET_BYTES
from support.command_line import assert_refused, ringcheck
from support.debugger import Client, framed, serving, virt_elf
from support.npu import SAMPLE_PATH

SOUND_PACKETS = (
    *("?", "g", "G" + "11223344" * 33, "p20", "p341", "p1041", "P5=01000000", "P381=04000000"),
    *("m100000,40", "m10004000,80", "m0,ffffffff", "M40000,2:abcd", "X47ff0,2:}]a", "Hg0", "T1"),
    *("Z0,106000,2", "z0,106000,2", "Z2,40ff0,4", "Z3,0,100", "z2,40ff0,4", "s", "bs", "S05"),
    *("vCont;s:1;c", "vCont?", "qSupported:swbreak+", "qXfer:features:read:target.xml:0,100"),
    *("qRcmd," + line.encode().hex() for line in ("help", "queues", "devices dma0", "log", "")),
)
NUMBERS = (b"0", b"ffffffff", b"100000000", b"f" * 16, b"f" * 5000, b"-1", b"", b"1_0", b"0x10")
ENDS_THE_SESSION = re.compile(rb"[Dk]|vKill|QStart|c$|C|vCont;[cC]")


def damaged(random, packet):
    for _ in range(random.randrange(3)):
        at = random.randrange(len(packet) + 1)
        numbers = list(re.finditer(rb"(?<=.)[0-9a-f]+", packet))
        if numbers and random.random() < 0.5:
            number = random.choice(numbers)
            packet = packet[: number.start()] + random.choice(NUMBERS) + packet[number.end() :]
        else:
            packet = packet[:at] + random.randbytes(random.randrange(3)) + packet[at + 1 :]
    return packet.translate(None, b"$#")


@pytest.fixture
def guest(tmp_path):
    (tmp_path / "guest.elf").write_bytes(virt_elf())
    return ("run", tmp_path / "guest.elf", "--platform", "virt")


def test_any_packet_gets_an_answer_or_a_refusal():
    chance, replies = random.Random(4), set()
    with serving("run") as server, Client(server.port) as client:
        for _ in range(800):
            packet = damaged(chance, chance.choice(SOUND_PACKETS).encode())
            if not ENDS_THE_SESSION.match(packet):
                replies.add(client.ask(packet)[:3])
        assert replies >= {"", "OK", "E01", "E0e", "T05"}
        assert client.ask("vKill;1") == "OK"
        ran = server.finish()
    assert ran.status == 130
    assert "Traceback" not in ran.err


def test_damaged_packets_and_dropped_connections_cost_nothing(guest):
    chance = random.Random(5)
    with serving(*guest) as server:
        with Client(server.port) as client:
            assert client.ask("s").startswith("T05")
            for wrong in (b"$g#00", b"$g#zz", framed(b"m" * (MAX_PACKET_BYTES + 1))):
                client.socket.sendall(wrong)
                assert (client.ask("Hg0"), client.acknowledgements) == ("OK", b"-+")
            client.socket.sendall(b"-")
            assert client.reply() == "OK"
            client.socket.sendall(b"$" + b"a" * (8 << 20) + b"$m80")
            assert client.ask("Hg0") == "OK"
            assert client.ask("Z0,80000004,2") == "OK"
            client.socket.sendall(b"$m8000")
        for noise in (b"", b"GET / HTTP/1.1\r\n\r\n", *(chance.randbytes(5000) for _ in range(5))):
            with Client(server.await_port()) as client:
                client.socket.sendall(noise)
        with Client(server.await_port()) as client:
            assert client.instructions() == 1
            assert client.ask("c") == "W00"
        ran = server.finish()
    assert (ran.status, ran.out, ran.err) == (0, ringcheck(*guest).out, "")


def test_ctrl_c_and_a_lost_debugger_stop_the_run_and_detaching_finishes_it(tmp_path):
    (tmp_path / "count.bin").write_bytes(bytes.fromhex("0505 fdbf"))  # a0++, for ever
    command = ("run", tmp_path / "count.bin", "--platform", "virt", "--json")
    with serving(*command, "--max-instructions", 100_000_000) as server:
        with Client(server.port) as client:
            client.socket.sendall(framed(b"c") + b"\x03")
            assert client.reply().startswith("T02")
            count = client.instructions()
            assert 0 < count < 100_000_000
            assert client.ask("bs").startswith("T05")
            assert client.instructions() == count - 1
            assert "There is no command" in client.monitor("queues", "E01")
            assert 'did you mean "pages"' in client.monitor("page", "E01")
            client.socket.sendall(framed(b"c"))
        with Client(server.await_port()) as client:
            assert client.ask("D") == "OK"
        ran = server.finish()
    assert (ran.status, ran.json["instructions"]) == (1, 100_000_000)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_refused(ringcheck("run", "--gdb", port), f"port {port}", "in use")


def test_options_that_cannot_work_are_refused(tmp_path):
    assert_refused(ringcheck("run", "--gdb", 65536), "65536")
    ran = ringcheck("run", "--gdb", 0, "--cpu-profile", tmp_path / "profile")
    assert_refused(ran, "--cpu-profile")
    assert not list(tmp_path.iterdir())


def test_a_failed_step_stops_where_the_host_gave_up(tmp_path):
    scenario = tmp_path / "wrong.toml"
    scenario.write_text(SAMPLE_PATH.read_text().replace('"OUT_OF_RANGE"', '"OVERLAP"'))
    plain = ringcheck("run", "--scenario", scenario)
    with serving("run", "--scenario", scenario) as server, Client(server.port) as client:
        for _ in range(2):
            assert client.ask("c").startswith("T06")
            assert client.printed.startswith("FAILED")
            assert client.printed in plain.out
            assert client.printed.endswith(f"instruction {client.instructions():,}\n")
            assert "replaylog:begin" in client.ask("bc")
        assert client.ask("D") == "OK"
        ran = server.finish()
    assert (ran.status, ran.out) == (1, plain.out)


def test_reading_a_device_s_registers_changes_nothing(tmp_path):
    # Enable the UART's interrupt for an empty transmitter, which a read of IIR would withdraw.
    (tmp_path / "uart.bin").write_bytes(bytes.fromhex("37050010 8945 a300b500"))
    command = ("run", tmp_path / "uart.bin", "--platform", "virt")
    with serving(*command) as server, Client(server.port) as client:
        for _ in range(3):
            client.ask("s")
        for _ in range(2):
            assert client.ask("m10000001,5") == "0202000860"
            assert re.search(r"0x10000002 +IIR/FCR +0x02\n", client.monitor("devices uart"))
        assert re.search(r"0x0c200004 +CLAIM", client.monitor("devices plic"))
        assert client.ask("M10000000,1:41") == "E0e"
