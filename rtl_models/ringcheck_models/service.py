"""A block that takes part in the jobs of engines: it slows, stops or guards them."""

from typing import Any

from ringcheck_models.base_engine import BaseEngine
from ringcheck_models.block import Block, Placement, Soc
from ringcheck_models.engine import find_engines
from ringcheck_models.media_unit import find_units
from ringcheck_protocol.frozen import frozen

AnyEngine = BaseEngine[Any]


@frozen
class ServiceSettings:
    dma: str = "dma"
    """This and the next name entries of the platform file, or are empty for none."""
    core: str = "core"


class Service(Block):
    """A subclass adds its methods to the engines' `on_start`, `on_stop` and `on_landing`."""

    def __init__(self, soc: Soc, placement: Placement, settings: ServiceSettings) -> None:
        super().__init__(soc, placement, settings)
        self._entries = settings

    def connect(self) -> None:
        soc, entries = self.soc, self._entries
        self._channels = tuple(find_engines(soc, "dma", entries.dma) if entries.dma else ())
        self._cores = tuple(find_engines(soc, "core", entries.core) if entries.core else ())
        self._units = tuple(find_units(soc))
        self._engines = self._channels + self._cores + self._units
