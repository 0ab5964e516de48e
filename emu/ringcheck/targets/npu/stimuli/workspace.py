"""A context and a queue for cases that try many commands, with a model of the context's memory."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ringcheck.targets.npu.driver.context import READ_WRITE
from ringcheck.targets.npu.engine_kinds import KIND_OF_OPCODE, UNITS
from ringcheck.targets.npu.reference.arithmetic import result_of
from ringcheck.targets.npu.reference.compute_rules import validate_compute
from ringcheck.targets.npu.reference.fixed_point import Bytes
from ringcheck.targets.npu.reference.objects import KnownContext, ObjectTable
from ringcheck.targets.npu.reference.rows import strided
from ringcheck.targets.npu.reference.units import UnitCommand
from ringcheck.targets.npu.reference.work import Operand, Work, work_of_payload
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.fields import Value, name_of
from ringcheck.targets.npu.steps.objects import Write, WriteCommands
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck_protocol.commands import COMMANDS, Opcode
from ringcheck_protocol.constants import TENSOR_SHARE_ALIGNMENT, Feature, Permission, Status
from ringcheck_protocol.control import Capabilities
from ringcheck_protocol.jobs import AddressSpace
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.rings import Completion

SHARE = "tensor"
SMALLEST_SHARE_BYTES = 4096
"""What BOOT-003 guarantees."""
CODE_BYTES = 1024

Commands = Mapping[str, CommandSpec]
"""By the words that name each in a failure."""


def fill(destination: Value, row_bytes: int, **fields: Value) -> CommandSpec:
    fields = {"pattern": 0xD4C3B2A1, **fields}
    return CommandSpec(Opcode.FILL, {"destination": destination, "row_bytes": row_bytes, **fields})


def copy(source: Value, destination: Value, row_bytes: int, **fields: Value) -> CommandSpec:
    sides = {"source": source, "destination": destination}
    return CommandSpec(Opcode.COPY, {**sides, "row_bytes": row_bytes, **fields})


def slow_fill(destination: str, length_bytes: int) -> CommandSpec:
    """Rows of one byte make a long job with no injected fault. The length is a multiple of 4096."""
    strides = {"destination_row_stride": 1, "destination_plane_stride": 4096}
    return fill(destination, 1, rows=4096, planes=length_bytes // 4096, **strides)


def loop(iterations: int, *body: CommandSpec, **fields: Value) -> tuple[CommandSpec, ...]:
    """The LOOP record, then its body."""
    head = CommandSpec(Opcode.LOOP, {"iterations": iterations, **fields}, body_records=len(body))
    return (head, *body)


def changed(spec: CommandSpec, **fields: Value) -> CommandSpec:
    return replace(spec, fields={**spec.fields, **fields})


def with_header(spec: CommandSpec, **header: Value) -> CommandSpec:
    return replace(spec, header={**spec.header, **header})


def flagged(flags: int, spec: CommandSpec) -> CommandSpec:
    return with_header(spec, flags=int(flags))


def compute_work(spec: CommandSpec) -> Work:
    """The reference model's view of a valid compute command, in a share at address 0."""
    table = ObjectTable(1, Capabilities(), range(0), 0, granted=Feature.INT16)
    fields = COMMANDS[spec.opcode](**spec.fields)
    work = validate_compute(table, KnownContext(1, 0, 1 << 32), fields)
    assert isinstance(work, Work), f"{spec} is refused: {work}"
    return work


