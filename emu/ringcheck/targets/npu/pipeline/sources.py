"""What a pipeline starts from: PNG, JPEG and WAV files, and raw frames and samples."""

import io
import warnings
import wave
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.contract import MAX_SAMPLE_RATE
from ringcheck.targets.npu.reference.units import picture_bytes
from ringcheck.tomlfile import Table
from ringcheck_protocol.commands import PixelFormat
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint
from ringcheck_protocol.frozen import frozen

MAX_PIXELS = 1 << 26
MAX_SIDE = 0xFFFF
MAX_CHANNELS = 255
_PICTURE_MAGICS = (b"\x89PNG", b"\xff\xd8\xff")
_EIGHT_BIT_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA")


@frozen
class PictureFrame:
    origin: str
    pixel_format: PixelFormat
    width: int
    height: int
    data: NDArray[np.uint8] = field(repr=False)


@frozen
class Sound:
    origin: str
    sample_rate: int
    frames: NDArray[np.int16] = field(repr=False)
    """By frame and channel."""


Source = PictureFrame | Sound


@frozen
class RawFormat:
    """What a camera or a microphone gives, with no header to say so."""

    name: str
    width: int = 0
    height: int = 0
    sample_rate: int = 0
    channels: int = 1

    def source(self, data: bytes | NDArray[Any], origin: str) -> Source:
        if isinstance(data, np.ndarray):
            self._require_form(data, origin)
            data = data.tobytes()
        if self.name == "pcm":
            if (data[:4], data[8:12]) == (b"RIFF", b"WAVE"):
                raise InputError(
                    f"{origin}: is a WAV file, and the pipeline's source is raw PCM",
                    "hint: leave [source] out, to use the file's own rate and channels",
                )
            return _sound(origin, data, self.sample_rate, self.channels)
        pixel_format = PixelFormat[self.name.upper()]
        if len(data) != (size_bytes := picture_bytes(self.width, self.height, pixel_format)):
            frame = f"{self.width:,} by {self.height:,} in {self.name}"
            raise InputError(
                f"{origin}: is {len(data):,} bytes; a frame of {frame} is {size_bytes:,}"
            )
        return PictureFrame(
            origin, pixel_format, self.width, self.height, np.frombuffer(data, np.uint8)
        )

    def _require_form(self, array: NDArray[Any], origin: str) -> None:
        """A transposed array has the right size too."""
        dtype, rows = "uint8", (self.width, 3) if self.name in ("rgb", "bgr") else (self.width,)
        if self.name == "pcm":
            dtype, rows = "int16", (self.channels,)
        if array.dtype != dtype or (array.ndim != 1 and array.shape[1:] != rows):
            raise InputError(
                f"{origin}: expected {dtype} in rows of shape {list(rows)}, "
                f"found {array.dtype} of shape {list(array.shape)}"
            )


def parse_raw_format(table: Table) -> RawFormat | None:
    name = table.choice("format", ("file", "pcm", *(f.name.lower() for f in PixelFormat)), "file")
    if name == "file":
        return None
    if name == "pcm":
        rate = table.integer("sample_rate", minimum=1, maximum=MAX_SAMPLE_RATE)
        channels = table.integer("channels", 1, minimum=1, maximum=MAX_CHANNELS)
        return RawFormat(name, sample_rate=rate, channels=channels)
    width, height = (table.integer(key, minimum=1, maximum=MAX_SIDE) for key in ("width", "height"))
    _require_size(width, height, table.place())
    if name == "nv12" and (width % 2 or height % 2):
        raise table.error(None, "both sides of an NV12 frame must be even")
    return RawFormat(name, width, height)


def is_media(data: bytes) -> bool:
    return data.startswith((*_PICTURE_MAGICS, b"RIFF"))


def decode(data: bytes, origin: str) -> Source:
    if data.startswith(_PICTURE_MAGICS):
        return _decode_picture(data, origin)
    try:
        with wave.open(io.BytesIO(data)) as file:
            header, samples = file.getparams(), file.readframes(len(data))
    except Exception as error:  # `wave` raises many kinds.
        raise InputError(f"{origin}: is not a PNG, JPEG or PCM WAV file: {error}") from None
    if header.sampwidth != 2:
        raise InputError(f"{origin}: has samples of {8 * header.sampwidth} bits, not 16")
    if not (0 < header.framerate <= MAX_SAMPLE_RATE and header.nchannels <= MAX_CHANNELS):
        limits = f"{MAX_SAMPLE_RATE:,} Hz and {MAX_CHANNELS} channels"
        raise InputError(f"{origin}: has no rate, or passes the limits of {limits}")
    # A program that writes to a pipe cannot know the length, and claims 2 GiB or more.
    if len(samples) < header.nframes * header.nchannels * 2 < 0x7FFF_0000:
        raise InputError(f"{origin}: is truncated")
    return _sound(origin, samples, header.framerate, header.nchannels)


def _sound(origin: str, samples: bytes, sample_rate: int, channels: int) -> Sound:
    if not samples or len(samples) % (2 * channels):
        raise InputError(f"{origin}: holds no samples, or ends within a frame")
    return Sound(origin, sample_rate, np.frombuffer(samples, "<i2").reshape(-1, channels))


def _decode_picture(data: bytes, origin: str) -> PictureFrame:
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise InputError(f"{origin}: reading it needs Pillow", install_hint("pictures")) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            opened = Image.open(io.BytesIO(data), formats=("PNG", "JPEG"))
            _require_size(*opened.size, origin)
            if opened.mode not in _EIGHT_BIT_MODES:
                raise InputError(f"{origin}: is in the mode {opened.mode}, not 8-bit gray or RGB")
            picture = ImageOps.exif_transpose(opened)
            if (
                picture.has_transparency_data
                and np.asarray(picture.convert("LA"))[..., 1].min() < 255
            ):
                raise InputError(f"{origin}: has transparent pixels, whose colour is not defined")
            is_gray = picture.mode in ("1", "L", "LA")
            pixels = np.asarray(picture.convert("L" if is_gray else "RGB"))
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{origin}: has more than {MAX_PIXELS:,} pixels, the limit") from None
    except Exception as error:  # Pillow raises many kinds.
        cause = "its header is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{origin}: is a damaged picture: {cause}") from None
    pixel_format = PixelFormat.GRAY if is_gray else PixelFormat.RGB
    return PictureFrame(origin, pixel_format, *picture.size, pixels.ravel())


def _require_size(width: int, height: int, origin: str) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(
            f"{origin}: is {width:,} by {height:,} pixels; "
            f"the limits are {MAX_PIXELS:,} in all and {MAX_SIDE:,} on a side"
        )
