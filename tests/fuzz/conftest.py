import sys

import pytest

from support.jobbox import EXAMPLE, copy_example, shell


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = copy_example(EXAMPLE, tmp_path_factory.mktemp("built"))
    shell("make", folder)
    return folder


@pytest.fixture
def folder(built, tmp_path, monkeypatch):
    """A built copy of examples/jobbox, as the current folder."""
    monkeypatch.chdir(copy := copy_example(built, tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield copy
    for name in ("jobbox", "jobbox_hooks", "devices"):
        sys.modules.pop(name, None)
