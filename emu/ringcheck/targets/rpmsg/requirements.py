"""What a remote must do. A number is a section of virtio 1.2, and a file is one of Linux's."""

from enum import IntFlag

from ringcheck import Requirement
from ringcheck.checks.requirements import Level


class Feature(IntFlag):
    """Those that Linux accepts."""

    NAME_SERVICE = 1 << 0
    INDIRECT_DESC = 1 << 28
    EVENT_IDX = 1 << 29


_BUS, _NS = "virtio_rpmsg_bus.c", "rpmsg_ns.c"
_TEXTS = {
    "START-001": f"The remote announces its services once the host is ready ({_NS}).",
    "START-002": "It uses no buffer before DRIVER_OK (2.1.2).",
    "START-003": "It sends no notification before DRIVER_OK (2.1.2).",
    "START-004": "It comes up however soon or late the host is ready (3.1.1).",
    "START-005": "After a restart it starts afresh, with the same services (2.4.1).",
    "START-006": "It makes no announcement if the host declines the name service (2.2.2).",
    "RUN-001": "It takes no exception but ecall (remoteproc_core.c).",
    "RUN-002": "It is not reset unless the host or a fault does that (2.4).",
    "USED-001": "Both fields of a used entry are written before the index (2.7.8.2).",
    "USED-002": "A fence parts the used entry and the buffer's data from the index (2.7.8.2).",
    "USED-003": "A used entry's ID is less than the ring's size (2.7.8).",
    "USED-004": "A used entry names a buffer that was offered, and only once (2.7.8).",
    "USED-005": "A used entry's length is no more than its writable buffer's (2.7.8).",
    "USED-006": "A message's header and payload are all written before the index (2.7.8.2).",
    "USED-007": "The used index never moves back, or by more than the ring's size (2.7.8).",
    "USED-008": "A used entry does not change between its publication and its collection (2.7.8).",
    "USED-009": "The used index changes in one store, so that it is never seen torn (2.7.8).",
    "USED-010": "A used entry's length counts only bytes that were written (2.7.8.1).",
    "MEMORY-001": "It does not write to a descriptor table (2.7.5.1).",
    "MEMORY-002": "It does not write to an available ring (2.7.6).",
    "MEMORY-003": "It does not write to a read-only buffer (2.7.5.1).",
    "MEMORY-004": "It does not write to the reserved word of a read-only message either (2.7.5.1).",
    "MEMORY-005": "Around the rings and buffers, it writes only inside them (2.7.5).",
    "MEMORY-006": "Around the rings and buffers, it reads only inside them (2.7.5).",
    "MEMORY-007": "It does not touch a buffer that it has returned, or was never offered (2.7.8).",
    "BUFFER-001": "It returns each message's buffer in time (2.7.14).",
    "BUFFER-002": f"It returns a message for an address that has no endpoint ({_BUS}).",
    "BUFFER-003": "It takes a whole ring of messages at one kick (2.7.13).",
    "BUFFER-004": "When it has run out of buffers, it goes on once it gets more (2.7.13).",
    "BUFFER-005": "It goes on when the indices wrap at 65,536 (2.7.13.3).",
    "BUFFER-006": "It finds a buffer by its head and descriptor, not by its turn (2.7.6).",
    "BUFFER-007": "It does not keep over half of the writable buffers while it uses more (2.7.14).",
    "NOTIFY-001": "It notifies the host of a message, unless that is suppressed (2.7.7.2).",
    "NOTIFY-002": "It notifies a host that waits for a message's buffer (2.7.7.2).",
    "NOTIFY-003": "It sends no notification that is suppressed (2.7.7.2).",
    "NOTIFY-004": "With EVENT_IDX, it notifies when the used index passes used_event (2.7.7.2).",
    "NOTIFY-005": "A fence parts the used index from the notification (2.7.7.2).",
    "NOTIFY-006": "A used ring's flags are 0 or 1, and 0 with EVENT_IDX (2.7.10.2).",
    "NOTIFY-007": "A kick with no new buffer does no harm (2.7.10.2).",
    "NOTIFY-008": "No buffer is missed that comes while kicks are suppressed (2.7.10).",
    "MESSAGE-001": f"A message's header and payload fit in its used length ({_BUS}).",
    "MESSAGE-002": f"A message goes to an address that the host has ({_BUS}).",
    "MESSAGE-003": "An endpoint that is said to reply does so once to each message (2.7.14).",
    "MESSAGE-004": f"An echo has the payload that was sent, whatever its length ({_BUS}).",
    "NAME-001": f"An announcement is 40 bytes long ({_NS}).",
    "NAME-002": f"An announcement's name is not empty, and ends in a zero ({_NS}).",
    "NAME-003": f"An announcement's flags are 0 to create or 1 to destroy ({_NS}).",
    "NAME-004": f"A service is created only once, and destroyed only if it exists ({_NS}).",
    "HOSTILE-001": "A head that is outside the descriptor table does no harm (2.7.6).",
    "HOSTILE-002": "A link that is outside the descriptor table does no harm (2.7.5).",
    "HOSTILE-003": "A chain that loops does no harm (2.7.5.2).",
    "HOSTILE-004": "A buffer that is too short or too long does no harm (2.7.5).",
    "HOSTILE-005": "A buffer that is outside the shared memory does no harm (2.7.5).",
    "HOSTILE-006": "A buffer that is offered in the wrong direction does no harm (2.7.5.1).",
    "HOSTILE-007": "An available index that jumps by more than the ring does no harm (2.7.6.1).",
    "HOSTILE-008": f"A header that claims more than its buffer holds does no harm ({_BUS}).",
    "HOSTILE-009": f"An announcement whose name has no end does no harm ({_NS}).",
    "HOSTILE-010": "A message in a chain, which Linux never sends, does no harm (2.7.4.1).",
    "HOSTILE-011": "A value that changes after the remote has read it does no harm (2.7.13.3).",
}
# virtio forbids what MEMORY-004 and USED-010 describe, but Linux ignores both, and libraries do them.
_SHOULD = ("START-006", "USED-010", "MEMORY-004", "NOTIFY-003", "MESSAGE-002", "NAME-003")
_FEATURES = dict.fromkeys(("START-006", "NAME", "HOSTILE-009"), Feature.NAME_SERVICE)
_FEATURES["NOTIFY-004"] = Feature.EVENT_IDX

REQUIREMENTS = {
    id_: Requirement(
        id_,
        text,
        Level.SHOULD if id_ in _SHOULD else Level.MUST,
        feature=_FEATURES.get(id_) or _FEATURES.get(id_[:-4]),
    )
    for id_, text in _TEXTS.items()
}
HOSTILE = tuple(id_ for id_ in REQUIREMENTS if id_.startswith("HOSTILE"))
ESSENTIAL = ("START-001", "USED-003", "USED-004", "USED-007", "BUFFER-001", "RUN-002")
"""The host cannot go on without these, so they cannot be waived."""
