import pytest

from support.capped import CappedCommands


@pytest.fixture(scope="session")
def capped():
    commands = CappedCommands()
    yield commands
    commands.close()


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
