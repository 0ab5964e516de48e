"""Commands that the specification accepts."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.operands import PAD_AXES, POOLS, operands_of
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.fields import Value, integer_ranges
from ringcheck_protocol import commands
from ringcheck_protocol.commands import NpuCommand, PixelFormat, Precision
from ringcheck_protocol.constants import CORE_LANES, MAX_PICTURE_SIDE, MAX_TRANSFER_BYTES, Feature

_Fields = dict[str, Value]

_COMPUTE_WEIGHT = 5
_PRECISIONS = (Precision.INT8, Precision.INT8, Precision.INT16, Precision.INT16_BIAS32)
_CHANNELS = (1, 2, 3, 5, CORE_LANES - 1, CORE_LANES, CORE_LANES + 1, 2 * CORE_LANES)
_ATTEMPTS = 40
_UNUSED_STRIDES = (0, 0, 0, 1, -1, -1 << 31)
_VAST_ROOM = 1 << 36


class _Sizes:
    """The counts of one command: small, but for a few that take up its owner's memory."""

    def __init__(self, random: Random, room: int, stretch: float) -> None:
        self.random = random
        self.is_stretched = False
        self._stretch = stretch
        self._room = room

    def vary(self, usual: int, most: int = 0xFFFF) -> int:
        """Mostly the usual, or else a number near a power of two, where narrow types end."""
        random, bits = self.random, min(self._room, most + 1).bit_length() - 1
        if not self._stretch or bits < 3 or random.random() >= self._stretch:
            return usual
        power = 1 << min(
            random.choice((8, 16, bits, *random.choices(range(3, bits + 1), k=2))), bits
        )
        self._room, self.is_stretched = self._room // power, True
        return min(power + random.choice((-1, 0, 1, random.randrange(power))), most)

    def up_to(self, most: int) -> int:
        return self.vary(self.random.randint(1, most))

    def channels(self) -> int:
        return self.vary(self.random.choice(_CHANNELS))


class _Roots(_Sizes):
    """Several counts are the square root of a narrow type's range, so their products pass it."""

    def __init__(self, random: Random, room: int) -> None:
        super().__init__(random, room, 0)
        self._root = random.choice((16, 256)) if self._room >= 1 << 16 else 16
        self._room = 1 << 16
        self._offsets = random.choice(((0,), (0,), (-1, 0, 1)))

    def vary(self, usual: int, most: int = 0xFFFF) -> int:
        if self._room < self._root or self.random.random() >= 0.45:
            return usual
        self._room, self.is_stretched = self._room // self._root, True
        return self._root + self.random.choice(self._offsets)


class _Lone(_Sizes):
    """One count is large and the rest are 1, so that one operand outgrows the others."""

    def vary(self, usual: int, most: int = 0xFFFF) -> int:
        if self.is_stretched or self.random.random() >= 0.2:
            return min(usual, 1)
        self.is_stretched = True
        return min((1 << self.random.choice((8, 10, 12, 15))) + self.random.randint(0, 1), most)


def balanced(shapes: list[type[NpuCommand]]) -> list[type[NpuCommand]]:
    """With repeats, so that compute commands have the same share however many kinds there are."""
    layers = [shape for shape in shapes if Feature.COMPUTE in shape.feature]
    others = [shape for shape in shapes if Feature.COMPUTE not in shape.feature]
    return others * max(len(layers), 1) + layers * _COMPUTE_WEIGHT


