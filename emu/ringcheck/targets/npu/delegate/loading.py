"""`load_delegate`: its options, and the chip that they describe."""

import atexit
import os
import weakref
from collections.abc import Mapping
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_uint32

from ringcheck.convert.encryption import read_key
from ringcheck.target.settings import Settings
from ringcheck.targets.npu.delegate.plugin import litert_caller, message_of, new_delegate
from ringcheck.targets.npu.delegate.self_check import require_known_layouts
from ringcheck.targets.npu.delegate.shared_chip import SharedChip
from ringcheck.targets.npu.target import Npu
from ringcheck_protocol.errors import InputError

OPTIONS = ("image", "platform", "load", "device_module", "check", "sanitize", "key")

_wrappers: weakref.WeakSet[object] = weakref.WeakSet()
"""LiteRT's `Delegate` objects."""


class _Arguments(Structure):
    _fields_ = (
        ("keys", POINTER(c_char_p)),
        ("values", POINTER(c_char_p)),
        ("count", c_uint32),
        ("report", CFUNCTYPE(None, c_char_p)),
    )


def create_delegate(address: int) -> int:
    """For native/plugin.c. It returns zero once it has reported an error."""
    given = _Arguments.from_address(address)
    try:
        _wrappers.add(litert_caller().f_locals["self"])
        keys, values = (
            map(os.fsdecode, each[: given.count]) for each in (given.keys, given.values)
        )
        options = dict(zip(keys, values, strict=True))
        settings, key = _settings(options), read_key(options["key"]) if "key" in options else None
        require_known_layouts()
        return new_delegate(SharedChip(settings.load(), key).load_kernel)
    except Exception as error:
        if given.report:
            given.report(message_of(error).encode(errors="backslashreplace"))
        return 0


@atexit.register
def _disarm_finalizers() -> None:
    """LiteRT's needs `ctypes`, and prints a traceback if Python has torn that down first."""
    for wrapper in _wrappers:
        vars(wrapper)["_library"] = None


def _settings(options: Mapping[str, str]) -> Settings:
    def several(name: str) -> list[str]:
        return list(filter(None, options.get(name, "").split(os.pathsep)))

    def is_on(name: str) -> bool:
        value = options.get(name, "true")
        if value.lower() not in ("true", "false", "1", "0"):
            raise InputError(f"option {name}: must be true or false, not {value!r}")
        return value.lower() in ("true", "1")

    if unknown := [name for name in options if name not in OPTIONS]:
        raise InputError(
            f"option {unknown[0]!r}: is unknown", f"hint: the options are {', '.join(OPTIONS)}"
        )
    return Settings(
        image=options.get("image"),
        platform=options.get("platform"),
        target=Npu,
        loads=several("load"),
        device_modules=several("device_module"),
        check_results=is_on("check"),
        sanitize=is_on("sanitize"),
    )
