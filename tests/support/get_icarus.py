"""Gets Icarus Verilog for `make test`, if it is missing. Failing that, it says what to run."""

import os
import shlex
import shutil
import subprocess
import sys

from ringcheck.cosim.simulator import APT_INSTALL, find_simulator, micromamba_install
from ringcheck_protocol.errors import InputError

_COMMAND_SECONDS = 600


def main():
    if not _missing():
        return 0
    for origin, commands in _installers():
        print(f"Icarus Verilog is missing: installing {origin} build", flush=True)
        # A failed update may leave lists that serve, so only the outcome counts.
        for command in commands:
            _run(command)
        if not _missing():
            return 0
    print(_missing())
    if os.environ.get("CI"):
        return 1
    print("The RTL tests will be skipped.")
    return 0


def _missing():
    try:
        find_simulator()
    except InputError as error:
        return error
    return None


def _installers():
    if shutil.which("apt-get") and (as_root := _root_prefix()) is not None:
        yield "Debian's", [(*as_root, "apt-get", "update", "-qq"), (*as_root, *APT_INSTALL)]
    if shutil.which("micromamba"):
        yield "conda-forge's", [micromamba_install()]


def _root_prefix():
    """What runs a command as root with no password, or None."""
    if os.geteuid() == 0:
        return ()
    sudo = ("sudo", "-n")
    if shutil.which("sudo") and not subprocess.run([*sudo, "true"], capture_output=True).returncode:
        return sudo
    return None


def _run(command):
    print(f"  {shlex.join(command)}", flush=True)
    try:
        ran = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, timeout=_COMMAND_SECONDS
        )
    except subprocess.TimeoutExpired:
        print(f"  It did not finish in {_COMMAND_SECONDS} seconds.")
    else:
        if ran.returncode:
            print(f"  It failed with status {ran.returncode}.")


if __name__ == "__main__":
    sys.exit(main())
