"""A scratch folder and a process group, neither of which outlives Ringcheck."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ringcheck_protocol.errors import InputError

# Its input ends when Ringcheck does, even by SIGKILL. A simulator that spins would never notice.
_GUARD = 'read -r _; /bin/rm -rf -- "$1"; kill -s KILL 0'
# Icarus passes its scratch files' names through a shell, and dumps waves only to an ASCII name.
_AWKWARD_IN_PATH = re.compile(r'[^ -~]|["$`\\]')


class BuildDirectory:
    def __init__(self) -> None:
        try:
            parent = "/tmp" if _AWKWARD_IN_PATH.search(tempfile.gettempdir()) else None
            self.folder = Path(tempfile.mkdtemp(prefix="ringcheck-rtl-", dir=parent))
        except OSError as error:
            raise InputError(f"cannot make a temporary folder: {error.strerror}") from None
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "guard", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._children: list[subprocess.Popen[bytes]] = []

    def start(
        self, command: Sequence[str | Path], shared_fds: Sequence[int] = (), cwd: Path | None = None
    ) -> subprocess.Popen[bytes]:
        """All that it prints comes through `stdout`. Ctrl-C reaches Ringcheck alone."""
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=shared_fds,
                cwd=cwd,
                process_group=self._guard.pid,
                env={**os.environ, **dict.fromkeys(("TMP", "TMPDIR"), str(self.folder))},
            )
        except OSError as error:
            raise InputError(f"{command[0]}: cannot be run: {error.strerror}") from None
        self._children.append(child)
        return child

    def close(self) -> None:
        """End every process, those that the Verilog itself started included."""
        self._guard.communicate()
        for child in self._children:
            child.kill()
            child.wait()
            assert child.stdout is not None
            child.stdout.close()
        shutil.rmtree(self.folder, ignore_errors=True)
