"""Commands, and the resources that they make, use and free."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ringcheck.describe.records import CRecord, RecordShape
from ringcheck.machine.state import Shared

_F = TypeVar("_F", bound=Callable[..., None])
RESETS = "ringcheck_resets"
"""The attribute that marks a host action."""
ByteCount = str | int | tuple[str | int, int]


class Resource(Shared):
    """A kind of thing that the device knows by a handle. It dies with its `owner`, or a reset."""

    def __init__(
        self, name: str, owner: Resource | None = None, *, reuses_handles: bool = False
    ) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"a resource's name must be one word, not {name!r}")
        self.name, self.reuses_handles = name.lower(), reuses_handles
        self.owner = None if owner is None else _resource(owner, "owner")


class Extent(NamedTuple):
    """Memory that a command lets the device reach. Each part is a field's name, or a number."""

    base: str | int
    """An address, or a handle: the extent then lies in the memory that came with its resource."""
    length: ByteCount
    """It may also be a field's name and the bytes in each item that it counts. So may `offset`."""
    offset: ByteCount = 0


class Command(CRecord):
    """A layout from `c_types`, with its valid values and what it does."""

    def __init__(
        self,
        layout: CRecord,
        valid: Mapping[str, Any] | None = None,
        /,
        *,
        on: Resource | None = None,
        makes: Resource | Mapping[str, Resource] | None = None,
        uses: Mapping[str, Resource] | None = None,
        frees: Mapping[str, Resource] | None = None,
        cancels: str | None = None,
        allocates: Mapping[str, ByteCount] | None = None,
        counts: Mapping[str, str] | None = None,
        reads: Extent | Sequence[Extent] = (),
        writes: Extent | Sequence[Extent] = (),
        **more_valid: Any,
    ) -> None:
        if not isinstance(layout, CRecord):
            raise ValueError(f"a command's layout must come from c_types, not be {layout!r}")
        super().__init__(layout.type_name, layout.size_bytes, layout.fields)
        self.restrict({**layout.valid, **(valid or {}), **more_valid})
        self.on = None if on is None else _resource(on, "on")
        self.chosen_handle: str | None = None
        """The field in which the host names what is made. Without one, the result does."""
        if isinstance(makes, Mapping) and len(makes) == 1:
            ((self.chosen_handle, makes),) = self._handles(makes, "makes").items()
            if self.valid.get(self.chosen_handle, ...) is ...:
                raise ValueError(f"makes: {self.chosen_handle} needs a range of valid handles")
        self.makes = None if makes is None else _resource(makes, "makes")
        self.frees = self._handles(frees or {}, "frees")
        self.handles = self._handles(uses or {}, "uses") | self.frees
        self.cancels = None if cancels is None else self.integer_name(cancels)
        self.allocates: dict[str, tuple[str | int, int]] = {}
        """For each address field: a count, and the bytes in each."""
        for name, size in (allocates or {}).items():
            count = self._byte_count(size)
            self.allocates[self.integer_name(name)] = (
                count if isinstance(count, tuple) else (count, 1)
            )
        self.counts = {self.integer_name(n): self.field_name(a) for n, a in (counts or {}).items()}
        """For each field that counts bytes, the array that holds them."""
        if any(self.fields[each].kind != "bytes" for each in self.counts.values()):
            raise ValueError("counts: a field can only count an array of bytes")
        self.reads, self.writes = self._extents(reads), self._extents(writes)
        self.constants = {n: v[0] for n, v in self.valid.items() if v is not ... and not v[1:]}
        self.reserved = frozenset(filter(None, (*self.handles, *self.allocates, self.cancels)))
        """The fields that the host fills in."""
        if clash := self.reserved.intersection(self.valid):
            raise ValueError(f"{min(clash)}: is filled in by the host, so it takes no values")
        self.shape = RecordShape(self, self.reserved)

    def invalid_fields(self, values: Mapping[str, Any]) -> Iterator[str]:
        yield from super().invalid_fields(values)
        for name, array in self.counts.items():
            if values.get(name, 0) > len(values.get(array, b"")):
                yield name

    def flaw(self, values: Mapping[str, Any], entry: bytes) -> str | None:
        """An invalid field that shows in the entry, where the bytes after an array could be its."""
        shown = {*self.invalid_fields(self.decode(entry)), *self.counts.values()}
        return next((name for name in self.invalid_fields(values) if name in shown), None)

    def is_plain(self, values: Mapping[str, Any]) -> bool:
        """Whether it is valid, and zero outside the fields of which the description speaks."""
        known = {*self.valid, *self.reserved, *self.counts}
        plain = self.encode({n: v for n, v in values.items() if n in known})
        return self.encode(values) == plain and not any(self.invalid_fields(values))

    def _handles(self, given: object, key: str) -> dict[str, Resource]:
        if not isinstance(given, Mapping):
            raise ValueError(f'{key}: must be as in {{"field": resource}}')
        return {self.integer_name(name): _resource(each, key) for name, each in given.items()}

    def _extents(self, given: Extent | Sequence[Extent]) -> tuple[Extent, ...]:
        extents = [given] if isinstance(given, Extent) else given
        if not all(isinstance(each, Extent) for each in extents):
            raise ValueError("reads and writes each take an Extent, or a list of them")
        return tuple(
            Extent(self._operand(base), self._byte_count(length), self._byte_count(offset))
            for base, length, offset in extents
        )

    def _byte_count(self, given: ByteCount) -> ByteCount:
        if isinstance(given, tuple):
            count, item_bytes = given
            return self._operand(count), int(item_bytes)
        return self._operand(given)

    def _operand(self, given: str | int) -> str | int:
        return given if isinstance(given, int) else self.integer_name(given)


def operand(given: ByteCount, values: Mapping[str, Any]) -> int:
    if isinstance(given, tuple):
        return operand(given[0], values) * given[1]
    return given if isinstance(given, int) else int(values.get(given, 0))


def host_action(method: Any = None, *, resets: bool = False) -> Any:
    """Make a method of a `RingTarget` a step. One that `resets` ends every command and resource."""

    def mark(function: _F) -> _F:
        setattr(function, RESETS, resets)
        return function

    return mark if method is None else mark(method)


def host_actions(target_type: type) -> dict[str, str]:
    """The name of each such method, by the name that steps give it."""
    members = ((name, getattr(target_type, name, None)) for name in dir(target_type))
    return {name.lower(): name for name, member in members if hasattr(member, RESETS)}


def _resource(given: object, key: str) -> Resource:
    if not isinstance(given, Resource):
        raise ValueError(f"{key}: needs a Resource, not {given!r}")
    return given
