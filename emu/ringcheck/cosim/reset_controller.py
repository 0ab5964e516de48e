"""The Verilog reset controller and watchdog, wired into the machine."""

from types import MappingProxyType

from ringcheck.cosim.link import Link
from ringcheck.cosim.proxy import Outputs, Proxy
from ringcheck.cosim.signals import SignalError
from ringcheck_models.block import Placement, ResetKind, Soc
from ringcheck_models.events import WatchdogBarked
from ringcheck_models.reset_controller.model import ResetController
from ringcheck_models.reset_controller.tree import ResetControllerSettings, ResetTree
from ringcheck_protocol.control import ResetCause
from ringcheck_protocol.registers import ResetControllerRegisters as Registers


class ResetControllerProxy(Proxy):
    register_names = ResetController.register_names
    faults = ResetController.faults
    output_widths = MappingProxyType(
        {
            "irq": 1,
            "warm_reset": 1,
            "cold_reset": 1,
            "cause": 2,
            "released": 1,
            "engine_reset": 19,
            "due_valid": 1,
            "due_cycles": 64,
        }
    )

    def __init__(
        self,
        link: Link,
        number: int,
        soc: Soc,
        placement: Placement,
        settings: ResetControllerSettings,
    ) -> None:
        super().__init__(link, number, soc, placement, settings)
        self._settings = settings
        self._is_resetting = False

    def connect(self) -> None:
        self._tree = ResetTree(self.soc, self.name, self._settings)

    def check_outputs(self, outputs: Outputs) -> None:
        if outputs["cause"] not in tuple(ResetCause):
            raise SignalError("cause", f"is {outputs['cause']}, which is no ResetCause")

    def note(self, before: Outputs, after: Outputs) -> None:
        risen = {port for port, value in after.items() if value > before[port]}
        self._is_resetting = True
        if "irq" in risen:
            self.soc.emit(WatchdogBarked(self.soc.now, self.name))
            self.raise_interrupt()
        self._tree.reset_engines(after["engine_reset"] & ~before["engine_reset"])
        if "cold_reset" in risen:
            self._tree.reset_cold()
        if "warm_reset" in risen:
            self._tree.reset_warm(ResetCause(after["cause"]))
        if "released" in risen:
            self._tree.release()
        self._is_resetting = False

    def next_visit_cycle(self) -> int | None:
        return self.outputs["due_cycles"] if self.outputs["due_valid"] else None

    def reset(self, kind: ResetKind) -> None:
        if not self._is_resetting:  # The twin stops its watchdog itself for a reset of its own.
            self.write(Registers.BARK_CYCLES, 0)
            self.write(Registers.BITE_CYCLES, 0)

    def inject(self, fault: str, amount: int) -> None:
        is_cold = fault == "cold_reset"
        self.write(Registers.REQUEST, Registers.REQUEST_COLD if is_cold else Registers.REQUEST_WARM)
