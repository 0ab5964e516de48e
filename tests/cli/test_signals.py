import signal
import subprocess
import sys

import pytest

ENDLESS = """format = "ringcheck-scenario"
version = 1
target = "ring"
steps = [{steps}]
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_half_written_file(number, tmp_path):
    steps = ", ".join(['{ action = "run", cycles = 2_000_000_000 }'] * 1000)
    (tmp_path / "long.toml").write_text(ENDLESS.format(steps=steps))
    words = ["-um", "ringcheck", "run", "--scenario", "long.toml", "--instruction-trace", "out.txt"]
    with subprocess.Popen(
        [sys.executable, *words],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert b"booted" in process.stdout.readline()
            process.send_signal(number)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert [path.name for path in tmp_path.iterdir() if path.name.startswith(".")] == []
