"""Slows the jobs that together ask more of one bank than it can serve."""

from types import MappingProxyType

from ringcheck_models.block import Placement, Soc
from ringcheck_models.footprint import Footprint
from ringcheck_models.pace import Cause
from ringcheck_models.service import AnyEngine, Service, ServiceSettings
from ringcheck_models.settings import check_range, find_memory
from ringcheck_protocol.frozen import frozen

MAX_BANKS = 32

Loads = dict[int, float]
"""By bank, the part of its time that one job needs."""


@frozen
class TcmBanksSettings(ServiceSettings):
    memory: str = "tensor"
    banks: int = 8
    bytes_per_cycle: int = 8

    def __post_init__(self) -> None:
        check_range("banks", self.banks, 1, MAX_BANKS)
        check_range("bytes_per_cycle", self.bytes_per_cycle, 1)


class TcmBanks(Service):
    settings_type = TcmBanksSettings
    faults = ("busy_banks",)
    fault_amounts = MappingProxyType({"busy_banks": range(1 << MAX_BANKS)})

    def __init__(self, soc: Soc, placement: Placement, settings: TcmBanksSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._busy_loads: Loads = {}
        self._jobs: dict[AnyEngine, Loads | None] = {}  # Worked out only once a job has company.
        self._delayed: set[AnyEngine] = set()
        self._conflicts = [0] * settings.banks

    def connect(self) -> None:
        super().connect()
        self._memory = find_memory(self.soc, "memory", self._settings.memory)
        self._bank_bytes = -(-self._memory.size_bytes // self._settings.banks)
        for engine in self._engines:
            engine.on_start += (self._admit,)
            engine.on_stop += (self._dismiss,)

    def inject(self, fault: str, amount: int) -> None:
        self._busy_loads = {bank: 1.0 for bank in range(self._settings.banks) if amount >> bank & 1}
        self._share_out()

    def counters(self) -> dict[str, int]:
        by_bank = {f"bank{bank}_conflicts": count for bank, count in enumerate(self._conflicts)}
        return {"conflicts": sum(self._conflicts), **by_bank}

    def _admit(self, engine: AnyEngine) -> None:
        self._jobs[engine] = None
        if len(self._jobs) > 1 or self._busy_loads:
            self._share_out()

    def _dismiss(self, engine: AnyEngine) -> None:
        self._jobs.pop(engine, None)
        if self._delayed:
            self._delayed.discard(engine)
            engine.slow(Cause.BANK_CONFLICT, 1)
            self._share_out()

    def _share_out(self) -> None:
        totals = dict(self._busy_loads)
        for engine, loads in self._jobs.items():
            if loads is None:
                loads = self._jobs[engine] = self._loads(engine.footprint())
            for bank, load in loads.items():
                totals[bank] = totals.get(bank, 0) + load
        if not self._delayed and max(totals.values(), default=0) <= 1:
            return
        for engine, loads in self._jobs.items():
            if not loads:
                continue
            # A bank that holds little of a job's traffic can delay it only a little.
            excess, bank = max((load * (totals[bank] - 1), bank) for bank, load in loads.items())
            engine.slow(Cause.BANK_CONFLICT, 1 + max(excess, 0) / max(loads.values()))
            if excess > 0 and engine not in self._delayed:
                self._delayed.add(engine)
                self._conflicts[bank] += 1

    def _loads(self, footprint: Footprint) -> Loads:
        """An operand's traffic is spread evenly over its span."""
        base, bank_bytes = self._memory.base, self._bank_bytes
        capacity_bytes = footprint.cycles * self._settings.bytes_per_cycle
        loads: Loads = {}
        for operand in footprint.reads + footprint.writes:
            span = operand.span
            density = operand.total_bytes / (span.stop - span.start)
            low, high = span.start - base, span.stop - base
            if low < 0 or high > self._memory.size_bytes:
                continue
            for bank in range(low // bank_bytes, (high - 1) // bank_bytes + 1):
                inside = min(high, (bank + 1) * bank_bytes) - max(low, bank * bank_bytes)
                # A job never conflicts with itself: its own timing allows for that.
                loads[bank] = min(loads.get(bank, 0) + inside * density / capacity_bytes, 1)
        return loads
