"""A network's place on the device: a context, a queue and three buffers, for all its programs."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from ringcheck.convert.network import Network
from ringcheck.convert.program import Program
from ringcheck.targets.npu.driver.device import Device
from ringcheck.targets.npu.driver.errors import StatusError
from ringcheck.targets.npu.driver.submission import Submission
from ringcheck_protocol.commands import Call, Decrypt
from ringcheck_protocol.constants import MAX_BINDINGS, Feature, Permission, Status
from ringcheck_protocol.errors import InputError

_DECODING_HINT = (
    "hint: the chip may lack a decoder or a key store; `convert --no-compress` needs neither"
)

Tensors = dict[int, NDArray[Any]]
"""By index in the source model."""


def require_chip(device: Device, network: Network) -> None:
    """Refuse a network that this device can never run."""
    if network.key is None:
        network.unlocked(None)
    made = f"; it is compiled for profile {network.profile}" if network.profile else ""
    if missing := network.features & ~device.features:
        hint = "hint: give the source model, to run the operators that need it on the CPU"
        raise InputError(
            f"{network.source}: needs the features {missing.name}, which the firmware lacks{made}",
            *[hint] * (missing == Feature.ELEMENTWISE),
            *[_DECODING_HINT] * bool(missing & Decrypt.feature),
        )
    if network.tensor_bytes > (tensor_bytes := device.capabilities.tensor_bytes):
        raise InputError(
            f"{network.source}: is for another chip: it needs {network.tensor_bytes:,} bytes of "
            f"tensor TCM, and this one has {tensor_bytes:,}{made}",
            "hint: convert the source model again, with --platform",
        )


def buffer_sizes(network: Network) -> tuple[int, ...]:
    """In bytes: for the commands, the constants and the arena."""
    needs = ((len(x.commands), len(x.constants), x.arena_bytes) for x in network.programs)
    return tuple(max(1, *sizes) for sizes in zip(*needs, strict=True))


class NpuStages:
    """The programs take turns in the buffers, since a device can map only a few."""

    def __init__(self, device: Device, network: Network, priority: int) -> None:
        command_bytes, constant_bytes, arena_bytes = buffer_sizes(network)
        self._context = context = device.context(network.tensor_bytes)
        try:
            if network.key is not None:
                context.load_key(network.key.secret)
            self._queue = context.queue(priority)
            self._commands = context.buffer(command_bytes, Permission.EXECUTE)
            self._constants = context.buffer(constant_bytes, Permission.READ)
            self._arena = context.buffer(arena_bytes)
        except (InputError, StatusError):
            context.close()
            raise
        self._loaded: Program | None = None

    def start(self, program: Program, tensors: Mapping[int, NDArray[Any]]) -> Submission:
        """The previous call must have ended."""
        if self._queue.is_quarantined:
            self._queue.reset()
        if self._loaded is not program:
            self._commands.write(program.commands)
            self._constants.write(program.constants)
            self._loaded = program
        for spec in program.inputs:
            self._arena.write(tensors[spec.index].tobytes(), spec.offset or 0)
        bindings = (self._constants.handle, self._arena.handle)
        call = Call(
            buffer=self._commands.handle,
            body_bytes=len(program.commands),
            binding_count=len(bindings),
            bindings=bindings + (0,) * (MAX_BINDINGS - len(bindings)),
        )
        return self._queue.submit(call, replay=False)

    def read(self, program: Program) -> Tensors:
        """Its outputs, and those of the layers that it keeps."""
        arena = self._arena.read(0, program.arena_bytes)
        specs = (*(layer.output for layer in program.layers), *program.outputs)
        return {spec.index: spec.read(arena) for spec in specs if spec.offset is not None}

    def stop(self, call: Submission) -> None:
        """Afterwards the call has a result, which may be its own."""
        if Feature.CANCEL in self._context.device.features:
            try:
                # Only for as long as it is needed, since a device has few queues.
                control = self._context.queue()
            except StatusError as error:
                if error.status != Status.NO_RESOURCES:
                    raise
            else:
                call.cancel(control)
                call.wait()
                control.close()
        if call.result is None:
            self._queue.reset()

    def close(self) -> None:
        self._context.close()
