"""A target for fuzz.elf. A message is a file for the C driver: a converted model, or an image."""

import math
import zlib
from enum import IntEnum

import construct as c

from ringcheck import CheckFailed, Target
from ringcheck_protocol import registers
from ringcheck_protocol.commands import Copy
from ringcheck_protocol.constants import ABI_MAJOR, ABI_MINOR, FIRST_BINDING_HANDLE, Feature
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.image import ImageHeader, PageEntry, image_crc, read_header
from ringcheck_protocol.model_file import LoadTable, ModelSeal, TensorEntry

STATE, MISALIGNMENT, LENGTH, RESULT, BYTES = range(0x4100_0000, 0x4100_0014, 4)
BOOTING, IDLE, HAS_IMAGE, HAS_MODEL, HAS_RESULT = range(5)
MODEL_DDR, TENSOR_TCM = range(0x4201_0000, 0x4201_4000), range(0x100_0000, 0x104_0000)
MAGIC = b"\x89RCEND\r\n"
COMMANDS = Copy(
    source=FIRST_BINDING_HANDLE,
    destination=FIRST_BINDING_HANDLE + 1,
    destination_offset=16,
    row_bytes=16,
    rows=1,
    planes=1,
).encode()
NpuResult = IntEnum(
    "NpuResult",
    "OK ARGUMENT STATE MEMORY IMAGE ABI NOT_CONVERTED OLD_FORMAT NEW_FORMAT DAMAGED NEEDS_CPU "
    "FEATURE NO_RESOURCES TIMEOUT REFUSED ENGINE RESET UNRESPONSIVE",
    start=0,
)


def fields(record, prefix, **valid):
    """Those of a record, flat, so that the fuzzer can solve comparisons with them."""
    for name, field in record.fields.items():
        values = valid.get(name, 0 if field.is_integer and not field.count else b"")
        if isinstance(values, bytes):
            yield c.Const(values.ljust(field.size_bytes, b"\0"))
        elif field.count:
            yield from (
                f"{prefix}{name}{n}" / c.OneOf(field.element, (size,))
                for n, size in enumerate(values)
            )
            yield c.Const(field.element.build(1) * (field.count - len(values)))
        else:
            yield f"{prefix}{name}" / c.OneOf(
                field.element, (values,) if isinstance(values, int) else values
            )


def entry(prefix):
    valid = {"arena_offset": range(17), "kind": tuple(b"iufcb"), "rank": range(2, 17)}
    return fields(TensorEntry, prefix, length_bytes=16, element_bytes=2, shape=(2, 4), **valid)


def page(prefix, offset):
    return fields(
        PageEntry, prefix, image_offset=range(offset, offset + 9), length_bytes=range(1, 17)
    )


# A `crc` is what to flip in the right one, so that most changes get past it.
MODEL = c.Struct(
    c.Const(HAS_MODEL, c.Byte),
    "misalignment" / c.OneOf(c.Byte, range(4)),
    c.Const(COMMANDS),
    "constants" / c.Bytes(16),
    *entry("input_"),
    *entry("output_"),
    *fields(
        LoadTable,
        "",
        abi_major=ABI_MAJOR,
        features=(2, 6),
        tensor_bytes=(0, 64, 128),
        arena_bytes=range(32, 65),
        commands_bytes=len(COMMANDS),
        constants_offset=len(COMMANDS),
        constants_bytes=16,
        input_count=1,
        output_count=1,
    ),
    c.Const(b"{}"),
    *fields(ModelSeal, "", manifest_bytes=2, version=2, magic=MAGIC),
)
IMAGE = c.Struct(
    c.Const(HAS_IMAGE, c.Byte),
    "misalignment" / c.OneOf(c.Byte, range(4)),
    *fields(
        ImageHeader,
        "",
        magic=ImageHeader.magic,
        abi_major=ABI_MAJOR,
        format_version=1,
        page_count=range(3),
        image_bytes=128,
        resident_bytes=range(64, 129),
        page_table_offset=64,
    ),
    *page("first_", 96),
    *page("second_", 104),
    "code" / c.Bytes(32),
)


class DriverFuzzing(Target):
    name = "c-driver"
    messages = {"model": MODEL, "image": IMAGE}  # noqa: RUF012
    faults = ("error", "hang", "warm_reset")
    result_cycles = 12_000_000
    dma_reads = dma_writes = (MODEL_DDR, TENSOR_TCM)

    def start(self):
        self.write_word(STATE, BOOTING)
        reset = registers.ResetControllerRegisters
        self.chip.write_register(registers.RESET_BASE + reset.REQUEST, reset.REQUEST_RELEASE)

    def is_ready(self):
        return self.read_word(STATE) == IDLE

    def send(self, message):
        is_image, file = file_of(message)
        self.chip.write(BYTES, file)
        self.write_word(MISALIGNMENT, sum(message[1:2]) % 4)
        self.write_word(LENGTH, len(file))
        self.write_word(STATE, HAS_IMAGE if is_image else HAS_MODEL)
        self.write_mailbox(registers.MailboxRegisters.REQUEST, 1)  # To wake the core.

    def receive(self):
        if self.read_word(STATE) != HAS_RESULT:
            return None
        self.write_word(STATE, IDLE)
        self.write_mailbox(registers.MailboxRegisters.HOST_INTERRUPT, 0)
        return NpuResult(self.read_word(RESULT))

    def read_word(self, address):
        return int.from_bytes(self.chip.read(address, 4), "little")

    def write_word(self, address, value):
        self.chip.write(address, value.to_bytes(4, "little"))

    def write_mailbox(self, register, value):
        self.chip.write_register(registers.MAILBOX_BASE + register, value)

    def check(self, message, result):
        is_image, file = file_of(message)
        allowed = {image_result(file)} if is_image else model_results(file)
        if NpuResult.OK in allowed and self.chip.injected and not is_image:
            allowed.add(NpuResult.ENGINE)
        if result not in allowed:
            expected = " or ".join(sorted(each.name for each in allowed))
            raise CheckFailed("DRIVER-RESULT", expected, result.name, f"{expected}: {result.name}")


