"""The tables of a run's page. Each is None if the run gave it nothing to show."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from string import digits

from markupsafe import Markup

from ringcheck.debug.html.markup import Content, element, section, table
from ringcheck.debug.html.run_findings import largest_part, percent, worst_stall
from ringcheck.debug.html.run_timeline import MAX_TEXT, legend, link_to, swatch
from ringcheck.debug.timeline.stalls import STALL_CAUSES
from ringcheck.debug.timeline.totals import Total, Totals, length_ns
from ringcheck.debug.timeline.words import LAYER_PHASES, duration


def layers_section(totals: Totals) -> Markup | None:
    if not totals.layers:
        return None
    longest_ns = max(layer.total_ns for layer in totals.layers.values())
    has_several_models = len({model for model, _ in totals.layers}) > 1
    rows = []
    for (model, name), layer in totals.layers.items():
        tensor = str(layer.longest.details["tensor"])[:MAX_TEXT]
        rows.append(
            (
                link_to(layer.longest, f"{PurePath(model).name}: " * has_several_models + name),
                element("span", tensor, class_="clipped muted", title=tensor),
                layer.slices,
                _time(layer.total_ns),
                _bar([(phase, layer.phases_ns[phase]) for phase in LAYER_PHASES], longest_ns),
                _keyed(largest_part(layer)),
                _keyed(worst_stall(layer)),
            )
        )
    heading = ("Layer", "Output", "Runs", "Time", "", "Largest part", "Jobs slowed by")
    return section("Time by layer", legend(LAYER_PHASES), table(heading, rows), id_="layers")


def waits_section(totals: Totals, end_ns: int) -> Markup | None:
    ranked = sorted(totals.waits.items(), key=lambda pair: -pair[1].total_ns)
    rows = [
        (
            f"queue {queue}",
            reason,
            wait.slices,
            _time(wait.total_ns),
            _bar([("wait", wait.total_ns)], end_ns),
            link_to(wait.longest, duration(length_ns(wait.longest))),
        )
        for (queue, reason), wait in ranked
    ]
    heading = ("Queue", "Waits for", "Times", "Time", "Of the run", "Longest")
    return _section("Time by wait reason", "waits", heading, rows)


def stalls_section(totals: Totals, end_ns: int) -> Markup | None:
    def lost(engine: Total, cause: str) -> Content:
        if not (cycles := engine.stalls[cause]):
            return element("span", "none", class_="muted")
        return swatch(cause), f"{cycles:,} cycles, {percent(cycles, engine.job_cycles)}"

    rows = [
        (
            link_to(engine.longest, track.name),
            engine.slices,
            _time(engine.total_ns),
            _bar([(engine.longest.kind.value, engine.total_ns)], end_ns),
            *(lost(engine, cause) for cause in STALL_CAUSES),
        )
        for track, engine in sorted(totals.engines.items())
    ]
    causes = (f"Lost to {words}" for words in STALL_CAUSES.values())
    heading = ("Engine", "Jobs", "Busy", "Of the run", *causes)
    return _section("Stalls by cause", "stalls", heading, rows)


def residency_section(totals: Totals, end_ns: int) -> Markup | None:
    rows = [
        (
            track.name,
            link_to(resident.longest, name),
            element("span", str(resident.longest.details.get("holds", "")), class_="muted"),
            resident.slices,
            _time(resident.total_ns),
            _bar([("residency", resident.total_ns)], end_ns),
        )
        for (track, name), resident in sorted(totals.residents.items())
    ]
    heading = ("Place", "Holds", "Largest functions", "Times", "Resident", "Of the run")
    return _section("TCM residency", "residency", heading, rows)


def faults_section(totals: Totals) -> Markup | None:
    rows = [
        (
            link_to(fault, duration(fault.start_ns)),
            fault.name,
            "" if fault.correlation_id is None else str(fault.correlation_id),
            ", ".join(f"{key} {value}" for key, value in fault.details.items()),
        )
        for fault in sorted(totals.faults, key=lambda fault: fault.start_ns)
    ]
    cut = f"These are the last {len(rows):,} of {totals.fault_count:,}."
    note = element("p", cut, class_="muted") if totals.fault_count > len(rows) else None
    return _section("Faults", "faults", ("At", "What", "ID", "Where"), rows, note)


def counters_section(counters: Mapping[str, Counter[str]]) -> Markup | None:
    """Blocks that differ only in their number share a table."""
    families: dict[str, list[str]] = {}
    for block, counts in counters.items():
        if counts:
            families.setdefault(block.rstrip(digits), []).append(block)
    tables = []
    for blocks in families.values():
        names = dict.fromkeys(name for block in blocks for name in counters[block])
        rows: list[Sequence[Content]] = [
            [name.replace("_", " "), *(counters[block][name] for block in blocks)] for name in names
        ]
        tables.append(table(("", *blocks), rows))
    return section("Counters", element("div", tables), id_="counters") if tables else None


def _section(
    title: str, id_: str, heading: Sequence[str], rows: Sequence[Sequence[Content]], *more: Content
) -> Markup | None:
    return section(title, table(heading, rows), *more, id_=id_) if rows else None


def _keyed(cause: tuple[str, str] | None) -> Content:
    return cause and (swatch(cause[0]), cause[1])


def _time(nanoseconds: int) -> Markup:
    return element("span", duration(nanoseconds), class_="time")


def _bar(parts: Iterable[tuple[str, int]], whole: int) -> Markup:
    pieces = (
        element("i", style=f"width:{100 * part / whole:.2f}%;background:var(--{tone})")
        for tone, part in parts
        if part and whole
    )
    return element("span", pieces, class_="bar")
