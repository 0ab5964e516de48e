"""Counts the controller's reads of command buffers against the records that it had to run."""

from __future__ import annotations

from ringcheck.verify.monitors.reporter import Breach
from ringcheck_protocol.constants import MAX_RECORDS
from ringcheck_protocol.rings import COMMAND_BYTES


class RecordReads:
    """A read does not say which call it serves, so the count is taken when no call is left."""

    def __init__(self) -> None:
        self._executions: dict[tuple[int, int], int] = {}  # By address and length.
        self._read: dict[int, int] = {}  # Bytes, by word address.
        self._spare_bytes = 0
        self._is_exact = True

    def excuse(self) -> None:
        """It is not known which records a call reads, only that there is a limit to them."""
        self._is_exact = False
        self._spare_bytes = max(self._spare_bytes, 0) + MAX_RECORDS * COMMAND_BYTES

    def allow(self, address: int, length_bytes: int, times: int = 1) -> None:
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
        allowed: dict[int, int] = {}
        for (address, length_bytes), count in self._executions.items() if self._is_exact else ():
            for word in range(address, address + length_bytes, 4):
                allowed[word] = allowed.get(word, 0) + 4 * count
        for word, most_bytes in allowed.items():
            if self._read.get(word, 0) > most_bytes:
                raise Breach(
                    "RING-013",
                    f"at most {most_bytes:,} bytes read from the record's word at {word:#010x}",
                    f"{self._read[word]:,} bytes read",
                    field="record",
                )
        self._executions.clear()
        self._read.clear()
        self._spare_bytes = 0
        self._is_exact = True
