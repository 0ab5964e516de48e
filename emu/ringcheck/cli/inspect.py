"""`inspect`: what a file is, and what is in it."""

import json
import re
from pathlib import Path
from typing import Any

import click

from ringcheck.cli.options import json_option
from ringcheck.cli.output import ExitStatus, print_json, print_lines, print_table
from ringcheck.convert.reader import is_model, parse_model
from ringcheck.files import read_file
from ringcheck.machine.image import MAX_IMAGE_BYTES, Image, parse_image
from ringcheck.machine.platform import FORMAT_NAME as PLATFORM_FORMAT
from ringcheck.machine.platform import load_platform
from ringcheck.scenario.data import DataFolder
from ringcheck.scenario.keys import write_keys
from ringcheck.tomlfile import format_size
from ringcheck.verify.ring_target import load_ring_scenario
from ringcheck_firmware.pack import PAGED_PREFIX
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.image import has_header, is_intact, page_table, read_header

Report = dict[str, Any]


@click.command()
@click.argument("path", metavar="FILE")
@json_option
def inspect(path: str, as_json: bool) -> ExitStatus:
    """Explain an image, a model, a scenario or a platform file."""
    data = read_file(path, MAX_IMAGE_BYTES)
    suffix = path.lower().rpartition(".")[2]
    # Without the zero bytes, text in UTF-16 reads as it does in UTF-8.
    declared = re.search(rb"(?i)format\W+(ringcheck-\w+)", data[: 1 << 16].replace(b"\0", b""))
    if is_model(data) or suffix == "tflite":
        report, show = {"kind": "model", **parse_model(data, path).describe()}, _show_model
    elif data.startswith(b"\x7fELF") or has_header(data) or suffix in ("elf", "bin"):
        report, show = _describe_image(parse_image(data, path)), _show_image
    elif declared and declared[1].lower().decode() == PLATFORM_FORMAT:
        report, show = _describe_platform(path), _show_platform
    elif declared or suffix == "toml":
        report, show = _describe_scenario(path), _show_scenario
    else:
        raise InputError(f"{path}: is not an image, a TFLite model, a scenario or a platform file")
    is_sound = all(page["intact"] for page in report.get("pages", ()))
    if as_json:
        print_json({"status": "passed" if is_sound else "failed", **report})
    else:
        show(path, report)
    return ExitStatus.PASSED if is_sound else ExitStatus.FAILED


def _describe_image(image: Image) -> Report:
    report: Report = {
        "kind": "image",
        "container": "elf" if image.is_elf else "raw",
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
    container = "an ELF" if report["container"] == "elf" else "a raw"
    print_lines(f"{path}: {container} image", f"  sha256     {report['sha256']}")
    if (header := report["header"]) is None:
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


def _show_model(path: str, report: Report) -> None:
    def form(tensor: Report) -> str:
        return f"{tensor['dtype']} {tensor['shape']}"

    print_lines(f"{path}: a TFLite model with {report['constant_bytes']:,} bytes of constants")
    for role in ("input", "output"):
        for tensor in report[f"{role}s"]:
            scaling = f", scale {tensor['scale']:.6g}" if tensor["scale"] is not None else ""
            scaling += f", zero point {tensor['zero_point']}" * bool(scaling)
            print_lines(f"  {role:6}  {tensor['name']}: {form(tensor)}{scaling}")
    print_lines("")
    print_table(
        ("#", "operator", "output"),
        (
            (operator["index"], operator["name"], ", ".join(map(form, operator["outputs"])))
            for operator in report["operators"]
        ),
    )


def _describe_platform(path: str) -> Report:
    platform = load_platform(path)
    groups = {"memories": platform.memories, "windows": platform.windows, "blocks": platform.blocks}
    return {"kind": "platform", "name": platform.name, "target": platform.target} | {
        group: [{"name": r.name, "base": r.base, "bytes": r.size_bytes} for r in regions.values()]
        for group, regions in groups.items()
    }


def _show_platform(path: str, report: Report) -> None:
    print_lines(f"{path}: platform {report['name']}, with target {report['target'] or 'none'}", "")
    print_table(
        ("name", "kind", "base", "size"),
        (
            (region["name"], kind, f"{region['base']:#010x}", format_size(region["bytes"]))
            for group, kind in (("memories", "memory"), ("windows", "window"), ("blocks", "block"))
            for region in report[group]
        ),
    )


def _describe_scenario(path: str) -> Report:
    scenario, folder = load_ring_scenario(path), DataFolder(Path(path))
    return {
        "kind": "scenario",
        "target": scenario.target,
        "description": scenario.description,
        "seed": scenario.seed,
        "origin": scenario.origin and vars(scenario.origin),
        "steps": [{"action": step.action, **write_keys(step, folder)} for step in scenario.steps],
    }


def _show_scenario(path: str, report: Report) -> None:
    print_lines(f"{path}: a scenario for target {report['target']}, with seed {report['seed']}")
    print_lines(*(f"  {line}" for line in report["description"].splitlines()))
    if origin := report["origin"]:
        print_lines(f"  Recorded on {origin['platform']}, with image {origin['image_sha256']}")
    print_lines("")
    rows = []
    for number, step in enumerate(report["steps"], 1):
        keys = (f"{name}={json.dumps(value)}" for name, value in step.items() if name != "action")
        rows.append((number, step["action"], " ".join(keys)))
    print_table(("#", "action", "keys"), rows)