def file_of(message):
    """Whether it is an image, and the file with its CRC."""
    is_image, file = message[:1] == bytes([HAS_IMAGE]), message[2:]
    if is_image and len(file) >= ImageHeader.size_bytes:
        header = ImageHeader.unpack(file)
        if header.page_table_offset + header.page_count * PageEntry.size_bytes <= len(file):
            pages = range(header.page_table_offset, len(file), 16)[: header.page_count]
            if all(PageEntry.unpack(file, at).length_bytes <= 4096 for at in pages):
                crc = header.crc ^ image_crc(header, file)
                file = header.replace(crc=crc).pack() + file[header.size_bytes :]
    elif not is_image and (at := table_offset(file)) >= 0:
        table = LoadTable.unpack(file, at)
        table = table.replace(crc=table.crc ^ table_crc(file, at))
        file = file[:at] + table.pack() + file[at + table.size_bytes :]
    return is_image, file


def table_offset(file):
    at = len(file) - ModelSeal.size_bytes
    return at if at < 0 else at - ModelSeal.unpack(file, at).manifest_bytes - LoadTable.size_bytes


def entries_offset(table, at):
    return at - (table.input_count + table.output_count) * TensorEntry.size_bytes


def table_crc(file, at):
    table = LoadTable.unpack(file, at)
    return zlib.crc32(
        file[table.commands_offset :][: table.commands_bytes]
        + file[table.constants_offset :][: table.constants_bytes]
        + file[max(entries_offset(table, at), 0) : at + LoadTable.offset_of("crc")]
    )


def image_result(file):
    try:
        header = read_header(file, "")
    except InputError:
        return NpuResult.IMAGE
    return NpuResult.OK if header.abi_major == ABI_MAJOR else NpuResult.ABI


def model_results(file):
    """What the driver may say of it, worked out in numbers that cannot wrap."""
    if len(file) < ModelSeal.size_bytes or not file.endswith(MAGIC):
        return {NpuResult.NOT_CONVERTED}
    if (version := ModelSeal.unpack(file[-ModelSeal.size_bytes :]).version) != 2:
        return {NpuResult.OLD_FORMAT if version < 2 else NpuResult.NEW_FORMAT}
    if (at := table_offset(file)) < 0:
        return {NpuResult.DAMAGED}
    table = LoadTable.unpack(file, at)
    first = entries_offset(table, at)
    if (
        table.commands_offset + table.commands_bytes > first
        or table.constants_offset + table.constants_bytes > first
        or table.crc != table_crc(file, at)
    ):
        return {NpuResult.DAMAGED}
    if table.abi_major != ABI_MAJOR or table.abi_minor > ABI_MINOR:
        return {NpuResult.ABI}
    if table.needs_runtime:
        return {NpuResult.NEEDS_CPU}
    entries = [TensorEntry.unpack(file, each) for each in range(first, at, TensorEntry.size_bytes)]
    sizes = (table.commands_bytes, table.constants_bytes, table.arena_bytes)
    if (
        0 in (*sizes, table.output_count)
        or table.commands_bytes % 4
        or table.tensor_bytes % 64
        or table.arena_bytes > 1 << 30
        or not all(is_sound(each, table.arena_bytes) for each in entries)
    ):
        return {NpuResult.DAMAGED}
    if table.features & ~sum(Feature):
        return {NpuResult.FEATURE}
    if 192 + sum(size + -size % 64 for size in sizes) > len(MODEL_DDR):
        return {NpuResult.MEMORY}
    if table.tensor_bytes > len(TENSOR_TCM):
        return {NpuResult.NO_RESOURCES}
    if file[table.commands_offset :][: table.commands_bytes] != COMMANDS:
        return {NpuResult.OK, NpuResult.REFUSED, NpuResult.TIMEOUT}
    is_in_range = table.constants_bytes >= 16 and table.arena_bytes >= 32
    return {NpuResult.OK if is_in_range else NpuResult.REFUSED}


def is_sound(tensor, arena_bytes):
    return (
        tensor.kind in b"iufcb"
        and tensor.element_bytes in (1, 2, 4, 8, 16)
        and tensor.rank <= len(tensor.shape)
        and 0 < tensor.length_bytes == math.prod(tensor.shape[: tensor.rank]) * tensor.element_bytes
        and tensor.arena_offset + tensor.length_bytes <= arena_bytes
    )
