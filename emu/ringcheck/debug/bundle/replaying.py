"""Reading a bundle's work, to do it again as the command that saved it did."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ringcheck.checks.sanitizers.findings import SANITIZER_RULES
from ringcheck.conformance.suite import Suite
from ringcheck.debug.bundle.archive import Bundle, load_bundle
from ringcheck.debug.bundle.gathering import PLATFORM_FOLDER, platform_files
from ringcheck.debug.bundle.manifest import ImageRecord
from ringcheck.debug.bundle.unpacking import reading, unpack
from ringcheck.debug.replay import Replay
from ringcheck.machine.image import Image, LoadedFile, parse_image
from ringcheck.machine.platform import Platform, load_platform
from ringcheck.machine.user_devices import BlockTypes
from ringcheck.machine.verilog_keys import VerilogBlock
from ringcheck.scenario import Origin, Scenario, load_scenario
from ringcheck.target.interface import Target
from ringcheck.target.registry import installed_target
from ringcheck.target.settings import Settings
from ringcheck.tomlfile import quote
from ringcheck_protocol.errors import InputError


def bundle_replay(path: Path, given: Settings, folder: Path, is_debugged: bool) -> Replay:
    """It is unpacked in the folder, which must be empty, and last while a debugger reads it."""
    bundle = load_bundle(path)
    manifest, source = bundle.manifest, bundle.source
    _require_absent(bundle, given)
    unpack(bundle, folder)
    platform = _platform(bundle, folder, given)
    needs_host = manifest.run is None or manifest.run.scenario is not None
    if needs_host and given.target is None and platform.target is None:
        given = replace(given, target=installed_target(manifest.target, f"{source}: target"))
    image = _image(bundle, folder, given, given.load_target(platform, needs_host), is_debugged)
    loads = given.load_further_images() or tuple(
        _held_image(bundle, folder, record, is_debugged) for record in manifest.loads
    )
    setup = given.load(platform, replace(image, loads=loads), needs_host)
    if given.sanitize is None and any(
        r.id == manifest.failure.requirement for r in SANITIZER_RULES
    ):
        setup = replace(setup, sanitize=True)
    work: Scenario | list[str] = Scenario(setup.step_set.name, ())
    if manifest.run is not None:
        setup = replace(setup, max_instructions=manifest.run.max_instructions)
        if manifest.run.console_input is not None:
            setup = replace(setup, console_input=bundle.files[manifest.run.console_input])
        if (name := manifest.run.scenario) is not None:
            with reading(bundle, folder):
                work = replace(
                    load_scenario(folder / name, setup.step_set), source=f"{source}: {name}"
                )
    elif manifest.infer is not None:
        setup = replace(setup, check_results=manifest.infer.checks_results)
        with reading(bundle, folder):
            step = setup.target.bundled_inference(manifest.infer, folder, platform)
        work = Scenario(setup.step_set.name, (step,))
    elif is_debugged:
        raise InputError(
            f"--gdb: cannot follow a conformance case, which {source} holds",
            "hint: unzip it, and replay its scenario/scenario.toml",
        )
    elif manifest.conform is not None:
        try:
            work = Suite(setup.target).select(manifest.conform.only)
        except InputError as error:
            raise InputError(f"{source}: {error.message}") from None
    held = [data for name, data in bundle.files.items() if name.startswith(PLATFORM_FOLDER)]
    is_same = given.platform is None or sorted(held) == sorted(platform_files(platform).values())
    recorded = tuple(LoadedFile(record.sha256, record.load_address) for record in manifest.loads)
    origin = Origin(manifest.image.sha256, manifest.platform.name, recorded)
    return Replay(path, setup, work, origin, is_same, manifest.failure, _doubts(bundle, given))


def _require_absent(bundle: Bundle, given: Settings) -> None:
    absent = bundle.manifest.absent
    has_devices = given.device_modules or given.platform is not None
    for option, names, is_given in (
        ("--device-module", absent.device_modules, has_devices),
        ("--target", [absent.target], given.target is not None),
        ("--host-folder", [absent.host_folder], given.host_folder is not None),
    ):
        if any(names) and not is_given:
            shown = ", ".join(quote(name) for name in names[:8] if name)
            raise InputError(
                f"{bundle.source}: was made with {option} {shown}, which a bundle only names",
                f"hint: give your own copy, with {option}",
            )


def _doubts(bundle: Bundle, given: Settings) -> tuple[str, ...]:
    absent, doubts = bundle.manifest.absent, []
    if absent.rtl is not None and not given.rtl:
        doubts.append(f"it failed with --rtl {quote(absent.rtl)}, and this run was on the models")
    if absent.transport is not None:
        doubts.append(
            f"it failed behind --transport {quote(absent.transport)}, not on the emulator"
        )
    return tuple(doubts)


def _image(
    bundle: Bundle, folder: Path, given: Settings, target: type[Target], is_debugged: bool
) -> Image:
    record = bundle.manifest.image
    if given.image is not None:
        image = given.load_image(target)
        is_raw = image.container == "raw"
        return parse_image(image.data, image.name, record.load_address) if is_raw else image
    data = bundle.files[record.file]
    if target.default_image is not None and data == target.default_image.read_bytes():
        return parse_image(data, str(target.default_image), record.load_address)
    return _held_image(bundle, folder, record, is_debugged)


def _held_image(bundle: Bundle, folder: Path, record: ImageRecord, is_debugged: bool) -> Image:
    """A debugger opens the file itself, and so needs its real name."""
    name = str(folder / record.file) if is_debugged else f"{bundle.source}: {record.file}"
    return parse_image(bundle.files[record.file], name, record.load_address)


def _platform(bundle: Bundle, folder: Path, given: Settings) -> Platform:
    if given.platform is not None:
        return given.load_platform()
    member, block_types = bundle.manifest.platform.file, BlockTypes(given.device_modules)
    with reading(bundle, folder):
        platform = load_platform(folder / member, block_types)
    for block in platform.blocks.values():
        if block.block_type is VerilogBlock:
            raise InputError(
                f"{bundle.source}: {member}: block {block.name} is Verilog, which can run any"
                " program, and so is never taken from a bundle",
                "hint: give your own copy, with --platform FILE and --rtl",
            )
    return replace(platform, source=f"{bundle.source}: {member}")
