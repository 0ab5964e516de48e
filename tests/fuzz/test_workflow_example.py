import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import pytest

from ringcheck.cli.main import ringcheck

WORKFLOW = Path(__file__).parents[2] / "examples" / "github-actions" / "fuzz.yml"


@pytest.mark.skipif(
    not shutil.which("actionlint") and not os.environ.get("CI"),
    reason="actionlint is not installed",
)
def test_actionlint_accepts_the_example_and_not_a_misspelt_copy():
    def lint(text):
        ran = subprocess.run(["actionlint", "-"], input=text, capture_output=True, text=True)
        return ran.returncode, ran.stdout

    assert lint(WORKFLOW.read_text()) == (0, "")
    assert lint(WORKFLOW.read_text().replace("restore-keys", "restore-key"))[0] == 1


def test_the_example_uses_only_real_commands_and_options():
    lines = re.findall(r"\sringcheck (.*)", WORKFLOW.read_text().replace("\\\n", ""))
    assert len(lines) == 4
    for line in lines:
        command, words = ringcheck, shlex.split(re.sub(r'"\$.*?"', "1", line))
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        command.make_context("example", words)
