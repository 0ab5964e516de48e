import errno
import os
import struct

import pytest

from ringcheck.machine.host_folder import HostFolder
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck.machine.semihosting import Semihosting, SemihostingCall
from ringcheck_models.block import ConsoleOutput
from support.command_line import assert_refused
from support.firmware import needs_gcc
from support.programs import collect
from support.virt import assemble, on_virt

RAM, FAILED = 0x8000_0000, 0xFFFF_FFFF
READ, UPDATE, WRITE, APPEND = 0, 2, 4, 8


class Guest:
    def __init__(self, folder=None):
        self.machine = Machine(load_platform("virt"))
        self.host = Semihosting(self.machine, folder and HostFolder(folder))

    def call(self, number, *arguments):
        """Bytes stand for their address."""
        words = []
        for index, argument in enumerate(arguments, 1):
            if isinstance(argument, bytes):
                self.machine.write(RAM + 0x1000 * index, argument)
            words.append(RAM + 0x1000 * index if isinstance(argument, bytes) else argument)
        self.machine.write(RAM, struct.pack(f"<{len(words)}I", *words))
        return self.host.call(number, RAM)

    def open(self, name, mode):
        return self.call(SemihostingCall.OPEN, name, mode, len(name))

    def read(self, handle, length):
        unread = self.call(SemihostingCall.READ, handle, RAM + 0x8000, length)
        return self.machine.read(RAM + 0x8000, length - unread)


@pytest.fixture
def granted(tmp_path):
    folder = tmp_path / "granted"
    (folder / "sub").mkdir(parents=True)
    (folder / "inside").write_text("inside")
    (tmp_path / "secret").write_text("secret")
    (folder / "file link").symlink_to(tmp_path / "secret")
    (folder / "folder link").symlink_to(tmp_path)
    (folder / "dangling").symlink_to(tmp_path / "new")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    return folder


def test_the_console_and_the_features_need_no_folder():
    guest = Guest()
    printed = collect(guest.machine, ConsoleOutput)
    assert guest.call(SemihostingCall.WRITE, guest.open(b":tt", WRITE), b"hello", 5) == 0
    assert [event.data for event in printed] == [b"hello"]
    assert guest.read(guest.open(b":tt", READ), 4) == b""
    assert guest.read(guest.open(b":semihosting-features", READ), 8) == b"SHFB\3"


def test_no_file_opens_without_a_folder(granted, monkeypatch):
    monkeypatch.chdir(granted)
    guest = Guest()
    assert (guest.open(b"inside", READ), guest.open(b"fresh", WRITE)) == (FAILED, FAILED)
    assert guest.call(SemihostingCall.ERRNO) == errno.EACCES
    assert not (granted / "fresh").exists()


def test_files_in_the_folder_can_be_used(granted):
    guest = Guest(granted)
    handle = guest.open(b"sub/../inside", UPDATE)
    assert (guest.call(SemihostingCall.FLEN, handle), guest.read(handle, 2)) == (6, b"in")
    guest.call(SemihostingCall.WRITE, handle, b"SI", 2)
    guest.call(SemihostingCall.WRITE, guest.open(b"inside", APPEND), b"!", 1)
    guest.call(SemihostingCall.SEEK, handle, 1)
    assert guest.read(handle, 99) == b"nSIde!"
    assert guest.call(SemihostingCall.WRITE, guest.open(b"inside", READ), b"no", 2) == 2
    assert guest.call(SemihostingCall.RENAME, b"inside", 6, b"sub/moved", 9) == 0
    assert (granted / "sub/moved").read_text() == "inSIde!"
    assert guest.call(SemihostingCall.REMOVE, b"sub/moved", 9) == 0
    assert list((granted / "sub").iterdir()) == []
    assert [guest.call(SemihostingCall.CLOSE, handle) for _ in range(2)] == [0, FAILED]


@pytest.mark.parametrize(
    "name",
    [
        *("../secret", "../new", "sub/../../secret", "{top}/secret", "{top}/new", "..", ""),
        *("file link", "folder link/secret", "folder link/new", "dangling", "pipe", "sub"),
        *("loop/../folder link/secret", "absent/../folder link/secret"),
    ],
)
def test_nothing_outside_the_folder_is_reached(granted, name):
    guest, top = Guest(granted), granted.parent
    path = name.format(top=top).encode()
    assert {guest.open(path, mode) for mode in (READ, WRITE, APPEND)} == {FAILED}
    assert guest.call(SemihostingCall.REMOVE, path, len(path)) == FAILED
    assert guest.call(SemihostingCall.RENAME, path, len(path), b"taken", 5) == FAILED
    guest.call(SemihostingCall.RENAME, b"inside", 6, path, len(path))
    assert sorted(entry.name for entry in top.iterdir()) == ["granted", "secret"]
    assert (top / "secret").read_text() == "secret"


def test_wild_arguments_fail_the_call_alone(granted):
    guest = Guest(granted)
    guest.open(b"inside", UPDATE)
    for number in range(0x34):
        guest.host.call(number, 0)
        for wild in (0, 1, RAM, FAILED):
            guest.call(number, 1, wild, wild, wild)
    assert guest.call(0x12, b"true", 4) == FAILED  # SYSTEM
    assert guest.call(SemihostingCall.ERRNO) == errno.ENOSYS


@needs_gcc
def test_the_command_line_grants_the_folder(granted, tmp_path):
    text = """la a1, 1f; semihost 1; addi a0, a0, 10; exit_with a0
        .balign 4; 1: .word 2f, 0, 6; 2: .asciz "inside" """
    elf = assemble(tmp_path, text)
    assert on_virt(elf, "--json").json["exit_code"] == 9
    assert on_virt(elf, "--json", "--host-folder", granted).json["exit_code"] == 11
    assert_refused(on_virt(elf, "--host-folder", granted / "inside"), "is not a folder")
