"""Firmware emulator and command-processor verification suite for NPUs.

These names, and the formats in `ringcheck_protocol` that docs/api.md lists, are the public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ringcheck.convert.artifact import open_session as open_session
    from ringcheck.fuzz.own.target import CheckFailed as CheckFailed
    from ringcheck.fuzz.own.target import Target as Target
    from ringcheck.host.buffer import Buffer as Buffer
    from ringcheck.host.context import Context as Context
    from ringcheck.host.errors import DeviceError as DeviceError
    from ringcheck.host.errors import StatusError as StatusError
    from ringcheck.host.queue import Queue as Queue
    from ringcheck.host.runtime import Inference as Inference
    from ringcheck.host.runtime import Job as Job
    from ringcheck.host.runtime import Session as Session
    from ringcheck.host.submission import Result as Result
    from ringcheck.host.submission import Submission as Submission
    from ringcheck.host.token import Token as Token
    from ringcheck.verify.bench import EmulatedDevice as EmulatedDevice
    from ringcheck.verify.bench import ViolationError as ViolationError
    from ringcheck.verify.bench import open_device as open_device
    from ringcheck_models.block import Block as Block
    from ringcheck_models.block import BusError as BusError
    from ringcheck_models.block import InterruptSink as InterruptSink
    from ringcheck_protocol.constants import Feature as Feature
    from ringcheck_protocol.constants import Permission as Permission
    from ringcheck_protocol.constants import Status as Status
    from ringcheck_protocol.errors import InputError as InputError
    from ringcheck_protocol.errors import RingcheckError as RingcheckError

# Loaded on first use, so that a command starts without the parts that it does not need.
_HOMES = {
    "Block": "ringcheck_models.block",
    "Buffer": "ringcheck.host.buffer",
    "BusError": "ringcheck_models.block",
    "CheckFailed": "ringcheck.fuzz.own.target",
    "Context": "ringcheck.host.context",
    "DeviceError": "ringcheck.host.errors",
    "EmulatedDevice": "ringcheck.verify.bench",
    "Feature": "ringcheck_protocol.constants",
    "Inference": "ringcheck.host.runtime",
    "InputError": "ringcheck_protocol.errors",
    "InterruptSink": "ringcheck_models.block",
    "Job": "ringcheck.host.runtime",
    "Permission": "ringcheck_protocol.constants",
    "Queue": "ringcheck.host.queue",
    "Result": "ringcheck.host.submission",
    "RingcheckError": "ringcheck_protocol.errors",
    "Session": "ringcheck.host.runtime",
    "Status": "ringcheck_protocol.constants",
    "StatusError": "ringcheck.host.errors",
    "Submission": "ringcheck.host.submission",
    "Target": "ringcheck.fuzz.own.target",
    "Token": "ringcheck.host.token",
    "ViolationError": "ringcheck.verify.bench",
    "open_device": "ringcheck.verify.bench",
    "open_session": "ringcheck.convert.artifact",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
