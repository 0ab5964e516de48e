"""Statuses other than OK."""

from numbers import Integral

from ringcheck.target.transport import DeviceError
from ringcheck_protocol.constants import Status
from ringcheck_protocol.errors import InputError, RingcheckError


class StatusError(RingcheckError):
    """A command or a mailbox request ended with a status other than OK."""

    def __init__(self, subject: str, status: Status) -> None:
        super().__init__(subject, status)
        self.subject = subject
        self.status = status

    def __str__(self) -> str:
        return f"{self.subject} ended with {self.status.name}"


def whole_number(name: str, value: object) -> int:
    """Refuse an argument such as `1e7` before it is stored, and fails in some later call."""
    if not isinstance(value, Integral):
        raise InputError(f"{name}: must be an integer, not {value!r:.40}")
    return int(value)


def known_status(code: int, subject: str) -> Status:
    try:
        return Status(code)
    except ValueError:
        raise DeviceError(f"{subject} ended with the unknown status {code:#x}") from None
