"""One kind of message: from fields to bytes, and fields at random."""

from __future__ import annotations

from collections.abc import Mapping
from random import Random
from typing import Any

from ringcheck.describe.definitions import shape_of
from ringcheck.describe.records import RecordShape
from ringcheck.describe.shapes import MAX_MESSAGE_BYTES, Group, Shape
from ringcheck.scenario import StepError
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

Fields = Mapping[str, Any]

_DRAWS = 2000
_CORRUPTIONS = 20


@frozen
class Message:
    definition: Any
    shape: Shape
    place: str

    def encode(self, fields: Fields, key: str = "fields") -> bytes:
        data = self.shape.encode(fields, None, key).data
        if len(data) > MAX_MESSAGE_BYTES:
            cause = f"make {len(data):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}"
            raise StepError(key, cause)
        return data

    def draw(self, random: Random) -> Fields:
        """Fields that the definition accepts. Its rules between fields are met by trying again."""
        for _ in range(_DRAWS):
            try:
                fields: Fields = self.shape.draw(random, None)
                self.definition.parse(self.encode(fields))
            except Exception as error:
                cause = (
                    error.cause if isinstance(error, StepError) else " ".join(str(error).split())
                )
            else:
                return fields
        raise InputError(
            f"{self.place}: none of {_DRAWS:,} drawn messages was valid: {cause}",
            "hint: give fields their ranges with OneOf, and work out checksums with Rebuild",
        )

    def accepts(self, fields: Fields) -> bool:
        if isinstance(self.shape, RecordShape):
            values = self.definition.decode(self.encode(fields))
            return not any(self.definition.invalid_fields(values))
        try:
            self.definition.parse(self.encode(fields))
        except Exception:
            return False
        return True

    def corrupt(self, fields: Fields, random: Random) -> Fields:
        for _ in range(_CORRUPTIONS):
            try:
                corrupted: Fields = self.shape.corrupt(fields, random, None)
                if self.encode(corrupted) != self.encode(fields):
                    return corrupted
            except StepError:
                continue
        return fields


def read_message(definition: Any, place: str) -> Message:
    shape = shape_of(definition, place)
    if not isinstance(getattr(shape, "inner", shape), Group | RecordShape):
        raise InputError(f"{place}: must be a Struct or a BitStruct")
    return Message(definition, shape, place)
