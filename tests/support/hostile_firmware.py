"""A firmware with a bug, and with markup and terminal escapes in a symbol, a source and its log."""

from support.firmware import built_elf, edit
from support.planted_bugs import PLANTED

MARKUP = "<img src=x onerror=alert(1)>"
HOSTILE = f"{MARKUP}\x1b[2J\u202e"
SHOWN = f"{MARKUP}\\x1b[2J\\u202e"
SYMBOL_SHOWN = "<img src=x>?c"
BUG = PLANTED["read_only_destination"]
BROKEN = "DMA-004"

_LOG_CALL = 'log_line("epoch %u, after %s"'
_LOGGING = (
    "paged/boot.c",
    _LOG_CALL,
    f'log_line("{MARKUP}\\033[2J\\342\\200\\256"); {_LOG_CALL}',
)


def hostile_image(parent, has_lines=False):
    """Returns its path. Its sources are beside it. Line information is slow to read."""
    folder = BUG.plant(parent)
    edit(folder, "paged/boot.c", _LOG_CALL, f"/* source {HOSTILE} */ {_LOG_CALL}")
    elf = built_elf(*BUG.edits, _LOGGING)
    elf = elf if has_lines else elf.replace(b".debug_", b".hidden")
    path = folder / f"{HOSTILE}.elf"
    path.write_bytes(elf.replace(b"firmware_main", b"<img src=x>\x1bc"))
    return path
