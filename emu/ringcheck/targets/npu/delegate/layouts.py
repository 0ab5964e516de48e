"""The parts of LiteRT's C structures that the delegate uses, on a 64-bit host.

Offsets are in bytes. `self_check` proves them against the LiteRT that is installed.
"""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_byte,
    c_char_p,
    c_float,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
    sizeof,
)
from typing import Any

OK, ERROR = 0, 1
CUSTOM_OPERATOR = 32
ALLOWS_DYNAMIC_TENSORS = 1
"""Without this flag, LiteRT prepares the custom operators before the delegate may claim them."""
REWRITTEN_AT_EACH_RUN = (2, 4)
"""The allocation types of a tensor in the arena, and of one that is sized as it is computed."""
DTYPES = {
    1: "float32",
    2: "int32",
    3: "uint8",
    4: "int64",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float16",
    11: "float64",
    12: "complex128",
    13: "uint64",
    16: "uint32",
    17: "uint16",
}
MESSAGE_BYTES = 1000
"""LiteRT cuts each report short at 1,023."""

IntArray = POINTER(c_int)
"""A count, and then that many values."""


def _fields(size_bytes: int = 0, /, **placed: tuple[int, Any]) -> list[tuple[str, Any]]:
    """The size matters only if LiteRT reads the structure from us, or keeps an array of them."""
    fields, end = [], 0
    for name, (offset, kind) in placed.items():
        fields += [(f"before_{name}", c_byte * (offset - end)), (name, kind)]
        end = offset + sizeof(kind)
    return [*fields, ("rest", c_byte * max(size_bytes - end, 0))]


class TfLiteTensor(Structure):
    _fields_ = _fields(
        112,
        type=(0, c_int),
        data=(8, c_void_p),
        dims=(16, IntArray),
        scale=(24, c_float),
        zero_point=(28, c_int),
        allocation_type=(32, c_int),
        size_bytes=(40, c_size_t),
        dims_signature=(104, IntArray),
    )


class TfLiteNode(Structure):
    _fields_ = _fields(
        inputs=(0, IntArray),
        outputs=(8, IntArray),
        user_data=(32, c_void_p),
        options=(48, c_void_p),
        options_bytes=(56, c_int),
    )


class TfLiteRegistration(Structure):
    _fields_ = _fields(
        88,
        free=(8, c_void_p),
        prepare=(16, c_void_p),
        invoke=(24, c_void_p),
        builtin_code=(40, c_int),
        custom_name=(48, c_char_p),
        version=(56, c_int),
    )


class TfLiteDelegate(Structure):
    _fields_ = _fields(56, prepare=(8, c_void_p), flags=(40, c_int64))


class TfLiteDelegateParams(Structure):
    _fields_ = _fields(32, outputs=(24, IntArray))


def _service(*arguments: Any) -> Any:
    """It takes the context first, and returns a status."""
    return CFUNCTYPE(c_int, c_void_p, *arguments)


class TfLiteContext(Structure):
    _fields_ = _fields(
        tensor_count=(0, c_size_t),
        get_plan=(8, _service(POINTER(IntArray))),
        tensors=(16, POINTER(TfLiteTensor)),
        report_error=(40, CFUNCTYPE(None, c_void_p, c_char_p)),
        get_node=(
            56,
            _service(c_int, POINTER(POINTER(TfLiteNode)), POINTER(POINTER(TfLiteRegistration))),
        ),
        replace_nodes=(64, _service(TfLiteRegistration, IntArray, c_void_p)),
        preview_partitions=(
            152,
            _service(IntArray, POINTER(POINTER(TfLiteDelegateParams)), POINTER(c_int)),
        ),
        acquire_subgraph=(184, _service(c_int, POINTER(c_void_p))),
        release_subgraph=(192, _service(c_int)),
    )
