"""The samples of version 1 are what a small program's recording must still be."""

import pytest

from support.command_line import ringcheck
from support.firmware import needs_gcc
from support.virt import FIXTURES, assemble

PROGRAM = """
    li sp, 0x80001000
    handle_traps_at finish
    jal work
.type work, @function
work:
    addi sp, sp, -16
    ecall
.balign 4
.type finish, @function
finish:
    pass
"""


@needs_gcc
@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("--instruction-trace", "instruction-trace-v1.txt"),
        ("--cpu-profile", "cpu-profile-v1.txt"),
        ("--cpu-profile", "cpu-profile-v1.json"),
    ],
)
def test_a_recording_equals_its_sample(tmp_path, option, name):
    image = assemble(tmp_path, PROGRAM)
    assert ringcheck("run", image, "--platform", "virt", option, tmp_path / name).status == 0
    assert (tmp_path / name).read_text() == (FIXTURES / name).read_text()
