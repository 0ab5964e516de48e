"""From the options of `run`, `infer` or `conform`, and their failure, to a bundle's file."""

import hashlib
import os
import platform as host
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from ringcheck.cli.bundling import Evidence
from ringcheck.cli.options import DEFAULT_PLATFORM, chosen_platform
from ringcheck.cli.outcome import detail_lines
from ringcheck.cli.output import device_modules, rtl_blocks, target_reference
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
from ringcheck.files import make_folder, noting_reads, peek, write_file
from ringcheck.fuzz.choice import load_target_scenario
from ringcheck.machine.image import parse_image
from ringcheck.verify.ring_target import sample_scenario
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_protocol.constants import ABI_MAJOR, ABI_MINOR
from ringcheck_protocol.errors import InputError

MAX_LINES = 256
MAX_LINE_LENGTH = 1000


def write_bundle(
    evidence: Evidence,
    context: click.Context,
    reads: Mapping[Path, bytes],
    path: str | None,
    folder: str,
) -> str:
    """`reads` are the files as the run had them. With no `path`, the contents give the name."""
    contents = _Contents(context.params, reads)
    with noting_reads() as rereads:
        manifest = contents.manifest(str(context.command.name), evidence)
    for file, data in rereads.items():
        if reads.get(file, data) != data:
            raise InputError(f"{file}: has changed since the run began")
    packed = pack_bundle(manifest, contents.files)
    if path is None:
        rule = re.sub(r"[^\w-]", "_", evidence.failure.requirement or "failure", flags=re.ASCII)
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


class _Contents:
    def __init__(self, options: dict[str, Any], reads: Mapping[Path, bytes]) -> None:
        self.files: dict[str, bytes] = {}
        self._options, self._reads = options, reads

    def manifest(self, command: str, evidence: Evidence) -> Manifest:
        options, details = self._options, evidence.details
        packages = {name: version(name) for name in ("ringcheck", "unicorn", "numpy")}
        return Manifest(
            versions={
                **packages,
                "python": host.python_version(),
                "abi": f"{ABI_MAJOR}.{ABI_MINOR}",
            },
            command=evidence.repeat,
            image=self._image(),
            platform=self._platform(),
            run=self._run() if command == "run" else None,
            infer=self._infer() if command == "infer" else None,
            conform=self._conform(evidence) if command == "conform" else None,
            absent=Absent(
                list(device_modules()),
                target_reference(),
                rtl_blocks(),
                options.get("transport"),
                options.get("host_folder"),
            ),
            failure=evidence.failure,
            report=[*str(evidence.failure).split("\n"), *detail_lines(details, ())],
            post_mortem=details.as_json() if details else None,  # type: ignore[arg-type]
            account=[line[:MAX_LINE_LENGTH] for line in evidence.account[-MAX_LINES:]],
            log=[line[:MAX_LINE_LENGTH] for line in evidence.log[-MAX_LINES:]],
            device=evidence.device,
        )

    def _read(self, path: str) -> bytes:
        return self._reads[Path(os.path.abspath(path))]

    def _add(self, name: str, data: bytes) -> str:
        self.files[name] = data
        return name

    def _image(self) -> ImageRecord:
        given, address = self._options["image"], self._options.get("load_address")
        path = str(IMAGE_PATH) if given is None else given
        image = parse_image(self._read(path), path, address)
        file = self._add(f"image.{image.container}", image.data)
        return ImageRecord(given or IMAGE_PATH.name, file, image.sha256, address)

    def _platform(self) -> PlatformRecord:
        name = self._options["platform"] or DEFAULT_PLATFORM
        files = platform_files(name, device_modules())
        self.files |= files
        return PlatformRecord(name, next(iter(files)))

    def _run(self) -> RunWork:
        path, limit = self._options["scenario"], self._options["max_instructions"]
        if path is not None:
            self.files |= scenario_files(load_target_scenario(path, target_reference()))
        elif chosen_platform(self._options["platform"]).target is not None:
            self.files |= scenario_files(sample_scenario())
        return RunWork(SCENARIO if SCENARIO in self.files else None, limit)

    def _infer(self) -> InferWork:
        from ringcheck.convert.profile import load_profile

        options, profile = self._options, None
        if options["profile"] is not None:
            with noting_reads() as read:
                load_profile(options["profile"])
            profile = self._add("profile.toml", self._read(str(next(iter(read)))))
        inputs = enumerate(options["inputs"])
        return InferWork(
            self._add("model.tflite", self._read(options["model"])),
            [self._add(f"input{number}.npy", self._read(path)) for number, path in inputs],
            profile,
            options["layers"] is not None,
            options["check"] or options["scenario"] is not None,
        )

    def _conform(self, evidence: Evidence) -> ConformWork:
        if evidence.stimulus is not None and evidence.stimulus.steps:
            self.files |= scenario_files(evidence.stimulus)
        only = [evidence.requirement] if evidence.requirement else list(self._options["only"])
        return ConformWork(only, SCENARIO if SCENARIO in self.files else None)
