"""Firmware reads each byte of a command once, or the host could change it after its check."""

from ringcheck.checks.reporter import Breach


class ReadOnce:
    """The bytes of one command that the firmware has loaded."""

    def __init__(self, read_mask: int = 0) -> None:
        self.read_mask = read_mask

    def take(self, offset: int, size_bytes: int) -> bool:
        """Note a load, unless any of its bytes was read before. Says whether it was the first."""
        bits = ((1 << size_bytes) - 1) << offset
        is_first = not self.read_mask & bits
        self.read_mask |= bits * is_first
        return is_first


class ReadBudget:
    """For records that may be run many times, and read once for each.

    A read does not say which run it serves, so the count is taken when none is left.
    """

    def __init__(self, requirement: str) -> None:
        self._requirement = requirement
        self._executions: dict[tuple[int, int], int] = {}  # By address and length.
        self._read: dict[int, int] = {}  # Bytes, by word address.
        self._spare_bytes = 0
        self._is_exact = True

    def excuse(self, most_bytes: int) -> None:
        """It is not known which records will be read, only that there is a limit to them."""
        self._is_exact = False
        self._spare_bytes = max(self._spare_bytes, 0) + most_bytes

    def allow(self, address: int, length_bytes: int, times: int = 1) -> None:
        """The firmware has to run this record."""
        key = (address, length_bytes)
        self._executions[key] = self._executions.get(key, 0) + times
        self._spare_bytes += 2 * length_bytes * times

    def note(self, address: int, size_bytes: int) -> bool:
        """Whether this read can be progress, rather than going round in circles."""
        word = address & ~3
        before = self._read.get(word, 0)
        self._read[word] = before + size_bytes
        if before >= 4:
            self._spare_bytes -= size_bytes
        return self._spare_bytes >= 0

    def settle(self) -> None:
        """No run is left: object to any word that was read too often, and start afresh."""
        allowed: dict[int, int] = {}
        for (address, length_bytes), count in self._executions.items() if self._is_exact else ():
            for word in range(address, address + length_bytes, 4):
                allowed[word] = allowed.get(word, 0) + 4 * count
        for word, most_bytes in allowed.items():
            if self._read.get(word, 0) > most_bytes:
                raise Breach(
                    self._requirement,
                    f"at most {most_bytes:,} bytes read from the record's word at {word:#010x}",
                    f"{self._read[word]:,} bytes read",
                    field="record",
                )
        self._executions.clear()
        self._read.clear()
        self._spare_bytes = 0
        self._is_exact = True
