"""Compiling a firmware folder to a packed image."""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ringcheck_firmware.pack import pack
from ringcheck_protocol.constants import PAGE_BYTES
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.scratch import scratch_folder
from ringcheck_protocol.text import decode_text

COMPILE_SECONDS = 300
MAX_SCRIPT_BYTES = 1 << 20
COMMON_FLAGS = (
    "-std=gnu11",
    "-Os",
    "-g",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-ffreestanding",
    "-fno-common",
    "-fno-unwind-tables",  # So that call frames go to .debug_frame, where debuggers find them.
    "-fno-asynchronous-unwind-tables",
    "-fno-pic",
    "-fno-stack-protector",
    "-fno-sanitize=undefined",
    "-Iinclude",
)
ZIG_FLAGS = ("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+c+zicsr+zifencei")
TARGET_FLAGS = ("-march=rv32imc_zicsr_zifencei", "-mabi=ilp32")
SANITIZER_RUNTIME = Path(__file__).with_name("sanitizer_runtime.S")
# Address 0 is often a TCM, so null pointers are not checked.
_CHECKS = "-fsanitize=kernel-address,shift,signed-integer-overflow,integer-divide-by-zero"
GCC_SANITIZER_FLAGS = (
    _CHECKS + ",bounds",
    "-fasan-shadow-offset=0xe0000000",
    "--param=asan-stack=1",
    "--param=asan-globals=1",
    "--param=asan-instrumentation-with-call-threshold=0",
)
CLANG_SANITIZER_FLAGS = (
    _CHECKS + ",array-bounds",
    "-fno-sanitize-trap=all",
    *("-mllvm", "-asan-mapping-offset=0xe0000000"),
    *("-mllvm", "-asan-stack=1"),
    *("-mllvm", "-asan-instrumentation-with-call-threshold=0"),
    *("-mllvm", "-asan-max-inline-poisoning-size=65536"),
)


@frozen
class Compiler:
    command: tuple[str, ...]
    link_flags: tuple[str, ...] = ()
    sanitizer_flags: tuple[str, ...] = CLANG_SANITIZER_FLAGS

    def run(self, arguments: list[str], folder: Path, subject: Path) -> None:
        try:
            result = subprocess.run(
                [*self.command, *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=COMPILE_SECONDS,
                check=False,
            )
        except OSError as error:
            raise InputError(f"{self.command[0]}: cannot run it: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise InputError(f"{subject}: the compiler ran for {COMPILE_SECONDS} seconds") from None
        if result.returncode != 0:
            raise InputError(f"{subject}: does not build", *result.stderr.splitlines())


def is_firmware_folder(folder: Path) -> bool:
    return (folder / "link.ld").is_file() and (folder / "resident").is_dir()


def build(folder: Path, cc: str | None = None, cflags: str = "", sanitize: bool = False) -> bytes:
    """The packed ELF of a folder laid out as the reference firmware is."""
    if not is_firmware_folder(folder):
        raise InputError(
            f"{folder}: is not a firmware folder: it needs link.ld and resident/",
            "hint: `ringcheck init DIR` makes one",
        )
    script = _read_script(folder / "link.ld")
    compiler = _find_compiler(cc)
    flags = [*COMMON_FLAGS, *_split("--cflags", cflags)]
    sources = sorted(
        path.relative_to(folder)
        for part in ("resident", "paged")
        for path in (folder / part).rglob("*.[cS]")
        if not path.name.startswith(".")
    )
    objects = [_object_path(source) for source in sources]
    if sanitize:
        script += b"\nSECTIONS { /DISCARD/ : { *(.init_array* .fini_array*) } }\n"
        flags.append("-Wno-error")  # GCC warns of the very paths that its checks add.
        sources.append(SANITIZER_RUNTIME)
        objects.append(_object_path(Path("resident", SANITIZER_RUNTIME.name)))
    with scratch_folder() as scratch:

        def compile_one(source: Path, output: str) -> None:
            (scratch / output).parent.mkdir(parents=True, exist_ok=True)
            checks = compiler.sanitizer_flags if sanitize and source.suffix == ".c" else ()
            arguments = [*flags, *checks, "-c", str(source), "-o", str(scratch / output)]
            compiler.run(arguments, folder, folder / source)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(compile_one, sources, objects))
        # One script, since a linker's cache does not notice a change in an included one.
        script = script.replace(b"INCLUDE paged_sections.ld", _paged_sections(objects).encode())
        (scratch / "link.ld").write_bytes(script)
        link = [*flags, *compiler.link_flags, "-nostdlib", "-Wl,-T,link.ld", *objects]
        compiler.run([*link, "-o", "image.elf"], scratch, folder / "link.ld")
        if not (scratch / "image.elf").is_file():
            raise InputError(f"{compiler.command[0]}: succeeded, but wrote no image")
        return pack((scratch / "image.elf").read_bytes(), str(folder))


def _read_script(path: Path) -> bytes:
    try:
        if (size_bytes := path.stat().st_size) > MAX_SCRIPT_BYTES:
            raise InputError(f"{path}: is {size_bytes:,} bytes; the limit is {MAX_SCRIPT_BYTES:,}")
        return decode_text(path.read_bytes()).encode()
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from None


def _split(option: str, words: str) -> list[str]:
    try:
        return shlex.split(words)
    except ValueError as error:
        raise InputError(f"{option}: {str(error).lower()}") from None


def _find_compiler(cc: str | None) -> Compiler:
    if cc is None:
        if importlib.util.find_spec("ziglang") is None:
            raise InputError(
                "building firmware needs a compiler",
                install_hint("build"),
                "hint: or name your own, as in --cc riscv64-unknown-elf-gcc",
            )
        return Compiler((sys.executable, "-m", "ziglang", "cc", *ZIG_FLAGS))
    program, *options = [cc] if os.path.isfile(cc) else _split("--cc", cc) or [""]
    name = Path(program).name
    # The compiler runs in another folder.
    command = (os.path.abspath(program) if os.sep in program else program, *options)
    if name.startswith("zig"):
        return Compiler((*command, *ZIG_FLAGS))
    if "clang" in name:
        return Compiler((*command, "--target=riscv32", *TARGET_FLAGS), ("-fuse-ld=lld",))
    return Compiler((*command, *TARGET_FLAGS), (), GCC_SANITIZER_FLAGS)


def _object_path(source: Path) -> str:
    """Plain enough for a linker script, with the files of one paged section in one folder."""
    area, first, *rest = (re.sub(r"\W", "_", part, flags=re.ASCII) for part in source.parts)
    if area == "paged" and not rest:
        return f"paged/{first[: -len(source.suffix)]}/{first}.o"
    return "/".join((area, first, *rest)) + ".o"


def _paged_sections(objects: list[str]) -> str:
    """Each runs at a page boundary, and is stored straight after the one before."""
    names = dict.fromkeys(path.split("/")[1] for path in objects if path.startswith("paged/"))
    lines = []
    address, image_offset = "ORIGIN(WINDOW)", "__pages_offset"
    for name in names:
        section = f".paged.{name}"
        content = f"*paged/{name}/*.o(.text .text.*) . = ALIGN(4);"
        lines.append(f"{section} {address} : AT({image_offset}) {{ {content} }} > WINDOW")
        address = f"ALIGN(ADDR({section}) + SIZEOF({section}), {PAGE_BYTES})"
        image_offset = f"LOADADDR({section}) + SIZEOF({section})"
    return "\n".join(lines)
