"""The errors that every Ringcheck package raises."""


class RingcheckError(Exception):
    """Base of every error that Ringcheck raises on purpose."""


class InputError(RingcheckError):
    """A file, option or argument cannot be used. The command line exits with status 2.

    The message reads `PLACE: CAUSE`. Each note is a further line, such as `hint: ...`.
    """

    def __init__(self, message: str, *notes: str) -> None:
        super().__init__(message, *notes)
        self.message = message
        self.notes = notes

    def __str__(self) -> str:
        return "\n  ".join((self.message, *self.notes))
