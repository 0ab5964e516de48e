"""The one place where a user's file becomes text."""

import webencodings


def decode_text(data: bytes, errors: str = "replace") -> str:
    """UTF-8, or whatever a byte-order mark says. `errors` is as in `bytes.decode`."""
    return webencodings.decode(data, "utf-8", errors)[0]
