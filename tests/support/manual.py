"""The tables and examples of the manual, for tests that hold the product to them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"))}


def fenced_blocks(page):
    """The language and the text of each."""
    return re.findall(r"^ *```(.*)\n((?s:.*?))^ *```$", PAGES[page].read_text("utf-8"), re.M)


def play(lines, folder):
    """Run these in one shell, and return their output. A line that fails must say `# Fails`."""
    script = "".join(
        f"{line}\n[ $? = {int('# Fails' in line)} ] || {{ echo {shlex.quote(line)}; exit 1; }}\n"
        for line in lines
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "MAKEFLAGS": "", "PYTHON": sys.executable}
    del environment["RINGCHECK_BUNDLES"]
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    ran = subprocess.run(["bash", "-c", script], timeout=1800, **options)
    assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-2000:]
    return ran.stdout


def table_rows(page, *heading):
    """The cells of each row, in every table that has this heading."""
    rows = []
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs" / page).read_text("utf-8"), re.M):
        first, _, *rest = ([*map(str.strip, row[1:-1].split("|"))] for row in table.splitlines())
        rows += rest * (tuple(first) == heading)
    assert rows
    return rows
