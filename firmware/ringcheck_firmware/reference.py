"""The reference firmware as it ships: its sources, and the image built from them."""

import shlex
from pathlib import Path

SOURCE_FOLDER = Path(__file__).with_name("source")
IMAGE_PATH = Path(__file__).with_name("reference.elf")


def build_reference() -> None:
    import ziglang

    from ringcheck_firmware.build import build

    # The builder's own folders would mean nothing where the image is installed.
    flags = ["-fdebug-compilation-dir=.", f"-fdebug-prefix-map={Path(ziglang.__file__).parent}=zig"]
    image = build(SOURCE_FOLDER, cflags=shlex.join(flags))
    scratch = IMAGE_PATH.with_suffix(".tmp")
    scratch.write_bytes(image)
    scratch.replace(IMAGE_PATH)


if __name__ == "__main__":
    build_reference()
