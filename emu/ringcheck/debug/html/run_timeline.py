"""The zoomable timeline of a run's page: its markup, and the data that run.js draws."""

from markupsafe import Markup

from ringcheck.debug.html.markup import Content, element
from ringcheck.debug.timeline.items import UNFINISHED, Item, Kind, Track
from ringcheck.debug.timeline.overview import Entry, Overview
from ringcheck.debug.timeline.stalls import STALL_CAUSES
from ringcheck.debug.timeline.words import duration

MAX_TEXT = 200
"""Characters of a name or a detail."""

_STALL_TONES = {words: cause for cause, words in STALL_CAUSES.items()}
_GOOD_OUTCOMES = (None, "OK", "done", "not traced", UNFINISHED)
_LEGEND = {
    "compute": "compute",
    "transfer": "transfer",
    "paging": "paging",
    "wait": "waiting",
    **{cause: f"slowed by {words}" for cause, words in STALL_CAUSES.items()},
    "fault": "fault",
}


def timeline_markup(overview: Overview) -> Content:
    merged = (
        f"The run has {overview.item_count:,} slices and marks, so those shorter than"
        f" {duration(overview.grain_ns)} are merged, except near its end. The tables count every"
        " one, and --trace keeps them all."
    )
    controls = element(
        "div",
        element("button", "+", id_="zoom-in", aria_label="Zoom in"),
        element("button", "\N{MINUS SIGN}", id_="zoom-out", aria_label="Zoom out"),
        element("button", "Whole run", id_="zoom-all"),
        element("input", id_="follow", placeholder="Follow an ID", aria_label="Correlation ID"),
        element("output", id_="view", class_="muted"),
        legend(_LEGEND),
        class_="controls",
    )
    hint = "Drag to move. Ctrl and the wheel zoom. Click a slice to follow its ID, twice to fit it."
    return (
        controls,
        element("canvas", id_="tracks", tabindex="0", role="img", aria_label="The timeline"),
        element("div", id_="tip", hidden=True),
        element("p", hint, id_="picked", class_="muted"),
        element("p", merged, class_="muted") if overview.grain_ns else None,
    )


def legend(names: dict[str, str]) -> Markup:
    keys = (element("span", swatch(tone), name) for tone, name in names.items())
    return element("span", keys, class_="legend")


def swatch(tone: str) -> Markup:
    return element("i", class_="swatch", style=f"background:var(--{tone})")


def link_to(item: Item, *text: Content) -> Markup:
    """A click shows the item in the timeline."""
    return element(
        "a",
        *text,
        href="#timeline",
        data_from=item.start_ns,
        data_to=item.start_ns if item.end_ns is None else item.end_ns,
        data_id=item.correlation_id,
    )


def timeline_data(overview: Overview, end_ns: int) -> dict[str, object]:
    texts: dict[str, int] = {}

    def index(text: str) -> int:
        return texts.setdefault(text, len(texts))

    def row(entry: Entry) -> tuple[object, ...]:
        """run.js names these."""
        item, is_alone = entry.item, entry.items == 1
        details = [index(_detail(*pair)) for pair in item.details.items() if pair[1] != ""]
        return (
            entry.start_ns,
            entry.end_ns,
            item.end_ns is None,
            entry.items,
            entry.busy_ns,
            index(_tone(item)),
            index(item.name[:MAX_TEXT]),
            item.correlation_id if is_alone else None,
            details if is_alone else [],
        )

    def describe(track: Track) -> dict[str, object]:
        return {
            "group": track.group,
            "name": track.name,
            "unit": track.unit,
            "entries": list(map(row, overview.entries.get(track, ()))),
            "samples": overview.samples.get(track, ()),
        }

    tracks = list(map(describe, sorted({*overview.entries, *overview.samples})))
    return {"end": end_ns, "tracks": tracks, "texts": list(texts)}


def _tone(item: Item) -> str:
    """The name of a colour in run.css."""
    outcome = item.name if item.kind is Kind.COMPLETION else item.details.get("outcome")
    if outcome not in _GOOD_OUTCOMES or "hung" in item.details:
        return "fault"
    return _STALL_TONES.get(str(item.details.get("slowed_by")), item.kind.value)


def _detail(key: str, value: int | str) -> str:
    if isinstance(value, str):
        return f"{key.replace('_', ' ')}: {value[:MAX_TEXT]}"
    shown = duration(value) if key.endswith("_ns") else f"{value:,}"
    return f"{key.removesuffix('_ns').replace('_', ' ')}: {shown}"
