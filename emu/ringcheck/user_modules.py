"""Python that a user names on the command line, as MODULE:NAME. Data files never come here."""

import functools
import importlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ringcheck.files import StrPath, note_input
from ringcheck_protocol.errors import InputError, RingcheckError
from ringcheck_protocol.exhaustion import exhaustion_of

_OWN_PACKAGES = {"ringcheck", "ringcheck_firmware", "ringcheck_models", "ringcheck_protocol"}
_INSTALLED_FOLDERS = {"site-packages", "dist-packages"}

_users_packages: set[str] = set()


def load_object(option: str, reference: str) -> Any:
    module_name, _, name = reference.rpartition(":")
    if not module_name or not name.isidentifier():
        raise InputError(f"{option} {reference}: is not MODULE:NAME or FILE.py:NAME")
    module = load_module(option, module_name)
    if not hasattr(module, name):
        raise InputError(f"{option} {reference}: {module_name} defines no {name}")
    return getattr(module, name)


def load_module(option: str, module_name: str) -> ModuleType:
    """A path to a .py file, or a module that is installed or in the current folder."""
    try:
        if module_name.endswith(".py"):
            module = _run_file(Path(module_name).resolve(strict=True))
        else:
            if os.getcwd() not in sys.path:
                sys.path.append(os.getcwd())
            module = importlib.import_module(module_name)
    except Exception as error:
        cause, notes = f"{type(error).__name__}: {error}", []
        if isinstance(error, InputError):
            cause, notes = error.message, list(error.notes)
        cause = f"could not be imported: {_last_place(error)}{cause}"
        refusal = InputError(f"{option} {module_name}: {cause}", *notes)
        raise exhaustion_of(error) or refusal from None
    if file := getattr(module, "__file__", None):
        note_input(file)
    return module


def import_refusal(origin: str, error: Exception) -> InputError:
    """For an installed target or device. A shortage of memory is no fault of its own."""
    return exhaustion_of(error) or InputError(f"{origin}: could not be imported: {error!r}")


def is_ringchecks(module_name: str) -> bool:
    return module_name.partition(".")[0] in _OWN_PACKAGES


@functools.cache
def is_users(module_name: str) -> bool:
    """Whether a module is neither Ringcheck, Python's own, nor an installed library."""
    package = module_name.partition(".")[0]
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if package in _OWN_PACKAGES:
        return False
    if file is None:
        return package not in sys.stdlib_module_names
    if _INSTALLED_FOLDERS.intersection(Path(file).parts):
        return package in _users_packages
    return not Path(file).is_relative_to(sysconfig.get_path("stdlib"))


def note_users_class(kind: type) -> None:
    """The packages that define a target or a device are the user's, even if they are installed."""
    _users_packages.update(base.__module__.partition(".")[0] for base in kind.__mro__)
    is_users.cache_clear()


def beside_caller(path: StrPath) -> Path:
    """A relative path starts from the folder of the nearest calling file that is not ours."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not is_ringchecks(frame.f_globals.get("__name__", "")):
            return Path(frame.f_globals.get("__file__", "")).parent / path
    return Path(path)


def code_place(function: object) -> str | None:
    code = getattr(function, "__code__", None)
    return code and f"{code.co_filename}: line {code.co_firstlineno}: {code.co_qualname}"


def error_place(error: BaseException) -> str | None:
    """The innermost line of the user's code that the error came through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users(frame.f_globals.get("__name__", "")):
            return f"{frame.f_code.co_filename}: line {line}: {frame.f_code.co_qualname}"
    return None


def blame_users(error: BaseException) -> InputError | None:
    """For an error that came through a hook of the user's target, and so is no bug of ours."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    if not any(is_users(name) and name.partition(".")[0] in _users_packages for name in modules):
        return None
    return InputError(f"{error_place(error)}: {type(error).__name__}: {error}")


def call_users(function: Callable[..., Any], *arguments: object) -> Any:
    """Whatever goes wrong in the function is bad input, and no bug in Ringcheck."""
    try:
        return function(*arguments)
    except RingcheckError:
        raise
    except (Exception, SystemExit) as error:
        place = error_place(error) or code_place(function)
        raise InputError(f"{place}: {type(error).__name__}: {error}") from None


def _last_place(error: Exception) -> str:
    """The innermost line of a module's body that was running."""
    frames = traceback.extract_tb(error.__traceback__)
    bodies = [frame for frame in frames if frame.name == "<module>"]
    return f"{bodies[-1].filename}: line {bodies[-1].lineno}: " if bodies else ""


def _run_file(path: Path) -> ModuleType:
    known = sys.modules.get(path.stem)
    if known is not None and getattr(known, "__file__", None) == str(path):
        return known
    # Under its own name where that is free, so that the files beside it can import it.
    name = path.stem if known is None else str(path)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.path.append(str(path.parent))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
