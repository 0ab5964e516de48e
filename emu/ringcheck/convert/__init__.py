"""TFLite models, read and lowered to command buffers."""

from ringcheck.convert.lowering import lower
from ringcheck.convert.model import Model
from ringcheck.convert.reader import is_model, parse_model, read_model

__all__ = ["Model", "is_model", "lower", "parse_model", "read_model"]
