"""A bundle in words, for `inspect`."""

import contextlib
import shlex
from collections.abc import Sequence
from typing import Any

from ringcheck.debug.bundle.manifest import Manifest
from ringcheck.target.hooks import call_hook
from ringcheck.target.interface import Target
from ringcheck.target.registry import installed_target, load_target
from ringcheck.text import as_argument, labelled
from ringcheck_protocol.errors import InputError

SHOWN_LINES = 8


def explain(path: str, manifest: Manifest, reference: str) -> tuple[list[str], dict[str, Any]]:
    """Its lines, and the keys that its target adds to JSON. `reference` is a `--target`."""
    image, device, keys = manifest.image, [], {"queues": []}  # type: ignore[var-annotated]
    if manifest.device is not None:
        target = load_target(reference) if reference else Target
        if not reference and manifest.absent.target is None:
            with contextlib.suppress(InputError):  # Its state is then shown as it is stored.
                target = installed_target(manifest.target, f"{path}: target")
        try:
            device, keys = call_hook(target, "explain_device_state", manifest.device)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path}: device: is not valid: {str(error)[:200]}") from None
    return [
        f"{path}: a fault bundle",
        *labelled("saved by", [manifest.command]),
        *labelled("image", [f"{image.name}, sha256 {image.sha256}"]),
        *labelled("loaded", [f"{each.name}, sha256 {each.sha256}" for each in manifest.loads]),
        *labelled("platform", [manifest.platform.name]),
        *labelled("versions", [", ".join(map(" ".join, manifest.versions.items()))]),
        *labelled("replay", [_replay_command(path, manifest)]),
        "",
        *manifest.report,
        *_tail("What the host did last", manifest.account),
        *device,
        *_tail("The firmware's last words", manifest.log),
    ], keys


def _replay_command(path: str, manifest: Manifest) -> str:
    """The names in a bundle are a stranger's, so none goes into a command to paste."""
    absent = manifest.absent
    options = {
        "--device-module MODULE": absent.device_modules,
        "--target MODULE:NAME": absent.target,
        "--rtl BLOCKS": absent.rtl,
        "--host-folder DIR": absent.host_folder,
    }
    file = shlex.quote(as_argument(path))
    return " ".join(["ringcheck replay", file, *(flag for flag, used in options.items() if used)])


def _tail(title: str, lines: Sequence[str]) -> list[str]:
    return ["", f"{title}:", *(f"  {line}" for line in lines[-SHOWN_LINES:])] if lines else []
