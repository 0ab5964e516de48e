"""What a run's page says first: which queue is stuck, what is slow, and why."""

from collections import Counter
from collections.abc import Iterator

from markupsafe import Markup

from ringcheck.debug.html.markup import Content, badge, element
from ringcheck.debug.html.run_timeline import link_to
from ringcheck.debug.timeline.items import Area, Item, Kind
from ringcheck.debug.timeline.stalls import NOTABLE_SHARE, STALL_CAUSES, blamed
from ringcheck.debug.timeline.totals import Total, Totals, length_ns
from ringcheck.debug.timeline.words import FREE_CHANNEL, FREE_CORE, LAYER_PHASES, OWN_JOB, duration
from ringcheck.text import counted

SHOWN_STATUSES = 3
NOTABLE_RUN_SHARE = 0.1

_EXPLANATIONS = {
    "bank_conflict": "Two users of tensor TCM wanted one bank.",
    "ddr_traffic": "The rest of the SoC took DDR's bandwidth.",
    "throttling": "The SoC slowed the engines' clock.",
}


def findings(totals: Totals, end_ns: int) -> list[Markup]:
    return [
        *_stuck_queues(totals),
        *_stalls(totals),
        *_slowest_layer(totals),
        *_long_waits(totals, end_ns),
        *_paging(totals, end_ns),
        *_failed_calls(totals),
        *_gaps(totals),
    ]


def largest_part(layer: Total) -> tuple[str, str]:
    """Its key in `LAYER_PHASES`, and the same in words with its share."""
    phase = max(LAYER_PHASES, key=layer.phases_ns.__getitem__)
    return phase, f"{LAYER_PHASES[phase]}, {percent(layer.phases_ns[phase], layer.total_ns)}"


def worst_stall(layer: Total) -> tuple[str, str] | None:
    """Its key in `STALL_CAUSES`, and the same in words with its share of the jobs' cycles."""
    if (cause := blamed(layer.job_cycles, layer.stalls)) is None:
        return None
    return cause, f"{STALL_CAUSES[cause]}, {percent(layer.stalls[cause], layer.job_cycles)}"


def percent(part: int, whole: int) -> str:
    share = part / whole if whole else 0
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def command_name(item: Item) -> str:
    return item.name if item.correlation_id is None else f"{item.name} (ID {item.correlation_id})"


def _finding(label: str, tone: str, *text: Content) -> Markup:
    return element("li", badge(label, tone), element("span", *text))


def _stuck_queues(totals: Totals) -> Iterator[Markup]:
    for call in totals.unfinished:
        if call.kind is Kind.CALL:
            queue, waiting = call.details["queue"], int(call.details["unfinished_commands"])
            yield _finding(
                "unfinished",
                "bad",
                f"Queue {queue} had {counted(waiting, 'commands')} with no result at the end. ",
                link_to(call, command_name(call)),
                f" had been its oldest for {duration(length_ns(call))}. ",
                _obstacles(totals, call),
            )


def _obstacles(totals: Totals, call: Item) -> Iterator[str]:
    queue = call.details["queue"]
    at_end = [item for item in totals.unfinished if item.end_ns == call.end_ns]
    waits = [item for item in at_end if item.kind is Kind.WAIT and item.track.queue == queue]
    jobs = [item for item in at_end if item.track.area is Area.ENGINES]
    for wait in waits:
        yield f"The queue had waited {duration(length_ns(wait))} for {wait.name}. "
    wanted = {
        Kind.TRANSFER: FREE_CHANNEL,
        Kind.COMPUTE: FREE_CORE,
    }
    for job in jobs:
        is_own = job.details.get("queue") == queue
        if is_own or any(wait.name == wanted[job.kind] for wait in waits):
            whose = "its " if is_own else f"queue {job.details.get('queue', 'none')}'s "
            hang = ", and had hung" if "hung" in job.details else ""
            took = duration(length_ns(job))
            yield f"{job.track.name} had run {whose}{job.name} for {took}{hang}. "
    if not waits and totals.is_traced and not totals.lost_events:
        is_taken = any(i.kind is Kind.DESCRIPTOR and i.track.queue == queue for i in at_end)
        yield "The firmware " + (
            "had taken it, and traced no wait." if is_taken else "had no command of it in hand."
        )


