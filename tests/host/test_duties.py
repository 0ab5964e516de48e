"""The driver against the host's requirements, as its traffic shows them."""

import re
from pathlib import Path

import pytest

from ringcheck import Permission, Status, open_device
from ringcheck.checks.requirements import Owner
from ringcheck.machine.events import HostWrite
from ringcheck.targets.npu.driver.raw import RawDevice
from ringcheck.targets.npu.requirements import requirements
from ringcheck_models.events import DoorbellWritten, IommuUpdated
from ringcheck_protocol.commands import Fill, Nop, encode_commands
from ringcheck_protocol.constants import FIRST_BINDING_HANDLE
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.rings import Completion, Descriptor


def events(device, kind):
    seen = []
    device.bench.machine.subscribe(kind, seen.append)
    return seen


def is_mapped(device, buffer, writing=False):
    iommu = device.bench.machine.blocks["iommu"]
    found = iommu.translate(buffer.context.id, buffer.device_address, buffer.size_bytes, writing)
    return found == buffer.physical_address


def test_every_duty_has_a_test():
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    marks = " ".join(re.findall(r"^@pytest\.mark\.duty\((.*)\)$", sources, re.MULTILINE))
    duties = {each.id for each in requirements().values() if each.owner is Owner.HOST}
    assert set(re.findall(r"HOST-\d+", marks)) == duties


@pytest.mark.duty("HOST-002", "HOST-003", "HOST-006", "HOST-007", "HOST-011")
@pytest.mark.parametrize("fault", ["warm_reset", "cold_reset"])
def test_the_monitors_see_no_duty_broken_in_a_life_full_of_resets(device, fault):
    machine = device.bench.machine
    for delay_cycles in range(0, 90_000, 7_001):
        machine.after(delay_cycles, lambda: machine.inject("reset", fault))
        with device.context(256) as context:
            queue, buffer = context.queue(entries=2), context.buffer(32)
            records = encode_commands([Fill(destination=FIRST_BINDING_HANDLE, row_bytes=32)])
            commands = context.buffer(records, Permission.EXECUTE)
            for _ in range(3):
                queue.call(commands, [buffer])
            commands.free()
            queue.reset()
            queue.fill(buffer, 1).wait()
    assert device.counts.recoveries >= 12
    assert device.bench.chip.emulated.reporter.broken_duties == set()


@pytest.mark.duty("HOST-004")
def test_a_buffer_is_mapped_for_as_long_as_the_device_knows_it(device, context, monkeypatch):
    updates, mapped_at, post = events(device, IommuUpdated), [], RawDevice.post

    def noting_post(raw, message):
        mapped_at.append((message.code, bool(updates) and updates[-1].readable))
        post(raw, message)

    monkeypatch.setattr(RawDevice, "post", noting_post)
    buffer = context.buffer(16, Permission.READ)
    assert not is_mapped(device, buffer, writing=True)
    buffer.free()
    assert mapped_at == [(RequestCode.MAP_BUFFER, True), (RequestCode.UNMAP_BUFFER, True)]
    assert not is_mapped(device, buffer)


@pytest.mark.duty("HOST-004")
def test_a_cold_reset_is_followed_by_new_mappings(device, context):
    buffer = context.buffer(16)
    device.reset(cold=True)
    assert is_mapped(device, buffer, writing=True)


@pytest.mark.duty("HOST-005")
def test_another_context_gets_memory_unmapped_and_cleared(device, context):
    secret = context.buffer(b"secret!!")
    context.close()
    device.context()  # Takes the first one's ID.
    reused = device.context().buffer(8)
    assert reused.physical_address == secret.physical_address
    assert reused.read() == bytes(8)
    assert not is_mapped(device, secret)


@pytest.mark.duty("HOST-006", "HOST-008")
def test_a_full_ring_is_neither_overwritten_nor_overrung(device, context):
    queue, buffer = context.queue(entries=2, first_sequence=65534), context.buffer(4)
    ring, machine = queue.raw.plan.descriptor_address, device.bench.machine
    unfinished_at_write = []

    def note(write):
        if ring <= write.address < ring + 2 * Descriptor.size_bytes:
            retired = device.status().queues[queue.index].retired
            unfinished_at_write.append(len(unfinished_at_write) - retired)

    machine.subscribe(HostWrite, note)
    doorbells = events(device, DoorbellWritten)
    for pattern in range(6):
        device.inject("dma0", "late", 100_000)
        queue.fill(buffer, pattern)
    queue.drain()
    assert (len(unfinished_at_write), max(unfinished_at_write)) == (6, 1)
    values = [bell.value & 0xFFFF for bell in doorbells if not bell.is_consumed]
    assert values == [65535, 0, 1, 2, 3, 4]
    assert device.status().fault.count == 0


@pytest.mark.duty("HOST-007")
def test_a_completion_ring_is_zero_when_its_queue_begins(device, context):
    def ring(queue):
        plan = queue.raw.plan
        size_bytes = plan.completion_entries * Completion.size_bytes
        return device.bench.chip.transport.read(plan.completion_address, size_bytes)

    queue = context.queue()
    queue.submit(Nop()).check()
    assert any(ring(queue))
    queue.reset()
    assert not any(ring(queue))
    queue.submit(Nop()).check()
    queue.close()
    successor = context.queue()
    assert successor.raw.plan.completion_address == queue.raw.plan.completion_address
    assert not any(ring(successor))


@pytest.mark.duty("HOST-009")
def test_the_host_leaves_a_freed_buffer_alone_until_its_job_ends(device, context, queue):
    buffer = context.buffer(64)
    device.inject("dma0", "late", 500_000)
    filling, writes = queue.fill(buffer, 1), events(device, HostWrite)
    buffer.free()
    context.buffer(b"\xff" * 64)
    assert filling.result is None
    assert writes
    assert buffer.physical_address not in {write.address for write in writes}
    filling.check()


@pytest.mark.duty("HOST-012")
@pytest.mark.parametrize("field", ["phase", "sequence", "epoch", "queue_generation"])
def test_a_completion_counts_only_if_it_is_the_one_expected(field):
    device = open_device(monitors=False)
    ring = device.context().queue(first_sequence=5, generation=3).raw
    right = Completion(phase=1, sequence=5, epoch=1, queue_generation=3, status=Status.OK)
    wrong = right.replace(**{field: getattr(right, field) - 1})
    device.bench.chip.transport.write(ring.completion_address(5), wrong.pack())
    assert ring.take() is None
    device.bench.chip.transport.write(ring.completion_address(5), right.pack())
    assert ring.take() == right


@pytest.mark.duty("HOST-015")
def test_buffers_are_cleaned_and_invalidated_while_the_chip_is_not_coherent(device, context, queue):
    source, result = context.buffer(4), context.buffer(4)
    for mode in ("non_coherent", "coherent", "non_coherent"):
        device.inject("cache", mode)
        device.reset()
        assert device.is_coherent == (mode == "coherent")
        for number in range(2):
            word = f"{mode[:3]}{number}".encode()
            source.write(word)
            queue.copy(source, result).check()
            assert result.read() == word
    address = result.physical_address
    result.free()
    other = context.queue(entries=2)
    assert address <= other.raw.plan.descriptor_address
    assert other.submit(Nop()).wait(100_000).ok
