"""Python that a user names on the command line, as MODULE:NAME. Data files never come here."""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from ringcheck.files import note_input
from ringcheck_protocol.errors import InputError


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
        cause = f"{type(error).__name__}: {error}"
        cause = _last_place(error) + cause
        raise InputError(f"{option} {module_name}: could not be imported: {cause}") from None
    if file := getattr(module, "__file__", None):
        note_input(file)
    return module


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
