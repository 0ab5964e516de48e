"""Which faults strike an engine and which resets cure them, whether it is a model or a twin."""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Generic, Protocol, TypeVar

from ringcheck_models.block import Block, Placement, ResetKind, Soc
from ringcheck_models.events import EngineReset, JobHung
from ringcheck_models.register_names import names_by_offset
from ringcheck_protocol.registers import EngineRegisters

INJECTED_REASON = "an injected fault"


class Hang(IntEnum):
    """In the order of how hard each is to cure."""

    NONE = 0
    UNTIL_ENGINE_RESET = 1
    UNTIL_WARM_RESET = 2
    UNTIL_COLD_RESET = 3


_HANGS = {
    "hang": Hang.UNTIL_ENGINE_RESET,
    "stuck": Hang.UNTIL_WARM_RESET,
    "stuck_until_cold": Hang.UNTIL_COLD_RESET,
}


class Run(Protocol):
    """The running job, as faults see it."""

    hang: Hang
    drops_interrupt: bool
    interrupt_delay_cycles: int

    @property
    def is_stopped(self) -> bool:
        """Hung or aborting."""


RunType = TypeVar("RunType", bound=Run)


class BaseEngine(Block, ABC, Generic[RunType]):
    """A subclass runs the jobs, and gives each its armed faults as it starts."""

    register_names = names_by_offset(EngineRegisters)
    faults = (
        *_HANGS,
        "error",
        "late",
        "drop_interrupt",
        "late_interrupt",
        "spurious_interrupt",
        "disarm",
    )

    def __init__(self, soc: Soc, placement: Placement, settings: object) -> None:
        super().__init__(soc, placement, settings)
        self._run: RunType | None = None
        self._armed: tuple[tuple[str, int], ...] = ()

    def reset_engine(self) -> None:
        """Act on this engine's bit of ENGINE_RESET."""
        stuck = self._run is not None and self._run.hang > Hang.UNTIL_ENGINE_RESET
        self.soc.emit(EngineReset(self.soc.now, self.name, stuck))
        if not stuck:
            self._drop_job()

    def reset(self, kind: ResetKind) -> None:
        if kind is ResetKind.COLD:
            self._armed = ()
            self._drop_job()
        elif self._run is not None and self._run.hang is Hang.UNTIL_WARM_RESET:
            self._run.hang = Hang.UNTIL_ENGINE_RESET

    def inject(self, fault: str, amount: int) -> None:
        run = self._run
        if fault == "disarm":
            self._armed = ()
        elif fault == "spurious_interrupt":
            self.raise_interrupt()
        elif run is None:
            self._armed += ((fault, amount),)
        elif fault in _HANGS:
            self._hang(run, _HANGS[fault])
        elif fault == "drop_interrupt":
            run.drops_interrupt = True
        elif fault == "late_interrupt":
            run.interrupt_delay_cycles = amount
        elif run.is_stopped:
            return  # It can neither fail nor slow down.
        elif fault == "late":
            self._slow_down(run, amount)
        elif fault == "error":
            self._fail(run)

    def _hang(self, run: RunType, hang: Hang) -> None:
        was_hung = run.hang is not Hang.NONE
        run.hang = max(run.hang, hang)
        if not was_hung:
            self._stop(run)
            self.soc.emit(JobHung(self.soc.now, self.name))

    @abstractmethod
    def _stop(self, run: RunType) -> None:
        """Let the job do no more. The engine stays BUSY."""

    @abstractmethod
    def _slow_down(self, run: RunType, extra_cycles: int) -> None: ...

    @abstractmethod
    def _fail(self, run: RunType) -> None: ...

    @abstractmethod
    def _drop_job(self) -> None:
        """Go to IDLE, with no interrupt."""
