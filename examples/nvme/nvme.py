"""The nvme example's protocol. Every check follows from this description."""

import ringcheck
from ringcheck import Command, Extent, Resource, Ring, RingPair

c = ringcheck.c_types("nvme.h")
registers = ringcheck.register_map("nvme.svd")
queue = Resource("queue")
buffer = Resource("buffer", owner=queue)
LENGTHS = range(1, c.MAX_BUFFER_BYTES + 1)

COMMANDS = {
    "create_queue": Command(
        c.create_queue,
        opcode=c.OP_CREATE_QUEUE,
        submit_entries=range(2, c.MAX_SUBMIT_ENTRIES + 1),
        complete_entries=range(2, c.MAX_COMPLETE_ENTRIES + 1),
        makes=queue,
        allocates={
            "submit_address": ("submit_entries", c.command.sizeof()),
            "complete_address": ("complete_entries", c.completion.sizeof()),
        },
    ),
    "delete_queue": Command(c.delete_queue, opcode=c.OP_DELETE_QUEUE, frees={"queue": queue}),
    "abort": Command(c.abort, opcode=c.OP_ABORT, uses={"queue": queue}, cancels="victim"),
    "map": Command(
        c.map,
        opcode=c.OP_MAP,
        length=LENGTHS,
        on=queue,
        makes=buffer,
        allocates={"address": "length"},
    ),
    "unmap": Command(c.unmap, opcode=c.OP_UNMAP, on=queue, frees={"buffer": buffer}),
    "copy": Command(
        c.copy,
        opcode=c.OP_COPY,
        length=LENGTHS,
        source_offset=range(c.MAX_BUFFER_BYTES),
        target_offset=range(c.MAX_BUFFER_BYTES),
        on=queue,
        uses={"source": buffer, "target": buffer},
        reads=Extent("source", "length", "source_offset"),
        writes=Extent("target", "length", "target_offset"),
    ),
}


class Nvme(ringcheck.RingTarget):
    name = "nvme"
    commands = COMMANDS
    host_memory = range(c.HOST_MEMORY, c.HOST_MEMORY + c.HOST_MEMORY_BYTES)
    dma_reads = dma_writes = (host_memory,)
    stack = range(0x2_1800, 0x2_2000)
    fault_statuses = (c.STATUS_TIMEOUT, c.STATUS_DMA_ERROR)
    malformed_statuses = (c.STATUS_BAD_OPCODE,)
    boot_cycles = result_cycles = 50_000

    def rings(self, queue):
        slot, submit = 0, (c.ADMIN_SUBMIT, c.ADMIN_SUBMIT_ENTRIES)
        complete = c.ADMIN_COMPLETE, c.ADMIN_COMPLETE_ENTRIES
        if queue is not None:
            slot, fields = queue.handle & c.SLOT_MASK, queue.fields
            submit = fields["submit_address"], fields["submit_entries"]
            complete = fields["complete_address"], fields["complete_entries"]
        return RingPair(
            Ring(c.command, *submit, tail=registers.SUBMIT_TAIL[slot]),
            Ring(c.completion, *complete, phase="phase", head=registers.COMPLETE_HEAD[slot]),
            tag="id",
            status="status",
            handle="result",
        )

    def is_ready(self):
        return self.chip.read_register(registers.READY) == 1

    def acknowledge(self):
        self.chip.write_register(registers.HOST_INTERRUPT, 0)

    @ringcheck.host_action(resets=True)
    def reset(self):
        self.chip.write_register(registers.RESET, 1)
