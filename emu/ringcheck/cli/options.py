"""The arguments and options that several commands share."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from ringcheck.cli.file_kinds import is_zip
from ringcheck.cli.output import DEVICE_MODULES, TARGET, command_line, device_modules, json_alone
from ringcheck.files import StrPath
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.machine.image import Image
    from ringcheck.machine.platform import Platform

DEFAULT_PLATFORM = "npu"

_Command = TypeVar("_Command", bound=Callable[..., Any])


class Number(click.ParamType[int]):
    """Decimal or 0x hexadecimal, with underscores if wanted."""

    name = "number"

    def __init__(self, minimum: int, maximum: int) -> None:
        self.minimum, self.maximum = minimum, maximum

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> int:
        text = str(value).strip().lower()
        try:
            number = int(text, 16 if text.startswith("0x") else 10)
        except ValueError:
            self.fail(f"{value!r} is not a whole number", param, ctx)
        if not self.minimum <= number <= self.maximum:
            self.fail(f"{value} is not from {self.minimum} to {self.maximum:,}", param, ctx)
        return number


image_argument = click.argument("image", required=False)


def json_option(command: _Command) -> _Command:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> Any:
        with json_alone() if arguments["as_json"] else contextlib.nullcontext():
            return command(**arguments)

    return click.option(
        "--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else."
    )(cast(_Command, guarded))


def device_module_option(command: _Command) -> _Command:
    """The command gets no argument: `chosen_platform` and `command_line` find the value."""
    return click.option(
        "--device-module",
        metavar="MODULE|FILE.py",
        multiple=True,
        expose_value=False,
        callback=lambda context, _, names: context.meta.update({DEVICE_MODULES: names}),
        help="Python with DEVICES for the platform file to use. May be repeated.",
    )(command)


def target_option(command: _Command) -> _Command:
    """The command gets no argument: `target_reference` and `command_line` find the value."""
    return click.option(
        "--target",
        metavar="MODULE:NAME",
        expose_value=False,
        callback=lambda context, _, reference: context.meta.update({TARGET: reference}),
        help="A protocol of your own, in place of the rings. MODULE may be FILE.py.",
    )(command)


def platform_option(command: _Command) -> _Command:
    return click.option(
        "--platform", metavar="NAME|FILE", help=f"The chip. [default: {DEFAULT_PLATFORM}]"
    )(device_module_option(command))


def chosen_platform(name_or_path: str | None) -> Platform:
    from ringcheck.machine.platform import load_platform
    from ringcheck.machine.user_devices import BlockTypes

    name_or_path = DEFAULT_PLATFORM if name_or_path is None else name_or_path
    return load_platform(name_or_path, BlockTypes(device_modules()))


def image_or_reference(path: str | None, load_address: int | None = None) -> Image:
    from ringcheck.machine.image import load_image
    from ringcheck_firmware.reference import IMAGE_PATH

    if path is not None and os.path.isdir(path):
        raise InputError(
            f"{path}: is a folder, not a firmware image",
            f"hint: if it holds the sources, {command_line('build', path, '-o', 'firmware.elf')}",
        )
    image = load_image(IMAGE_PATH if path is None else path, load_address)
    if image.container == "raw":
        _refuse_other_kinds(image.name, image.data)
    return image


def is_bundle(path: StrPath) -> bool:
    """Whether it is meant to be one, by its name or its first bytes."""
    return os.fspath(path).lower().endswith(".zip") or is_zip(Path(path))


def _refuse_other_kinds(path: str, data: bytes) -> None:
    from ringcheck.tomlfile import declared_format

    declared = declared_format(data)
    if data[4:8] == b"TFL3" or path.lower().endswith(".tflite"):
        what, command = "a TFLite model", command_line("infer", path, input="INPUT.npy")
    elif is_bundle(path):
        what, command = "a fault bundle", command_line("replay", path)
    elif declared == "ringcheck-platform":
        what, command = "a platform file", command_line("run", "IMAGE", platform=path)
    elif declared or path.lower().endswith(".toml"):
        what, command = "a scenario", command_line("run", scenario=path)
    else:
        return
    raise InputError(f"{path}: is {what}, not a firmware image", f"hint: {command}")
