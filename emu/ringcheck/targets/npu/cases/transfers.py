"""DMA: what COPY and FILL write, and the rules for their shapes, permissions and spans."""

from itertools import product

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck.targets.npu.stimuli.workspace import (
    SHARE,
    SMALLEST_SHARE_BYTES,
    Commands,
    Workspace,
    changed,
    copy,
    fill,
)
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES, Permission, Status

_SIZE = SMALLEST_SHARE_BYTES
_LOWEST_STRIDE, _HIGHEST_STRIDE = -(2**31), 2**31 - 1
_SIGNS = tuple(product((1, -1), repeat=2))


def _side(side: str, offset: int, row_stride: int = 0, plane_stride: int = 0) -> dict[str, int]:
    return {
        f"{side}_offset": offset,
        f"{side}_row_stride": row_stride,
        f"{side}_plane_stride": plane_stride,
    }


def _shape(row_bytes: int, rows: int = 1, planes: int = 1) -> dict[str, int]:
    return {"row_bytes": row_bytes, "rows": rows, "planes": planes}


def _varied(what: str, base: CommandSpec, variants: dict[str, dict[str, int]]) -> Commands:
    name = Opcode(base.opcode).name
    return {f"{name} {what}{key}": changed(base, **fields) for key, fields in variants.items()}


def _place(name: str) -> str:
    return "the share" if name == SHARE else "a buffer"


@case("DMA-001")
def copy_through_the_share(probe: NpuProbe) -> None:
    """Copy a buffer to the share, and the share to another buffer."""
    context = probe.context(_SIZE)
    queue = probe.queue(context)
    source, destination = probe.buffer(context, _SIZE), probe.buffer(context, _SIZE)
    probe.expect(queue, copy(source, SHARE, _SIZE), Status.OK, "COPY to the share")
    probe.expect(queue, copy(SHARE, destination, _SIZE), Status.OK, "COPY from the share")
    probe.expect_data(destination, probe.read(source))


@case("DMA-001")
def strided_copies(probe: NpuProbe) -> None:
    """Copy unaligned rows and planes between buffers and the share, with strides of each sign."""
    space = Workspace(probe, _SIZE)
    first, second = space.buffer(_SIZE), space.buffer(_SIZE)
    routes = ((first, second), (first, SHARE), (SHARE, second), (SHARE, SHARE), (first, first))
    for number, (source, destination) in enumerate(routes):
        variants = {}
        for turn, (row, plane) in enumerate(_SIGNS):
            to_row, to_plane = _SIGNS[(turn + number) % len(_SIGNS)]
            read, written = (17 * row, 101 * plane), (19 * to_row, 131 * to_plane)
            variants[f"strides {read} and {written}"] = (
                _shape(13, 5, 3)
                | _side("source", 1001 + turn + 4 * number, *read)
                | _side("destination", 3002 + turn, *written)
            )
        what = f"from {_place(source)} to {_place(destination)}, with "
        space.runs(_varied(what, copy(source, destination, 1), variants))


@case("DMA-001")
def unusual_copies(probe: NpuProbe) -> None:
    """Copy one byte, a repeated row, a transposition, and shapes that need each field's width."""
    space = Workspace(probe)
    source, destination = space.buffer(0x21000), space.buffer(0x21000)

    def strides(read: tuple[int, int], written: tuple[int, int]) -> dict[str, int]:
        return _side("source", 3, *read) | _side("destination", 5, *written)

    unused = (_LOWEST_STRIDE, _HIGHEST_STRIDE)
    variants = {
        "one byte": {},
        "one row, with vast strides": _shape(9) | strides(unused, unused),
        "one source row many times": _shape(7, 4, 3) | strides((0, 0), (7, 28)),
        "source rows that meet": _shape(8, 4, 2) | strides((3, 5), (8, 32)),
        "a transposition": _shape(1, 6, 9) | strides((9, 1), (1, 6)),
        "a row of 65,537 bytes": _shape(65537) | strides((0, 0), (0, 0)),
        "32,769 rows": _shape(1, 32769) | strides((2, 0), (3, 0)),
        "32,769 planes": _shape(1, 1, 32769) | strides((0, 3), (0, 2)),
        "rows 65,537 apart": _shape(5, 3) | strides((65537, 0), (65539, 0)),
        "planes 65,537 apart": _shape(5, 1, 3) | strides((0, 65539), (0, 65537)),
        "bytes past offset 65,536": _shape(5)
        | _side("source", 65541)
        | _side("destination", 65543),
    }
    space.runs(_varied("of ", copy(source, destination, 1), variants))


@case("DMA-002")
def fills(probe: NpuProbe) -> None:
    """Fill unaligned rows of every length modulo 4, in a buffer and in the share."""
    space = Workspace(probe, _SIZE)
    for destination in (space.buffer(_SIZE), SHARE):
        variants = {"all of it with zeros": _shape(_SIZE) | {"pattern": 0}}
        for turn, (row, plane) in enumerate(_SIGNS):
            strides, pattern = (11 * row, 67 * plane), {"pattern": space.random.getrandbits(32)}
            variants[f"a row of {turn + 1}"] = _shape(turn + 1) | _side("destination", 9 * turn)
            variants[f"rows of {turn + 5} with strides {strides}"] = (
                _shape(turn + 5, 5, 3) | _side("destination", 2001 + turn, *strides) | pattern
            )
        space.runs(_varied(f"in {_place(destination)}, of ", fill(destination, 1), variants))


