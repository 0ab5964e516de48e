"""Runs the code that drives a machine as a coroutine, which pauses wherever it would run the chip.

Only one of the two threads ever runs, so nothing here needs a lock.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue

from ringcheck.machine.machine import Machine, Stop
from ringcheck.machine.state import Shared
from ringcheck.scenario.rounds import Round, round_loop
from ringcheck_protocol.frozen import frozen


@frozen(eq=False)
class RunCall:
    """A call of `Machine.run`, with its limits as counts from the start."""

    end_cycle: int | None
    end_instructions: int | None
    until_host_interrupt: bool


@frozen(eq=False)
class BetweenRounds:
    """The host's stack holds no state here, so the host can be sent back to this place."""

    state: object
    loop: object
    index: int


@frozen(eq=False)
class WorkDone:
    result: object


Pause = RunCall | BetweenRounds | WorkDone


class _Unwind(BaseException):
    def __init__(self, place: BetweenRounds | None) -> None:
        self.place = place


class HostThread(Shared):
    def __init__(self, machine: Machine, work: Callable[[], object]) -> None:
        self._machine = machine
        self._work = work
        self._pauses: SimpleQueue[Pause | BaseException] = SimpleQueue()
        self._answers: SimpleQueue[Stop | BaseException | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._unwinding: _Unwind | None = None
        self._loops: list[object] = []
        self._is_paused = False

    def start(self) -> Pause:
        self._unwinding = None
        self._thread = threading.Thread(target=self._main, name="host", daemon=True)
        self._thread.start()
        return self._next_pause()

    def resume(self, answer: Stop | BaseException | None = None) -> Pause:
        """The answer is what `run` returns or raises."""
        self._is_paused = False
        self._answers.put(answer)
        return self._next_pause()

    def can_return_to(self, place: BetweenRounds) -> bool:
        return place.loop in self._loops

    def return_to(self, place: BetweenRounds) -> None:
        """Unwind the stack only: the caller restores the objects."""
        self.resume(_Unwind(place))

    def end(self) -> None:
        if self._is_paused and self._thread is not None:
            self.resume(_Unwind(None))
            self._thread.join()

    def run(
        self,
        max_cycles: int | None = None,
        max_instructions: int | None = None,
        until_host_interrupt: bool = False,
    ) -> Stop:
        """Stands in for `Machine.run`."""
        machine = self._machine
        end_cycle = None if max_cycles is None else machine.now + max_cycles
        end = None if max_instructions is None else machine.instructions + max_instructions
        stop = self._pause(RunCall(end_cycle, end, until_host_interrupt))
        assert stop is not None
        return stop

    def _next_pause(self) -> Pause:
        pause = self._pauses.get()
        if isinstance(pause, BaseException):
            raise pause
        self._is_paused = not isinstance(pause, WorkDone)
        return pause

    def _main(self) -> None:
        round_loop.set(self._play_rounds)
        try:
            self._pauses.put(WorkDone(self._work()))
        except _Unwind:
            self._pauses.put(WorkDone(None))
        except BaseException as error:
            self._pauses.put(error)

    def _pause(self, pause: Pause) -> Stop | None:
        if self._unwinding is not None:  # A `finally` clause wants to use the device.
            raise self._unwinding
        self._pauses.put(pause)
        answer = self._answers.get()
        if isinstance(answer, _Unwind):
            self._unwinding = answer
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def _play_rounds(self, state: object, play: Round) -> None:
        loop, index = object(), 0
        self._loops.append(loop)
        try:
            while True:
                try:
                    self._pause(BetweenRounds(state, loop, index))
                    if not play(index):
                        return
                    index += 1
                except _Unwind as unwind:
                    if unwind.place is None or unwind.place.loop is not loop:
                        raise
                    index, self._unwinding = unwind.place.index, None
        finally:
            self._loops.remove(loop)
