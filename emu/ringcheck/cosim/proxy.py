"""A block of the machine whose behaviour is in the simulator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ringcheck.cosim.link import COMMAND, Link, LinkOperation
from ringcheck.cosim.signals import SignalError, known
from ringcheck.machine.machine import Machine
from ringcheck.machine.rtl_failure import RtlFailure
from ringcheck.machine.verilog_keys import BUS_SIGNALS
from ringcheck_models.block import Block, BusError, Placement, Soc

PATIENCE_CLOCKS = 10_000
"""How long a block may take over a register access."""

Outputs = Mapping[str, int]
"""The values of a shell's `outputs`, by port."""

_ALL_LANES = 0xF


class Reply(NamedTuple):
    changes: list[Outputs]
    """Each state of the outputs on the way, in order."""
    response: int
    data: int


class Proxy(Block, ABC):
    """The block lags behind the machine, and catches up at each command.

    Its first command powers it on with a real reset. So a snapshot from before that can be
    restored, and one simulator serves one machine after another.
    """

    output_widths: ClassVar[Mapping[str, int]]
    """The layout of the shell's `outputs`, highest bits first."""
    offset_limit: ClassVar[int] = 0x100

    def __init__(
        self, link: Link, number: int, soc: Soc, placement: Placement, settings: object
    ) -> None:
        super().__init__(soc, placement, settings)
        self.link = link
        self._number = number
        self._commands_sent: int | None = None
        self._ticket: int | None = None
        self.outputs: Outputs = dict.fromkeys(self.output_widths, 0)
        self.reached_cycle = 0
        """Ahead of the machine's just after an access, which takes clocks but no cycles."""
        self.is_active = False

    @abstractmethod
    def note(self, before: Outputs, after: Outputs) -> None:
        """Act on a change of the outputs."""

    def check_outputs(self, outputs: Outputs) -> None:
        """Raise SignalError for a value that means nothing."""

    def next_visit_cycle(self) -> int | None:
        """When the block must next catch up, if nothing touches it before."""
        return None

    def writes_may_fail(self) -> bool:
        """Whether a bus master's shell must ask for the response to each burst."""
        return False

    def land(self, beats: bytes) -> None:
        """Carry out what a bus master has written."""
        raise NotImplementedError

    def serve_request(self, kind: bytes, fields: list[bytes]) -> bytes:
        """Answer a line of the shell's own, while the simulator waits."""
        raise NotImplementedError

    def port_name(self, signal: str) -> str:
        return f"s_axil_{signal}" if signal in BUS_SIGNALS else signal

    def read(self, offset: int) -> int:
        return self.access(LinkOperation.READ, offset)

    def write(self, offset: int, value: int) -> None:
        self.access(LinkOperation.WRITE, offset, value)

    def access(
        self, operation: LinkOperation, offset: int, value: int = 0, lanes: int = _ALL_LANES
    ) -> int:
        if offset >= self.offset_limit:
            raise BusError
        reply = self.exchange(operation, offset, value, lanes)
        if not reply.response:
            self.note_access(
                operation, offset, reply.data if operation is LinkOperation.READ else value
            )
        self.follow(reply)
        if reply.response:
            raise BusError
        return reply.data

    def note_access(self, operation: LinkOperation, offset: int, value: int) -> None:
        """Act on an access that the block has accepted, before the outputs that it changed."""

    def command(self, operation: LinkOperation, value: int = 0) -> None:
        self.follow(self.exchange(operation, 0, value))

    def visit(self) -> None:
        self.command(LinkOperation.ADVANCE)

    def follow(self, reply: Reply) -> None:
        for outputs in reply.changes:
            before, self.outputs = self.outputs, outputs
            self.note(before, outputs)
        self.plan_visit()

    def plan_visit(self) -> None:
        soc, cycle = self.soc, self.next_visit_cycle()
        soc.cancel(self._ticket)
        self._ticket = None if cycle is None else soc.after(max(cycle - soc.now, 1), self.visit)

    def exchange(
        self, operation: LinkOperation, offset: int = 0, value: int = 0, lanes: int = _ALL_LANES
    ) -> Reply:
        """Nothing is emitted meanwhile, so no listener can find the simulator half way."""
        link, number = self.link, self._number
        changes: list[Outputs] = []
        if self._commands_sent is None:
            self._converse(changes, LinkOperation.POWER_ON, 0, 0, 0)
        elif self._commands_sent != link.commands_sent[number]:
            raise RuntimeError(f"{self.name} is in a simulator, which cannot go back in time")
        reply = self._converse(changes, operation, offset, value, lanes)
        self._commands_sent = link.commands_sent[number] = link.commands_sent.get(number, 0) + 1
        return reply

    def _converse(
        self, changes: list[Outputs], operation: LinkOperation, offset: int, value: int, lanes: int
    ) -> Reply:
        link, time_ns = self.link, b"0"
        try:
            facts = (self.writes_may_fail(), lanes, offset, value, self.soc.now)
            link.send(COMMAND.pack(self._number, operation, *facts))
            while True:
                beats, kind, time_ns, *fields = link.receive()
                if beats:
                    self.land(beats)
                if kind == b"d":
                    return Reply(changes, *self._finish(operation, lanes, fields))
                if kind == b"o":
                    changes.append(self._split(fields[0]))
                elif kind == b"n":
                    signal, seen = (field.decode() for field in fields)
                    raise SignalError(signal, f"is still {seen} after {PATIENCE_CLOCKS:,} clocks")
                else:
                    link.send(self.serve_request(kind, fields))
        except SignalError as error:
            observed = f"{self.port_name(error.signal)} {error.problem}"
            failure = RtlFailure(
                "the Verilog broke the rules of its ports",
                f"{self.name}.{observed}, at {int(time_ns):,} ns of simulated time",
                self.port_name(error.signal),
            )
        except RtlFailure as error:
            failure = error
        raise self._placed(failure, operation, offset)

    def _finish(self, operation: LinkOperation, lanes: int, fields: list[bytes]) -> tuple[int, int]:
        clocks, cycle, is_active, response_bits, data_bits = fields
        self.link.clocks += int(clocks)
        self.reached_cycle = int(cycle)
        self.is_active = bool(known("busy", is_active, 2))
        is_read = operation is LinkOperation.READ
        response = known("rresp" if is_read else "bresp", response_bits, 2) & 2  # Either error.
        if response or not is_read:
            return response, 0
        if lanes != _ALL_LANES:
            data_bits = b"".join(
                data_bits[24 - 8 * lane :][:8] if lanes >> lane & 1 else b"0" * 8
                for lane in (3, 2, 1, 0)
            )
        return response, known("rdata", data_bits, 2)

    def _split(self, bits: bytes) -> Outputs:
        outputs, start = {}, 0
        for port, width in self.output_widths.items():
            outputs[port] = known(port, bits[start : start + width], 2)
            start += width
        self.check_outputs(outputs)
        return outputs

    def _placed(self, failure: RtlFailure, operation: LinkOperation, offset: int) -> RtlFailure:
        doing = f"while {self.name} ran"
        if operation in (LinkOperation.READ, LinkOperation.WRITE):
            name = self.register_name(offset)
            register = f"{self.name}.{name}" if name else f"{self.name}+{offset:#x}"
            doing = f"in a {operation.name.lower()} of {register}"
        elif operation in (LinkOperation.RESET, LinkOperation.POWER_ON):
            doing = f"in a reset of {self.name}"
        what = f"{failure.what}, {doing} at cycle {self.soc.now:,}"
        placed = RtlFailure(what, failure.observed, failure.field)
        if isinstance(self.soc, Machine):
            placed.image = self.soc.image
            placed.instructions, placed.location = self.soc.instructions, self.soc.location()
        return placed
