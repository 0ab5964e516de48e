"""The driver on the emulator, for Python programs and tests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ringcheck.files import StrPath
from ringcheck.target.bench import Bench
from ringcheck.target.settings import Settings
from ringcheck.targets.npu.driver.device import ALL_FEATURES, Device
from ringcheck.targets.npu.driver.raw import RawDevice
from ringcheck.targets.npu.target import Npu
from ringcheck_protocol.constants import Feature


class EmulatedDevice(Device):
    """A device on the emulator, which can also be made to misbehave."""

    def __init__(self, bench: Bench, features: Feature = ALL_FEATURES, epoch: int = 1) -> None:
        self.bench = bench
        super().__init__(raw_device(bench), features, epoch)

    def inject(self, block: str, fault: str, amount: int = 0) -> None:
        """Give a block one of its faults, as in `inject("dma0", "hang")`."""
        self.bench.machine.inject(block, fault, amount)

    def counters(self) -> dict[str, dict[str, int]]:
        """What each block has done so far, as in `counters()["core0"]["stalled_cycles"]`."""
        return self.bench.machine.counters()


def raw_device(bench: Bench) -> RawDevice:
    assert isinstance(bench.target, Npu)
    return RawDevice(bench.chip.transport, bench.target.image_bytes, bench.setup.image.name)


def open_device(
    image: StrPath | None = None,
    platform: StrPath = "npu",
    *,
    loads: Sequence[StrPath] = (),
    monitors: bool = True,
    features: Feature = ALL_FEATURES,
) -> EmulatedDevice:
    """Boot an image, by default the reference firmware, on the emulator."""
    setup = Settings(image=image or None, loads=loads, platform=platform, target=Npu).load()
    return EmulatedDevice(Bench(replace(setup, monitors=monitors)), features)
