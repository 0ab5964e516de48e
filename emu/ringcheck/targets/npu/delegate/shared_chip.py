"""The emulated chip behind one delegate, on which all its interpreters take turns."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ringcheck.convert.artifact.container import parse_partition
from ringcheck.convert.encryption import WeightKey
from ringcheck.convert.network import Network
from ringcheck.target.bench import Bench, Setup
from ringcheck.targets.npu.delegate.plugin import DelegateKernel
from ringcheck.targets.npu.emulated_device import EmulatedDevice
from ringcheck.targets.npu.runtime.npu_stages import require_chip
from ringcheck.targets.npu.runtime.session import Session
from ringcheck.text import labelled
from ringcheck_protocol.errors import InputError, RingcheckError


class SharedChip:
    """It boots at once. A partition is loaded only while it runs, so any number of models fit."""

    def __init__(self, setup: Setup, key: WeightKey | None = None) -> None:
        self._setup, self._key = setup, key
        self._lock = threading.Lock()
        self._device: EmulatedDevice | None = None
        with self._using():
            pass

    def load_kernel(self, options: bytes, place: str) -> DelegateKernel:
        network = parse_partition(options, "the model", place).unlocked(self._key)
        with self._using() as device:
            require_chip(device, network)
        return DelegateKernel(network.inputs, network.outputs, partial(self._run, network))

    def _run(self, network: Network, inputs: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        # Closing the device makes the monitors' last checks, which no later call could report.
        with self._using() as device, device, Session(device, network) as session:
            return session.run(*inputs).outputs

    @contextmanager
    def _using(self) -> Iterator[EmulatedDevice]:
        """After a failure or an interrupt, the next use gets a new chip."""
        with self._lock:
            device, self._device = self._device, None
            try:
                device = device or EmulatedDevice(Bench(self._setup))
                yield device
            except InputError:
                raise
            except RingcheckError as error:
                image = labelled("image", [self._setup.image.name])
                raise RingcheckError("\n".join([str(error), *image])) from None
            self._device = device