def _both_transfers(space: Workspace) -> tuple[CommandSpec, CommandSpec]:
    source, destination = space.buffer(_SIZE), space.buffer(_SIZE)
    return copy(source, destination, 1), fill(destination, 1)


def _packed(row_bytes: int, rows: int, planes: int) -> dict[str, int]:
    plane_bytes = min(row_bytes * rows, _HIGHEST_STRIDE)
    strides = _side("destination", 0, min(row_bytes, _HIGHEST_STRIDE), plane_bytes)
    return _shape(row_bytes, rows, planes) | strides


@case("DMA-003")
def empty_and_vast_transfers(probe: NpuProbe) -> None:
    """Transfer nothing, the most bytes, one byte more, and totals that wrap in 32 bits."""
    space, most = Workspace(probe), MAX_TRANSFER_BYTES
    empty = ((0, 1, 1), (4, 0, 1), (4, 1, 0), (0, 0, 0))
    vast = ((most + 1, 1, 1), (673, 257, 97), (most, 2, 1), (most, 1, 2), (2**32 - 1, 1, 1))
    wrapping = ((2**24 + 1, 256, 1), (2**16 + 1, 256, 256), (5, 32768, 26215), (2**31, 1, 1))
    for base in _both_transfers(space):
        variants = {"{:,} x {:,} x {:,}".format(*n): _packed(*n) for n in empty + vast + wrapping}
        space.refuses(Status.BAD_ARGUMENT, _varied("of ", base, variants))
        largest = {f"as {n}": _packed(*n) for n in ((most, 1, 1), (256, 256, 256))}
        for what, spec in _varied("of MAX_TRANSFER_BYTES, ", base, largest).items():
            space.gets_past(Status.BAD_ARGUMENT, what, spec)


@case("DMA-003")
def destination_rows_that_could_meet(probe: NpuProbe) -> None:
    """Set the destination's rows and planes just far enough apart, and one byte closer."""
    space = Workspace(probe)

    def layouts(*rows: tuple[int, int, int, int]) -> dict[str, dict[str, int]]:
        return {
            f"{count} rows of 8 bytes {row:,} apart, in {planes} planes {plane:,} apart": (
                _shape(8, count, planes) | _side("destination", 2000, row, plane)
            )
            for count, row, planes, plane in rows
        }

    meeting = layouts(
        *((2, stride, 1, 0) for stride in (7, -7, 0)),
        *((1, 0, 2, stride) for stride in (7, -7, 0)),
        *((3, 10 * row, 2, 27 * plane) for row, plane in _SIGNS),
        (2, 100, 2, 8),  # No byte is shared, but the rule is on the strides.
        (5, 2**30, 2, 8),
        (3, _LOWEST_STRIDE, 2, 8),
    )
    apart = layouts(
        *((2, stride, 1, 0) for stride in (8, -8)),
        *((1, 1000, 2, stride) for stride in (8, -8)),
        *((3, 10 * row, 2, 28 * plane) for row, plane in _SIGNS),
    )
    vast = layouts((2, _LOWEST_STRIDE, 1, 0), (1, 0, 2, _LOWEST_STRIDE))
    for base in _both_transfers(space):
        space.refuses(Status.BAD_ARGUMENT, _varied("to ", base, meeting))
        space.accepts(_varied("to ", base, apart))
        for what, spec in _varied("to ", base, vast).items():
            space.gets_past(Status.BAD_ARGUMENT, what, spec)


@case("DMA-004")
def every_set_of_permissions(probe: NpuProbe) -> None:
    """Copy from, copy to and fill a buffer with each set of permissions."""
    space = Workspace(probe)
    other = space.buffer(64)
    for permissions in map(Permission, range(1, 8)):
        buffer = space.buffer(64, permissions)
        for what, spec, needed in (
            ("COPY from", copy(buffer, other, 16), Permission.READ),
            ("COPY to", copy(other, buffer, 16, destination_offset=16), Permission.WRITE),
            ("FILL of", fill(buffer, 16, destination_offset=32), Permission.WRITE),
        ):
            commands = {f"{what} a buffer with {permissions.name}": spec}
            if needed in permissions:
                space.accepts(commands)
            else:
                space.refuses(Status.NO_PERMISSION, commands)


