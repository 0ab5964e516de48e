"""A chip as its host sees it, and the base of the sessions that drive one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ringcheck.checks.reporter import CheckFailed
from ringcheck.machine.machine import Machine
from ringcheck.scenario import Failure, HostSession, Inconclusive
from ringcheck.target.console import Console
from ringcheck.target.transport import NO_MONITORS, EmulatedTransport, Transport
from ringcheck.tomlfile import Table
from ringcheck_models.block import ConsoleOutput
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.target.bench import Setup


class Chip:
    """The host's side of the chip. No time passes in a read or a write."""

    shared_attributes = ("host_keys",)

    def __init__(self, setup: Setup, transport: Transport) -> None:
        self.setup: Setup = setup
        """The image, the platform and the options."""
        self.host_keys: Table = setup.platform.host.unread()
        """The platform's `host` table. A key that the target's `__init__` leaves is refused."""
        self.transport: Transport = transport
        """For a session of your own, which must let time pass."""
        self.read: Callable[[int, int], bytes] = transport.read
        self.write: Callable[[int, bytes], None] = transport.write
        self.read_register: Callable[[int], int] = transport.read_register
        self.write_register: Callable[[int, int], None] = transport.write_register
        self.injected: frozenset[str] = frozenset()
        """The names of the faults that may be affecting it."""
        self.console = Console()
        is_emulated = isinstance(transport, EmulatedTransport)
        self.machine: Machine | None = self.emulated.machine if is_emulated else None
        """None on a board."""
        if self.machine is not None:
            self.machine.subscribe(ConsoleOutput, self.console.add)

    @property
    def emulated(self) -> EmulatedTransport:
        """The transport, for what cannot work on a board."""
        if not isinstance(self.transport, EmulatedTransport):
            raise InputError(f'--transport: target "{self.setup.target.name}" needs the emulator')
        return self.transport


class ChipSession(HostSession):
    """What a target's steps act on. A subclass defines `run`, which lets time pass."""

    def __init__(self, chip: Chip) -> None:
        super().__init__(chip.machine)
        self.chip = chip

    def inject(self, block: str, fault: str, amount: int) -> None:
        inject = getattr(self.chip.transport, "inject", None)
        if self.machine is not None or inject is None:
            super().inject(block, fault, amount)
            return
        try:
            inject(block, fault, amount)
        except NotImplementedError:
            raise Inconclusive("the transport cannot inject faults of this kind") from None
        self.tell(f"Injected the fault {fault} into {block}.")

    def conclude(self) -> None:
        super().conclude()
        if self.machine is not None:
            self.chip.transport.close()

    def explain(self, error: Exception) -> Failure | None:
        if isinstance(error, CheckFailed):
            return error.failure(())
        return super().explain(error)

    def unchecked(self) -> tuple[str, ...]:
        return self.chip.emulated.reporter.unchecked() if self.machine else (NO_MONITORS,)

    def flush(self) -> None:
        """The run is over: collect what the device still holds for traces, in no time."""

    def counts(self) -> dict[str, int]:
        """Figures for the verdict's line, after the instructions and cycles."""
        return {}

    def details(self) -> dict[str, object]:
        """More keys for the JSON of `run`."""
        return {"account": self.account, "console": self.chip.console.text}
