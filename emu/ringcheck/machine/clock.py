"""Actions that wait for a cycle."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush

from ringcheck.cpu.bindings import NEVER, Hart, Port

MAX_ACTIONS_IN_ONE_CYCLE = 100_000

_SPARE_ENTRIES = 64


class Clock:
    shared_attributes = ("_hart", "_port")

    def __init__(self, hart: Hart, port: Port) -> None:
        self._hart = hart
        self._port = port
        self._queue: list[tuple[int, int]] = []  # A heap of (cycle, ticket); some are withdrawn.
        self._actions: dict[int, Callable[[], None]] = {}
        self._last_ticket = 0

    def after(self, delay_cycles: int, action: Callable[[], None]) -> int:
        if delay_cycles < 0:
            raise ValueError(f"an action cannot be {-delay_cycles} cycles in the past")
        due_cycle = self._hart.cycle + int(delay_cycles)
        ticket = self._last_ticket = self._last_ticket + 1
        self._actions[ticket] = action
        heappush(self._queue, (due_cycle, ticket))
        if due_cycle < self._port.deadline_cycle:
            self._port.deadline_cycle = due_cycle
        return ticket

    def cancel(self, ticket: int | None) -> None:
        queue, actions = self._queue, self._actions
        if ticket is None or actions.pop(ticket, None) is None:
            return
        if queue[0][1] == ticket:
            self._port.deadline_cycle = 0  # Idle time must not be skipped to a withdrawn action.
        if len(queue) > 2 * len(actions) + _SPARE_ENTRIES:
            queue[:] = [entry for entry in queue if entry[1] in actions]
            heapify(queue)

    def cancel_those_of(self, owners: Iterable[object]) -> None:
        """Withdraw the actions that are methods of these objects."""
        identities = set(map(id, owners))
        for ticket, action in list(self._actions.items()):
            if id(getattr(getattr(action, "func", action), "__self__", None)) in identities:
                self.cancel(ticket)

    def next_cycle(self) -> int | None:
        queue = self._queue
        while queue and queue[0][1] not in self._actions:
            heappop(queue)
        return queue[0][0] if queue else None

    def run_due_actions(self) -> int:
        """Returns the cycle of the next action, or NEVER."""
        queue, actions, now = self._queue, self._actions, self._hart.cycle
        ticket_limit = self._last_ticket + MAX_ACTIONS_IN_ONE_CYCLE
        while queue:
            due_cycle, ticket = queue[0]
            if ticket not in actions:
                heappop(queue)
            elif due_cycle <= now:
                heappop(queue)
                action = actions.pop(ticket)  # `blame_device` looks for it by this name.
                if ticket > ticket_limit:
                    raise RuntimeError("actions keep following one another with no delay")
                action()
            else:
                return due_cycle
        return NEVER
