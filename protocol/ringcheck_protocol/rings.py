"""The entries of the two rings of a queue, and its doorbells."""

from construct import Bytes

from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Status
from ringcheck_protocol.record import U8, U16, U32, Record, reserved, wire

COMMAND_BYTES = 52


class Descriptor(Record):
    epoch: int = wire(U16, "The epoch in which the host wrote it.")
    queue_generation: int = wire(U16, "The generation of its queue.")
    deadline_cycles: int = wire(U32, "For each engine job and token wait; zero for the default.")
    correlation_id: int = wire(U32, "Any value. The completion and engine jobs carry it.")
    command: bytes = wire(Bytes(COMMAND_BYTES), "A command header, its payload, then zeros.")


class Completion(Record):
    status: int = wire(U16, "The result.", names=Status)
    sequence: int = wire(U16, "The descriptor's sequence number.")
    epoch: int = wire(U16, "The device's epoch.")
    queue_generation: int = wire(U16, "The queue's generation.")
    correlation_id: int = wire(U32, "From the descriptor.")
    value: int = wire(U32, "The answer of READ_COUNTER or CANCEL; otherwise zero.")
    records: int = wire(U32, "How many command-buffer records the device read.")
    started: int = wire(U32, "The timer's NOW when the device took the descriptor.")
    finished: int = wire(U32, "The timer's NOW when the command ended.")
    opcode: int = wire(U8, "From the descriptor.", names=Opcode)
    queue: int = wire(U8, "The queue's index.")
    reserved0: int = reserved(U8)
    phase: int = wire(U8, "1 on the first lap of the ring, then 0 and 1 in turn. Written last.")


def doorbell_value(epoch: int, sequence: int) -> int:
    return epoch << 16 | sequence & 0xFFFF


def completion_phase(completions_before: int, entries: int) -> int:
    """The phase of a completion, given how many this generation of the queue has had."""
    return 1 - completions_before // entries % 2
