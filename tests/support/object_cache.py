"""Builds of firmware folders that compile only the sources that no earlier build has seen."""

import hashlib
import importlib.metadata
import re
from pathlib import Path
from unittest import mock

from ringcheck.files import write_file
from ringcheck_firmware import build, pack

CACHE_FOLDER = Path(__file__).parents[2] / ".firmware_cache"
"""Objects and images, each named by a hash of all that it is made from. It is safe to delete."""


def cached_build(folder, cflags):
    """As `build` with the default compiler."""
    # With no scratch folder in its debug information, an object serves every copy of the source.
    cflags = f"-fdebug-compilation-dir=. {cflags}"

    def make():
        with mock.patch.object(build, "Compiler", _CachingCompiler):
            return build.build(folder, cflags=cflags)

    files = sorted(filter(Path.is_file, folder.rglob("*")))
    names = [path.relative_to(folder).as_posix() for path in files]
    tools = [Path(build.__file__), Path(pack.__file__)]
    return _cached(".elf", [cflags, *names], [*files, *tools], make)


class _CachingCompiler(build.Compiler):
    def run(self, arguments, folder, subject):
        run = super().run
        if "-c" not in arguments:
            run(arguments, folder, subject)
            return
        output = Path(arguments[-1])

        def make():
            run(arguments, folder, subject)
            return output.read_bytes()

        files = [subject, *sorted(_headers_of(subject, folder))]
        output.write_bytes(_cached(".o", [*self.command, *arguments[:-1]], files, make))


def _headers_of(source, folder):
    found, unread = set(), [source]
    while unread:
        names = re.findall(r'#\s*include "(.+)"', unread.pop().read_text())
        new = {folder / "include" / name for name in names} - found
        found |= new
        unread += new
    return found


def _cached(suffix, words, files, make):
    digest = hashlib.sha256(repr([importlib.metadata.version("ziglang"), *words]).encode())
    for file in files:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    path = CACHE_FOLDER / (digest.hexdigest() + suffix)
    if not path.is_file():
        CACHE_FOLDER.mkdir(exist_ok=True)
        write_file(path, make())
    return path.read_bytes()
