"""A LiteRT with other layouts is refused. Changing one of ours, for the trial, stands in for it."""

import re
import types
from pathlib import Path

import pytest

from ringcheck import InputError, delegate_path
from ringcheck.targets.npu.delegate import layouts, self_check
from support.delegated import litert, load

SOURCE = Path(layouts.__file__).read_text("utf-8")
SITE = """
import resource, sys, types
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
module = sys.modules[{name!r}] = types.ModuleType({name!r})
exec({source!r}, vars(module))
"""
QUICK = ("scale", "get_node")
# Nothing reads back the version that we give LiteRT.
FIELDS = [
    pytest.param(
        "(offset - end)",
        f"(offset - end + 8 * ((name, offset) == ({name!r}, {offset})))",
        id=f"{name} at {offset}",
        marks=[pytest.mark.campaign] * (name not in QUICK),
    )
    for name, offset in re.findall(r"(\w+)=\(\s*(\d+),", SOURCE)
    if name != "version"
]


@pytest.fixture
def try_with(tmp_path, monkeypatch):
    def try_with(old, new):
        assert SOURCE.count(old) == 1
        site = SITE.format(name=layouts.__name__, source=SOURCE.replace(old, new))
        (tmp_path / "sitecustomize.py").write_text(site)
        monkeypatch.syspath_prepend(tmp_path)
        self_check.require_known_layouts.cache_clear()
        return load()

    return try_with


@pytest.mark.parametrize(
    ("old", "new"), [*FIELDS, pytest.param("112,", "120,", marks=pytest.mark.campaign)]
)
def test_a_field_that_has_moved_is_refused(try_with, old, new):
    with pytest.raises(ValueError, match=r"LiteRT [\d.]+: its layouts differ.*\n  hint: install"):
        try_with(old, new)


def test_a_change_that_moves_nothing_is_accepted(try_with):
    assert try_with("(offset - end)", "(offset - end + 0)")


def test_the_version_that_the_hint_names_is_the_one_that_is_tested():
    constraints = Path(__file__).parents[2] / "constraints.txt"
    assert f"ai-edge-litert=={self_check.TESTED_VERSION}\n" in constraints.read_text()


def test_another_package_s_interpreter_is_refused(plain, delegate):
    other = types.ModuleType("tflite_runtime.interpreter")
    other.__file__ = litert.__file__
    exec(Path(litert.__file__).read_text("utf-8"), vars(other))
    with pytest.raises(ValueError, match=r"tflite_runtime\.interpreter: is not LiteRT"):
        other.load_delegate(delegate_path())
    with pytest.raises(InputError, match="is not LiteRT"):
        other.Interpreter(model_content=plain.converted, experimental_delegates=[delegate])
