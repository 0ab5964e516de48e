"""A quicker initialiser for frozen dataclasses with slots. A run makes events by the million."""

import dataclasses
import functools
from typing import Any


def quicken_init(kind: Any) -> None:
    """Store each field through its slot, where `dataclasses` goes by its name.

    A class whose initialiser does any more than store its arguments is left as it is.
    """
    fields, initialiser = dataclasses.fields(kind), kind.__init__
    names = [field.name for field in fields]
    if (
        not kind.__dataclass_params__.init
        or initialiser.__code__.co_filename != "<string>"  # Its author wrote it.
        or initialiser.__code__.co_argcount != len(names) + 1
        or hasattr(kind, "__post_init__")
        or any(field.default_factory is not dataclasses.MISSING for field in fields)
    ):
        return
    scope = {f"_set_{name}": getattr(kind, name).__set__ for name in names}
    body = "; ".join(f"_set_{name}(self, {name})" for name in names)
    exec(f"def __init__(self, {', '.join(names)}): {body}", scope)
    kind.__init__ = functools.update_wrapper(scope["__init__"], initialiser)
    kind.__init__.__defaults__ = initialiser.__defaults__
