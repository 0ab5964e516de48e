"""The parts of a converted model's file that a C driver reads."""

from construct import Bytes

from ringcheck_protocol.record import I32, U8, U16, U32, Record, wire

MODEL_FORMAT_VERSION = 2
MODEL_MAX_RANK = 16
MODEL_MAX_ARENA_BYTES = 1 << 30


class TensorEntry(Record):
    """An input or an output of the model: dense, row-major and little-endian."""

    arena_offset: int = wire(U32, "Where the host writes or reads it.")
    length_bytes: int = wire(U32, "The product of `shape` and `element_bytes`.")
    scale_bits: int = wire(U32, "A float32. A value q stands for scale * (q - zero_point).")
    zero_point: int = wire(I32, "Zero if it is not quantized, as is the scale.")
    kind: int = wire(U8, "One of the letters i, u, f, c and b, as in NumPy.")
    element_bytes: int = wire(U8, "1, 2, 4, 8 or 16.")
    rank: int = wire(U16, "How many of `shape` are used.")
    shape: tuple[int, ...] = wire(U32, "The sizes, then zeros.", count=MODEL_MAX_RANK)


class LoadTable(Record):
    """It ends where the manifest begins, and follows the entries of the inputs and outputs."""

    abi_major: int = wire(U16, "Of the commands.")
    abi_minor: int = wire(U16, "The oldest minor version that has them all.")
    needs_runtime: int = wire(U32, "1 unless the NPU runs it all. The rest but `crc` is then zero.")
    features: int = wire(U32, "What the firmware must grant.")
    tensor_bytes: int = wire(U32, "Its share of tensor TCM.")
    arena_bytes: int = wire(U32, "The size of binding 1.")
    commands_offset: int = wire(U32, "From the start of the file.")
    commands_bytes: int = wire(U32, "The body of the CALL.")
    constants_offset: int = wire(U32, "From the start of the file.")
    constants_bytes: int = wire(U32, "The size of binding 0.")
    input_count: int = wire(U32, "Their entries come first.")
    output_count: int = wire(U32, "Their entries come next.")
    crc: int = wire(U32, "Of the commands, the constants, the entries and the fields above.")


class ModelSeal(Record):
    """The end of the file."""

    manifest_bytes: int = wire(U32, "The length of the JSON before this.")
    sha256: bytes = wire(Bytes(32), "Of every byte before this field.")
    version: int = wire(U32, "Of the file's format.")
    magic: bytes = wire(Bytes(8), 'The byte 0x89, "RCEND", CR and LF.')
