"""The tables of the manual, for tests that hold the product to them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def table_rows(page, *heading):
    """The cells of each row, in every table that has this heading."""
    rows = []
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs" / page).read_text("utf-8"), re.M):
        first, _, *rest = ([*map(str.strip, row[1:-1].split("|"))] for row in table.splitlines())
        rows += rest * (tuple(first) == heading)
    assert rows
    return rows
