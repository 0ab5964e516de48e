"""Reading the values of ports."""


class SignalError(Exception):
    """A port shows what it must not. The block's proxy adds its name and the time."""

    def __init__(self, signal: str, problem: str) -> None:
        super().__init__(signal, problem)
        self.signal = signal
        self.problem = problem


def known(signal: str, digits: bytes, base: int = 16) -> int:
    """The value that the simulator printed, unless it has an X or a Z."""
    if digits.strip(b"0123456789abcdef"):
        raise SignalError(signal, f"is unknown: '{'b' if base == 2 else 'h'}{digits.decode()}")
    return int(digits, base)
