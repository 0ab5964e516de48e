"""Rules of the source that no linter holds."""

import ast
from collections import Counter

from support.manual import ROOT


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for folder in ("emu", "firmware", "protocol", "rtl_models")
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    )
    assert names["Target"] == 1
    assert [name for name, count in names.items() if count > 1] == []
