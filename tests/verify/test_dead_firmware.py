"""Firmware that spins, traps or sleeps for ever is reported in the user's terms."""

import struct

import pytest

from ringcheck.checks.reporter import Reporter
from ringcheck.checks.requirements import ViolationError
from ringcheck.machine.machine import Machine, StopReason
from ringcheck.machine.platform import load_platform
from ringcheck.targets.npu.driver.raw import RawDevice
from ringcheck.targets.npu.monitors import attach_monitors
from ringcheck.targets.npu.target import Npu
from ringcheck_protocol.constants import BOOT_CYCLES
from ringcheck_protocol.image import ImageHeader, image_crc

JUMP_OVER_HEADER = 0x0400006F
SPIN = 0x0000006F
NOP = 0x00000013
WFI = 0x10500073
STORE_TO_ZERO = 0x00002023
SP_INSIDE_THE_STACK = 0x00041137
SP_DOWN_2048 = 0x80010113


def boot(*instructions):
    code = struct.pack(f"<{len(instructions)}I", *instructions)
    size_bytes = ImageHeader.size_bytes + len(code)
    header = ImageHeader(
        jump=JUMP_OVER_HEADER,
        format_version=1,
        image_bytes=size_bytes,
        resident_bytes=size_bytes,
        stack_low=0x40C00,
        stack_high=0x41000,
    )
    image = header.replace(crc=image_crc(header, header.pack() + code)).pack() + code
    machine = Machine(load_platform("npu"))
    monitors = Reporter(machine, Npu.protocol_requirements)
    attach_monitors(monitors, image, True)
    assert machine.run().reason is StopReason.ASLEEP, "a held machine has nothing to wake it"
    RawDevice(machine, image, "image").start(boot_epoch=1)
    assert machine.run(3 * BOOT_CYCLES).reason is StopReason.REQUESTED
    return monitors.violation


@pytest.mark.parametrize(
    ("instructions", "requirement", "observed", "location"),
    [
        ([SPIN], "BOOT-001", "the controller is spinning", "0x00000040"),
        ([WFI, SPIN], "BOOT-001", "the controller is asleep in wfi", "0x00000040"),
        ([STORE_TO_ZERO], "CODE-001", "store access fault on address 0x00000000", "0x00000040"),
        ([SP_INSIDE_THE_STACK, 0], "CODE-001", "illegal instruction", "0x00000044"),
        ([SP_INSIDE_THE_STACK, NOP, SP_DOWN_2048, SPIN], "CODE-002", "0x00040800", "0x00000048"),
    ],
)
def test_the_violation_says_what_happened_and_where(instructions, requirement, observed, location):
    violation = boot(*instructions)
    assert violation.requirement == requirement
    assert observed in violation.observed
    assert location in violation.location


def test_a_violation_reads_as_a_block():
    assert str(ViolationError(boot(WFI, SPIN))).splitlines()[1:] == [
        "  expected  an announcement within 4,000,000 cycles of cycle 0",
        "  observed  none by cycle 4,000,001; the controller is asleep in wfi",
        "  firmware  pc 0x00000040, instruction 2",
    ]
    assert str(boot(WFI, SPIN)).startswith("FAILED BOOT-001  The device announces an epoch")
