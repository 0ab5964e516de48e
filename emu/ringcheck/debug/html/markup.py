"""Building HTML. A plain string is always text, and only `element` makes markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from markupsafe import Markup, escape

from ringcheck.text import printable

_VOID_TAGS = frozenset({"br", "hr", "input", "meta", "wbr"})

Content: TypeAlias = "str | int | Iterable[Content] | None"


def fragment(*children: Content) -> Markup:
    """Integers get thousands separators, and None is left out."""
    return Markup("".join(map(_source, children)))


def element(tag: str, *children: Content, **attributes: str | float | bool | None) -> Markup:
    """`class_` gives `class`, and `data_kind` gives `data-kind`. False and None are left out."""
    opening = tag
    for name, value in attributes.items():
        if value is not None and value is not False:
            opening += " " + name.rstrip("_").replace("_", "-")
            opening += "" if value is True else f'="{_source(str(value))}"'
    closing = "" if tag in _VOID_TAGS else f"</{tag}>"
    return Markup(f"<{opening}>{_source(children)}{closing}")


def preformatted(lines: Iterable[str], class_: str | None = None) -> Markup:
    return element("pre", (element("span", line, Markup("\n")) for line in lines), class_=class_)


def table(heading: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    """Columns of integers are aligned to the right."""
    body = list(rows)
    kinds = [
        "number" if body and isinstance(body[0][n], int) else None for n in range(len(heading))
    ]

    def row(tag: str, cells: Sequence[Content]) -> Markup:
        pairs = zip(cells, kinds, strict=True)
        return element("tr", (element(tag, cell, class_=kind) for cell, kind in pairs))

    return element(
        "table",
        element("thead", row("th", heading)),
        element("tbody", (row("td", cells) for cells in body)),
    )


def badge(text: str, tone: str) -> Markup:
    """The tones are good, bad, warn and muted."""
    return element("span", text, class_=f"badge {tone}")


def heading(title: str, verdict: Markup | None, *facts: str) -> Markup:
    """The top of a page."""
    return element(
        "header",
        element("p", "Ringcheck", class_="brand"),
        element("h1", title, verdict),
        element("p", (element("span", fact) for fact in facts), class_="facts"),
    )


def figures(named: Iterable[tuple[str, Content]]) -> Markup:
    """A row of large numbers, each over its name."""
    tiles = (element("div", element("dt", name), element("dd", value)) for name, value in named)
    return element("dl", tiles, class_="figures")


def noun(singular: str, count: int) -> str:
    return singular + "s" * (count != 1)


def section(title: str, *children: Content, id_: str | None = None) -> Markup:
    return element("section", element("h2", title), *children, id_=id_)


def failure_card(
    label: Markup, title: Content, lines: Sequence[str], *more: Content, id_: str | None = None
) -> Markup:
    """`lines` are as in the terminal. Those after the first empty one start folded."""
    rows = [line.removeprefix("  ") for line in lines]
    gap = rows.index("") if "" in rows else len(rows)
    machine = folded("The machine at the failure", preformatted(rows[gap + 1 :]))
    return element(
        "article",
        element("h3", label, " ", title),
        preformatted(rows[:gap], "wrapped"),
        machine if rows[gap + 1 :] else None,
        *more,
        id_=id_,
    )


def folded(summary: Content, *children: Content) -> Markup:
    return element("details", element("summary", summary), *children)


def _source(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(printable(content))
    if isinstance(content, int):
        return f"{content:,}"
    return "" if content is None else "".join(map(_source, content))
