"""What a remote must do, as docs/rpmsg-requirements.md states it."""

from enum import IntFlag

from ringcheck.checks.requirements import read_requirements


class VdevFeature(IntFlag):
    """Those that Linux accepts."""

    NAME_SERVICE = 1 << 0
    INDIRECT_DESC = 1 << 28
    EVENT_IDX = 1 << 29


REQUIREMENTS = read_requirements("ringcheck.targets.rpmsg", VdevFeature)
HOSTILE = tuple(id_ for id_ in REQUIREMENTS if id_.startswith("HOSTILE"))
ESSENTIAL = ("START-001", "USED-003", "USED-004", "USED-007", "BUFFER-001", "RUN-002")
"""The host cannot go on without these, so they cannot be waived."""
