"""The block types that a platform file can name."""

from ringcheck_models.block import Block
from ringcheck_models.cache_unit.model import CacheUnit
from ringcheck_models.chip_info.model import ChipInfo
from ringcheck_models.clint.model import Clint
from ringcheck_models.clock_unit.model import ClockUnit
from ringcheck_models.compute_core.model import ComputeCore
from ringcheck_models.data_mover.model import DataMover
from ringcheck_models.ddr_arbiter.model import DdrArbiter
from ringcheck_models.ecc_unit.model import EccUnit
from ringcheck_models.finisher.model import Finisher
from ringcheck_models.interrupt_controller.model import InterruptController
from ringcheck_models.iommu.model import Iommu
from ringcheck_models.mailbox.model import Mailbox
from ringcheck_models.plic.model import Plic
from ringcheck_models.power_controller.model import PowerController
from ringcheck_models.remap_unit.model import RemapUnit
from ringcheck_models.reset_controller.model import ResetController
from ringcheck_models.stub.model import Stub
from ringcheck_models.tcm_banks.model import TcmBanks
from ringcheck_models.timer.model import Timer
from ringcheck_models.uart16550.model import Uart16550

BLOCK_TYPES: dict[str, type[Block]] = {
    "cache_unit": CacheUnit,
    "chip_info": ChipInfo,
    "clint": Clint,
    "clock_unit": ClockUnit,
    "compute_core": ComputeCore,
    "data_mover": DataMover,
    "ddr_arbiter": DdrArbiter,
    "ecc_unit": EccUnit,
    "finisher": Finisher,
    "interrupt_controller": InterruptController,
    "iommu": Iommu,
    "mailbox": Mailbox,
    "plic": Plic,
    "power_controller": PowerController,
    "remap_unit": RemapUnit,
    "reset_controller": ResetController,
    "stub": Stub,
    "tcm_banks": TcmBanks,
    "timer": Timer,
    "uart16550": Uart16550,
}
