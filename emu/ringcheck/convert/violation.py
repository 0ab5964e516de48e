"""Why the NPU cannot run an operator that is otherwise sound."""

from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen


@frozen
class RuleViolation:
    rule: str
    """A stable name, such as "channel_multiple": the profile's key, if the rule has one."""
    cause: str
    remedy: str
    """The change to the model, or to the profile, that would repair it."""


class Unsupported(InputError):
    """Routing sends such an operator to the CPU. Any other InputError means a malformed model."""

    def __init__(self, place: str, violation: RuleViolation) -> None:
        super().__init__(f"{place}: {violation.cause}", f"hint: {violation.remedy}")
        self.violation = violation
