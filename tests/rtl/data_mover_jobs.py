"""Random jobs for the data mover's bench, and the chip that they run on."""

import random

from ringcheck_protocol.constants import MAX_TRANSFER_BYTES
from ringcheck_protocol.jobs import AddressSpace, DmaJob, DmaOperation
from support.bench_soc import DDR, DTCM, TENSOR, TENSOR_BYTES, BenchSoc

CONTEXT_ID = 0xA5
# Device addresses. One mapping starts at 0 and another ends at 4 GiB, so a span can wrap at either.
READ_ONLY, WRITE_ONLY, MAPPING_BYTES = 0, 0xFFFE_0000, 0x2_0000
_HALF = TENSOR_BYTES // 2
# Sources never meet destinations, since the protocol leaves that result open.
_REGIONS = {
    "source": {AddressSpace.BUS: TENSOR, AddressSpace.IOMMU: READ_ONLY},
    "destination": {AddressSpace.BUS: TENSOR + _HALF, AddressSpace.IOMMU: WRITE_ONLY},
}


def new_chip():
    chip, dice = BenchSoc(), random.Random(0)
    for memory in chip.memories.values():
        memory.write(memory.base, dice.randbytes(memory.size_bytes))
    chip.map(CONTEXT_ID, READ_ONLY, DDR + 3, MAPPING_BYTES, "r")
    chip.map(CONTEXT_ID, WRITE_ONLY, DDR + 0x4_0005, MAPPING_BYTES, "w")
    return chip


def record_address(dice):
    crosses_a_page = 0x1000 - 4 * dice.randint(1, 15)
    return DTCM + dice.choice((4 * dice.randrange(0x1000), crosses_a_page, 0x8000 - 64))


def random_shape(dice):
    """Planes, rows and bytes in a row."""
    return dice.choice(
        (
            (1, 1, dice.randint(1, 24)),
            (1, 1, dice.randint(200, 700)),
            (1, dice.randint(2, 12), dice.randint(1, 9)),
            (dice.randint(2, 3), dice.randint(1, 3), dice.randint(1, 40)),
            (dice.randint(1, 2), 2, dice.randint(60, 140)),
        )
    )


def good_job(dice, shape=None, operation=None):
    planes, rows, row_bytes = shape or random_shape(dice)
    fields = {}
    for side, regions in _REGIONS.items():
        space = dice.choice(list(regions))
        strides = []
        for count in (rows, planes):
            limit = min(dice.choice((0, 9, 300, 5000)), 0x4000 // count)
            # The stride of a dimension of 1 counts for nothing, however wild.
            limit = limit if count > 1 else (1 << 31) - 1
            strides.append(dice.randint(-limit, limit))
        into_page = dice.choice((dice.randrange(4096), -dice.randint(0, row_bytes)))
        fields |= {
            f"{side}_space": space,
            f"{side}_address": regions[space] + 0x1_0000 + into_page,
            f"{side}_row_stride": strides[0],
            f"{side}_plane_stride": strides[1],
        }
    operation = operation or dice.choice((DmaOperation.COPY, DmaOperation.COPY, DmaOperation.FILL))
    if operation == DmaOperation.FILL:
        fields |= {"source_space": dice.randrange(256), "source_address": dice.getrandbits(32)}
    return DmaJob(
        context_id=CONTEXT_ID,
        queue=dice.getrandbits(8),
        sequence=dice.getrandbits(16),
        correlation_id=dice.getrandbits(32),
        operation=operation,
        planes=planes,
        rows=rows,
        row_bytes=row_bytes,
        pattern=dice.getrandbits(32),
        **fields,
    )


def jobs_near_page_ends(dice, burst_beats):
    """Long rows that start a beat, or about one whole burst, before a 4 KiB boundary."""
    for beats in (1, burst_beats - 1, burst_beats, burst_beats + 1):
        job = good_job(dice, (1, 1, 8 * burst_beats + 20), DmaOperation.COPY)
        source, destination = (
            (address | 4095) + 1 - 8 * beats + dice.randrange(8)
            for address in (job.source_address, job.destination_address)
        )
        yield job.replace(source_address=source, destination_address=destination)


def borderline_jobs(dice):
    """Copies that are wrong in one way each, and their nearest neighbours that are right."""
    changes = [{"operation": value} for value in (0, 3, 0x81, 0x82)]
    changes += [{"reserved0": 1 << dice.randrange(8)}]
    changes += [
        {name: 1 << dice.randrange(32)}
        for name in ("encoded_bytes", "key_slot", "reserved3", "reserved4")
    ]
    changes += [{name: 0} for name in ("planes", "rows", "row_bytes")]
    changes += [{"context_id": CONTEXT_ID ^ 0x80, "source_space": AddressSpace.IOMMU}]
    # With no strides all but the last are in reach, so only their size is wrong. Two of the
    # sizes are small modulo 2 to the 32nd.
    still = {f"{side}_{step}_stride": 0 for side in _REGIONS for step in ("row", "plane")}
    still |= {f"{side}_space": AddressSpace.BUS for side in _REGIONS}
    still |= {f"{side}_address": TENSOR for side in _REGIONS}
    assert MAX_TRANSFER_BYTES + 1 == 97 * 257 * 673
    for planes, rows, row_bytes in (
        (97, 257, 673),
        (0x8001, 0x8000, 4),
        (1, 0xFFFF, 0x1_0002),
        (1, 1, (1 << 25) + 8),
    ):
        changes += [still | {"planes": planes, "rows": rows, "row_bytes": row_bytes}]
    for side, regions in _REGIONS.items():
        changes += [{f"{side}_space": 2}, {f"{side}_space": 0x81}]
        other_mapping = READ_ONLY + WRITE_ONLY - regions[AddressSpace.IOMMU]
        changes += [
            {f"{side}_space": AddressSpace.IOMMU, f"{side}_address": other_mapping + 0x9000}
        ]
        # Two of these strides come back to the start, modulo 2 to the 32nd.
        changes += [{"rows": 3, f"{side}_row_stride": -(1 << 31)}]
        changes += [{"planes": 5, f"{side}_plane_stride": 1 << 30}]
        for space, low, size_bytes in (
            (AddressSpace.BUS, TENSOR, TENSOR_BYTES),
            (AddressSpace.IOMMU, regions[AddressSpace.IOMMU], MAPPING_BYTES),
        ):
            # The span runs from 40 bytes below the address to 30 above it.
            layout = {f"{side}_space": space, f"{side}_row_stride": 21, f"{side}_plane_stride": -40}
            for address in (low + 39, low + 40, low + size_bytes - 30, low + size_bytes - 29):
                changes += [layout | {f"{side}_address": address}]
    return [good_job(dice, (2, 2, 9), DmaOperation.COPY).replace(**each) for each in changes]
