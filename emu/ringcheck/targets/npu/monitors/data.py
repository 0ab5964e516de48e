"""Keeps the bytes that each buffer and share should hold, and checks each job's result."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ringcheck.checks.reporter import Breach, BrokenDuty
from ringcheck.targets.npu.engine_kinds import KIND_OF_OPCODE
from ringcheck.targets.npu.monitors.device import DeviceModel, JobModel, meets
from ringcheck.targets.npu.monitors.execution import Execution
from ringcheck.targets.npu.reference.arithmetic import result_of
from ringcheck.targets.npu.reference.operations import BY_OPCODE
from ringcheck.targets.npu.reference.rows import Rows, dense
from ringcheck.targets.npu.reference.streams import STREAM_OPCODES, CorruptStream
from ringcheck.targets.npu.reference.work import BUS, IOMMU, Operand, Work
from ringcheck_models.block import Memory
from ringcheck_models.events import IommuUpdated
from ringcheck_protocol.commands import Opcode, Precision
from ringcheck_protocol.constants import Feature

_CHUNK_BYTES = 1 << 14
_ZEROS = bytes(_CHUNK_BYTES)
_TRANSFER_REQUIREMENTS = {
    Opcode.COPY: "DMA-001",
    Opcode.FILL: "DMA-002",
    Opcode.DECODE: "DECODE-001",
    Opcode.DECRYPT: "KEY-002",
}


class Shadow:
    """Its chunks are immutable, so that a snapshot shares them rather than copying them."""

    def __init__(self, memory: Memory, addresses: range, cycle: int) -> None:
        self.memory = memory
        self.low, self.high = addresses.start, addresses.stop
        self.host_cycle = cycle
        """The host has written none of it since."""
        chunks = map(self._live_chunk, addresses[::_CHUNK_BYTES])
        self._chunks = [_ZEROS if chunk == _ZEROS else chunk for chunk in chunks]

    def read(self, low: int, high: int) -> NDArray[np.uint8]:
        first, skip = divmod(low - self.low, _CHUNK_BYTES)
        last = (high - 1 - self.low) // _CHUNK_BYTES
        return np.frombuffer(b"".join(self._chunks[first : last + 1]), np.uint8, high - low, skip)

    def accept(self, rows: Rows) -> None:
        """Take these bytes, and no others, from memory."""
        low, high = max(rows.low, self.low), min(rows.high, self.high)
        if rows.rows == rows.planes == 1:
            data = self.memory.read(low, high - low)
        else:
            live = self.memory.view(low, high - low)
            data = np.where(rows.mask(low, high), live, self.read(low, high)).tobytes()
        index, skip = divmod(low - self.low, _CHUNK_BYTES)
        taken = 0
        while taken < len(data):
            chunk = self._chunks[index]
            piece = data[taken : taken + len(chunk) - skip]
            self._chunks[index] = b"".join((chunk[:skip], piece, chunk[skip + len(piece) :]))
            index, skip, taken = index + 1, 0, taken + len(piece)

    def compare(self, in_flux: list[Rows], requirement: str = "ENG-003") -> None:
        for address, chunk in zip(
            range(self.low, self.high, _CHUNK_BYTES), self._chunks, strict=True
        ):
            live = self._live_chunk(address)
            if live == chunk:
                continue
            changed = np.frombuffer(live, np.uint8) != np.frombuffer(chunk, np.uint8)
            for rows in in_flux:
                low, high = max(rows.low, address), min(rows.high, address + len(chunk))
                if low < high:
                    changed[low - address : high - address] = False
            for offset in np.flatnonzero(changed)[:1].tolist():
                raise Breach(
                    requirement,
                    f"{chunk[offset]:#04x} at {address + offset:#010x}, which no job wrote",
                    f"{live[offset]:#04x}",
                    field="stray byte",
                )

    def _live_chunk(self, address: int) -> bytes:
        return self.memory.read(address, min(_CHUNK_BYTES, self.high - address))


class DataMonitor:
    def __init__(self, device: DeviceModel, check_results: bool) -> None:
        self._device = device
        self._check_results = check_results
        self._shadows: dict[int, Shadow] = {}  # By handle.
        self._mappings: dict[int, dict[int, IommuUpdated]] = {}  # By context, then address.
        self.latest_holder = range(0)
        if not check_results:
            device.reporter.note_off("results of jobs: their check is off")
        device.reporter.listen(IommuUpdated, self._on_iommu)

    def track(self, handle: int, addresses: range) -> None:
        if addresses:
            memory, now = self._memory_at(addresses.start), self._device.machine.now
            self._shadows[handle] = Shadow(memory, addresses, now)

    def release(self, handle: int) -> None:
        if handle in self._shadows:
            self.latest_holder = range(0)
            self._shadows.pop(handle).compare(self._in_flux())

    def check(self, requirement: str = "ENG-003") -> None:
        in_flux = self._in_flux()
        for shadow in self._shadows.values():
            shadow.compare(in_flux, requirement)

    def reset(self, is_cold: bool) -> None:
        self._shadows.clear()
        self.latest_holder = range(0)
        if is_cold:
            self._mappings.clear()

    def holder_of(self, address: int) -> range:
        """The addresses of a buffer or share that holds this one; empty if none does."""
        if address in self.latest_holder:
            return self.latest_holder
        for shadow in self._shadows.values():
            if shadow.low <= address < shadow.high:
                self.latest_holder = range(shadow.low, shadow.high)
                return self.latest_holder
        return range(0)

    def host_wrote(self, low: int, high: int) -> None:
        for shadow in self._shadows.values():
            if shadow.low < high and low < shadow.high:
                shadow.host_cycle = self._device.machine.now
        rows = dense(low, high - low)
        self._accept(rows)
        for job in self._device.jobs.values():
            job.is_raced |= any(map(rows.shares_bytes, job.reads + job.writes))
        self._repair([rows], -1)

    def byte_corrupted(self, address: int) -> None:
        byte = dense(address, 1)
        self._accept(byte)
        for job in self._device.jobs.values():
            job.is_raced |= any(map(byte.shares_bytes, job.reads))  # It must fail: ECC-001.
            if any(map(byte.shares_bytes, job.writes)):
                job.flipped += (address,)

    def job_started(self, job: JobModel, work: Work) -> None:
        """Call before the job joins the running ones."""
        destination, sources = work.destination, work.sources
        if job.step is None:  # Nothing has vouched for its shape, so only its spans are used.
            job.is_raced = job.may_be_refused = True
            destination, sources = _span_of(destination), tuple(map(_span_of, sources))
        job.writes = self._locate(job, destination, is_write=True)
        for source in sources:
            job.reads += self._locate(job, source, is_write=False)
        if destination.space == IOMMU:
            reserved = self._device.reserved_ranges()
            for rows in job.writes:
                low, high = rows.low, rows.high
                for addresses in reserved:
                    if addresses.start < high and low < addresses.stop:
                        raise BrokenDuty("HOST-002")
                job.is_raced |= any(map(rows.shares_bytes, job.reads))  # Through an alias.
        if not self._device.is_coherent and job.execution is not None:
            job.is_raced |= self._may_read_stale_bytes(job, job.execution)
            job.stale_reads = self._stale_reads()
        for other in self._device.jobs.values():
            for first, second in ((job, other), (other, job)):
                for rows in first.writes:
                    if any(map(rows.shares_bytes, second.reads + second.writes)):
                        second.is_raced = True

    def job_ended(self, job: JobModel, is_whole: bool) -> None:
        work = job.step.work if job.step is not None else None
        if work is not None and self._check_results and not job.is_raced:
            self._check_result(job, work, is_whole)
        elif work is not None and self._check_results and is_whole:
            self._device.reporter.note_off("results of jobs whose bytes others could change")
        for rows in job.writes:
            self._accept(rows)
        if self._device.corrupted:
            self._repair(job.writes, job.start_cycle if is_whole and work is not None else -1)

    def may_have_corrupt_stream(self, job: JobModel) -> bool:
        work = job.step.work if job.step is not None else None
        if work is None or work.opcode not in STREAM_OPCODES:
            return False
        try:
            if not job.is_raced:
                self._result_of(job, work)
        except CorruptStream:
            return True
        return job.is_raced

    def _repair(self, writes: list[Rows], start_cycle: int) -> None:
        """These bytes may have been written, and certainly were after this cycle, unless -1."""
        corrupted = self._device.corrupted
        for address, cycle in tuple(corrupted.items()):
            if any(map(dense(address, 1).shares_bytes, writes)):
                if cycle is not None and cycle < start_cycle:
                    del corrupted[address]
                else:
                    corrupted[address] = None

    def _may_read_stale_bytes(self, job: JobModel, execution: Execution) -> bool:
        """The channels' cache may hide what came after its doorbell, or that of its signal."""
        queue = execution.queue
        is_promised = queue.epoch.offers(Feature.NON_COHERENT)
        fresh_cycle = max(queue.rung_cycle(), execution.signal_cycle) if is_promised else -1
        return any(
            shadow.host_cycle > fresh_cycle and shadow.low < rows.high and rows.low < shadow.high
            for shadow in self._shadows.values()
            if shadow.memory is self._device.ddr
            for rows in job.reads
        )

    def _stale_reads(self) -> int:
        cache = self._device.machine.blocks.get("cache")
        return cache.counters().get("stale_channel_reads", 0) if cache else 0

    def _result_of(self, job: JobModel, work: Work) -> NDArray[np.uint8]:
        return result_of(work, [self._view(source) for source in job.reads], job.key)

    def _check_result(self, job: JobModel, work: Work, is_whole: bool) -> None:
        rows = job.writes[0]
        try:
            expected = self._result_of(job, work)
        except CorruptStream:
            if is_whole:
                raise Breach("DECODE-004", "ERROR for a corrupt stream", "DONE") from None
            return
        observed = rows.select(self._view(rows))
        if expected.tobytes() == observed.tobytes():
            return
        wrong = expected != observed
        if job.flipped:
            is_intact = np.ones(rows.span_bytes, np.bool_)
            is_intact[[address - rows.low for address in job.flipped]] = False
            wrong &= rows.select(is_intact)
        if not is_whole:
            holders = (
                s for s in self._shadows.values() if s.low <= rows.low and rows.high <= s.high
            )
            if (shadow := next(holders, None)) is None:
                return
            wrong &= observed != rows.select(shadow.read(rows.low, rows.high))
        if not wrong.any():
            return
        plane, row, byte = place = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        address = rows.address + plane * rows.plane_stride + row * rows.row_stride + byte
        subject = f"{job.execution.queue}: " if job.execution else ""
        requirement = _result_requirement(work) if is_whole else "ENG-003"
        reads_ddr = any(source.space == IOMMU for source in work.sources)
        if not self._device.is_coherent and reads_ddr and self._stale_reads() > job.stale_reads:
            requirement = "CACHE-001"
        due, found = f"{expected[place]:#04x}", f"{observed[place]:#04x}"
        if job.key is not None:  # Reports and bundles are passed on.
            due, found = "the plain byte", "another"
        raise Breach(
            requirement,
            f"{subject}{work.opcode.name} leaves {due} at {address:#010x}"
            + ("" if is_whole else ", or the old byte"),
            f"{found}; {int(wrong.sum()):,} of {wrong.size:,} bytes are wrong",
            field=work.opcode.name,
        )

    def _locate(self, job: JobModel, operand: Operand, is_write: bool) -> list[Rows]:
        """Where the operand is in memory: nowhere if unmapped, or in each mapping that holds it."""
        rows = operand.rows
        if operand.space == BUS:
            return [rows]
        places = set()
        is_clear = True
        low, high = rows.low, rows.high
        for start, mapping in self._mappings.get(job.context_id, {}).items():
            if start < high and low < (end := start + mapping.length_bytes):
                moved = rows.moved(mapping.physical_address - start)
                if (
                    start <= low
                    and high <= end
                    and (mapping.writable if is_write else mapping.readable)
                    and self._device.ddr.holds(moved.low, moved.span_bytes)
                ):
                    places.add(moved)
                else:
                    is_clear = False
        job.may_be_refused |= not (places and is_clear)
        job.is_raced |= len(places) != 1
        return list(places)

    def _on_iommu(self, event: IommuUpdated) -> None:
        mappings = self._mappings.setdefault(event.context_id, {})
        old = mappings.pop(event.device_address, None)
        if event.readable or event.writable:
            mappings[event.device_address] = event
        if old is None:
            return
        was = range(old.physical_address, old.physical_address + old.length_bytes)
        for job in self._device.jobs.values():
            if any(meets(was, rows.low, rows.high) for rows in job.reads + job.writes):
                job.may_be_refused = job.is_raced = True

    def _accept(self, rows: Rows) -> None:
        low, high = rows.low, rows.high
        for shadow in self._shadows.values():
            if shadow.low < high and low < shadow.high:
                shadow.accept(rows)

    def _in_flux(self) -> list[Rows]:
        return [rows for job in self._device.jobs.values() for rows in job.writes]

    def _memory_at(self, address: int) -> Memory:
        device = self._device
        return device.tensor if device.tensor.base <= address < device.tensor.end else device.ddr

    def _view(self, rows: Rows) -> NDArray[np.uint8]:
        return self._memory_at(rows.low).view(rows.low, rows.high - rows.low)


def _result_requirement(work: Work) -> str:
    if work.unit is not None:
        return f"{KIND_OF_OPCODE[work.opcode].name.upper()}-001"
    if work.layer is None:
        return _TRANSFER_REQUIREMENTS[work.opcode]
    is_int8 = work.layer.precision == Precision.INT8
    return BY_OPCODE[work.opcode].requirement if is_int8 else "COMP-017"


def _span_of(operand: Operand) -> Operand:
    return Operand(operand.space, dense(operand.rows.low, max(operand.rows.span_bytes, 1)))
