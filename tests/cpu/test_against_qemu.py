"""Programs end with the same registers, data and record of traps on Ringcheck and on QEMU."""

import struct

import pytest

from ringcheck_models.block import ConsoleOutput, GuestExit
from support.instruction_streams import random_program
from support.programs import collect
from support.qemu import PROGRAMS, assemble, needs_qemu, run_on_qemu, virt_machine

pytestmark = needs_qemu

QUICK_SEEDS = 12


def hex_words(data):
    return [f"{word:08x}" for (word,) in struct.iter_unpack("<I", data)]


def run_on_ringcheck(elf, is_stepped):
    machine = virt_machine(elf)
    if is_stepped:
        machine.debug.trace(len)
    exits, printed = collect(machine, GuestExit), collect(machine, ConsoleOutput)
    machine.run(max_instructions=10_000_000)
    assert [event.passed for event in exits] == [True], machine.location()
    return b"".join(event.data for event in printed)


def compare(source, folder):
    elf = assemble(source, folder)
    expected = hex_words(run_on_qemu(elf))
    assert len(expected) >= 34
    for is_stepped in (False, True):
        assert hex_words(run_on_ringcheck(elf, is_stepped)) == expected


@pytest.mark.parametrize("source", sorted(PROGRAMS.glob("*.S")), ids=lambda path: path.stem)
def test_a_feature_behaves_as_on_qemu(source, tmp_path):
    compare(source, tmp_path)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=[pytest.mark.campaign] if seed >= QUICK_SEEDS else [])
        for seed in range(300)
    ],
)
def test_a_random_stream_ends_as_on_qemu(seed, tmp_path):
    source = tmp_path / "stream.S"
    source.write_text(random_program(seed))
    compare(source, tmp_path)
