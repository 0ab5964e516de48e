"""Where Icarus Verilog and the twins' sources are, and how to get the simulator."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import ringcheck_models
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

_CHECKOUT = Path(__file__).parents[3]
_TOOLS_HOME = _CHECKOUT if (_CHECKOUT / "hatch_build.py").exists() else Path(sys.prefix)

ICARUS_PREFIX = _TOOLS_HOME / ".tools_cache" / "icarus"
"""Where conda-forge's build goes."""
MODELS_FOLDER = Path(ringcheck_models.__file__).parent
APT_INSTALL = ("apt-get", "install", "--yes", "iverilog")


@frozen
class Simulator:
    iverilog: Path
    vvp: Path


@frozen
class TwinSources:
    files: tuple[Path, ...]
    include_folder: Path


def find_simulator() -> Simulator:
    """The first folder on PATH that has both programs, else the tool folder.

    They must come from one build: vvp refuses what another version compiled.
    """
    for folder in (*os.get_exec_path(), str(ICARUS_PREFIX / "bin")):
        iverilog, vvp = (shutil.which(name, path=folder) for name in ("iverilog", "vvp"))
        if iverilog and vvp:
            return Simulator(Path(iverilog).absolute(), Path(vvp).absolute())
    raise InputError(
        "iverilog and vvp: Icarus Verilog is not installed",
        f"hint: run `{shlex.join(_install_command())}`",
    )


def micromamba_install() -> tuple[str, ...]:
    channel = ("--override-channels", "--channel", "conda-forge")
    return ("micromamba", "create", "--yes", "--prefix", str(ICARUS_PREFIX), *channel, "iverilog")


def twin_sources(block_type: str, models_folder: Path = MODELS_FOLDER) -> TwinSources:
    """The shared Verilog, and that in the block's own folder. Compile it with `-g2012`."""
    shared = models_folder / "verilog"
    files = {*shared.glob("*.v"), *(models_folder / block_type).glob("*.v")}
    return TwinSources(tuple(sorted(files)), shared)


def _install_command() -> tuple[str, ...]:
    """For the package manager that this computer has."""
    is_root = os.geteuid() == 0
    has_apt = shutil.which("apt-get")
    if has_apt and is_root:
        return APT_INSTALL
    if has_apt and (shutil.which("sudo") or not shutil.which("micromamba")):
        return ("sudo", *APT_INSTALL)
    if shutil.which("brew"):
        return ("brew", "install", "icarus-verilog")
    return micromamba_install()
