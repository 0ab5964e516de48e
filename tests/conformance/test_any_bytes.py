"""Whatever one context sends, it gets a bounded answer and another context keeps working."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringcheck import Permission, open_device
from ringcheck_protocol.commands import COMMANDS
from ringcheck_protocol.mailbox import REQUEST_PAYLOAD_BYTES, MailboxRequest, RequestCode
from ringcheck_protocol.rings import COMMAND_BYTES, Descriptor

QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)
BOUND_CYCLES = 50_000_000
EDGES = [0, 1, 2, 4, 64, 0x100, 0xFFFF, 0x1_0001, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF]


def words(count):
    word = st.sampled_from(EDGES) | st.integers(0, 0xFFFF_FFFF)
    each = word.map(lambda value: value.to_bytes(4, "little"))
    return st.lists(each, min_size=count, max_size=count).map(b"".join)


# With a right header, so that the noise gets past the first checks.
headed = st.sampled_from(list(COMMANDS.values())).flatmap(
    lambda shape: words(shape.size_bytes // 4).map(lambda body: shape().encode()[:4] + body)
)
commands = headed | words(COMMAND_BYTES // 4)


class Neighbours:
    def __init__(self):
        self.device = open_device()
        self.hostile, bystander = self.device.context(4096), self.device.context(64)
        self.hostile_queue, self._queue = self.hostile.queue(), bystander.queue()
        self._kept, self._copy = bystander.buffer(b"bystander"), bystander.buffer(9)
        self._start = self.device.bench.machine.snapshot(self.device)

    def __enter__(self):
        self.device.bench.machine.restore(self._start)

    def __exit__(self, error_type, *_):
        if error_type is None:
            self._queue.copy(self._kept, self._copy).check(BOUND_CYCLES)
            self.device.close()
            assert (self._copy.read(), self.device.epoch) == (b"bystander", 1)
            assert self.device.status().fault.context_id in (0, self.hostile.id)


@pytest.fixture(scope="module")
def pair():
    return Neighbours()


@QUICK
@given(head=st.none() | words(3), command=commands)
def test_in_a_ring(pair, head, command):
    with pair:
        head = head or Descriptor(epoch=1, queue_generation=1).pack()[:12]
        descriptor = Descriptor.unpack(head + command.ljust(COMMAND_BYTES, b"\0"))
        pair.hostile_queue.submit(descriptor).wait(BOUND_CYCLES)


@QUICK
@given(records=st.lists(commands, min_size=1, max_size=4))
def test_in_a_command_buffer(pair, records):
    with pair:
        buffer = pair.hostile.buffer(b"".join(records), Permission.EXECUTE)
        pair.hostile_queue.call(buffer, [pair.hostile.buffer(256)]).wait(BOUND_CYCLES)


@QUICK
@given(values=st.lists(st.tuples(st.booleans(), words(1)), min_size=1, max_size=3))
def test_in_a_doorbell(pair, values):
    with pair:
        raw = pair.device.raw
        for is_submitted, value in values:
            write = raw.write_submitted if is_submitted else raw.write_consumed
            write(pair.hostile_queue.index, int.from_bytes(value, "little"))
            pair.device.run(50_000)


@QUICK
@given(
    code=st.sampled_from(list(RequestCode)) | st.integers(0, 0xFFFF),
    payload=st.integers(1, REQUEST_PAYLOAD_BYTES // 4).flatmap(words),
)
def test_in_the_mailbox(pair, code, payload):
    with pair:
        raw = pair.device.raw
        message = MailboxRequest(sequence=1 << 20, epoch=1, code=code, payload=payload)
        assert raw.request(message) is not None
