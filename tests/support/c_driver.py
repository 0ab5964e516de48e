"""The C driver, built for this computer, as the host of an emulated chip under the monitors."""

import ctypes
import re
import subprocess
import sys
from ctypes import (
    CFUNCTYPE,
    c_char,
    c_float,
    c_int32,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_void_p,
)
from enum import IntEnum

import numpy as np

from ringcheck import Settings
from ringcheck.target.bench import Bench
from ringcheck_firmware.reference import SOURCE_FOLDER
from ringcheck_protocol.registers import TIMER_BASE

DRIVER_FOLDER = SOURCE_FOLDER.with_name("driver")
HEADER = (DRIVER_FOLDER / "npu_driver.h").read_text()
Result = IntEnum(
    "Result", {name: int(n) for name, n in re.findall(r"NPU_(?:ERROR_)?(\w+) = (\d+),", HEADER)}
)
DEVICE_ADDRESS, MODEL_ADDRESS, ROOM_BYTES = 0x4000_0000, 0x4010_0000, 0x10_0000
FOREVER = 0xFFFF_FFFF


def build_driver(path, *more_sources):
    flags = ["-std=c11", "-O1", "-Wall", "-Wextra", "-Werror", "-ffreestanding", "-shared", "-fPIC"]
    flags += ["-nostdlib", "-fno-sanitize=undefined"]  # Or else zig first builds its libraries.
    sources = [f"-I{SOURCE_FOLDER / 'include'}", *sorted(DRIVER_FOLDER.glob("*.c"))]
    command = [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        *flags,
        *sources,
        f"-I{DRIVER_FOLDER}",
        *more_sources,
        "-o",
        path,
    ]
    subprocess.run(command, check=True, timeout=300)
    return ctypes.CDLL(str(path))


class Port(ctypes.Structure):
    _fields_ = (
        ("user", c_void_p),
        ("read", CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_uint32)),
        ("write", CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_uint32)),
        ("read_register", CFUNCTYPE(c_uint32, c_void_p, c_uint32)),
        ("write_register", CFUNCTYPE(None, c_void_p, c_uint32, c_uint32)),
        ("wait", CFUNCTYPE(None, c_void_p, c_uint32)),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("size_bytes", c_uint32),
        ("arena_offset", c_uint32),
        ("scale", c_float),
        ("zero_point", c_int32),
        ("kind", c_char),
        ("element_bytes", c_uint8),
        ("rank", c_uint16),
        ("shape", c_uint32 * 16),
    )


def storage():
    """For any of the driver's structures."""
    return (ctypes.c_uint64 * 128)()


class Host:
    """`host.run(model, 0)` calls `npu_run`, and raises what a monitor raised meanwhile."""

    def __init__(self, library, **settings):
        self.library, self.device = library, storage()
        self.bench = Bench(Settings(**settings).load())
        self.image = self.bench.target.image_bytes
        self.transport = transport = self.bench.chip.transport
        self.inject = self.bench.machine.inject
        self.wait_for = transport.wait_for_interrupt
        self._error, self._false_now, self._kept = None, 0, []
        calls = (
            lambda at, to, count: ctypes.memmove(to, transport.read(at, count), count),
            lambda at, source, count: transport.write(at, ctypes.string_at(source, count)),
            transport.read_register,
            transport.write_register,
            lambda cycles: self.wait_for(cycles),
        )
        kinds = (kind for _, kind in Port._fields_[1:])
        self.port = Port(
            None, *(kind(self._guard(f)) for kind, f in zip(kinds, calls, strict=True))
        )

    def _guard(self, function):
        def call(_, *arguments):
            try:
                if self._error is None:
                    return function(*arguments)
            except Exception as error:
                self._error = error
            self._false_now += 1_000_000  # So that the driver soon gives up.
            return self._false_now if arguments[0] == TIMER_BASE else 0

        return call

    def __getattr__(self, name):
        def call(*arguments):
            number = getattr(self.library, f"npu_{name}")(*arguments)
            if self._error is not None:
                raise self._error
            return None if name == "close" else Result(number)

        return call

    def boot(self, image=None, address=DEVICE_ADDRESS, length_bytes=ROOM_BYTES):
        image = self.image if image is None else image
        self._kept.append(image)
        port, size = ctypes.byref(self.port), c_size_t(len(image))
        return self.open(self.device, port, image, size, address, length_bytes)

    def file(self, data):
        self._kept.append(data)
        file = storage()
        return self.read_file(file, data, c_size_t(len(data))), file

    def model(self, data, place=0, expect=Result.OK):
        result, file = self.file(data)
        assert result == Result.OK
        self._kept.append(model := storage())
        address = MODEL_ADDRESS + place * ROOM_BYTES
        assert self.load(self.device, model, file, address, ROOM_BYTES) == expect
        return model

    def tensor(self, data, side, index=0):
        tensor = Tensor()
        assert getattr(self, side)(self.file(data)[1], index, ctypes.byref(tensor)) == Result.OK
        return tensor

    def give(self, model, array, index=0):
        return self.write_input(model, index, array.tobytes(), c_size_t(array.nbytes))

    def take(self, model, like, index=0):
        """An output of this one's form, or else the result."""
        data = ctypes.create_string_buffer(like.nbytes)
        result = self.read_output(model, index, data, c_size_t(like.nbytes))
        return result or np.frombuffer(data, like.dtype).tolist()

    def finish(self):
        """The host must have broken none of its duties."""
        self.close(self.device)
        self.transport.close()
        return [each for each in self.transport.reporter.unchecked() if "HOST-" in each]