def _check_spans(space: Workspace, target: str, size: int) -> None:
    """The other side of each copy is a roomy buffer."""
    other = space.buffer(2 * size)
    transfers = (
        ("source", "from", copy(target, other, 1, **_side("destination", 0, 8, 64))),
        ("destination", "to", copy(other, target, 1)),
        ("destination", "of", fill(target, 1)),
    )
    for side, word, base in transfers:
        inside = {"all of it": _shape(size), "its last byte": _side(side, size - 1)}
        outside = {
            "one byte more than it holds": _shape(size + 1),
            "the byte after its end": _side(side, size),
            "an offset and length that wrap": _shape(8) | _side(side, 2**32 - 4),
            "an offset of 2^31": _side(side, 2**31),
            "an offset and stride that wrap": _shape(8, 2) | _side(side, 2**32 - 8, 16),
            "rows that reach 2^32 on": _shape(8, 5) | _side(side, 0, 2**30),
            "rows that reach 2^32 back": _shape(8, 3) | _side(side, 0, _LOWEST_STRIDE),
            "planes that reach 2^32 on": _shape(8, 1, 5) | _side(side, 0, 0, 2**30),
            "planes that reach 2^32 back": _shape(8, 1, 3) | _side(side, 0, 0, _LOWEST_STRIDE),
        }
        for row, plane in _SIGNS:
            # Three rows of 8 bytes, 10 apart, in two planes that fill it from end to end.
            strides = (10 * row, (size - 28) * plane)
            offset = -2 * min(strides[0], 0) - min(strides[1], 0)
            for variants, what, move in (
                (inside, "touch both ends", 0),
                (outside, "pass the end by a byte", 1),
                (outside, "pass the start by a byte", -1),
            ):
                fields = _shape(8, 3, 2) | _side(side, (offset + move) % 2**32, *strides)
                variants[f"strides {strides} that {what}"] = fields
        what = f"{word} {_place(target)} of {size:,} bytes: "
        space.refuses(Status.OUT_OF_RANGE, _varied(what, base, outside))
        space.accepts(_varied(what, base, inside))


@case("DMA-005")
def spans_in_a_buffer(probe: NpuProbe) -> None:
    """Let each side of a transfer touch the ends of a buffer, pass them by a byte, and wrap."""
    space = Workspace(probe)
    _check_spans(space, space.buffer(1001), 1001)


@case("DMA-005")
def spans_in_the_share(probe: NpuProbe) -> None:
    """Let each side of a transfer touch the ends of the share, pass them by a byte, and wrap."""
    _check_spans(Workspace(probe, 1024), SHARE, 1024)


@case("DMA-005")
def empty_share(probe: NpuProbe) -> None:
    """Read and write one byte of an empty share."""
    space = Workspace(probe)
    buffer = space.buffer(64)
    commands = {
        "COPY from an empty share": copy(SHARE, buffer, 1),
        "COPY to an empty share": copy(buffer, SHARE, 1),
        "FILL of an empty share": fill(SHARE, 1),
    }
    space.refuses(Status.OUT_OF_RANGE, commands)


def _check_overlaps(space: Workspace, what: str, source: str, destination: str, shift: int) -> None:
    """The destination's offset 0 is the source's offset `shift`."""

    def moved(distance: int, read_stride: int = 0, stride: int = 0) -> dict[str, int]:
        read = _side("source", 512, read_stride)
        written = _side("destination", 512 + distance - shift, stride)
        return _shape(16, 3 if stride else 1) | read | written

    meeting = {
        "onto itself": moved(0),
        "onto its last byte": moved(15),
        "onto its first byte": moved(-15),
        "between its own rows": moved(16, 32, 32),
        "back onto its last byte": moved(79, 16, -16),
        "onto the lowest byte of falling rows": moved(-79, -16, 16),
    }
    touching = {
        "to just after itself": moved(16),
        "to just before itself": moved(-16),
        "back to just after itself": moved(80, 16, -16),
        "to just before falling rows": moved(-80, -16, 16),
    }
    base = copy(source, destination, 1)
    space.refuses(Status.OVERLAP, _varied(what, base, meeting))
    space.accepts(_varied(what, base, touching))


@case("DMA-006")
def copies_within_one_place(probe: NpuProbe) -> None:
    """Within a buffer and within the share, copy to spans that touch, and that meet by a byte."""
    space = Workspace(probe, 1024)
    for target in (space.buffer(1024), SHARE):
        _check_overlaps(space, f"within {_place(target)}, ", target, target, 0)


@case("DMA-006")
def copies_between_buffers_that_meet(probe: NpuProbe) -> None:
    """Copy between two buffers with common device addresses, and in one that ends at 2^32."""
    space = Workspace(probe)
    buffer = space.buffer(1024)
    _check_overlaps(space, "between buffers that meet, ", buffer, space.alias(buffer, 256), 256)
    top = space.alias(buffer, 0, device_address=2**32 - 1024)
    spec = copy(top, top, 16, source_offset=1008, destination_offset=1000)
    space.refuses(Status.OVERLAP, {"COPY onto itself, from the last device addresses": spec})


@case("DMA-006")
def equal_addresses_in_two_spaces(probe: NpuProbe) -> None:
    """Copy from the share to a buffer whose device address equals the share's bus address."""
    space = Workspace(probe, 1024)
    twin = space.alias(space.buffer(1024), 0, device_address=space.share_address)
    # The IOMMU does not map it, so the job ends in ERROR.
    space.gets_past(Status.OVERLAP, "COPY between address spaces", copy(SHARE, twin, 16))
