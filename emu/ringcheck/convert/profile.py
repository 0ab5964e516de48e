"""Target profiles: what an NPU may run, and the memory and engines to plan for."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, Self

from ringcheck.files import StrPath
from ringcheck.machine.platform import Platform
from ringcheck.tomlfile import Table, load_toml, quote, suggestion
from ringcheck_models.chip_info.model import ChipInfoSettings
from ringcheck_protocol.constants import TENSOR_SHARE_ALIGNMENT
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

FORMAT = "ringcheck-profile"
VERSION = 1
PRECISIONS = ("int8", "int16")
MAX_ENGINES = 8
MAX_TENSOR_BYTES = 1 << 30

_BUILT_IN = Path(__file__).with_name("profiles")
_EARLIER_REFERENCE_DIGESTS = ("089a202f7a78e5bb1ad9a3b34a86b4060e593311082d31c1d9e5d8367c33a6e5",)
_MAX_NAME_LENGTH = 64
_STRIDE = re.compile(r"([1-9]\d{0,2}) *x *([1-9]\d{0,2})", re.ASCII)
_KERNEL_KEYS = ("max_kernel_height", "max_kernel_width")
_WINDOW_KEYS = (*_KERNEL_KEYS, "strides")
# The limits that each operator can have, besides `precisions` and `channel_multiple`.
_LIMIT_KEYS: dict[str, tuple[str, ...]] = {
    "ADD": (),
    "AVERAGE_POOL_2D": (*_WINDOW_KEYS, "global_only", "min_inputs"),
    "CONCATENATION": (),
    "CONV_2D": (*_WINDOW_KEYS, "max_dilation", "first"),
    "DEPTHWISE_CONV_2D": (*_WINDOW_KEYS, "max_dilation", "max_depth_multiplier"),
    "FULLY_CONNECTED": ("min_inputs",),
    "HARD_SWISH": (),
    "LEAKY_RELU": (),
    "LOGISTIC": (),
    "MAX_POOL_2D": (*_WINDOW_KEYS, "global_only", "min_inputs"),
    "MEAN": ("global_only", "min_inputs"),
    "MUL": (),
    "PAD": (),
    "PRELU": (),
    "QUANTIZE": (),
    "RELU": (),
    "RELU6": (),
    "RELU_N1_TO_1": (),
    "RESHAPE": (),
    "RESIZE_NEAREST_NEIGHBOR": (),
    "SLICE": (),
    "SOFTMAX": (),
    "SPLIT": (),
    "SPLIT_V": (),
    "STRIDED_SLICE": (),
    "SUB": (),
    "TANH": (),
    "TRANSPOSE": (),
    "UNPACK": (),
}


@frozen
class FirstConvolution:
    """An exception for a model's first CONV_2D, if it has just this many input channels.

    The input is then exempt from `channel_multiple`, and these kernel limits replace the others.
    """

    input_channels: int
    max_kernel_height: int | None = None
    max_kernel_width: int | None = None


@frozen
class Limits:
    """What a profile asks of one operator. None is no limit."""

    precisions: tuple[str, ...]
    channel_multiple: int | None = None
    max_kernel_height: int | None = None
    max_kernel_width: int | None = None
    strides: tuple[tuple[int, int], ...] | None = None
    max_dilation: int | None = None
    max_depth_multiplier: int | None = None
    global_only: bool = False
    min_inputs: int | None = None
    """The fewest input elements behind each output element."""
    first: FirstConvolution | None = None


@frozen
class Profile:
    name: str
    allow_fallback: bool
    """Whether an operator that the NPU cannot run goes to the CPU. If not, it is refused."""
    tensor_bytes: int
    """The most tensor TCM that a program may use."""
    compute_cores: int
    dma_channels: int
    operators: Mapping[str, Limits] = field(hash=False)
    lacks_elementwise: bool = False
    """The device in hand has not granted that feature."""

    @property
    def digest(self) -> str:
        """The SHA-256, in hexadecimal, of what the profile says, however its file is written."""
        content = json.dumps(_without_unset(dataclasses.asdict(self)), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def admits(self, digest: str) -> bool:
        """Whether a model converted for the profile with this digest keeps to this one.

        `reference` lists all that the compiler can lower, so it has a digest for each such list.
        """
        return digest == self.digest or (
            digest in _EARLIER_REFERENCE_DIGESTS and self.digest == load_profile().digest
        )

    def fit(
        self,
        tensor_bytes: int | None = None,
        compute_cores: int | None = None,
        dma_channels: int | None = None,
    ) -> Self:
        """The same rules, for another amount of memory or other engine counts."""
        given = {
            "tensor_bytes": tensor_bytes,
            "compute_cores": compute_cores,
            "dma_channels": dma_channels,
        }
        changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        return dataclasses.replace(self, **changes)

    def fit_platform(self, platform: Platform) -> Self:
        """The same rules, for the tensor TCM and the engines of this platform."""
        return self.fit(*_chip_of(platform))


def built_in_profiles() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_profile(name_or_path: StrPath = "reference") -> Profile:
    """A built-in profile by its name, or a TOML file."""
    text = str(name_or_path)
    if isinstance(name_or_path, str) and text.lower() in built_in_profiles():
        return _parse(load_toml(_BUILT_IN / f"{text.lower()}.toml", FORMAT, VERSION))
    if re.fullmatch(r"[\w-]{0,64}", text) and not Path(text).is_file():
        raise InputError(
            f"{quote(text)} is neither a built-in profile nor a file",
            suggestion(text, built_in_profiles()),
        )
    return _parse(load_toml(name_or_path, FORMAT, VERSION))


def _chip_of(platform: Platform) -> tuple[int, int, int]:
    """The tensor TCM, cores and channels that the platform's `chip_info` block reports."""
    places = [block.placement for block in platform.blocks.values()]
    for block in platform.blocks.values():
        if isinstance(info := block.settings, ChipInfoSettings):
            cores, channels = (
                sum(place.name in (entry, f"{entry}{place.index}") for place in places)
                for entry in (info.core, info.dma)
            )
            if info.tensor in platform.memories and cores and channels:
                return platform.memories[info.tensor].size_bytes, cores, channels
    raise InputError(
        f"{platform.source}: is not an NPU: no chip_info block reports tensor TCM and engines"
    )


