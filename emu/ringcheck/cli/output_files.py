"""What a command does with its outputs before any work, so that no file is lost or goes stale.

An option declares an output with `type=Output(KIND)` or `type=OutputFolder()`, on a command of the
class `WritingCommand`.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from ringcheck.cli.file_kinds import JUNIT, FileKind, describe, is_elf
from ringcheck.cli.output import ExitStatus
from ringcheck.files import (
    Replacement,
    make_folder,
    peek,
    remove_file,
    require_distinct,
    require_writable,
    reserving_outputs,
    write_file,
)
from ringcheck.text import command_line
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.exhaustion import exhaustion_of
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.scratch import clear_abandoned

_UNFINISHED = "the run has not finished: it is still going, or it crashed or was killed"


@dataclass(eq=False)
class Output(click.ParamType[str]):
    kind: FileKind
    is_optional: bool = False
    """Whether the command goes on if the file's folder cannot be written."""
    is_in_place: bool = False
    """Whether it may be the command's input."""
    name = "file"


@dataclass(eq=False)
class OutputFolder(click.ParamType[str]):
    require_room: Callable[[str, str], None] = lambda _file, _folder: None
    """Refuses another output that would be in the way."""
    name = "folder"


class BrokenOff(Exception):
    """The command has shown a failure that left it no results. It holds a heading and lines."""


