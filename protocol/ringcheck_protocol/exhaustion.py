"""Telling a computer that has run out of memory or disk from a bug."""

import errno
import mmap

from ringcheck_protocol.errors import InputError

OUT_OF_MEMORY = "out of memory"
MEMORY_HINT = "hint: raise the process's limit, or use fewer --jobs or smaller memories"

_PROBE_BYTES = 64 << 20


def exhaustion_of(error: BaseException) -> InputError | None:
    """What to tell the user, if a shortage caused this unexpected error."""
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, OSError) and number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return InputError(f"{error.filename or 'an output'}: cannot write: {error.strerror}")
    if isinstance(error, MemoryError) or number == errno.ENOMEM or _is_memory_short():
        return InputError(OUT_OF_MEMORY, MEMORY_HINT)
    return None


def _is_memory_short() -> bool:
    """A library that cannot be mapped, or a thread that cannot start, does not say why."""
    try:
        mmap.mmap(-1, _PROBE_BYTES, flags=mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return True
    return False
