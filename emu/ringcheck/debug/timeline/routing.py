"""Which method draws which event."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ringcheck_models.block import Event

Handler = Callable[[Any], None]

_Method = TypeVar("_Method", bound=Callable[..., None])


class Tracker:
    """Draws some tracks, in methods that are marked with `on`."""

    def finish(self) -> None:
        """The run is over."""


def on(*event_types: type[Event]) -> Callable[[_Method], _Method]:
    """Mark a method of a tracker, which then gets the events of exactly these types."""

    def decorate(method: _Method) -> _Method:
        vars(method)["event_types"] = event_types
        return method

    return decorate


def handlers_of(trackers: Iterable[Tracker]) -> dict[type[Event], list[Handler]]:
    handlers = defaultdict(list)
    for tracker in trackers:
        for name, member in vars(type(tracker)).items():
            for event_type in getattr(member, "event_types", ()):
                handlers[event_type].append(getattr(tracker, name))
    return dict(handlers)