class WritingCommand(click.Command):
    """It has `--force` if it writes a file. Its function gets `outputs` if it `takes_outputs`."""

    def __init__(self, *arguments: Any, takes_outputs: bool = False, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._takes_outputs = takes_outputs
        if any(isinstance(each.type, Output) for each in self.params):
            text = "Let an output replace a file of another kind."
            self.params.append(click.Option(["--force"], is_flag=True, help=text))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = self._words = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if not ctx.resilient_parsing:  # The reports that it names are out of date even so.
                with self.make_context(
                    ctx.info_name, words, resilient_parsing=True, ignore_unknown_options=True
                ) as lenient:
                    outputs = Outputs(lenient, words)
                    with contextlib.suppress(InputError):
                        outputs.prepare()
                    outputs.break_off(error.format_message())
            raise

    def invoke(self, ctx: click.Context) -> Any:
        outputs = Outputs(ctx, self._words)
        ctx.params |= {"outputs": outputs} if self._takes_outputs else {}
        with reserving_outputs(outputs.reserved):
            try:
                outputs.prepare()
                return super().invoke(ctx)
            except BrokenOff as ending:
                outputs.break_off(*ending.args)
                return ExitStatus.FAILED
            except BaseException as error:
                outputs.break_off(_explain(error))
                raise


@frozen
class _File:
    flag: str
    path: str
    declared: Output


class Outputs:
    """Those that one command was given."""

    def __init__(self, context: click.Context, words: list[str]) -> None:
        self._context, self._words = context, words
        self._is_forced = bool(context.params.pop("force", False))
        self._files: dict[str, _File] = {}
        self._folders: dict[str, OutputFolder] = {}
        self._inputs = _python_files(context.params) + _loaded_files(context.params)
        if context.params.get("console_input") == "-":  # The shell may have opened a file for it.
            self._inputs.append("/dev/stdin")
        self._junit_paths: list[str] = []
        self.flags: list[str] = []
        for option in context.command.params:
            value = context.params.get(str(option.name))
            if not isinstance(option.type, Output | OutputFolder):
                values = value if isinstance(value, tuple) else (value,)
                self._inputs += (v for v in values if isinstance(v, str) and os.path.isfile(v))
            elif isinstance(value, str):
                if "\0" in value:
                    raise InputError(f"{value!r}: is not a possible file name")
                self.flags.append(option.opts[0])
                if isinstance(option.type, Output):
                    self._files[str(option.name)] = _File(option.opts[0], value, option.type)
                else:
                    self._folders[value] = option.type

    @property
    def reserved(self) -> list[str]:
        return [file.path for file in self._files.values() if not file.declared.is_in_place]

    def prepare(self) -> None:
        """Check them all, and withdraw earlier reports. One that is refused spares no other."""
        refusals: list[InputError] = []

        @contextlib.contextmanager
        def collecting() -> Iterator[None]:
            try:
                yield
            except InputError as error:
                refusals.append(error)

        for folder in self._folders:
            with collecting():
                _prepare_folder(Path(folder))
        for name in self._files:
            with collecting():
                self._prepare_file(name)
        if refusals:
            # A file of another kind may be put right by --force, and the other faults may not.
            raise min(refusals, key=lambda error: isinstance(error, _OtherKind))

    def require_kind(self, name: str, kind: FileKind, *hints: str) -> None:
        """Refuse this option's file unless it is new, empty, of that kind, or forced."""
        file = self._files[name]
        if not self._is_forced and not _is_replaceable(file.path, kind):
            raise _OtherKind(
                f"{file.path}: is {describe(Path(file.path))}, and {file.flag} would replace it"
                f" with {kind.name}",
                *(hints or self._guess(file)),
                "hint: to replace it, add --force",
            )

    def withdraw(self, name: str) -> None:
        """Remove what an earlier run wrote for this option, if it was given."""
        file = self._files.get(name)
        if file and file.declared.kind.matches(real := Path(os.path.realpath(file.path))):
            remove_file(real)

    def break_off(self, message: str, details: Sequence[str] = ()) -> None:
        """Make JUnit show this error, unless it has this run's results and they show one."""
        for path in self._junit_paths:
            written = peek(path, 1 << 30) or b""
            if _UNFINISHED.encode() in written or not re.search(b"<failure|<error", written):
                try:
                    self._write_error(path, message, details)
                except (InputError, MemoryError):
                    if _UNFINISHED.encode() not in written:
                        remove_file(os.path.realpath(path))

    def _prepare_file(self, name: str) -> None:
        file = self._files[name]
        path, declared = file.path, file.declared
        require_writable(path)
        if declared.is_in_place and os.path.realpath(path) in map(os.path.realpath, self._inputs):
            return
        require_distinct([path], self._inputs)
        for other in self._files.values():
            if other is not file:
                require_distinct([path, other.path])
        parent = Path(os.path.realpath(path)).parent
        for folder, declared_folder in self._folders.items():
            require_distinct([path, folder])
            declared_folder.require_room(path, folder)
            if Path(os.path.realpath(folder)).is_relative_to(parent):
                make_folder(parent)
        self.require_kind(name, declared.kind)
        if not declared.is_optional:
            with Replacement(path):  # Known now, and not after hours of work.
                pass
        # A file that only --force gives up may yet turn out to be an input, so it stays for now.
        if declared.kind.is_report and _is_replaceable(path, declared.kind):
            self.withdraw(name)
            if declared.kind is JUNIT:
                self._junit_paths.append(path)
                self._write_error(path, _UNFINISHED)

    def _write_error(self, path: str, message: str, details: Sequence[str] = ()) -> None:
        from ringcheck.junit import JUnitCase, Mark, junit_document

        name, command = str(self._context.command.name), self._command(self._words)
        text = "\n".join((*(details or [message]), command))
        case = JUnitCase(name, "run", Mark.ERROR, message.partition("\n")[0], text)
        write_file(path, junit_document(name, [case]))

    def _command(self, words: Sequence[str]) -> str:
        return command_line(self._context.command.name, *words)

    def _guess(self, file: _File) -> list[str]:
        """An image there is most likely the one to test, with the output's name left out."""
        image = next((each for each in self._context.command.params if each.name == "image"), None)
        words, path = list(self._words), Path(file.path)
        if not image or self._context.params["image"] or file.path not in words or not is_elf(path):
            return []
        words[words.index(file.path)] = str(path.with_suffix(file.declared.kind.suffix))
        flag = [image.opts[0]] if isinstance(image, click.Option) else []
        return [f"hint: did you mean `{self._command([*flag, file.path, *words])}`?"]


class _OtherKind(InputError):
    pass


def _python_files(given: dict[str, Any]) -> list[str]:
    """Where `--device-module` and `--target` find the user's code, which no output may replace."""
    target_module = (given.get("target") or "").rpartition(":")[0]
    return [
        name if name.endswith(".py") else f"{name.replace('.', '/')}.py"
        for name in filter(None, (*(given.get("device_modules") or ()), target_module))
    ]


def _loaded_files(given: dict[str, Any]) -> list[str]:
    """Those of `--load FILE@ADDRESS`, even if the address is mistyped."""
    return [each.rpartition("@")[0] for each in given.get("loads") or () if "@" in each]


def _explain(error: BaseException) -> str:
    if isinstance(error, InputError | click.ClickException):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return str(exhaustion_of(error) or f"{type(error).__name__}: {error}")


def _is_replaceable(path: str, kind: FileKind) -> bool:
    real = Path(os.path.realpath(path))
    return not os.path.exists(real) or os.path.getsize(real) == 0 or kind.matches(real)


def _prepare_folder(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise InputError(f"{folder}: cannot save in it: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{folder}: cannot save in it: {nearest} cannot be written")
    clear_abandoned(folder)
