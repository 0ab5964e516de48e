"""What the firmware is given to read from its console."""

from collections.abc import Callable


class ConsoleInput:
    """One stream, known in full before the run. Whoever takes a byte first has it."""

    def __init__(self, data: bytes = b"") -> None:
        self._data = data
        self._end_listeners: tuple[Callable[[], None], ...] = ()
        self.taken_bytes: int = 0
        """No reset rewinds it."""
        self.reads_past_end: int = 0

    @property
    def remaining_bytes(self) -> int:
        return len(self._data) - self.taken_bytes

    def peek(self, length_bytes: int) -> bytes:
        """What `take` would return."""
        return self._data[self.taken_bytes : self.taken_bytes + length_bytes]

    def take(self, length_bytes: int) -> bytes:
        """Fewer bytes than that, or none, at the end of the input."""
        self.reads_past_end += not self.remaining_bytes
        data = self.peek(length_bytes)
        self.taken_bytes += len(data)
        for listener in self._end_listeners if data and not self.remaining_bytes else ():
            listener()
        return data

    def on_end(self, listener: Callable[[], None]) -> None:
        """Call this when the last byte is taken, by anyone."""
        self._end_listeners += (listener,)
