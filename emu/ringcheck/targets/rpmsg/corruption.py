"""What a hostile host does to a buffer that it is about to expose."""

from ringcheck.target.chip import Chip
from ringcheck.target.remoteproc import overlap
from ringcheck.target.rewrites import PendingRewrite, Rewrites
from ringcheck.targets.rpmsg.layout import HostLayout
from ringcheck.targets.rpmsg.steps import CorruptNext
from ringcheck.targets.rpmsg.vring import HEADER, NEXT, WRAP, WRITE, Offer, Vring


def corrupt(
    step: CorruptNext,
    vring: Vring,
    buffer: Offer,
    chip: Chip,
    layout: HostLayout,
    rewrites: Rewrites,
) -> bool:
    """Each value is moved to where the remote can tell that it is wrong.

    Returns whether the ring itself is then unsound, so that the remote may stop serving it.
    """
    field, value, span, head = step.field, step.value, buffer.span, buffer.head
    descriptor, flags = vring.table + 16 * head, WRITE * buffer.is_writable
    outside, slot = min(max(value, vring.size), WRAP - 1), (vring.offered - 1) % vring.size

    def change(address: int, size_bytes: int, number: int) -> None:
        old, new = chip.read(address, size_bytes), number.to_bytes(size_bytes, "little")
        if step.after_read:
            rewrites.add(PendingRewrite(f"a {field}", address, new, lambda: buffer.is_out, old))
        else:
            chip.write(address, new)

    buffer.is_corrupt = True
    if field == "head" and step.after_read:
        chip.write(vring.available + 4 + 2 * slot, head.to_bytes(2, "little"))
        change(vring.available + 4 + 2 * slot, 2, outside)
    elif field == "head":
        vring.heads[slot] = outside
    elif field == "next":
        vring.describe(head, span.start, len(span), flags | NEXT, outside)
    elif field == "loop":
        vring.describe(head, span.start, min(value, len(span)), flags | NEXT, head)
        vring.is_looped = True
    elif field == "length":
        change(descriptor + 8, 4, value)
        buffer.span = range(span.start, span.start + max(value, len(span) * step.after_read))
        return buffer.is_writable or step.after_read or value > layout.buffer_bytes
    elif field == "address":
        moved = range(value, value + len(span))
        if any(overlap(moved, e) for e in (layout.pool, *(v.span for v in layout.vdev.vrings))):
            moved = range((1 << 32) - 8, (1 << 32) - 8 + len(span))
        change(descriptor, 4, moved.start)
        buffer.span = span if step.after_read else moved
    elif field == "direction":
        vring.describe(head, span.start, len(span), flags ^ WRITE)
        buffer.is_writable = not buffer.is_writable
    elif field == "index":
        vring.jump = min(max(value, vring.size + 1), WRAP - 1 - vring.size)
    elif field == "payload_length":
        change(span.start + 12, 2, min(max(value, len(span) - HEADER.size + 1), WRAP - 1))
    elif field == "name":  # The value stands for the address and the flags, which follow it.
        tail = (value | 0x0202_0202).to_bytes(4, "little") * 2
        chip.write(span.start + HEADER.size, (b"n" * 32 + tail)[: len(span) - HEADER.size])
    elif vring.free:
        second, cut = vring.free.popleft(), value % len(span)
        vring.describe(head, span.start, cut, NEXT, second)
        vring.describe(second, span.start + cut, len(span) - cut, 0)
        buffer.heads += (second,)
    return field not in ("payload_length", "name")
