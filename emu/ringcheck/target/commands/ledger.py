"""What the host knows of commands in flight and of resources, and what that obliges the device to.

The device acts at some moment between a command's submission and the collection of its result. So
a resource may be alive from the submission of its maker to the collection of what frees it, and a
check objects only to what is wrong at every such moment.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ringcheck.checks.reporter import Breach
from ringcheck.describe.commands import Command, Extent, Resource, operand
from ringcheck.target.commands.channel import Channel
from ringcheck.target.rewrites import PendingRewrite


@dataclass(eq=False)
class Holding:
    """One resource that the host has asked for."""

    resource: Resource
    name: str
    owner: Holding | None
    fields: dict[str, Any]
    """Of the command that made it, with the addresses that the host allocated."""
    memory: tuple[range, ...]
    handle: int | None = None
    """None until the result has come."""
    died: int | None = None
    """The serial of the latest command by then."""
    cause: str = ""
    is_unique: bool = True
    """Whether its handle may never stand for another."""
    channel: Channel | None = None

    @property
    def is_alive(self) -> bool:
        return self.handle is not None and self.died is None


@dataclass(eq=False)
class Flight:
    """One command that has been submitted."""

    name: str
    """Its key in the target's `commands`."""
    command: Command
    fields: dict[str, Any]
    channel: Channel
    queue: Holding | None
    tag: int
    serial: int
    flaw: str | None = None
    """The field that makes it invalid."""
    is_plain: bool = False
    """Whether the device has no ground to call it malformed."""
    stale: Holding | None = None
    """A dead resource that its step named, and whose handle may not be issued again."""
    expected: int | None = None
    made: Holding | None = None
    data: bytes = b""
    rewrite: tuple[PendingRewrite, dict[str, Any]] | None = None
    """And the fields that it changes."""
    is_done: bool = False

    def as_sent(self) -> dict[str, Any]:
        """Every field, with those that the ring filled in, and a flexible array without padding."""
        return {
            name: value if self.command.fields[name].width else self.fields.get(name, b"")
            for name, value in self.command.decode(self.data).items()
        }


@dataclass
class Ledger:
    serial: int = 0
    flights: dict[tuple[Channel, int], Flight] = field(default_factory=dict)
    holdings: list[Holding] = field(default_factory=list)

    def alive(self, resource: Resource) -> list[Holding]:
        return [each for each in self.holdings if each.resource is resource and each.is_alive]

    def is_freeing(self, resource: Resource, handle: int | None = None) -> bool:
        """Whether a command in flight may free this one (by default, any) or an owner."""
        return any(
            freed is resource.owner or (freed is resource and handle in (None, each.fields[name]))
            for each in self.flights.values()
            for name, freed in each.command.frees.items()
        )

    def owner_for(self, flight: Flight, resource: Resource) -> Holding | None:
        """The owner in whose name a command acts, if it has one."""
        if resource.owner is None or flight.command.on is resource.owner:
            return flight.queue if resource.owner else None
        for name, kind in flight.command.handles.items():
            if kind is resource.owner:
                named = (each for each in self.alive(kind) if each.handle == flight.fields[name])
                return next(named, None)
        return None

    def candidates(self, flight: Flight, name: str) -> Iterator[Holding]:
        """What the handle in this field may have stood for, while the command was in flight."""
        resource, handle = flight.command.handles[name], flight.fields[name]
        owner = self.owner_for(flight, resource)
        for each in self.holdings:
            if (
                each.resource is resource
                and each.handle in (handle, None)
                and (each.died is None or each.died >= flight.serial)
                and (owner is None or each.owner in (owner, None))
            ):
                yield each

    def check_success(self, flight: Flight) -> None:
        """Object if this command had to be refused."""
        if flight.flaw is not None:
            expected = f"the refusal of a {flight.name} whose {flight.flaw} is not valid"
            raise Breach("REFUSAL", expected, "success", field=f"{flight.name} {flight.flaw}")
        for name, resource in flight.command.handles.items():
            if next(self.candidates(flight, name), None) is None:
                handle, cause = flight.fields[name], "forged"
                for each in self.holdings:
                    if each.resource is resource and each.handle == handle:
                        cause = each.cause if each.died is not None else "foreign"
                expected = f"the refusal of a {flight.name} whose {name}, {handle:#x}, is {cause}"
                raise Breach("HANDLE", expected, "success", field=f"{resource.name} {cause}")
        if (stale := flight.stale) is not None:
            raise Breach(
                "HANDLE",
                f"the refusal of a {flight.name} on {stale.name}, which is {stale.cause}",
                "success, since its handle was issued again; if that is meant, set reuses_handles",
                field=f"{stale.resource.name} reissued",
            )

    def name_handle(self, made: Holding, handle: int) -> None:
        """Object if one of its kind that is alive has the same handle and owner."""
        for each in self.alive(made.resource) if made.is_unique else ():
            if (each.handle, each.owner) == (handle, made.owner):
                raise Breach(
                    "HANDLE",
                    f"a handle of its own for {made.name}",
                    f"{handle:#x}, which {each.name} has; if that is meant, set reuses_handles",
                    field=f"{made.resource.name} issued twice",
                )
        made.handle = handle

    def end(self, holding: Holding, cause: str) -> list[Holding]:
        """Returns all that died, which includes what it owned."""
        holding.died, holding.cause, ended = self.serial, cause, [holding]
        for each in self.holdings:
            if each.owner is holding and each.died is None:
                ended += self.end(each, cause)
        return ended

    def drop(self, channel: Channel | None) -> list[Flight]:
        """The commands of this queue, or with None of all, are owed no result."""
        dropped = [each for each in self.flights.values() if channel in (None, each.channel)]
        for flight in dropped:
            flight.is_done = True
            del self.flights[flight.channel, flight.tag]
        return dropped

    def grants(self, span: range, is_write: bool) -> bool:
        """Whether a command in flight lets the device reach these addresses."""
        for flight in self.flights.values():
            command = flight.command
            for extent in command.writes if is_write else (*command.reads, *command.writes):
                if any(holds(each, span) for each in self._ranges(flight, extent)):
                    return True
        return False

    def _ranges(self, flight: Flight, extent: Extent) -> Iterator[range]:
        offset, length = (operand(each, flight.fields) for each in (extent.offset, extent.length))
        if isinstance(extent.base, int) or extent.base not in flight.command.handles:
            start = operand(extent.base, flight.fields) + offset
            yield range(start, start + length)
            return
        for holding in self.candidates(flight, extent.base):
            for memory in holding.memory[:1] if holding.died is None and offset >= 0 else ():
                yield memory[offset : offset + length]


def holds(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop
