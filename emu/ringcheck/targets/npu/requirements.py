"""The numbered requirements of the specification."""

from ringcheck.checks.requirements import Requirement, read_requirements
from ringcheck_protocol.constants import Feature


def requirements() -> dict[str, Requirement]:
    """By ID, in the specification's order."""
    return read_requirements("ringcheck_protocol", Feature)
