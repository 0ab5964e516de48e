"""What the components and properties of SystemRDL 2.0 mean for a stub.

A stub's hardware side is idle, so a property that only it could bring into play changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from ringcheck_models.stub.model import MASKS, StubRegister
from ringcheck_protocol.errors import InputError

MAX_REGISTERS = 16_384
MAX_REGISTER_BITS = 2048
_BUS_BITS = 32

_EFFECT_MASKS = {
    "rclr": ("read_to_clear",),
    "rset": ("read_to_set",),
    "woclr": ("write_one_to_clear",),
    "woset": ("write_one_to_set",),
    "wot": ("write_one_to_toggle",),
    "wzc": ("write_zero_to_clear",),
    "wzs": ("write_zero_to_set",),
    "wzt": ("write_zero_to_toggle",),
    "wclr": ("write_one_to_clear", "write_zero_to_clear"),
    "wset": ("write_one_to_set", "write_zero_to_set"),
}


def _is_internal(value: Any) -> bool:
    """Whether it refers to something in the map, which software could then set going."""
    return not isinstance(value, int) and getattr(value, "component_type_name", "") != "signal"


def _is_custom(effect: Any) -> bool:
    return effect.name not in _EFFECT_MASKS


# For each property: which of its values a stub cannot honour, and why.
_REFUSALS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(
        ("next", "we", "wel", "hwset", "hwclr", "incr", "decr"),
        (_is_internal, "another part of the map drives the field"),
    ),
    **dict.fromkeys(("swwe", "swwel"), (bool, "hardware decides when the field can be written")),
    **dict.fromkeys(("onread", "onwrite"), (_is_custom, "the file does not say what happens")),
    **dict.fromkeys(("bridge", "shared"), (bool, "it has only one address space")),
    # These two are PeakRDL's, not the language's.
    **dict.fromkeys(("buffer_reads", "buffer_writes"), (bool, "it buffers nothing")),
    "reset": (lambda value: not isinstance(value, int), "the value is not a constant"),
    "bigendian": (bool, "its bus is little-endian"),
    "accesswidth": (lambda bits: bits > _BUS_BITS, f"no access is wider than {_BUS_BITS} bits"),
}
IGNORABLE = (*_REFUSALS, "alias", "mem")


class RegisterReader:
    """Walks an elaborated address map. `place_of` gives a source reference's file and line."""

    def __init__(self, top: Any, ignored: Collection[str], place_of: Callable[[Any], str]) -> None:
        self._top = top
        self._ignored = ignored
        self._place_of = place_of

    def registers(self) -> list[StubRegister]:
        registers: list[StubRegister] = []
        for register in self._within(self._top):
            self._require_room(len(registers) + 1)
            registers.append(register)
        return registers

    def _within(self, node: Any) -> Iterator[StubRegister]:
        self._require_honoured(node)
        kind = node.component_type_name
        if kind == "reg":
            yield self._register(node)
        elif kind == "mem" and "mem" not in self._ignored:
            yield self._memory(node)  # Its virtual registers only name its contents.
        else:
            for child in node.children():
                # Unrolling an array begins with a list of all its indices.
                self._require_room(getattr(child, "n_elements", 1))
                for element in child.unrolled():
                    yield from self._within(element)

    def _register(self, node: Any) -> StubRegister:
        all_bits = self._all_bits(node, node.size)
        masks = dict.fromkeys((*MASKS, "survives_reset"), 0)
        value = defined = writable = 0
        for field in node.fields():
            self._require_honoured(field)
            bits = (1 << field.width) - 1 << field.low
            defined |= bits
            if field.has_overlaps and not field.is_sw_readable:
                continue  # A read gives the other field, so software never sees this one.
            writable |= bits * field.is_sw_writable
            value |= _reset_value(field) << field.low
            for mask in _masks_of(field):
                masks[mask] |= bits
        masks["read_only"] = all_bits & ~writable
        primary = ""
        if node.is_alias and "alias" not in self._ignored:
            primary = self._name(node.alias_primary)
            self._require_separate_fields(node)
            masks["write_only"] |= all_bits & ~defined
        is_stated = "accesswidth" in node.list_properties() and "accesswidth" not in self._ignored
        return StubRegister(
            self._name(node),
            node.absolute_address,
            node.size,
            value,
            reads_as_one=all_bits & ~defined if node.owning_addrmap.get_property("rsvdset") else 0,
            min_access_bytes=node.get_property("accesswidth") // 8 if is_stated else 1,
            primary=primary,
            is_write_side=node.has_overlaps and not node.has_sw_readable,
            entries=1,
            fields=tuple((f.inst_name, (1 << f.width) - 1 << f.low) for f in node.fields()),
            **masks,
        )

    def _memory(self, node: Any) -> StubRegister:
        entries = node.get_property("mementries")
        all_bits = self._all_bits(node, node.size // entries)
        bits = (1 << node.get_property("memwidth")) - 1
        return StubRegister(
            self._name(node),
            node.absolute_address,
            node.size // entries,
            read_only=all_bits & ~(bits * node.is_sw_writable),
            write_only=all_bits * (not node.is_sw_readable),
            write_once=all_bits * _is_write_once(node),
            survives_reset=all_bits,
            entries=entries,
        )

    def _all_bits(self, node: Any, size_bytes: int) -> int:
        """Of a register or of a memory's entry, if it is within the limits."""
        if 8 * size_bytes > MAX_REGISTER_BITS:
            cause = f"is wider than the limit of {MAX_REGISTER_BITS:,} bits"
        elif node.absolute_address + node.size > 1 << _BUS_BITS:
            cause = f"ends past the {_BUS_BITS}-bit address space"
        else:
            return (1 << 8 * size_bytes) - 1
        raise InputError(f"{self._place_of(node.inst_src_ref)}: {self._name(node)} {cause}")

    def _require_room(self, count: int) -> None:
        if count > MAX_REGISTERS:
            place = self._place_of(None)
            raise InputError(f"{place}: has more than the limit of {MAX_REGISTERS:,} registers")

    def _require_separate_fields(self, alias: Any) -> None:
        """A register has one value, which a read-only and a write-only field cannot share."""
        if any(field.alias_primary.has_overlaps for field in alias.fields()):
            cause = "fields of its primary share bits"
            raise self._refusal(alias, "alias", cause, alias.inst_src_ref)

    def _require_honoured(self, node: Any) -> None:
        for name in node.list_properties():
            if name in _REFUSALS and name not in self._ignored:
                is_refused, cause = _REFUSALS[name]
                if is_refused(node.get_property(name)):
                    source = node.property_src_ref.get(name) or node.inst_src_ref
                    raise self._refusal(node, name, cause, source)

    def _refusal(self, node: Any, construct: str, cause: str, source: Any) -> InputError:
        return InputError(
            f"{self._place_of(source)}: {self._name(node) or node.inst_name}:"
            f" a stub cannot honour {construct}, since {cause}",
            f'hint: model the block in Python, or give the stub ignore = ["{construct}"]',
        )

    def _name(self, node: Any) -> str:
        return str(node.get_rel_path(self._top))


def _reset_value(field: Any) -> int:
    reset = field.get_property("reset")
    if not isinstance(reset, int):
        return 0
    return int(f"{reset:0{field.width}b}"[::-1], 2) if field.msb < field.lsb else reset


def _masks_of(field: Any) -> Iterator[str]:
    for key in ("onread", "onwrite"):
        yield from _EFFECT_MASKS.get(getattr(field.get_property(key), "name", ""), ())
    if not field.is_sw_readable or field.get_property("singlepulse"):
        yield "write_only"
    if _is_write_once(field):
        yield "write_once"
    if field.get_property("reset") is None:
        yield "survives_reset"


def _is_write_once(node: Any) -> bool:
    return node.get_property("sw").name in ("w1", "rw1")