def valid_command(
    shape: type[NpuCommand], owner: Tenant, random: Random, in_call: bool = False
) -> CommandSpec:
    """Any command but CALL and LOOP, which need a body. It may not fit a tiny memory."""
    has_roots = owner.stretch > 0 and random.random() < 0.35
    room = max(memory.size_bytes for memory in (owner.share, *owner.data))
    for attempt in range(_ATTEMPTS):
        stretch = owner.stretch * (attempt < _ATTEMPTS // 2)
        sizes = _Roots(random, room) if has_roots and stretch else _Sizes(random, room, stretch)
        fields = _fitted_fields(shape, owner, sizes)
        if _place_operands(shape, fields, owner, random):
            break
    for name in shape.handle_fields if in_call else ():
        bound = [memory.name for memory in owner.data]
        if fields.get(name) in bound and random.random() < 0.6:
            fields[name] = f"binding{bound.index(str(fields[name]))}"
    return CommandSpec(shape.opcode, {name: value for name, value in fields.items() if value != 0})


def vast_command(shape: type[NpuCommand], owner: Tenant, random: Random) -> CommandSpec:
    """Its fields agree with each other, but heed no memory's size and no limit on their product."""
    sizes = _Sizes(random, _VAST_ROOM, 0.5)
    if (roll := random.random()) < 0.6:
        sizes = _Roots(random, _VAST_ROOM) if roll < 0.25 else _Lone(random, _VAST_ROOM, 0)
    return CommandSpec(shape.opcode, _fitted_fields(shape, owner, sizes))


def _fitted_fields(shape: type[NpuCommand], owner: Tenant, sizes: _Sizes) -> _Fields:
    fields = _unplaced_fields(shape, owner, sizes)
    for name, values in integer_ranges(shape).items() if sizes.is_stretched else ():
        if isinstance(value := fields.get(name), int):
            fields[name] = max(min(value, values.stop - 1), values.start)
    return fields


def _unplaced_fields(shape: type[NpuCommand], owner: Tenant, size: _Sizes) -> _Fields:
    random = size.random
    if shape in (commands.Copy, commands.Fill):
        return _transfer(shape, owner, size)
    if sizes := _LAYER_SIZES.get(shape):
        return sizes(shape, size) | _quantization(shape, owner, random)
    if unit := _UNIT_FIELDS.get(shape):
        places = {side: random.choice(owner.names_by_side[side]) for side in shape.handle_fields}
        return {**places, **unit(size)}
    if issubclass(shape, commands.TokenCommand):
        token = random.choice(owner.tokens)
        ahead = random.randint(0, 4) if shape is commands.TokenSignal else -random.randint(0, 2)
        return {"token": token.name, "value": (token.value + ahead) % 2**32}
    if shape is commands.Cancel:
        queue = random.choice(owner.queues)
        sequence = (queue.first_sequence + random.randint(0, 6)) % 2**16
        return {"queue": queue.name, "sequence": sequence}
    return _from_definition(shape, owner, random)


def _from_definition(shape: type[NpuCommand], owner: Tenant, random: Random) -> _Fields:
    """The best guess for an opcode that has no rules here."""
    fields: _Fields = {}
    for name, field in shape.fields.items():
        if field.is_integer and not field.is_reserved and field.count is None:
            if field.is_handle:
                fields[name] = random.choice(owner.memories).name
            elif field.names is not None:
                fields[name] = random.choice(list(field.names.__members__)).lower()
            else:
                fields[name] = random.choice((0, 1, 4, 16))
    return fields


def _transfer(shape: type[NpuCommand], owner: Tenant, size: _Sizes) -> _Fields:
    random = size.random
    rows, planes = (size.vary(random.choice(each)) for each in ((1, 1, 2, 3, 5), (1, 1, 2, 3)))
    row_bytes = size.vary(random.randint(1, 400 if rows * planes == 1 else 24), MAX_TRANSFER_BYTES)
    fields: _Fields = {}
    for side in shape.handle_fields:
        fields[side] = random.choice(owner.names_by_side[side])
        row_stride = row_bytes + size.vary(random.choice((0, 0, 1, 7)), MAX_TRANSFER_BYTES)
        plane_stride = (rows - 1) * row_stride + row_bytes
        plane_stride += size.vary(random.choice((0, 0, 5)), MAX_TRANSFER_BYTES)
        signs = (1, 1, -1, 0) if side == "source" else (1, 1, -1)
        for unit, count, stride in (("row", rows, row_stride), ("plane", planes, plane_stride)):
            signed = stride * random.choice(signs) if count > 1 else random.choice(_UNUSED_STRIDES)
            fields[f"{side}_{unit}_stride"] = signed
    fields |= {"row_bytes": row_bytes, "rows": rows, "planes": planes}
    if shape is commands.Fill:
        fields["pattern"] = random.getrandbits(32)
    return fields


def _picture(size: _Sizes) -> _Fields:
    random = size.random
    source = random.choice(list(PixelFormat))
    fields: _Fields = {
        "source_format": source.value,
        "output_format": random.randrange(PixelFormat.NV12),
        "options": random.randint(0, sum(commands.PictureOption)),
    }
    for axis, edge in (("width", "left"), ("height", "top")):
        whole, output = (size.vary(random.randint(1, 8), MAX_PICTURE_SIDE) for _ in range(2))
        whole += whole % 2 * (source == PixelFormat.NV12)
        used = random.choice((whole, random.randint(1, whole)))
        start = random.choice((0, whole - used, random.randint(0, whole - used)))
        fields |= {f"source_{axis}": whole, f"output_{axis}": output}
        fields |= {f"crop_{axis}": used, f"crop_{edge}": start}
    for channel in range(3) if random.random() < 0.5 else ():
        fields[f"gain{channel}"] = random.randint(-8192, 8192) or 1
        fields[f"bias{channel}"] = random.randint(-4096, 4096)
    return fields


def _resample(size: _Sizes) -> _Fields:
    frames = {name: size.up_to(24) for name in ("source_frames", "output_frames", "taps")}
    channels = size.vary(size.random.randint(1, 3), 0xFF)
    return {**frames, "up": size.up_to(4), "down": size.up_to(4), "channels": channels}


_UNIT_FIELDS: dict[type[NpuCommand], Callable[[_Sizes], _Fields]] = {
    commands.Picture: _picture,
    commands.Resample: _resample,
}


def _window(shape: type[NpuCommand], size: _Sizes) -> _Fields:
    is_pool, random = shape in POOLS, size.random
    fields: _Fields = {}
    for axis, edge in (("height", "top"), ("width", "left")):
        extent, kernel, stride = size.up_to(4), size.up_to(3), size.up_to(2)
        dilation = 1 if is_pool else size.up_to(2)
        pad = random.randint(0, (kernel - 1) * dilation)
        most_outputs = (extent + pad - 1) // stride + 1
        fields |= {
            f"input_{axis}": extent,
            f"output_{axis}": random.choice((most_outputs, random.randint(1, most_outputs))),
            f"kernel_{axis}": kernel,
            f"stride_{axis}": stride,
            f"dilation_{axis}": dilation,
            f"pad_{edge}": pad,
        }
    inputs, outputs = size.up_to(4), size.channels()
    if is_pool:
        inputs = outputs
    elif shape is commands.DepthwiseConv2d:
        outputs = inputs * size.up_to(5)
    return fields | {"input_channels": inputs, "output_channels": outputs}


def _rows(shape: type[NpuCommand], size: _Sizes) -> _Fields:
    return {"rows": size.up_to(3), "channels": size.channels()}


def _matrix(shape: type[NpuCommand], size: _Sizes) -> _Fields:
    channels = {"input_channels": size.up_to(12), "output_channels": size.channels()}
    return {"rows": size.up_to(3), **channels}


def _mean(shape: type[NpuCommand], size: _Sizes) -> _Fields:
    return _rows(shape, size) | {"terms": size.up_to(6)}


def _add(shape: type[NpuCommand], size: _Sizes) -> _Fields:
    sizes = {"height": size.up_to(3), "width": size.up_to(4)}
    sizes["channels"] = size.channels()
    addend = {f"addend_{axis}": size.random.choice((n, n, 1)) for axis, n in sizes.items()}
    return {**sizes, **addend}


def _pad(shape: type[NpuCommand], size: _Sizes) -> _Fields:
    fields: _Fields = {}
    random = size.random
    for axis, padding in PAD_AXES.items():
        whole = size.channels() if axis == "channels" else size.up_to(4)
        part = random.randint(1, whole)
        before = random.choice((0, whole - part, random.randint(0, whole - part)))
        fields |= {f"input_{axis}": part, f"output_{axis}": whole, padding: before}
    return fields


def _concatenation(shape: type[NpuCommand], size: _Sizes) -> _Fields:
    whole, random = max(size.channels(), 2), size.random
    first = random.choice((1, whole - 1, random.randint(1, whole - 1)))
    return {"rows": size.up_to(3), "input_channels": first, "output_channels": whole}


_LAYER_SIZES: dict[type[NpuCommand], Callable[[type[NpuCommand], _Sizes], _Fields]] = {
    commands.Conv2d: _window,
    commands.DepthwiseConv2d: _window,
    commands.AveragePool2d: _window,
    commands.MaxPool2d: _window,
    commands.FullyConnected: _matrix,
    commands.Softmax: _rows,
    **dict.fromkeys((commands.Add, commands.Mul, commands.Prelu), _add),
    commands.Mean: _mean,
    commands.Pad: _pad,
    commands.Concatenation: _concatenation,
    commands.Reshape: _rows,
    commands.Relu: _rows,
    commands.Lookup: _rows,
}


def _quantization(shape: type[NpuCommand], owner: Tenant, random: Random) -> _Fields:
    has_int16 = Feature.INT16 in owner.features and "table_offset" not in shape.fields
    precision = random.choice(_PRECISIONS) if has_int16 else Precision.INT8
    bound = 128 if precision == Precision.INT8 else 32768
    fields: _Fields = {"precision": precision.value}
    for name in () if shape in POOLS else shape.fields:
        if name.endswith(("zero_point", "value")):
            fields[name] = random.randint(-bound, bound - 1)
    if "output_min" in shape.fields:
        if random.random() < 0.3:
            fields["output_min"] = random.randint(-bound, -1)
            fields["output_max"] = random.randint(1, bound - 1)
        elif precision != Precision.INT8:
            fields |= {"output_min": -bound, "output_max": bound - 1}
    return fields


def _place_operands(
    shape: type[NpuCommand], fields: _Fields, owner: Tenant, random: Random
) -> bool:
    """Give each operand an offset, clear of the one that is written. False if they do not fit."""
    operands = operands_of(shape.opcode, fields)
    may_meet = len(operands) > 2 and random.random() < 0.2
    if not may_meet:
        random.shuffle(operands)
    used_bytes: dict[str, int] = {}
    for operand in operands:
        memory = owner.by_name[str(fields.get(operand.handle_field or "", "tensor"))]
        lowest = used_bytes.get(memory.name, 0) + operand.bytes_below
        highest = memory.size_bytes - operand.bytes_above
        if lowest > highest:
            return False
        near = min(lowest + random.randrange(memory.size_bytes // 8 or 1), highest)
        offset = random.choice((lowest, near, near, highest))
        offset += -offset % operand.alignment
        if offset > highest:
            return False
        fields[operand.offset_field] = offset
        if not may_meet or operand is operands[0]:
            used_bytes[memory.name] = offset + operand.bytes_above
    return True