def _parse(table: Table) -> Profile:
    name = table.string("name")
    if not (name.isprintable() and 0 < len(name) <= _MAX_NAME_LENGTH):
        raise table.error("name", f"must be 1 to {_MAX_NAME_LENGTH} printable characters")
    precisions = _precisions(table, ("int8",))
    chip, listed = table.table("chip"), table.table("operators")
    profile = Profile(
        name=name,
        allow_fallback=table.boolean("allow_fallback", True),
        tensor_bytes=chip.size(
            "tensor_memory", minimum=TENSOR_SHARE_ALIGNMENT, maximum=MAX_TENSOR_BYTES
        ),
        compute_cores=chip.integer("compute_cores", 1, minimum=1, maximum=MAX_ENGINES),
        dma_channels=chip.integer("dma_channels", 1, minimum=1, maximum=MAX_ENGINES),
        operators={
            operator: _limits(listed.table(operator.lower()), keys, precisions)
            for operator, keys in _LIMIT_KEYS.items()
            if operator.lower() in listed
        },
    )
    for each in (table, chip, listed):
        each.finish()
    if not profile.operators:
        raise table.error(
            "operators", "lists none", "hint: add a table such as [operators.CONV_2D]"
        )
    return profile


def _limits(table: Table, keys: tuple[str, ...], precisions: tuple[str, ...]) -> Limits:
    found: dict[str, Any] = {}
    for key in ("channel_multiple", *keys):
        if key not in table:
            continue
        if key == "strides":
            found[key] = _strides(table)
        elif key == "first":
            found[key] = _first_convolution(table.table(key))
        elif key == "global_only":
            found[key] = table.boolean(key)
        else:
            found[key] = table.integer(key, minimum=1)
    limits = Limits(_precisions(table, precisions), **found)
    table.finish()
    return limits


def _first_convolution(table: Table) -> FirstConvolution:
    kernel = {key: table.integer(key, minimum=1) for key in _KERNEL_KEYS if key in table}
    first = FirstConvolution(table.integer("input_channels", minimum=1), **kernel)
    table.finish()
    return first


def _precisions(table: Table, default: tuple[str, ...]) -> tuple[str, ...]:
    names = [name.strip().lower() for name in table.strings("precisions", default)]
    for name in names:
        if name not in PRECISIONS:
            raise table.error(
                "precisions", f"unknown value {quote(name)}", suggestion(name, PRECISIONS)
            )
    if not names:
        raise table.error("precisions", "is empty")
    return tuple(name for name in PRECISIONS if name in names)


def _strides(table: Table) -> tuple[tuple[int, int], ...]:
    pairs = set()
    for text in table.strings("strides"):
        if not (match := _STRIDE.fullmatch(text.strip().lower())):
            raise table.error("strides", f'{quote(text)} is not a height and width such as "2x1"')
        pairs.add((int(match[1]), int(match[2])))
    if not pairs:
        raise table.error("strides", "is empty")
    return tuple(sorted(pairs))


def _without_unset(value: Any) -> Any:
    """So that a limit which a later version adds changes no digest."""
    if not isinstance(value, dict):
        return value
    return {
        key: _without_unset(item)
        for key, item in value.items()
        if item is not None and item is not False
    }
