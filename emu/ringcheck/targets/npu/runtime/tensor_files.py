"""Tensors in NumPy's .npy and .npz files."""

import io
import math
import warnings
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ringcheck.files import read_file, write_file
from ringcheck_protocol.errors import InputError

MAX_TENSOR_FILE_BYTES = 256 << 20


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def read_tensor(path: str) -> NDArray[Any]:
    return parse_tensor(read_file(path, MAX_TENSOR_FILE_BYTES), path)


def parse_tensor(data: bytes, path: str) -> NDArray[Any]:
    if not data.startswith(npy.MAGIC_PREFIX):
        notes = ["hint: save one array of the archive with numpy.save"] * data.startswith(b"PK")
        raise InputError(f"{path}: is not a .npy file", *notes)
    stream = io.BytesIO(data)
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first_version = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, is_fortran, dtype = read(stream)
    except Exception as error:  # NumPy's header parser raises many kinds.
        raise InputError(f"{path}: has a damaged .npy header: {error}") from None
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        raise InputError(f"{path}: holds {dtype}, not numbers or strings")
    # Checked here because numpy.load would first allocate whatever the header claims.
    left_bytes = len(data) - stream.tell()
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > left_bytes:
        raise InputError(f"{path}: is truncated: {left_bytes:,} bytes for shape {list(shape)}")
    try:
        array = np.ndarray(shape, dtype, data, stream.tell(), order="F" if is_fortran else "C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: has an impossible shape: {error}") from None
    return array.astype(dtype.newbyteorder("="), order="C")


def write_tensor(path: str, array: NDArray[Any]) -> None:
    write_file(path, _npy_bytes(array))


def write_tensors(path: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    """As numpy.savez, but with no timestamps, so that the same arrays give the same bytes."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy_bytes(array))
    write_file(path, stream.getvalue())


def _npy_bytes(array: NDArray[Any]) -> bytes:
    stream = io.BytesIO()
    # NumPy would pickle objects, and these are LiteRT's strings.
    np.save(stream, array.astype("S") if array.dtype == object else array, allow_pickle=False)
    return stream.getvalue()
