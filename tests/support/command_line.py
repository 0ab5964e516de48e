"""The command line, called in this process."""

import contextlib
import io
import json
import re
from dataclasses import dataclass

from ringcheck.cli.main import execute


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def ringcheck(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = execute([str(argument) for argument in arguments])
    return Ran(status, out.getvalue(), err.getvalue())


def assert_refused(ran, *causes):
    assert ran.status == 2, ran
    assert "Traceback" not in ran.err
    for cause in causes:
        assert str(cause) in ran.err, ran.err


def next_message(stream):
    """A busy machine may show progress first."""
    return next((line for line in stream if not re.match(r"\d+ s  ", line)), "")
