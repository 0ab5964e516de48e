"""Running a lowered network on a device."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ringcheck.host.device import Device
from ringcheck.host.errors import DeviceError, StatusError
from ringcheck.host.program import Program
from ringcheck_protocol.constants import Feature, Permission

_NEEDED_FEATURES = Feature.COMMAND_BUFFERS | Feature.COMPUTE


@dataclass(frozen=True)
class Inference:
    outputs: tuple[NDArray[Any], ...]
    layers: dict[int, NDArray[Any]]
    """Each operator's output that the program keeps, by its tensor index in the source model."""
    records: int
    cycles: int


class Session:
    """A program loaded in a context of its own. It survives resets."""

    def __init__(self, device: Device, program: Program, priority: int = 0) -> None:
        if missing := _NEEDED_FEATURES & ~device.features:
            raise DeviceError(f"the firmware lacks what a network needs: {missing.name}")
        self.program = program
        self.context = context = device.context(program.tensor_bytes)
        self.queue = context.queue(priority)
        self._commands = context.buffer(program.commands, Permission.EXECUTE)
        self._constants = context.buffer(program.constants, Permission.READ)
        self._arena = context.buffer(program.arena_bytes)

    def run(self, *inputs: NDArray[Any]) -> Inference:
        program = self.program
        program.check_inputs(inputs)
        if self.queue.is_quarantined:
            self.queue.reset()
        for spec, array in zip(program.inputs, inputs, strict=True):
            self._arena.write(array, spec.offset or 0)
        bindings = (self._constants, self._arena)
        result = self.queue.call(self._commands, bindings, replay=True).wait()
        if not result.ok:
            layer = program.layer_of_record(result.records)
            place = f"operator {layer.operator_index} ({layer.operator_name})" if layer else None
            raise StatusError(place or "the network", result.status)
        arena = self._arena.read()
        kept = [layer.output for layer in program.layers if layer.output.offset is not None]
        return Inference(
            outputs=tuple(spec.read(arena) for spec in program.outputs),
            layers={spec.index: spec.read(arena) for spec in kept},
            records=result.records,
            cycles=result.cycles,
        )

    def close(self) -> None:
        self.context.close()