class Workspace:
    """With a share, it takes two contexts and a buffer. Its command buffer is one more."""

    def __init__(self, probe: NpuProbe, share_bytes: int = 0) -> None:
        self.probe = probe
        self.share_bytes = share_bytes
        self.random = random.Random(0)
        self._models: dict[str, Bytes] = {}
        self._code: str | None = None
        self._other_context: str | None = None
        if share_bytes and probe.capabilities.tensor_bytes > 2 * share_bytes:
            # A share at the very start of tensor TCM would hide a forgotten base address.
            self._other_context = probe.context(TENSOR_SHARE_ALIGNMENT)
        self.context = probe.context(share_bytes)
        self.share_address = probe.raw.reply().value
        self.queue = probe.queue(self.context)
        if share_bytes:
            self._staging = probe.buffer(self.context, share_bytes)
            self.load_share(self.random.randbytes(share_bytes))

    def other_context(self) -> str:
        self._other_context = self._other_context or self.probe.context()
        return self._other_context

    # Memory

    def buffer(self, size_bytes: int, permissions: Permission = READ_WRITE) -> str:
        name = self.probe.buffer(self.context, size_bytes, permissions)
        self._models[name] = np.frombuffer(self.probe.read(name), np.uint8).copy()
        return name

    def alias(self, buffer: str, offset: int, device_address: int | None = None) -> str:
        """A second handle for a buffer's bytes from `offset` on. The IOMMU is left as it is."""
        original, name = self.probe.session.buffers[buffer], f"alias{len(self.probe.steps)}"
        fields: dict[str, Value] = {
            "context": self.context,
            "device_address": device_address or original.device_address + offset,
            "physical_address": original.physical_address + offset,
            "length_bytes": original.size_bytes - offset,
            "permissions": int(READ_WRITE),
        }
        with self.probe.preparing():
            self.probe.play(
                SendRequest(RequestCode.MAP_BUFFER, fields, name=name, expect=Status.OK)
            )
        self._models[name] = self._models[buffer][offset:]
        return name

    def load_share(self, data: bytes) -> None:
        self.probe.play(Write(self._staging, data))
        self._models[SHARE] = np.frombuffer(data, np.uint8).copy()
        with self.probe.preparing():
            self.gets("a COPY to the share", copy(self._staging, SHARE, len(data)), Status.OK)
            self.check_memory("a COPY to the share and back")

    def model(self, *specs: CommandSpec) -> None:
        """Note what these valid commands do to memory. They name no binding."""
        for spec in specs:
            shape = COMMANDS[spec.opcode]
            memories = [str(spec.fields.get(name)) for name in shape.handle_fields]
            if spec.opcode in (Opcode.COPY, Opcode.FILL):
                work = _transfer_work(spec)
            elif KIND_OF_OPCODE[spec.opcode] in UNITS:
                work = _unit_work(spec)
            elif Feature.COMPUTE in shape.feature:
                work = compute_work(spec)
                memories = [SHARE] * (len(work.sources) + 1)
            else:
                continue
            *spans, written = [
                self._models[name][rows.low : rows.high]
                for name, (_, rows) in zip(memories, (*work.sources, work.destination), strict=True)
            ]
            work.destination.rows.select(written)[...] = result_of(work, spans)

    def model_share(self, offset: int, data: bytes) -> None:
        """Note that a command writes these bytes."""
        self._models[SHARE][offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def check_memory(self, what: str, share: bool = True) -> None:
        """Every byte must be as in the model. Looking at the share takes a command."""
        for name, model in self._models.items():
            if name not in self.probe.session.buffers and not (name == SHARE and share):
                continue
            found, expected = self._read(name), model.tobytes()
            if found != expected:
                at = int(np.flatnonzero(np.frombuffer(found, np.uint8) != model)[0])
                place = f"offset {at:,} of {'the share' if name == SHARE else name}"
                self.probe.equal(f"after {what}, {place}", found[at:][:8], expected[at:][:8])

    # Commands

    def submit(self, spec: CommandSpec, **descriptor: Value) -> str:
        return self.probe.submit(self.queue, spec, **descriptor)

    def label(self, what: str, name: str) -> str:
        submission = self.probe.session.commands[name].submission
        return f"queue {submission.queue.index}, command {submission.sequence} ({what})"

    def finished(self, what: str, name: str, status: Status = Status.OK) -> Completion:
        return self.probe.finished(name, status, self.label(what, name))

    def gets(self, what: str, spec: CommandSpec, status: Status, **descriptor: Value) -> Completion:
        return self.finished(what, self.submit(spec, **descriptor), status)

    def runs(self, commands: Commands) -> None:
        """Each must complete with OK, and write what it should and nothing else."""
        for what, spec in commands.items():
            self.gets(what, spec, Status.OK)
            self.model(spec)
            self.check_memory(what, share=spec.fields.get("destination", SHARE) == SHARE)

    def accepts(self, commands: Commands) -> None:
        """Each must complete with OK. What it writes is for another requirement to judge."""
        self._all_get(Status.OK, commands)
        for name, model in self._models.items():
            if name == SHARE or name in self.probe.session.buffers:
                model[...] = np.frombuffer(self._read(name), np.uint8)

    def refuses(self, status: Status, commands: Commands) -> None:
        self._all_get(status, commands)
        self.check_memory(f"commands that got {status.name}")

    def gets_past(self, status: Status, what: str, spec: CommandSpec) -> None:
        """For a command that meets one rule, but that cannot run: it must get another status."""
        name = self.submit(spec)
        observed = self.status_of(name)
        expected = f"{self.label(what, name)}: not {status.name}"
        self.probe.check(observed != status, expected, name_of(Status, observed))
        if self.probe.session.queues[self.queue].is_quarantined:
            self.probe.play(RestartQueue(self.queue))

    def status_of(self, name: str) -> Status:
        self.probe.wait(name)
        result = self.probe.session.commands[name].submission.result
        assert result is not None
        return result.status

    # Command buffers

    @property
    def code(self) -> str:
        if self._code is None:
            self._code = self.probe.buffer(self.context, bytes(CODE_BYTES), Permission.EXECUTE)
        return self._code

    def call(self, *records: CommandSpec, offset: int = 0, **fields: Value) -> CommandSpec:
        """Write the records into the command buffer, and give the CALL that runs them."""
        self.probe.play(WriteCommands(self.code, records, offset))
        return CommandSpec(Opcode.CALL, {"buffer": self.code, "offset": offset, **fields})

    def call_gets(
        self, what: str, call: CommandSpec, status: Status, effects: Sequence[CommandSpec] = ()
    ) -> Completion:
        """Memory must then be as if `effects` had run, and nothing else."""
        completion = self.gets(what, call, status)
        self.model(*effects)
        self.check_memory(what)
        return completion

    def check_records(self, what: str, completion: Completion, expected: int) -> None:
        place = f"queue {completion.queue}, command {completion.sequence}"
        self.probe.equal(f"{place} ({what}), records", completion.records, expected)

    def _all_get(self, status: Status, commands: Commands) -> None:
        for what, spec in commands.items():
            self.gets(what, spec, status)

    def _read(self, name: str) -> bytes:
        if name != SHARE:
            return self.probe.read(name)
        # Otherwise a copy that did nothing would show what was loaded.
        self.probe.play(Write(self._staging, bytes(self.share_bytes)))
        with self.probe.preparing():
            read = copy(SHARE, self._staging, self.share_bytes)
            self.gets("a COPY from the share", read, Status.OK)
        return self.probe.read(self._staging)


def _unit_work(spec: CommandSpec) -> Work:
    """Addresses are offsets."""
    numbers = {name: value for name, value in spec.fields.items() if isinstance(value, int)}
    payload = COMMANDS[spec.opcode](**numbers)
    assert isinstance(payload, UnitCommand)
    return work_of_payload(payload)


def _transfer_work(spec: CommandSpec) -> Work:
    """Addresses are offsets."""
    numbers = {name: value for name, value in spec.fields.items() if isinstance(value, int)}
    shape = (numbers["row_bytes"], numbers.get("rows", 1), numbers.get("planes", 1))

    def operand(side: str) -> Operand:
        parts = ("offset", "row_stride", "plane_stride")
        offset, row_stride, plane_stride = (numbers.get(f"{side}_{part}", 0) for part in parts)
        return Operand(AddressSpace.BUS, strided(offset, row_stride, plane_stride, *shape))

    sources = (operand("source"),) if spec.opcode == Opcode.COPY else ()
    return Work(Opcode(spec.opcode), operand("destination"), sources, numbers.get("pattern", 0))
