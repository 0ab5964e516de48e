"""The optional packages, and the command that installs one."""

import importlib.util
import shlex
import shutil
import sys

EXTRAS = {
    "build": "ziglang==0.17.1",
    "distributed": "distributed>=2025.1",
    "models": "ai-edge-litert>=2.4",
    "pictures": "pillow>=10.1",
    "registers": "systemrdl-compiler>=1.33 cmsis-svd>=0.6 peakrdl-ipxact>=3.5",
    "signing": "cryptography>=42",
}
"""As in pyproject.toml."""


def install_hint(extra: str) -> str:
    """Names this Python, since the `pip` on PATH may belong to another."""
    python, package = shlex.quote(sys.executable), shlex.join(EXTRAS[extra].split())
    if importlib.util.find_spec("pip"):
        command = f"{python} -m pip install {package}"
    elif shutil.which("uv"):
        command = f"uv pip install --python {python} {package}"
    else:
        command = f"{python} -m ensurepip && {python} -m pip install {package}"
    return f"hint: run `{command}`"
