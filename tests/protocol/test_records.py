import construct
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringcheck_protocol.commands import COMMANDS, Call, CommandHeader, Copy, Opcode
from ringcheck_protocol.constants import next_nonzero
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.generate import inventory
from ringcheck_protocol.mailbox import REQUEST_PAYLOAD_BYTES, REQUESTS, RequestCode
from ringcheck_protocol.record import Record
from ringcheck_protocol.rings import COMMAND_BYTES, completion_phase


def plain(value):
    if isinstance(value, Record):
        return {name: plain(getattr(value, name)) for name in value.fields}
    if isinstance(value, construct.Container):
        return {name: plain(item) for name, item in value.items() if name != "_io"}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("record", inventory.records(), ids=lambda record: record.__name__)
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(random=st.randoms(use_true_random=True))
def test_the_fast_codec_agrees_with_construct(record, random):
    data = random.randbytes(record.size_bytes)
    decoded = record.unpack(data)
    assert plain(decoded) == plain(record.layout.parse(data))
    assert decoded.pack() == record.layout.build(plain(decoded)) == data


def test_a_command_has_the_bytes_that_the_specification_gives():
    copy = Copy(source=0x10181, source_row_stride=-2, destination=1, row_bytes=0x100, rows=3)
    assert copy.encode(flags=1).hex(" ", 4) == (
        "02012c00 81010100 00000000 feffffff 00000000 "
        "01000000 00000000 00000000 00000000 00010000 03000100"
    )


def test_every_opcode_and_request_has_a_payload_that_fits():
    assert set(COMMANDS) == set(Opcode)
    assert set(REQUESTS) == set(RequestCode)
    for command in COMMANDS.values():
        assert CommandHeader.size_bytes + command.size_bytes <= COMMAND_BYTES
        assert command.size_bytes % 4 == 0
    for request in REQUESTS.values():
        assert request.size_bytes <= REQUEST_PAYLOAD_BYTES


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (Copy(rows=65536), "Copy: rows is 65536, not an integer from 0 to 65535"),
        (Copy(source="a"), "Copy: source is 'a', not an integer"),
        (Call(bindings=(1, 2)), "Call: bindings has 2 elements, not 8"),
    ],
)
def test_a_value_that_does_not_fit_is_named(record, message):
    with pytest.raises(InputError, match=message):
        record.pack()


def test_counters_wrap_as_specified():
    assert [next_nonzero(epoch) for epoch in (1, 65534, 65535)] == [2, 65535, 1]
    assert [completion_phase(count, 4) for count in (0, 3, 4, 7, 8)] == [1, 1, 0, 0, 1]
