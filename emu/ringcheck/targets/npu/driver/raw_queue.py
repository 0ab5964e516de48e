"""The raw layer's view of one queue: the host's end of its two rings."""

from ringcheck.targets.npu.driver.raw import RawDevice
from ringcheck_protocol.commands import NpuCommand
from ringcheck_protocol.mailbox import CreateQueue
from ringcheck_protocol.rings import Completion, Descriptor, completion_phase, doorbell_value

_PHASE = Completion.offset_of("phase")


class RawQueue:
    """`written`, `taken` and `acknowledged` count from the start of a generation and never wrap."""

    def __init__(self, raw: RawDevice, plan: CreateQueue) -> None:
        """Allocate the rings. The caller then calls `restart`, and sends `plan`."""
        self.raw = raw
        self.plan = plan.replace(
            descriptor_address=raw.memory.allocate(plan.descriptor_entries * Descriptor.size_bytes),
            completion_address=raw.memory.allocate(plan.completion_entries * Completion.size_bytes),
        )
        self.epoch = raw.epoch
        self.generation = plan.generation
        self.written = 0
        self.taken = 0
        self.acknowledged = 0

    def restart(self, generation: int) -> None:
        """Begin afresh, before CREATE_QUEUE or after RESET_QUEUE."""
        self.epoch, self.generation = self.raw.epoch, generation
        self.written = self.taken = self.acknowledged = 0
        ring_bytes = self.plan.completion_entries * Completion.size_bytes
        self.raw.transport.write(self.plan.completion_address, bytes(ring_bytes))

    def release(self) -> None:
        self.raw.memory.release(self.plan.descriptor_address)
        self.raw.memory.release(self.plan.completion_address)

    def sequence(self, count: int) -> int:
        return (self.plan.first_sequence + count) & 0xFFFF

    @property
    def is_full(self) -> bool:
        return self.written - self.taken >= self.plan.descriptor_entries

    def descriptor(
        self, command: NpuCommand, deadline_cycles: int = 0, correlation_id: int = 0
    ) -> Descriptor:
        return Descriptor(
            epoch=self.epoch,
            queue_generation=self.generation,
            deadline_cycles=deadline_cycles,
            correlation_id=correlation_id,
            command=command.encode(),
        )

    def descriptor_address(self, sequence: int) -> int:
        slot = sequence % self.plan.descriptor_entries
        return self.plan.descriptor_address + slot * Descriptor.size_bytes

    def completion_address(self, sequence: int) -> int:
        slot = sequence % self.plan.completion_entries
        return self.plan.completion_address + slot * Completion.size_bytes

    def write(self, descriptor: Descriptor) -> int:
        """Put it in the next slot, without a doorbell, and return its sequence number."""
        sequence = self.sequence(self.written)
        self.raw.transport.write(self.descriptor_address(sequence), descriptor.pack())
        self.written += 1
        return sequence

    def ring(self) -> None:
        value = doorbell_value(self.epoch, self.sequence(self.written))
        self.raw.write_submitted(self.plan.index, value)

    def take(self) -> Completion | None:
        """The next completion, if it is there and is of this epoch and generation."""
        sequence = self.sequence(self.taken)
        read, address = self.raw.transport.read, self.completion_address(sequence)
        phase = completion_phase(self.taken, self.plan.completion_entries)
        if read(address, Completion.size_bytes)[_PHASE] != phase:
            return None
        # On real hardware the first read may have seen the body before the phase was written.
        completion = Completion.unpack(read(address, Completion.size_bytes))
        identity = (completion.sequence, completion.epoch, completion.queue_generation)
        if identity != (sequence, self.epoch, self.generation):
            return None
        self.taken += 1
        return completion

    def acknowledge(self) -> None:
        """Free the slots of the completions that were taken."""
        self.acknowledged = self.taken
        value = doorbell_value(self.epoch, self.sequence(self.taken))
        self.raw.write_consumed(self.plan.index, value)
