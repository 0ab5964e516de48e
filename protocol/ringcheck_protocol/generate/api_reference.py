"""docs/reference.md, from the source of the public modules. Nothing is imported."""

import ast
import re
import tomllib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

_FOLDERS = {"ringcheck": "emu", "ringcheck_models": "rtl_models", "ringcheck_protocol": "protocol"}
_MODELS = (
    "ringcheck_models.block",
    "ringcheck_models.events",
    "ringcheck_models.ipc_mailbox.model",
)
_INTERNAL = "    # For "
"""A comment that begins so, in a class, ends its public members."""
_INTRODUCTION = """# API reference

`make generate` writes this page from the source. [The Python API](api.md) and
[Your own protocol](own-protocol.md) are the guides. What is not listed here or there may change.

## `ringcheck`
"""


def reference_page(root: Path) -> str:
    """The package's own names, and then the modules that a target may import."""
    tree = ast.parse(_path(root, "ringcheck").read_bytes())
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    homes = {node.names[0].name: str(node.module) for node in imports if node.names[0].asname}
    lines = [_INTRODUCTION]
    for name, module in sorted(homes.items()):
        lines += _definitions(_path(root, module))[name]
    lines += _definitions(_path(root, "ringcheck.targets.npu.driver.device"))["Device"]
    for module in (*_public_modules(root), *_MODELS):
        definitions = _definitions(path := _path(root, module))
        exported = [f"`{name}`" for name in definitions if homes.get(name) == module]
        lines += [f"## `{module}`\n", f"{_summary(ast.parse(path.read_bytes()))}\n"]
        lines += [f"See above for {', '.join(exported)}.\n"] * bool(exported)
        for name, text in definitions.items():
            lines += text * (homes.get(name) != module)
    return "\n".join(lines)


def _public_modules(root: Path) -> Iterator[str]:
    settings = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
    contracts = {each["name"]: each for each in settings["tool"]["importlinter"]["contracts"]}
    for rule in contracts["Targets use only public modules"]["ignored_imports"]:
        package, star, _ = (module := rule.partition(" -> ")[2]).partition(".*")
        files = sorted(_path(root, package).parent.glob("[!_]*.py"))
        if not module.startswith("ringcheck.convert"):
            yield from (f"{package}.{file.stem}" for file in files) if star else [module]


def _path(root: Path, module: str) -> Path:
    path = root.joinpath(_FOLDERS[module.partition(".")[0]], *module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _definitions(path: Path) -> dict[str, list[str]]:
    source, found = path.read_text(encoding="utf-8"), {}
    marks = [n for n, line in enumerate(source.split("\n"), 1) if line.startswith(_INTERNAL)]
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
            title, members = node.name, ""
            if isinstance(node, ast.ClassDef):
                end = next((mark for mark in marks if mark > node.lineno), len(source))
                members = "".join(_members([each for each in node.body if each.lineno < end], {}))
                title += f"({', '.join(map(ast.unparse, node.bases))})" * bool(node.bases)
            else:
                members = f"`{_signature(node)}`\n"
            summary = _summary(node) and f"{_summary(node)}\n"
            found[node.name] = list(filter(None, [f"### `{title}`\n", summary, members]))
    return found


def _members(body: list[ast.stmt], parameters: dict[str, str]) -> Iterator[str]:
    """`parameters` are the types of an initialiser's, which its attributes often take."""
    for node, following in pairwise([*body, None]):
        text = ast.get_docstring(ast.Module([following], [])) if following else None
        if isinstance(node, ast.FunctionDef) and (node.name[0] != "_" or node.name == "__init__"):
            yield f"- `{_signature(node)}` {_summary(node)}".rstrip() + "\n"
            if node.name == "__init__":
                given = (each for each in node.args.args if each.annotation)
                yield from _members(
                    node.body, {a.arg: ast.unparse(a.annotation or a) for a in given}
                )
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            shown = ast.unparse(node).removeprefix("self.")
            if is_attribute := ast.unparse(node).startswith("self."):
                shown, _, value = shown.replace("self.", "").partition(" = ")
                kind = {"0": "int", "True": "bool", "False": "bool", **parameters}.get(value)
                shown += f": {kind}" * bool(kind and ":" not in shown)
            if shown[0] != "_" and (":" in shown if is_attribute else not parameters):
                yield f"- `{shown}` {' '.join((text or '').split())}".rstrip() + "\n"


def _signature(node: ast.FunctionDef) -> str:
    decorators, result = (
        set(map(ast.unparse, node.decorator_list)),
        ast.unparse(node.returns or node),
    )
    if any(each.endswith("property") for each in decorators):
        return f"{node.name}: {result}"
    given = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    given = re.sub(r"(?<=\S)=(?=\S)", " = ", given)
    return "classmethod " * ("classmethod" in decorators) + f"{node.name}({given}) -> {result}"


def _summary(node: ast.Module | ast.ClassDef | ast.FunctionDef) -> str:
    return " ".join((ast.get_docstring(node) or "").split())
