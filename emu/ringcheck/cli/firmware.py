"""`init`, `build` and `pack`."""

import shutil
from pathlib import Path

import click

from ringcheck.cli.file_kinds import PACKED_IMAGE, REFERENCE_BUILD
from ringcheck.cli.options import json_option
from ringcheck.cli.output import print_json, print_lines
from ringcheck.cli.output_files import Output, Outputs, WritingCommand
from ringcheck.files import copy_folder, scratch_folder, write_file
from ringcheck.machine.image import load_image, parse_image
from ringcheck.text import command_line
from ringcheck_firmware.build import build as build_folder
from ringcheck_firmware.build import is_firmware_folder
from ringcheck_firmware.pack import pack as pack_elf
from ringcheck_firmware.reference import SOURCE_FOLDER
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.image import read_header

EXAMPLES = ("npu", "jobbox", "nvme", "rpmsg", "same-core")


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--example", type=click.Choice(EXAMPLES, False), help="Copy this instead.")
@click.option("--from", "image", metavar="F.elf", help="Draft a platform and a target for this.")
@click.option("--registers", metavar="F", help="For the draft: SVD, IP-XACT or SystemRDL.")
@json_option
def init(
    folder: str, example: str | None, image: str | None, registers: str | None, as_json: bool
) -> None:
    """Start a new folder: by default, with the reference firmware's sources."""
    if (example and image) or (registers and not image):
        raise click.UsageError("give --example, or else --from with or without --registers")
    if example is not None and example != "npu":
        with scratch_folder() as copy:
            for file in (_examples_folder() / example).iterdir():
                if file.is_file() and file.suffix != ".elf":
                    shutil.copy(file, copy)
            copy_folder(Path(copy), folder)
        lines = [f"Copied the {example} example to {folder}. Build it there with make."]
    elif image is not None:
        from ringcheck.cli.drafting import draft

        with scratch_folder() as copy:
            for name, text in draft(image, registers, folder).items():
                Path(copy, name).write_text(text, "utf-8")
            copy_folder(Path(copy), folder)
        lines = [f"Drafted chip.toml and target.py in {folder}. The latter says what to add."]
    else:
        copy_folder(SOURCE_FOLDER, folder)
        lines = [
            f"Copied the reference firmware to {folder}. Next:",
            f"  {command_line('build', folder, '-o', 'firmware.elf')}",
            f"  {command_line('run', 'firmware.elf')}",
            f"  {command_line('fuzz', 'firmware.elf', time=30)}",
        ]
    if as_json:
        print_json({"status": "passed", "folder": folder})
    else:
        print_lines(*lines)


def _examples_folder() -> Path:
    """A wheel has them in the package, and a clone at its root."""
    package = Path(__file__).parents[1]
    return (package if (package / "examples").is_dir() else package.parents[1]) / "examples"


@click.command(cls=WritingCommand, takes_outputs=True)
@click.argument("folder", metavar="[DIR]", required=False)
@click.option(
    "-o",
    "--output",
    metavar="F.elf",
    type=Output(PACKED_IMAGE),
    required=True,
    help="The image to write.",
)
@click.option(
    "--cc", metavar="C", help="A compiler such as riscv64-unknown-elf-gcc. [default: zig]"
)
@click.option("--cflags", metavar="F", multiple=True, help="More compiler flags, such as -O2.")
@click.option(
    "--sanitize", is_flag=True, help="Have the compiler add checks that Ringcheck serves."
)
@json_option
def build(
    folder: str | None,
    output: str,
    cc: str | None,
    cflags: tuple[str, ...],
    sanitize: bool,
    as_json: bool,
    outputs: Outputs,
) -> None:
    """Compile and pack a firmware folder.

    Without DIR, builds the firmware folder that you are in, or else the reference firmware.
    """
    if folder is None:
        around = (Path(), *Path.cwd().parents)
        source = next((each for each in around if is_firmware_folder(each)), SOURCE_FOLDER)
        if source == SOURCE_FOLDER:
            hint = f"hint: there are no sources here; {command_line('build', 'DIR', '-o', output)}"
            outputs.require_kind("output", REFERENCE_BUILD, hint + " builds yours")
    else:
        source = Path(folder)
    subject = "the reference firmware" if source == SOURCE_FOLDER else str(source)
    image = build_folder(source, cc, " ".join(cflags), sanitize)
    _save(image, output, f"Built {subject} as", as_json)


@click.command(cls=WritingCommand)
@click.argument("path", metavar="F.elf")
@click.option(
    "-o",
    "--output",
    metavar="F.elf",
    type=Output(PACKED_IMAGE, is_in_place=True),
    help="Write here instead of in place.",
)
@json_option
def pack(path: str, output: str | None, as_json: bool) -> None:
    """Fill in the header of an ELF from any build system."""
    image = load_image(path)
    if not image.is_elf:
        raise InputError(f"{path}: is not an ELF file", "hint: pack the ELF, then convert it")
    _save(pack_elf(image.data, path), output or path, "Packed", as_json)


def _save(elf: bytes, output: str, verb: str, as_json: bool) -> None:
    header = read_header(parse_image(elf, output).flatten(0), output)
    write_file(output, elf)
    if as_json:
        print_json(
            {
                "status": "passed",
                "output": output,
                "image_bytes": header.image_bytes,
                "resident_bytes": header.resident_bytes,
                "pages": header.page_count,
            }
        )
    else:
        print_lines(
            f"{verb} {output}: {header.image_bytes:,} bytes, "
            f"{header.resident_bytes:,} of them resident, and {header.page_count} pages."
        )
