"""Loading a source or converted model on a device."""

import operator
import os
import warnings
from collections.abc import Sequence

from ringcheck.convert.artifact.conversion import ProfileChoice
from ringcheck.convert.artifact.loading import ModelKeys, load_network
from ringcheck.convert.network import check_input_shapes
from ringcheck.files import StrPath
from ringcheck.targets.npu.driver.device import Device
from ringcheck.targets.npu.driver.errors import whole_number
from ringcheck.targets.npu.runtime.session import Session
from ringcheck_protocol.errors import InputError


def open_session(
    device: Device,
    model: StrPath,
    *,
    priority: int = 0,
    profile: StrPath | None = None,
    tensor_bytes: int | None = None,
    layers: bool = False,
    signature: str | None = None,
    input_shapes: Sequence[Sequence[int]] = (),
    key: StrPath | None = None,
    trust: StrPath | None = None,
) -> Session:
    """Load a model on the device. It warns if any operator will run on the CPU.

    A source model is compiled for `tensor_bytes` of tensor TCM, by default all that is free.
    `input_shapes` size the axes that it leaves open, such as the batch. `key` is the file of an
    encrypted model's key. With `trust`, the file of a public key, it must be signed by that.
    """
    chip = device.capabilities
    free_bytes = chip.tensor_bytes - sum(each.tensor_bytes for each in device.contexts.values())
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model: must be the path of a file, not {type(model).__name__}")
    if tensor_bytes is not None:
        tensor_bytes = whole_number("tensor_bytes", tensor_bytes)
        if tensor_bytes <= 0:
            raise InputError(f"tensor_bytes: must be above 0, not {tensor_bytes}")
    try:
        shapes = [tuple(map(operator.index, shape)) for shape in input_shapes]
    except TypeError:
        raise InputError(
            "input_shapes: must be a list of shapes, such as [(4, 28, 28, 1)]"
        ) from None
    share_bytes = min(tensor_bytes or free_bytes or chip.tensor_bytes, chip.tensor_bytes)
    choice = ProfileChoice.of(profile, share_bytes, max(chip.compute_cores, 1), chip.dma_channels)
    for name, path in (("key", key), ("trust", trust)):
        if not isinstance(path, str | os.PathLike | None):
            raise InputError(f"{name}: must be the path of a file, not {type(path).__name__}")
    request = layers, signature, shapes, ModelKeys.read(key, trust)
    network = load_network(model, choice.granting(device.features), *request)
    check_input_shapes(network.source, network.inputs, shapes)
    if min(free_bytes, share_bytes) < network.tensor_bytes <= chip.tensor_bytes:
        raise InputError(
            f"{network.source}: needs {network.tensor_bytes:,} bytes of tensor TCM, "
            f"and {min(free_bytes, share_bytes):,} are left for it",
            "hint: close a session, or open each from its source with a smaller tensor_bytes",
        )
    if on_cpu := [layer for stage in network.cpu_stages for layer in stage.layers]:
        listed = ", ".join(f"{each.operator_index} ({each.operator_name})" for each in on_cpu)
        warnings.warn(
            f"{network.source}: these operators run on the CPU: {listed}", RuntimeWarning, 2
        )
    return Session(device, network, priority)
