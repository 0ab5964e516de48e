"""Where the native half of the delegate is."""

from pathlib import Path

from ringcheck_protocol.errors import RingcheckError

_PATH = Path(__file__).absolute().with_name("libringcheck_delegate.so")


def delegate_path() -> str:
    """The library to give LiteRT's `load_delegate`."""
    if not _PATH.exists():
        raise RingcheckError(
            f"{_PATH} is missing; reinstall Ringcheck, or run: python -m ringcheck.cpu.build_native"
        )
    return str(_PATH)
