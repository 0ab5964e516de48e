"""The jobbox protocol: one job at a time, in a mailbox of registers."""

from functools import reduce
from operator import add, xor

import construct as c

from ringcheck import CheckFailed, Target

JOB, GO, RESULT, READY = 0x4000_0000, 0x4000_0010, 0x4000_0014, 0x4000_0018
INPUT, OUTPUT, SIZE = 0x3_0000, 0x3_0400, 1024
OK, BAD_JOB, COPY_FAILED = 1, 2, 3
INPUT_DATA = bytes(index * index // 7 % 251 for index in range(SIZE))

Offset = c.OneOf(c.Int16ul, range(SIZE))
Length = c.OneOf(c.Int16ul, range(1, 257))
COPY = c.Struct(c.Const(1, c.Int16ul), "length" / Length, "source" / Offset, "to" / Offset)
FOLD = c.Struct(
    c.Const(2, c.Int16ul),
    "length" / Length,
    "source" / Offset,
    "mode" / c.OneOf(c.Enum(c.Byte, ADD=1, XOR=2), ["ADD", "XOR"]),
)
STORE = c.Struct(
    c.Const(3, c.Int16ul),
    "to" / Offset,
    "flags" / c.FlagsEnum(c.Byte, INVERT=1, REVERSE=2),
    "data" / c.PrefixedArray(c.OneOf(c.Byte, range(1, 11)), c.Byte),
)


class Jobbox(Target):
    name = "jobbox"
    messages = {"copy": COPY, "fold": FOLD, "store": STORE}  # noqa: RUF012

    boot_cycles = result_cycles = 10_000
    stack = range(0x2_0C00, 0x2_1000)
    dma_reads = (range(INPUT, INPUT + SIZE),)
    dma_writes = (range(OUTPUT, OUTPUT + SIZE),)

    def start(self):
        self.chip.write(INPUT, INPUT_DATA)

    def is_ready(self):
        return self.chip.read_register(READY) == 1

    def send(self, message):
        self.output_before = self.chip.read(OUTPUT, SIZE)
        for at in range(0, 16, 4):
            self.chip.write_register(JOB + at, int.from_bytes(message[at : at + 4], "little"))
        self.chip.write_register(GO, 1)

    def receive(self):
        word = self.chip.read_register(RESULT)
        self.chip.write_register(RESULT, 0)
        return (word >> 16, word & 0xFFFF) if word else None

    def check(self, message, result):
        output = bytearray(self.output_before)
        if result != (COPY_FAILED, 0) or "error" not in self.chip.injected:
            expected = carry_out(message[:16].ljust(16, b"\0"), output)
            if result != expected:
                # The field tells one bug from another, so that a known one hides no new one.
                mode = {b"\1": "ADD", b"\2": "XOR"}.get(message[6:7], "") if expected[1] else ""
                field = "status" if result[0] != expected[0] else f"value {mode}"
                raise CheckFailed("JOB-RESULT", f"status and value {expected}", result, field)
        if self.chip.read(OUTPUT, SIZE) != output:
            raise CheckFailed("JOB-OUTPUT", "only the job's bytes in the output", "other bytes")


def carry_out(message, output):
    """What a job must do to the output buffer, and the status and value that it must give."""
    try:
        job = c.Select(COPY, FOLD, STORE).parse(message)
    except c.ConstructError:
        return BAD_JOB, 0
    if "data" in job:
        data = bytes(byte ^ 0xFF * job.flags.INVERT for byte in job.data)
        data = data[::-1] if job.flags.REVERSE else data
    elif len(data := INPUT_DATA[job.source : job.source + job.length]) < job.length:
        return BAD_JOB, 0
    if "mode" in job:
        return OK, reduce(add if job.mode == "ADD" else xor, data)
    if job.to + len(data) > SIZE:
        return BAD_JOB, 0
    output[job.to : job.to + len(data)] = data
    return OK, 0
