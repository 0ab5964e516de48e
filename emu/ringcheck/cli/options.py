"""The arguments and options that several commands share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from ringcheck.machine.image import Image

DEFAULT_PLATFORM = "npu"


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
platform_option = click.option(
    "--platform", metavar="NAME|FILE", help=f"The chip. [default: {DEFAULT_PLATFORM}]"
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else."
)


def image_or_reference(path: str | None, load_address: int | None = None) -> Image:
    from ringcheck.machine.image import load_image
    from ringcheck_firmware.reference import IMAGE_PATH

    return load_image(IMAGE_PATH if path is None else path, load_address)
