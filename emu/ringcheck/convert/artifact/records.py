"""Frozen dataclasses as JSON, read back with every type checked."""

import dataclasses
import functools
import json
import math
import types
import typing
from typing import Any, TypeVar

MAX_JSON_BYTES = 32 << 20

_T = TypeVar("_T")
_field_types = functools.cache(typing.get_type_hints)


class Damaged(Exception):
    """The cause of a refusal, to which the caller adds the file."""


def encode(record: Any) -> bytes:
    return json.dumps(dataclasses.asdict(record), separators=(",", ":"), allow_nan=False).encode()


def decode(kind: type[_T], data: bytes, place: str) -> _T:
    """Keys that `kind` lacks are ignored, so that a later release can add some."""
    if len(data) > MAX_JSON_BYTES:
        raise Damaged(f"{place} is {len(data):,} bytes; the limit is {MAX_JSON_BYTES:,}")
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        raise Damaged(f"{place} is not JSON") from None
    return typing.cast(_T, _checked(kind, value, place))


def _checked(kind: Any, value: Any, place: str) -> Any:
    if type(value) is kind and _is_in_range(value):
        return value
    arguments = typing.get_args(kind)
    if isinstance(kind, types.UnionType):  # Always X | None.
        return None if value is None else _checked(arguments[0], value, place)
    if typing.get_origin(kind) is tuple and isinstance(value, list):
        return tuple(_checked(arguments[0], item, f"{place}[{n}]") for n, item in enumerate(value))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        fields = _field_types(kind).items()
        return kind(**{key: _checked(of, value.get(key), f"{place}.{key}") for key, of in fields})
    raise Damaged(f"{place} is missing, or has an impossible value")


def _is_in_range(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return not isinstance(value, int) or value.bit_length() < 64
