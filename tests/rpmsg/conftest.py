import pytest

import rpmsg_bugs


@pytest.fixture(scope="session")
def sound(tmp_path_factory):
    return rpmsg_bugs.build({}, tmp_path_factory.mktemp("rpmsg"))


@pytest.fixture
def board(tmp_path):
    """Writes a platform file that extends the example's, or another."""

    def write(text, base=rpmsg_bugs.EXAMPLE / "chip.toml"):
        path = tmp_path / "board.toml"
        path.write_text(f'format = "ringcheck-platform"\nversion = 1\nextends = "{base}"\n{text}')
        return path

    return write
