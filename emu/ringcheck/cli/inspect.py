"""`inspect`: what a file is, and what is in it."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

from ringcheck.cli.options import json_option, settings_options
from ringcheck.cli.output import ExitStatus, print_json, print_lines, print_table
from ringcheck.cli.routes import print_costs, print_operators, tensor_form
from ringcheck.convert.artifact.container import is_artifact, parse_artifact
from ringcheck.convert.reader import is_model, parse_model
from ringcheck.files import read_file
from ringcheck.machine.image import MAX_IMAGE_BYTES, Image, parse_image
from ringcheck.machine.platform import FORMAT_NAME as PLATFORM_FORMAT
from ringcheck.machine.platform import Platform, built_in_platforms
from ringcheck.machine.records import record_format
from ringcheck.machine.regions import BlockSpec, Region
from ringcheck.machine.user_devices import built_in_name
from ringcheck.scenario import Scenario
from ringcheck.scenario.data import DataFolder
from ringcheck.scenario.keys import write_keys
from ringcheck.scenario.storage import origin_keys
from ringcheck.target.mistaken_files import is_bundle
from ringcheck.target.settings import Settings
from ringcheck.targets.npu.pipeline.description import PIPELINE_FORMAT, load_description
from ringcheck.tomlfile import declared_format, format_size
from ringcheck_firmware.pack import PAGED_PREFIX
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.image import has_header, is_intact, page_table, read_header

Report = dict[str, Any]

_Region = TypeVar("_Region", bound=Region)
_CONTAINERS = {"elf": "an ELF", "hex": "an Intel HEX", "srec": "an S-record", "raw": "a raw"}


@click.command()
@click.argument("path", metavar="FILE")
@settings_options("device_modules", "target")
@json_option
def inspect(path: str, settings: Settings, as_json: bool) -> ExitStatus:
    """Explain an image, a model, a pipeline, a scenario, a platform or a fault bundle."""
    is_built_in = path.lower() in built_in_platforms()
    if not is_built_in and is_bundle(path):
        return _inspect_bundle(path, settings, as_json)
    data = b"" if is_built_in else read_file(path, MAX_IMAGE_BYTES)
    suffix = path.lower().rpartition(".")[2]
    declared = declared_format(data)
    is_image = data.startswith(b"\x7fELF") or has_header(data) or record_format(data)
    if is_artifact(data):
        report = {"kind": "model", "converted": True, **parse_artifact(data, path).describe()}
        show = _show_converted_model
    elif is_model(data) or suffix == "tflite":
        report = {"kind": "model", "converted": False, **parse_model(data, path).describe()}
        show = _show_model
    elif is_image or suffix in ("elf", "bin", "hex", "srec"):
        report, show = _describe_image(parse_image(data, path)), _show_image
    elif is_built_in or declared == PLATFORM_FORMAT:
        report, show = (
            _describe_platform(replace(settings, platform=path).load_platform()),
            _show_platform,
        )
    elif declared == PIPELINE_FORMAT:
        report, show = _describe_pipeline(path), _show_pipeline
    elif declared or suffix == "toml":
        report, show = _describe_scenario(settings.load_scenario(path)), _show_scenario
    else:
        kinds = "an image, a TFLite model, a pipeline, a scenario, a platform or a fault bundle"
        raise InputError(f"{path}: is not {kinds}")
    is_sound = all(page["intact"] for page in report.get("pages", ()))
    if as_json:
        print_json({"status": "passed" if is_sound else "failed", **report})
    else:
        show(path, report)
    return ExitStatus.PASSED if is_sound else ExitStatus.FAILED


def _describe_pipeline(path: str) -> dict[str, Any]:
    return {"kind": "pipeline", **load_description(path).describe()}


def _show_pipeline(path: str, report: dict[str, Any]) -> None:
    parts = (
        f"  {key:12}{_listed(value)}" for key, value in report.items() if value and key != "kind"
    )
    print_lines(f"{path}: a pipeline", *parts)


def _listed(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {json.dumps(each)}" for key, each in value.items())
    return value if isinstance(value, str) else ", ".join(map(str, value))


def _inspect_bundle(path: str, settings: Settings, as_json: bool) -> ExitStatus:
    from ringcheck.debug.bundle.archive import load_bundle
    from ringcheck.debug.bundle.text import explain

    manifest = load_bundle(path).manifest
    lines, keys = explain(path, manifest, str(settings.target or ""))
    if as_json:
        print_json({"status": "passed", "kind": "bundle", **dataclasses.asdict(manifest), **keys})
    else:
        print_lines(*lines)
    return ExitStatus.PASSED


def _describe_image(image: Image) -> Report:
    report: Report = {
        "kind": "image",
        "container": image.container,
        "entry": image.entry,
        "extensions": sorted(image.extensions),
        "sha256": image.sha256,
        "segments": [
            {"name": segment.name, "address": segment.address, "bytes": len(segment.data)}
            for segment in image.segments
        ],
        "header": None,
        "pages": [],
    }
    first = image.segments[0]
    if first.address != 0 or not has_header(first.data):
        return report
    flat = image.flatten(0)
    header = read_header(flat, image.name)
    names = {segment.address: segment.name.removeprefix(PAGED_PREFIX) for segment in image.segments}
    report["header"] = {
        name: getattr(header, name)
        for name, field in header.fields.items()
        if not field.is_reserved
    }
    report["pages"] = [
        {
            **{name: getattr(page, name) for name in page.fields},
            "section": names.get(page.image_offset, ""),
            "intact": is_intact(page, flat),
        }
        for page in page_table(header, flat)
    ]
    return report


def _show_image(path: str, report: Report) -> None:
    container = _CONTAINERS[report["container"]]
    print_lines(f"{path}: {container} image", f"  sha256     {report['sha256']}")
    if (header := report["header"]) is None:
        if report["entry"] is not None:
            print_lines(f"  entry      {report['entry']:#010x}")
        if report["extensions"]:
            print_lines(f"  built for  {' '.join(report['extensions'])}")
        print_lines("  It has no header of the ring protocol.", "")
        rows = ((s["name"], f"{s['address']:#010x}", s["bytes"]) for s in report["segments"])
        print_table(("segment", "address", "bytes"), rows)
        return
    print_lines(
        f"  ABI        {header['abi_major']}.{header['abi_minor']}",
        f"  size       {header['image_bytes']:,} bytes, {header['resident_bytes']:,} resident",
        f"  stack      {header['stack_low']:#010x}-{header['stack_high']:#010x}",
        f"  read-only  {header['read_only_bytes']:,} bytes at {header['read_only_address']:#010x}",
        f"  pages      {header['page_count']}",
    )
    if report["pages"]:
        print_lines("")
        print_table(
            ("window", "bytes", "CRC", "section"),
            (
                (
                    f"{page['window_address']:#010x}",
                    page["length_bytes"],
                    f"{page['crc']:08x} {'ok' if page['intact'] else 'WRONG'}",
                    page["section"],
                )
                for page in report["pages"]
            ),
        )


def _show_inputs_and_outputs(report: Report) -> None:
    for role in ("input", "output"):
        for tensor in report[f"{role}s"]:
            scaling = f", scale {tensor['scale']:.6g}" if tensor["scale"] is not None else ""
            scaling += f", zero point {tensor['zero_point']}" * bool(scaling)
            print_lines(f"  {role:6}  {tensor['name']}: {tensor_form(tensor)}{scaling}")
    print_lines("")


def _show_converted_model(path: str, report: Report) -> None:
    print_lines(
        f"{path}: a converted TFLite model of format {report['format_version']}, with right hashes",
        f"  source  sha256 {report['source_sha256']}",
        f"  profile {report['profile']}, sha256 {report['profile_sha256']}",
        f"  plan    compute cores {report['compute_cores']}, channels {report['dma_channels']}",
        f"  needs   ABI {report['abi']}; {', '.join(report['features']) or 'no features'}",
        f"  signer  {report['signer'] or 'none'}",
    )
    for kind, keys in (report["contract"] or {}).items():
        if keys:
            print_lines(f"  takes   a {kind}: {_listed(keys)}")
    _show_inputs_and_outputs(report)
    columns = ("outputs", "commands", "tiles", "bytes_moved", "estimated_cycles")
    print_operators(report["operators"], columns)
    print_costs(report)


def _show_model(path: str, report: Report) -> None:
    print_lines(f"{path}: a TFLite model with {report['constant_bytes']:,} bytes of constants")
    _show_inputs_and_outputs(report)
    print_table(
        ("#", "operator", "output"),
        (
            (operator["index"], operator["name"], ", ".join(map(tensor_form, operator["outputs"])))
            for operator in report["operators"]
        ),
    )


def _describe_platform(platform: Platform) -> Report:
    def rows(regions: Mapping[str, _Region], more: Callable[[_Region], Report]) -> list[Report]:
        return [
            {"name": region.name, "base": region.base, "bytes": region.size_bytes, **more(region)}
            for region in regions.values()
        ]

    def wiring(block: BlockSpec) -> Report:
        line, direct = block.placement.interrupt, block.placement.cpu_interrupt
        return {
            "type": built_in_name(block.block_type) or block.block_type.__name__,
            "interrupt": line if direct is None else direct.name.lower(),
        }

    return {
        "kind": "platform",
        "name": platform.name,
        "target": platform.target,
        "isa": platform.cpu.isa,
        "boot_address": platform.boot_address,
        "start_at_entry": platform.start_at_entry,
        "memories": rows(platform.memories, lambda memory: {"access": memory.access}),
        "aliases": rows(platform.aliases, lambda a: {"access": a.access, "of": a.alias_of}),
        "windows": rows(platform.windows, lambda _: {}),
        "blocks": rows(platform.blocks, wiring),
    }


def _show_platform(path: str, report: Report) -> None:
    def details(region: Report) -> str:
        words = [region.get("access") or region.get("type") or ""]
        if "of" in region:
            words.append(f"shows {region['of']:#010x}")
        if region.get("interrupt") is not None:
            words.append(f"interrupt {region['interrupt']}")
        return ", ".join(words)

    def place(region: Report) -> tuple[str, str]:
        size_bytes = region["bytes"]
        return (f"{region['base']:#010x}", format_size(size_bytes)) if size_bytes else ("", "")

    start = "the image's entry, or else " * report["start_at_entry"]
    print_lines(
        f"{path}: platform {report['name']}, with target {report['target'] or 'none'}",
        f"  An {report['isa']} core starts at {start}{report['boot_address']:#010x}.",
        "",
    )
    kinds = {"memories": "memory", "aliases": "alias", "windows": "window", "blocks": "block"}
    print_table(
        ("name", "kind", "base", "size", ""),
        (
            (row["name"], kind, *place(row), details(row))
            for group, kind in kinds.items()
            for row in report[group]
        ),
    )


def _describe_scenario(scenario: Scenario) -> Report:
    folder = DataFolder(Path(scenario.source))
    return {
        "kind": "scenario",
        "target": scenario.target,
        "description": scenario.description,
        "seed": scenario.seed,
        "origin": scenario.origin and origin_keys(scenario.origin),
        "steps": [{"action": step.action, **write_keys(step, folder)} for step in scenario.steps],
    }


def _show_scenario(path: str, report: Report) -> None:
    print_lines(f"{path}: a scenario for target {report['target']}, with seed {report['seed']}")
    print_lines(*(f"  {line}" for line in report["description"].splitlines()))
    if origin := report["origin"]:
        print_lines(f"  Recorded on {origin['platform']}, with image {origin['image_sha256']}")
        print_lines(*(f"  and with --load {each['sha256']}" for each in origin.get("loads", ())))
    print_lines("")
    rows = []
    for number, step in enumerate(report["steps"], 1):
        keys = (f"{name}={json.dumps(value)}" for name, value in step.items() if name != "action")
        rows.append((number, step["action"], " ".join(keys)))
    print_table(("#", "action", "keys"), rows)
