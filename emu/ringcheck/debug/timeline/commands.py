"""The tracks of a target that describes its commands and rings."""

from ringcheck.debug.timeline.items import Area, Kind, Track
from ringcheck.debug.timeline.routing import Tracker, on
from ringcheck.debug.timeline.trace_writer import TraceWriter
from ringcheck.target.commands.collecting import CommandEnded, CommandSent

_IN_FLIGHT = Track(Area.HOST, 0, 2, "in flight", "commands")


class CommandTracks(Tracker):
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer

    @on(CommandSent, CommandEnded)
    def _on_command(self, event: CommandSent | CommandEnded) -> None:
        name = f"{event.command} {event.tag}"
        name += f": status {event.status}" if isinstance(event, CommandEnded) else " submitted"
        self._writer.mark(Track(Area.HOST, 0, 3, event.queue), Kind.REQUEST, name)
        self._writer.count(_IN_FLIGHT, event.in_flight)
