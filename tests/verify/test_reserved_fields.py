"""Firmware that writes to a reserved field of the status page."""

import pytest

from ringcheck_protocol.control import Capabilities, FaultRecord, QueueStatus, StatusPage
from support.firmware import built_image
from support.npu import npu_bench, sample_scenario

PLACES = {
    "StatusPage.reserved1": StatusPage.offset_of("reserved1") + 23,
    "Capabilities.reserved0": StatusPage.offset_of("capabilities")
    + Capabilities.offset_of("reserved0"),
    "FaultRecord.reserved0": StatusPage.offset_of("fault") + FaultRecord.offset_of("reserved0"),
    "FaultRecord.reserved1": StatusPage.offset_of("fault") + FaultRecord.offset_of("reserved1"),
    "QueueStatus.reserved0": StatusPage.size_bytes - QueueStatus.size_bytes // 2,
}


@pytest.mark.parametrize("name", PLACES)
def test_one_byte_is_found(rig, name):
    def rule(access):
        if access.is_write and access.address == rig.status_address("heartbeat"):
            address = rig.raw.control_address + PLACES[name]
            return [access, access._replace(address=address, size=1, value=1)]

    rig.on_access(rule)
    assert rig.verdict(lambda: None) == "RING-014"
    assert rig.monitors.violation.signature.fields == (name,)


def test_a_word_among_many_that_are_copied_is_found():
    image = built_image(("paged/boot.c", ".features = dev", ".reserved0[4] = 1, .features = dev"))
    failure = npu_bench(image).play(sample_scenario()).failure
    assert str(failure.signature) == "RING-014 Capabilities.reserved0"
