"""Firmware emulator and command-processor verification suite for NPUs.

These names, and the modules in docs/reference.md, are the public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ringcheck.checks.reporter import CheckFailed as CheckFailed
    from ringcheck.checks.requirements import Requirement as Requirement
    from ringcheck.checks.requirements import ViolationError as ViolationError
    from ringcheck.conformance.case import case as case
    from ringcheck.conformance.probe import Probe as Probe
    from ringcheck.describe.commands import Command as Command
    from ringcheck.describe.commands import Extent as Extent
    from ringcheck.describe.commands import Resource as Resource
    from ringcheck.describe.commands import host_action as host_action
    from ringcheck.describe.headers import c_types as c_types
    from ringcheck.describe.registers import register_map as register_map
    from ringcheck.describe.rings import Ring as Ring
    from ringcheck.describe.rings import RingPair as RingPair
    from ringcheck.target.commands.steps import Enqueue as Enqueue
    from ringcheck.target.commands.target import RingTarget as RingTarget
    from ringcheck.target.interface import Target as Target
    from ringcheck.target.messages.steps import Send as Send
    from ringcheck.target.settings import Settings as Settings
    from ringcheck.target.transport import DeviceError as DeviceError
    from ringcheck.targets.npu.delegate.library import delegate_path as delegate_path
    from ringcheck.targets.npu.driver.buffer import Buffer as Buffer
    from ringcheck.targets.npu.driver.context import Context as Context
    from ringcheck.targets.npu.driver.errors import StatusError as StatusError
    from ringcheck.targets.npu.driver.queue import Queue as Queue
    from ringcheck.targets.npu.driver.submission import Result as Result
    from ringcheck.targets.npu.driver.submission import Submission as Submission
    from ringcheck.targets.npu.driver.token import Token as Token
    from ringcheck.targets.npu.emulated_device import EmulatedDevice as EmulatedDevice
    from ringcheck.targets.npu.emulated_device import open_device as open_device
    from ringcheck.targets.npu.emulated_pipeline import Pipeline as Pipeline
    from ringcheck.targets.npu.emulated_pipeline import open_pipeline as open_pipeline
    from ringcheck.targets.npu.pipeline.planner import PipelineResult as PipelineResult
    from ringcheck.targets.npu.pipeline.planner import PipelineStage as PipelineStage
    from ringcheck.targets.npu.runtime.loading import open_session as open_session
    from ringcheck.targets.npu.runtime.session import Inference as Inference
    from ringcheck.targets.npu.runtime.session import Job as Job
    from ringcheck.targets.npu.runtime.session import Session as Session
    from ringcheck_models.block import Block as Block
    from ringcheck_models.block import BusError as BusError
    from ringcheck_models.block import InterruptSink as InterruptSink
    from ringcheck_models.custom import IllegalInstruction as IllegalInstruction
    from ringcheck_models.custom import csr as csr
    from ringcheck_models.custom import instruction as instruction
    from ringcheck_models.plain_register import PlainRegister as PlainRegister
    from ringcheck_models.plain_register import WritesSeen as WritesSeen
    from ringcheck_models.plain_register import make_cells as make_cells
    from ringcheck_models.stub.register_block import RegisterBlock as RegisterBlock
    from ringcheck_protocol.constants import Feature as Feature
    from ringcheck_protocol.constants import Permission as Permission
    from ringcheck_protocol.constants import Status as Status
    from ringcheck_protocol.errors import InputError as InputError
    from ringcheck_protocol.errors import RingcheckError as RingcheckError

# Loaded on first use, so that a command starts without the parts that it does not need.
_NAMES = {
    "ringcheck.checks.reporter": "CheckFailed",
    "ringcheck.checks.requirements": "Requirement ViolationError",
    "ringcheck.conformance.case": "case",
    "ringcheck.conformance.probe": "Probe",
    "ringcheck.describe.commands": "Command Extent Resource host_action",
    "ringcheck.describe.headers": "c_types",
    "ringcheck.describe.registers": "register_map",
    "ringcheck.describe.rings": "Ring RingPair",
    "ringcheck.target.commands.target": "RingTarget",
    "ringcheck.target.commands.steps": "Enqueue",
    "ringcheck_models.custom": "IllegalInstruction csr instruction",
    "ringcheck_models.plain_register": "PlainRegister WritesSeen make_cells",
    "ringcheck_models.stub.register_block": "RegisterBlock",
    "ringcheck.target.interface": "Target",
    "ringcheck.target.messages.steps": "Send",
    "ringcheck.target.settings": "Settings",
    "ringcheck.target.transport": "DeviceError",
    "ringcheck.targets.npu.delegate.library": "delegate_path",
    "ringcheck.targets.npu.driver.buffer": "Buffer",
    "ringcheck.targets.npu.driver.context": "Context",
    "ringcheck.targets.npu.driver.errors": "StatusError",
    "ringcheck.targets.npu.driver.queue": "Queue",
    "ringcheck.targets.npu.driver.submission": "Result Submission",
    "ringcheck.targets.npu.driver.token": "Token",
    "ringcheck.targets.npu.emulated_device": "EmulatedDevice open_device",
    "ringcheck.targets.npu.pipeline.planner": "PipelineResult PipelineStage",
    "ringcheck.targets.npu.emulated_pipeline": "Pipeline open_pipeline",
    "ringcheck.targets.npu.runtime.loading": "open_session",
    "ringcheck.targets.npu.runtime.session": "Inference Job Session",
    "ringcheck_models.block": "Block BusError InterruptSink",
    "ringcheck_protocol.constants": "Feature Permission Status",
    "ringcheck_protocol.errors": "InputError RingcheckError",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
