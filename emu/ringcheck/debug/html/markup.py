"""Building HTML. A plain string is always text, and only `element` makes markup."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

_VOID_TAGS = frozenset({"br", "hr", "input", "meta", "wbr"})


@dataclass(frozen=True)
class Html:
    source: str


Content: TypeAlias = "Html | str | int | Iterable[Content] | None"


def visible(text: str) -> str:
    """One line, with control characters and bidirectional overrides spelled out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def fragment(*children: Content) -> Html:
    """Integers get thousands separators, and None is left out."""
    return Html("".join(map(_source, children)))


def element(tag: str, *children: Content, **attributes: str | float | bool | None) -> Html:
    """`class_` gives `class`, and `data_kind` gives `data-kind`. False and None are left out."""
    opening = tag
    for name, value in attributes.items():
        if value is not None and value is not False:
            opening += " " + name.rstrip("_").replace("_", "-")
            opening += "" if value is True else f'="{_source(str(value))}"'
    closing = "" if tag in _VOID_TAGS else f"</{tag}>"
    return Html(f"<{opening}>{_source(children)}{closing}")


def preformatted(lines: Iterable[str], class_: str | None = None) -> Html:
    return element("pre", (element("span", line, Html("\n")) for line in lines), class_=class_)


def table(heading: Sequence[str], rows: Iterable[Sequence[Content]]) -> Html:
    """Columns of integers are aligned to the right."""
    body = list(rows)
    kinds = [
        "number" if body and isinstance(body[0][n], int) else None for n in range(len(heading))
    ]

    def row(tag: str, cells: Sequence[Content]) -> Html:
        pairs = zip(cells, kinds, strict=True)
        return element("tr", (element(tag, cell, class_=kind) for cell, kind in pairs))

    return element(
        "table",
        element("thead", row("th", heading)),
        element("tbody", (row("td", cells) for cells in body)),
    )


def badge(text: str, tone: str) -> Html:
    """The tones are good, bad, warn and muted."""
    return element("span", text, class_=f"badge {tone}")


def heading(title: str, verdict: Html | None, *facts: str) -> Html:
    """The top of a page."""
    return element(
        "header",
        element("p", "Ringcheck", class_="brand"),
        element("h1", title, verdict),
        element("p", (element("span", fact) for fact in facts), class_="facts"),
    )


def figures(named: Iterable[tuple[str, Content]]) -> Html:
    """A row of large numbers, each over its name."""
    tiles = (element("div", element("dt", name), element("dd", value)) for name, value in named)
    return element("dl", tiles, class_="figures")


def noun(singular: str, count: int) -> str:
    return singular + "s" * (count != 1)


def section(title: str, *children: Content, id_: str | None = None) -> Html:
    return element("section", element("h2", title), *children, id_=id_)


def failure_card(
    label: Html, title: Content, lines: Sequence[str], *more: Content, id_: str | None = None
) -> Html:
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


def folded(summary: Content, *children: Content) -> Html:
    return element("details", element("summary", summary), *children)


def _source(content: Content) -> str:
    if isinstance(content, Html):
        return content.source
    if isinstance(content, str):
        return html.escape(visible(content))
    if isinstance(content, int):
        return f"{content:,}"
    return "" if content is None else "".join(map(_source, content))
