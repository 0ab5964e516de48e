"""Debuggers for the gdb server: the real one, and a bare client. Also a program for `virt`."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.command_line import Ran, next_message

GDB = "gdb-multiarch"
SECONDS = 120

needs_gdb = pytest.mark.skipif(
    not shutil.which(GDB) and not os.environ.get("CI"), reason=f"{GDB} is not installed"
)

VIRT_PROGRAM = r"""
#define WORD(address) (*(volatile unsigned *)(address))
volatile unsigned total, ticks, rounds = ROUNDS, code = CODE;

__asm__(".section .text.start, \"ax\"; .globl _start; _start: li sp, 0x80100000; j main; .text");

__attribute__((interrupt, aligned(4))) void on_trap(void) {
    unsigned cause, pc;
    __asm__ volatile("csrr %0, mcause; csrr %1, mepc" : "=r"(cause), "=r"(pc));
    if (cause == 11) {
        __asm__ volatile("csrw mepc, %0" ::"r"(pc + 4));
    } else {
        ticks++;
        WORD(0x02004000) = WORD(0x0200bff8) + TICK;
    }
}

__attribute__((noinline)) void print(const char *text) {
    while (*text) *(volatile char *)0x10000000 = *text++;
}

__attribute__((noinline)) void call_out(void) { __asm__ volatile("ecall"); }

int main(void) {
    WORD(0x02004004) = 0;
    WORD(0x02004000) = TICK;
    __asm__ volatile("csrw mtvec, %0; csrs mie, %1; csrsi mstatus, 8" ::"r"(on_trap), "r"(128));
    print("begin\n");
    for (unsigned i = 0; i < rounds; i++) total += i;
    call_out();
    print("end\n");
    WORD(0x100000) = code ? code << 16 | 0x3333 : 0x5555;
    for (;;);
}
"""
_LINKER_SCRIPT = """
SECTIONS {
  .text 0x80000000 : { *(.text.start) *(.text*) }
  .data 0x80001000 : { *(.rodata* .data* .sdata* .bss* .sbss*) }
  /DISCARD/ : { *(.eh_frame*) }
}
"""


@functools.cache
def virt_elf(rounds=200, code=0, tick=3):
    with tempfile.TemporaryDirectory() as name:
        Path(name, "link.ld").write_text(_LINKER_SCRIPT)
        Path(name, "main.c").write_text(VIRT_PROGRAM)
        command = [
            *(sys.executable, "-m", "ziglang", "cc", "-target", "riscv32-freestanding-none"),
            *("-mcpu=generic_rv32+m+c+zicsr", "-nostdlib", "-O1", "-g", "-Wl,-T,link.ld"),
            *(f"-DROUNDS={rounds}", f"-DCODE={code}", f"-DTICK={tick}", "main.c", "-o", "a.elf"),
        ]
        subprocess.run(command, cwd=name, check=True, timeout=SECONDS)
        return Path(name, "a.elf").read_bytes()


class Server:
    """A command with `--gdb 0`, in a process of its own."""

    def __init__(self, process):
        self._process = process
        self.port = self.await_port()

    def await_port(self):
        heading = next_message(self._process.stderr)
        assert heading.startswith("Waiting for a debugger"), heading
        self.suggestion = self._process.stderr.readline()
        return int(re.search(r"port (\d+)", heading)[1])

    def gdb(self, *commands):
        """Run the command that the server suggests. Returns what each of these printed."""
        arguments = [*shlex.split(self.suggestion), "-batch", "-nx"]
        for command in commands:
            arguments += ["-ex", "echo \\n<<>>\\n", "-ex", command]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        printed = subprocess.run(arguments, text=True, timeout=SECONDS, **streams).stdout
        return [part.strip() for part in printed.split("<<>>")[1:]]

    def finish(self):
        out, err = self._process.communicate(timeout=SECONDS)
        return Ran(self._process.returncode, out, err)


@contextlib.contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "ringcheck", *map(str, arguments), "--gdb", "0"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **streams) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def framed(body):
    return b"$%s#%02x" % (body, sum(body) & 0xFF)


class Client:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.printed = ""
        self._received = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def ask(self, body):
        self.socket.sendall(framed(body if isinstance(body, bytes) else body.encode()))
        return self.reply()

    def reply(self):
        """What came before it is kept in `acknowledgements`, and console text in `printed`."""
        self.printed = ""
        while True:
            while not (match := re.match(rb"([+-]*)(\$([^#]*)#..)", self._received)):
                data = self.socket.recv(1 << 16)
                assert data, "the server closed the connection"
                self._received += data
            self._received = self._received[match.end() :]
            self.acknowledgements, body = match[1], match[3]
            assert match[2] == framed(body)
            if not re.fullmatch(rb"O([0-9a-f]{2})+", body):
                return body.decode()
            self.printed += bytes.fromhex(body[1:].decode()).decode()

    def monitor(self, line, reply="OK"):
        assert self.ask("qRcmd," + line.encode().hex()) == reply
        return self.printed

    def instructions(self):
        return int(re.match(r"instruction ([\d,]+),", self.monitor("counts"))[1].replace(",", ""))
