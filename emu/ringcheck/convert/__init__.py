"""TFLite models, read, routed and lowered to command buffers."""

from ringcheck.convert.lowering import lower, lower_model
from ringcheck.convert.model import Model
from ringcheck.convert.profile import Profile, load_profile
from ringcheck.convert.reader import is_model, parse_model, read_model
from ringcheck.convert.routing import OperatorRoute, Partition, Processor, Route, route
from ringcheck.convert.violation import RuleViolation

__all__ = [
    "Model",
    "OperatorRoute",
    "Partition",
    "Processor",
    "Profile",
    "Route",
    "RuleViolation",
    "is_model",
    "load_profile",
    "lower",
    "lower_model",
    "parse_model",
    "read_model",
    "route",
]
