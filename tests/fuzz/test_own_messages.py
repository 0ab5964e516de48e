"""Messages from construct definitions, with construct itself as the judge."""

from random import Random

import construct as c
import pytest

from ringcheck import InputError
from ringcheck.describe.messages import read_message
from ringcheck.scenario import StepError

Kind = c.Enum(c.Byte, SHORT=1, LONG=2)
DEFINITIONS = {
    "numbers": c.Struct(
        "a" / c.Int8sl, "b" / c.Int64ub, "c" / c.Int24ul, "d" / c.Float32l, "e" / c.Flag
    ),
    "limits": c.Struct(
        c.Const(b"JB"),
        "version" / c.Const(7, c.Int16ul),
        "wide" / c.OneOf(c.Int64ul, range(16, 1 << 63, 16)),
        "odd" / c.NoneOf(c.Byte, range(0, 256, 2)),
        "usual" / c.Default(c.Hex(c.Byte), 9),
    ),
    "bits": c.BitStruct("a" / c.Flag, "b" / c.Enum(c.Nibble, X=1, Y=9), c.Padding(3)),
    "counted": c.Struct(
        "Count" / c.Rebuild(c.Int32ul, c.len_(c.this.items_)),
        "items_" / c.Array(c.this.Count, c.Struct("x" / c.Int16ul)),
        "size" / c.Int32ul,
        "blob" / c.Bytes(c.this.size),
    ),
    "summed": c.Struct(
        "body" / c.Bytes(3),
        "sum" / c.Rebuild(c.Byte, lambda this: sum(this.body) % 256),
        c.Check(lambda this: this.sum == sum(this.body) % 256),
    ),
    "switched": c.Struct(
        "kind" / Kind,
        "flags" / c.FlagsEnum(c.Byte, MORE=4),
        "body" / c.Switch(c.this.kind, {"SHORT": c.Struct("s" / c.Byte), "LONG": c.Int32ul[2]}),
        "more" / c.If(c.this.flags.MORE, c.Int16ub),
    ),
    "framed": c.Struct(
        "text" / c.Prefixed(c.Byte, c.GreedyBytes),
        "list" / c.Aligned(4, c.PrefixedArray(c.Byte, c.Int16ul)),
        "swapped" / c.Padded(4, c.ByteSwapped(c.Int16ul)),
        "rest" / c.GreedyRange(c.Int16ul),
    ),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_drawn_messages_are_what_construct_builds_and_can_be_corrupted(name):
    definition, random = DEFINITIONS[name], Random(1)
    message, seen = read_message(definition, name), set()
    for _ in range(60):
        fields = message.draw(random)
        data = message.encode(fields)
        assert definition.build(definition.parse(data)) == data
        seen.add(data)
        for _ in range(3):
            fields, before = message.corrupt(fields, random), message.encode(fields)
            assert message.encode(fields) != before
    assert len(seen) > 3
    definition.parse(message.encode({}))


def corrupted_values(field):
    message, random = read_message(c.Struct("x" / field), "m"), Random(1)
    return [message.corrupt(message.draw(random), random)["x"] for _ in range(200)]


def test_a_field_is_corrupted_to_just_outside_what_is_valid():
    numbers = set(corrupted_values(c.OneOf(c.Int32ul, range(10, 1000))))
    assert {9, 1000, 0xFFFF_FFFF} <= numbers
    assert not any(10 <= number < 1000 for number in numbers)
    assert {0, 3} <= set(corrupted_values(Kind)) <= set(range(256)) - {1, 2}
    assert all(flags & ~5 for flags in corrupted_values(c.FlagsEnum(c.Byte, A=1, B=4)))
    arrays = corrupted_values(c.PrefixedArray(c.Byte, c.Byte))
    assert any(
        isinstance(each, dict) and each["count"] == len(each["items"]) + 1 for each in arrays
    )


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"knid": 1}, "fields"),
        ({"kind": "tiny"}, "fields.kind"),
        ({"kind": 256}, "fields.kind"),
        ({"kind": "long", "body": [1, 2, 3]}, "fields.body"),
        ({"kind": "long", "body": [1, "x"]}, "fields.body[2]"),
        ({"body": 3}, "fields.body"),
    ],
)
def test_a_mistake_in_the_fields_has_its_place(fields, key):
    with pytest.raises(StepError) as raised:
        read_message(DEFINITIONS["switched"], "m").encode(fields)
    assert raised.value.key == key


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        (c.Struct("x" / c.Pointer(4, c.Byte)), "m.x: Ringcheck cannot generate a Pointer"),
        (c.Struct("x" / c.OneOf(c.Byte, [300])), "does not fit"),
        (c.Struct("x" / c.Byte, "X" / c.Byte), "a name of its own"),
        (c.Struct("x" / c.Byte, c.Check(c.this.x > 300)), "was valid"),
        (c.Byte, "must be a Struct"),
    ],
)
def test_an_unusable_definition_is_refused(definition, cause):
    with pytest.raises(InputError, match=cause):
        read_message(definition, "m").draw(Random(1))
