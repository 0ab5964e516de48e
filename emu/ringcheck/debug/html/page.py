"""The document around a report: its style, its scripts, its data, and a policy against requests."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from importlib.resources import files
from importlib.resources.abc import Traversable

from markupsafe import Markup

from ringcheck.debug.html.markup import Content, element
from ringcheck.text import printable

_SHARED_STYLE = files(__package__) / "page.css"
# In JSON: an escape, or any character but printable ASCII that cannot end a script element.
_JSON_SPECIAL = re.compile(r"\\u00..|\\.|[^ -;=-~]")


def page(
    title: str,
    body: Content,
    *,
    data: object = None,
    scripts: Iterable[Traversable] = (),
    styles: Iterable[Traversable] = (),
) -> str:
    """The whole document, to be stored as UTF-8.

    Scripts and styles are files of ours, such as `files(__package__) / "plot.js"`. Scripts run in
    order after the body. They find `data` as JSON in the element with the ID `data`, its strings
    made `printable`. The browser refuses them `innerHTML` and its like, so text stays text.
    """
    sources = [script.read_text(encoding="utf-8") for script in scripts]
    sheets = (style.read_text(encoding="utf-8") for style in (_SHARED_STYLE, *styles))
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=_policy(sources)),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", title),
        (element("style", Markup(sheet)) for sheet in sheets),
    )
    whole = element(
        "body",
        element("main", body),
        None if data is None else _data_element(data),
        (element("script", Markup(source)) for source in sources),
    )
    return f"<!DOCTYPE html>\n{element('html', head, whole, lang='en')}\n"


def _policy(scripts: list[str]) -> str:
    digests = (base64.b64encode(hashlib.sha256(each.encode()).digest()) for each in scripts)
    allowed = " ".join(f"'sha256-{digest.decode()}'" for digest in digests) or "'none'"
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def _data_element(data: object) -> Markup:
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    safe = _JSON_SPECIAL.sub(_spell_out, text)
    return element("script", Markup(safe), type="application/json", id_="data")


def _spell_out(match: re.Match[str]) -> str:
    character = json.loads(f'"{match[0]}"')
    return "\\u003c" if character == "<" else json.dumps(printable(character))[1:-1]