def _stalls(totals: Totals) -> Iterator[Markup]:
    """Each cause that took a notable part of one engine's cycles, or of one layer's."""
    engines = totals.engines
    lost = sum((each.stalls for each in engines.values()), Counter[str]())
    for cause, cycles in lost.most_common():
        victims = [(f"layer {each.longest.name}", each) for each in totals.layers.values()]
        victims += [(track.name, each) for track, each in engines.items()]
        name, worst = max(victims, key=lambda pair: pair[1].stalled_share(cause))
        if worst.stalled_share(cause) >= NOTABLE_SHARE:
            share = percent(cycles, sum(each.job_cycles for each in engines.values()))
            yield _finding(
                "stalls",
                "warn",
                "Jobs lost ",
                element("b", f"{cycles:,} cycles to {STALL_CAUSES[cause]}"),
                f", {share} of all theirs and {worst.stalled_share(cause):.0%} in ",
                link_to(worst.longest, name),
                f". {_EXPLANATIONS[cause]}",
            )


def _slowest_layer(totals: Totals) -> Iterator[Markup]:
    if layers := list(totals.layers.values()):
        layer = max(layers, key=lambda each: each.total_ns)
        share = percent(layer.total_ns, sum(each.total_ns for each in layers))
        stall = worst_stall(layer)
        yield _finding(
            "slowest",
            "muted",
            link_to(layer.longest, f"Layer {layer.longest.name}"),
            f" took {duration(layer.total_ns)}, {share} of all layers' time. Its largest part is ",
            element("b", largest_part(layer)[1]),
            stall and (". It was slowed by ", element("b", stall[1]), " of its jobs' cycles"),
            ".",
        )


def _paging(totals: Totals, end_ns: int) -> Iterator[Markup]:
    pages = totals.page_ins.values()
    if (paging_ns := sum(page.total_ns for page in pages)) > NOTABLE_RUN_SHARE * end_ns:
        worst = max(pages, key=lambda page: page.total_ns)
        yield _finding(
            "paging",
            "muted",
            f"{counted(sum(page.slices for page in pages), 'page faults')} took",
            f" {duration(paging_ns)}, {percent(paging_ns, end_ns)} of the run. The costliest is ",
            link_to(worst.longest, f"page {worst.longest.details['page']}"),
            f", with {duration(worst.total_ns)}.",
        )


def _long_waits(totals: Totals, end_ns: int) -> Iterator[Markup]:
    """A queue that waits for its own job is at work, unless that job hung."""
    for (queue, reason), wait in sorted(totals.waits.items()):
        if reason != OWN_JOB and wait.total_ns > NOTABLE_RUN_SHARE * end_ns:
            yield _finding(
                "waits",
                "muted",
                f"Queue {queue} waited {duration(wait.total_ns)} for ",
                link_to(wait.longest, reason),
                f", {percent(wait.total_ns, end_ns)} of the run.",
            )


def _failed_calls(totals: Totals) -> Iterator[Markup]:
    ranked = sorted(totals.failed_calls.items(), key=lambda pair: -pair[1].total_ns)
    for status, calls in ranked[:SHOWN_STATUSES]:
        call = calls.longest
        causes = [
            fault.name
            for fault in totals.faults
            if fault.correlation_id == call.correlation_id
            and 0 <= fault.start_ns - call.start_ns <= length_ns(call)
        ]
        yield _finding(
            "status",
            "warn",
            link_to(call, command_name(call)),
            f" on queue {call.details['queue']} ended as {status}",
            f" after {duration(length_ns(call))}",
            f" ({'; '.join(causes)})" if causes else None,
            f", as did {calls.slices - 1:,} more." if calls.slices > 1 else ".",
        )


def _gaps(totals: Totals) -> Iterator[Markup]:
    if totals.lost_events:
        lost = counted(totals.lost_events, "events")
        text = f"The firmware's trace ring was full for {lost}, so the queues' tracks have gaps."
        yield _finding("gaps", "warn", text)
    elif totals.calls and not totals.is_traced:
        text = "The firmware traced no command, so descriptors and waits are not shown."
        yield _finding("gaps", "muted", text)
    if totals.rows_left_out:
        yield _finding("gaps", "warn", f"The tables leave out {totals.rows_left_out:,} slices.")
