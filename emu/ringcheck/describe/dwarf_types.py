"""Records and constants from DWARF debug information."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ringcheck.describe.records import BitField, CRecord

MAX_FIELDS = 4096
MAX_DEPTH = 32

_RECORDS = ("DW_TAG_structure_type", "DW_TAG_union_type", "DW_TAG_class_type")
_QUALIFIERS = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")
_ALIASES = tuple(f"DW_TAG_{name}" for name in _QUALIFIERS)
_ENCODINGS = {2: "unsigned", 4: "float", 5: "signed", 6: "signed", 7: "unsigned", 8: "unsigned"}


class Unmappable(ValueError):
    """A type for which there is no right layout."""


def definitions(dwarf: Any) -> Iterator[tuple[str, Any]]:
    """Each enumerator with its value, and each named record with its entry."""
    for unit in dwarf.iter_CUs():
        yield from _definitions_in(unit.get_top_DIE())


def _definitions_in(scope: Any) -> Iterator[tuple[str, Any]]:
    for entry in scope.iter_children():
        if entry.tag == "DW_TAG_enumeration_type":
            yield from _enumerators(entry).items()
        elif entry.tag in (*_RECORDS, "DW_TAG_typedef"):
            record = _plain(entry) if _name(entry) else None
            if record and record.tag in _RECORDS and not _get(record, "declaration"):
                yield _name(entry), record
            yield from _definitions_in(entry)  # In C, a struct is no scope.


def read_record(name: str, entry: Any) -> CRecord:
    fields: dict[str, BitField] = {}
    for path, field in _fields(entry, (), 0, 0):
        flat = "_".join(path).lower()
        if flat in fields:
            raise Unmappable(f"two of its fields would be called {flat}")
        if len(fields) == MAX_FIELDS:
            raise Unmappable(f"it has more than the limit of {MAX_FIELDS:,} fields")
        fields[flat] = field
    return CRecord(name, _get(entry, "byte_size", 0), fields)


def _fields(
    entry: Any, path: tuple[str, ...], low: int, depth: int
) -> Iterator[tuple[tuple[str, ...], BitField]]:
    if depth > MAX_DEPTH:
        raise Unmappable(f"it is nested more than {MAX_DEPTH} deep")
    if entry.tag in _RECORDS:
        for member in entry.iter_children():
            if member.tag == "DW_TAG_inheritance":
                raise Unmappable("it has a base class")
            if member.tag != "DW_TAG_member" or _get(member, "external"):
                continue
            kind, inner = _type_of(member), (*path, *filter(None, [_name(member)]))
            location = _get(member, "data_member_location", 0)
            if not isinstance(location, int):
                raise Unmappable("its offsets are expressions, as in DWARF 2")
            at, width = low + 8 * location, _get(member, "bit_size")
            if width is None:
                yield from _fields(kind, inner, at, depth + 1)
            elif _name(member):
                at += _get(member, "data_bit_offset", 0)
                if (from_top := _get(member, "bit_offset")) is not None:
                    from_top -= from_top >> 63 << 64 if from_top > 0 else 0
                    at += 8 * _get(member, "byte_size", _size(kind)) - from_top - width
                yield inner, _scalar(kind, inner)._replace(low=at, width=width)
    elif entry.tag == "DW_TAG_array_type":
        item, count = _type_of(entry), _count(entry)
        if item.tag == "DW_TAG_base_type" and _size(item) == 1:
            yield path, BitField(low, 8 * count, "bytes")
        elif not count:  # Its length varies, so its items have no names.
            yield path, BitField(low, 0, "bytes")
        elif count > MAX_FIELDS:
            raise Unmappable(f"it has more than the limit of {MAX_FIELDS:,} fields")
        else:
            for index in range(count):
                at = low + 8 * index * _size(item)
                yield from _fields(item, (*path, str(index)), at, depth + 1)
    else:
        yield path, _scalar(entry, path)._replace(low=low)


def _scalar(entry: Any, path: tuple[str, ...]) -> BitField:
    width = 8 * _size(entry)
    if entry.tag == "DW_TAG_pointer_type":
        return BitField(0, width, "unsigned")
    if entry.tag == "DW_TAG_enumeration_type":
        names = _enumerators(entry)
        return BitField(0, width, "signed" if min(names.values()) < 0 else "unsigned", names)
    kind = _ENCODINGS.get(_get(entry, "encoding"))
    if kind is None or (kind == "float" and (width > 64 or "bf16" in _name(entry))):
        raise Unmappable(f"its field {'_'.join(path)} is a {_name(entry) or entry.tag}")
    return BitField(0, width, kind)


def _enumerators(entry: Any) -> dict[str, int]:
    return {_name(each): _get(each, "const_value") for each in entry.iter_children()}


def _count(array: Any) -> int:
    bounds = array.iter_children()
    return math.prod(_get(each, "count", _get(each, "upper_bound", -1) + 1) for each in bounds)


def _size(entry: Any) -> int:
    if entry.tag == "DW_TAG_array_type":
        return _count(entry) * _size(_type_of(entry))
    return int(_get(entry, "byte_size", entry.cu["address_size"]))


def _type_of(entry: Any) -> Any:
    return _plain(entry.get_DIE_from_attribute("DW_AT_type"))


def _plain(entry: Any) -> Any:
    """Without typedefs and qualifiers. None stands for void."""
    for _ in range(MAX_DEPTH):
        if entry.tag not in _ALIASES:
            return entry
        if "DW_AT_type" not in entry.attributes:
            break
        entry = entry.get_DIE_from_attribute("DW_AT_type")
    return None


def _name(entry: Any) -> str:
    return str(_get(entry, "name", b"").decode(errors="replace"))


def _get(entry: Any, name: str, default: Any = None) -> Any:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return default if attribute is None else attribute.value
