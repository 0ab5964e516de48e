"""From a failed run, and what it was played on, to a bundle's file."""

import hashlib
import os
import platform as host
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from ringcheck.debug.bundle.archive import pack_bundle
from ringcheck.debug.bundle.gathering import SCENARIO, platform_files, scenario_files
from ringcheck.debug.bundle.manifest import (
    Absent,
    ConformWork,
    ImageRecord,
    InferWork,
    Manifest,
    PlatformRecord,
    RunWork,
)
from ringcheck.debug.failure_text import detail_lines, examine
from ringcheck.files import make_folder, peek, write_file
from ringcheck.scenario import Scenario
from ringcheck.target.bench import RunResult, Setup
from ringcheck.target.settings import Settings
from ringcheck_protocol.constants import ABI_MAJOR, ABI_MINOR
from ringcheck_protocol.errors import InputError

CONSOLE_INPUT = "console-input.bin"
MAX_LINES = 256
MAX_LINE_LENGTH = 1000


def gather(
    settings: Settings,
    setup: Setup,
    result: RunResult,
    repeat: str,
    *,
    scenario: Scenario | None = None,
    only: Sequence[str] | None = None,
    inference: tuple[InferWork, Mapping[str, bytes]] | None = None,
) -> tuple[Manifest, dict[str, bytes]]:
    """The work was an `inference` with its files, conformance with `only`, or else `scenario`."""
    assert result.failure is not None
    image, details = setup.image, examine(result.crash_state)
    image_file, chip_files = f"image.{image.container}", platform_files(setup.platform)
    files = {image_file: image.data, **chip_files, **(inference[1] if inference else {})}
    loads = tuple(
        ImageRecord(each.name, f"load{number}.{each.container}", each.sha256, each.load_address)
        for number, each in enumerate(image.loads, 1)
    )
    files |= {record.file: each.data for record, each in zip(loads, image.loads, strict=True)}
    stored = SCENARIO if scenario and scenario.steps else None
    files |= scenario_files(scenario) if scenario and stored else {}
    files |= {CONSOLE_INPUT: setup.console_input} if setup.console_input else {}
    run = RunWork(stored, setup.max_instructions, CONSOLE_INPUT if setup.console_input else None)
    packages = {name: version(name) for name in ("ringcheck", "unicorn", "numpy")}
    image_name = str(settings.image or Path(image.name).name)
    manifest = Manifest(
        versions={**packages, "python": host.python_version(), "abi": f"{ABI_MAJOR}.{ABI_MINOR}"},
        command=repeat,
        image=ImageRecord(image_name, image_file, image.sha256, settings.load_address),
        loads=loads,
        platform=PlatformRecord(setup.platform.source, next(iter(chip_files))),
        run=None if inference or only is not None else run,
        infer=inference[0] if inference else None,
        conform=None if only is None else ConformWork(list(only), stored),
        absent=Absent(
            list(settings.device_modules),
            str(settings.target) if ":" in str(settings.target) else None,
            ",".join(settings.rtl) or None,
            settings.transport,
            settings.host_folder,
        ),
        failure=result.failure,
        report=[*str(result.failure).split("\n"), *detail_lines(details, ())],
        post_mortem=details.as_json() if details else None,  # type: ignore[arg-type]
        account=[line[:MAX_LINE_LENGTH] for line in result.account[-MAX_LINES:]],
        log=[line[:MAX_LINE_LENGTH] for line in result.log[-MAX_LINES:]],
        device=result.device,
        target=setup.step_set.name,
    )
    return manifest, files


def write_bundle(
    manifest: Manifest, files: Mapping[str, bytes], path: str | None, folder: str
) -> str:
    """With no `path`, it goes in the folder, and its contents give its name."""
    packed = pack_bundle(manifest, files)
    if path is None:
        rule = re.sub(r"[^\w-]", "_", manifest.failure.requirement or "failure", flags=re.ASCII)
        name = f"{rule[:40]}-{hashlib.sha256(packed).hexdigest()[:8]}.zip"
        is_new = not os.path.exists(folder)
        path = str(make_folder(folder) / name)
        if is_new:
            write_file(Path(folder, ".gitignore"), b"*\n")
        if (earlier := peek(path, len(packed) + 1)) == packed:
            return path
        if earlier:
            raise InputError(f"{path}: has been changed since it was saved, so it is left as it is")
    write_file(path, packed)
    return path
