"""One simulator, with the chosen blocks of one platform in it."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from ringcheck.cosim import link
from ringcheck.cosim.build_directory import BuildDirectory
from ringcheck.cosim.compilation import compile_blocks
from ringcheck.cosim.simulator import find_simulator
from ringcheck.cosim.twins import TWINS, choose_blocks
from ringcheck.cosim.user_block import UserBlockProxy
from ringcheck.files import Replacement
from ringcheck.machine.platform import Platform
from ringcheck_protocol.errors import InputError

_WAVES_FORMATS = ("vcd", "fst")
_CHUNK_BYTES = 1 << 20
_HURRIED_SECONDS = 1.0


class Simulation:
    """Machines of its `platform` have proxies for the chosen blocks, and run one at a time.

    The waves are saved as it closes, after a failure too, but not after a refusal.
    """

    def __init__(
        self,
        platform: Platform,
        names: Sequence[str],
        show: Callable[[str], object],
        waves_path: str | None = None,
    ) -> None:
        """`show` gets each line that the Verilog prints."""
        blocks = choose_blocks(platform, names)
        waves_format = None if waves_path is None else _waves_format(waves_path)
        tools = find_simulator()
        with contextlib.ExitStack() as stack:
            directory = stack.enter_context(contextlib.closing(BuildDirectory()))
            program = compile_blocks(directory, tools.iverilog, blocks, platform.source)
            command: list[str | Path] = [tools.vvp, "-n", program]
            if waves_path is None:
                command.append("-none")  # Nor may the Verilog dump any by itself.
            else:
                dump = directory.folder / f"waves.{waves_format}"
                command += [f"-{waves_format}", f"+ringcheck_waves={dump}"]
                stack.enter_context(_saving(dump, waves_path, show))
            self._link = link.Link(directory, command, show)
            stack.push(self._close_link)
            self._stack = stack.pop_all()
        specs = dict(platform.blocks)
        for number, spec in enumerate(blocks):
            proxy = TWINS[spec.block_type].proxy if spec.block_type in TWINS else UserBlockProxy
            specs[spec.name] = dataclasses.replace(
                spec, stand_in=partial(proxy, self._link, number)
            )
        self.platform = dataclasses.replace(platform, blocks=specs)

    @property
    def clocks(self) -> int:
        """How many the simulator has given, over all blocks."""
        return self._link.clocks

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self._stack.__exit__(*details)

    def _close_link(self, error_type: type[BaseException] | None, *_: object) -> None:
        is_hurried = error_type is not None and not issubclass(error_type, Exception)
        self._link.close(_HURRIED_SECONDS if is_hurried else link.SILENCE_SECONDS)


def _waves_format(path: str) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _WAVES_FORMATS:
        raise InputError(f"--waves: {path}: must end in .vcd or .fst")
    return suffix


@contextlib.contextmanager
def _saving(dump: Path, path: str, show: Callable[[str], object]) -> Iterator[None]:
    with Replacement(path) as file:
        try:
            yield
        finally:
            if not isinstance(sys.exception(), InputError):
                _save(dump, file, show)


def _save(dump: Path, file: Replacement, show: Callable[[str], object]) -> None:
    if not dump.is_file():
        show("warning: --waves: nothing was saved; does the Verilog call $dumpfile itself?")
        return
    with dump.open("rb") as source:
        while chunk := source.read(_CHUNK_BYTES):
            file.write(chunk)
    file.commit()
