"""A transport that a user names. Its faults are told apart from the firmware's, and from ours."""

from typing import Any

from ringcheck.machine.user_members import Members, refuse_returned
from ringcheck.user_modules import load_object
from ringcheck_protocol.errors import InputError

MAX_WAITS_WITHOUT_TIME = 10_000
_METHODS = ("read", "write", "read_register", "write_register", "wait_for_interrupt", "close")


class UserTransport:
    """Calls the class or function that MODULE:NAME names, with no arguments."""

    def __init__(self, reference: str) -> None:
        self._name = f"--transport {reference}"
        self._waits_without_time = 0
        factory = load_object("--transport", reference)
        try:
            self._link = factory()
        except Exception as error:
            raise self._failed("opening it", error) from None
        defaults = {"now": 0, **dict.fromkeys((*_METHODS, "inject"), id)}
        Members(type(self._link), defaults, self._name).check_instance(self._link)
        if missing := [name for name in ("now", *_METHODS) if not hasattr(self._link, name)]:
            raise InputError(f"{self._name}: has no {', '.join(missing)}")

    @property
    def now(self) -> int:
        try:
            return int(self._link.now)
        except Exception as error:
            raise self._failed("now", error) from None

    def read(self, address: int, length_bytes: int) -> bytes:
        data = self._call("read", address, length_bytes)
        if not isinstance(data, bytes | bytearray | memoryview) or len(data) != length_bytes:
            raise InputError(f"{self._name}: read at {address:#010x} gave no {length_bytes} bytes")
        return bytes(data)

    def write(self, address: int, data: bytes) -> None:
        self._call("write", address, data)

    def read_register(self, address: int) -> int:
        value = self._call("read_register", address)
        if not hasattr(value, "__index__"):
            raise InputError(f"{self._name}: read_register at {address:#010x} gave no integer")
        return int(value)

    def write_register(self, address: int, value: int) -> None:
        self._call("write_register", address, value)

    def wait_for_interrupt(self, max_cycles: int) -> bool:
        start = self.now
        is_raised = bool(self._call("wait_for_interrupt", max_cycles))
        self._waits_without_time = 0 if self.now > start else self._waits_without_time + 1
        if self._waits_without_time > MAX_WAITS_WITHOUT_TIME:
            raise InputError(f"{self._name}: now stood still for {MAX_WAITS_WITHOUT_TIME:,} waits")
        return is_raised

    def inject(self, block: str, fault: str, amount: int) -> None:
        if not hasattr(self._link, "inject"):
            raise NotImplementedError
        self._call("inject", block, fault, amount)

    def close(self) -> None:
        self._call("close")

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            value = (function := getattr(self._link, method))(*arguments)
        except Exception as error:
            if method == "inject" and isinstance(error, NotImplementedError):
                raise
            raise self._failed(method, error) from None
        is_verdict = value is False and method in ("write", "write_register", "inject")
        refuse_returned(function, value, is_verdict, self._name, "hint: raise an exception to fail")
        return value

    def _failed(self, what: str, error: Exception) -> InputError:
        return InputError(f"{self._name}: {what} failed: {type(error).__name__}: {error}")
