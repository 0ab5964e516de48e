"""Running an image on a platform that has no target, and so no host to talk to."""

from __future__ import annotations

from ringcheck.machine.crash_state import keep_crash_state
from ringcheck.machine.events import CAUSE_MASK, CpuRestart, Trap, TrapCause, WatchedAccesses
from ringcheck.machine.host_folder import HostFolder
from ringcheck.machine.machine import Activity, Machine
from ringcheck.machine.regions import slack
from ringcheck.machine.semihosting import Semihosting
from ringcheck.machine.tohost import serve_tohost
from ringcheck.scenario import Failure, Step
from ringcheck.scenario.outcome import SteplessFailure
from ringcheck.scenario.rounds import play_rounds
from ringcheck.scenario.session import FailureError
from ringcheck.scenario.signature import HANG, Signature
from ringcheck.target.chip import Chip, ChipSession
from ringcheck.target.hostless.endless import SAMPLE_INSTRUCTIONS, LoopSample, RetryCounter
from ringcheck.target.hostless.idle_probe import MIN_PROBE_INSTRUCTIONS, Idleness, IdleProbe
from ringcheck.target.interface import Target
from ringcheck.text import counted
from ringcheck_models.block import ConsoleOutput, GuestExit
from ringcheck_protocol.frozen import frozen

DEFAULT_INSTRUCTIONS = 1_000_000_000
MAX_RESTARTS = 1_000
MAX_IDLE_ACTIONS = 250_000
"""Bounds a controller that is held or asleep while some block keeps the clock busy."""
MAX_SPUN_INSTRUCTIONS = 1 << 41
"""How far the default limit moves for firmware that spins while it counts down."""

_FIRST_SAMPLE_INSTRUCTIONS = 1 << 14
_SAMPLE_INTERVAL_INSTRUCTIONS = 1 << 25
_SLICE_CYCLES = 1 << 22
_FIRST_PROBE_CYCLES, _PROBE_INTERVAL_CYCLES = 1 << 28, 1 << 33
_MAX_CYCLES_PER_INSTRUCTION = 512
_COUNTDOWN_MARGIN = 8
_MSTATUS, _STATUS_MIE = 0x300, 1 << 3
_MIE, _MEPC, _MCAUSE, _MTVAL, _MIP = 0x304, 0x341, 0x342, 0x343, 0x344
_NO_TARGET = "all but what the firmware reports of itself: the platform has no target"
_ONLY_SANITIZERS = _NO_TARGET.replace("all but", "all but the sanitizers' rules, and")


@frozen
class _RunToEnd(Step):
    action = ""

    def play(self, session: HostlessSession) -> None:
        session.run_to_end()


class NoHost(Target):
    """The target of a platform that names none. Its one scenario has no steps."""

    name = "none"
    sanitizes = False
    step_types = ()
    opening_step = _RunToEnd()

    def open_session(self) -> ChipSession:
        return HostlessSession(self.chip)


def _trapped(machine: Machine, cause: int, pc: int) -> Signature:
    return Signature("trap", (TrapCause(cause).name,)).at(machine, pc)


class HostlessSession(ChipSession):
    """The outcome is what the firmware reported, or else how it stopped."""

    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        machine = self._machine = chip.emulated.machine
        max_instructions, folder = chip.setup.max_instructions, chip.setup.host_folder
        self._limit = DEFAULT_INSTRUCTIONS if max_instructions is None else max_instructions
        self._has_default_limit = max_instructions is None
        self._probe: IdleProbe | None = None
        self._next_probe = _FIRST_PROBE_CYCLES
        self._longest_countdown_cycles = 0
        self._retries = RetryCounter()
        self._exit: GuestExit | None = None
        self._failure: Failure | None = None
        self._last_trap: Trap | None = None
        self._loop_start = ""
        self._restarts = self._idle_actions = 0
        self._next_sample = _FIRST_SAMPLE_INSTRUCTIONS
        self._slack = slack(machine.platform.storage)
        for gap in self._slack:
            machine.watch(gap.start, len(gap), reads=True, at_once=True)
        machine.subscribe(ConsoleOutput, self._note_output)
        machine.subscribe(GuestExit, self._note_exit)
        machine.subscribe(Trap, self._note_trap, routine_calls=False)
        machine.subscribe(CpuRestart, self._note_restart)
        machine.subscribe(WatchedAccesses, self._note_accesses)
        Semihosting(machine, None if folder is None else HostFolder(folder))
        serve_tohost(machine, chip.setup.image)

    def run(self, cycles: int) -> None:
        self._machine.run(cycles)

    def run_to_end(self) -> None:
        self.chip.console.show = self.on_line
        try:
            play_rounds(self, self._play_round)
        except Exception:
            self.chip.console.flush()
            raise
        self.chip.console.flush()
        if self._failure is not None:
            raise FailureError(self._failure)

    def unchecked(self) -> tuple[str, ...]:
        if self._machine.sanitizer is None:
            return (_NO_TARGET,)
        return (_ONLY_SANITIZERS, *super().unchecked())

    def details(self) -> dict[str, object]:
        console = self.chip.console
        return {
            "exit_code": self._exit.code if self._exit else None,
            "console": console.text,
            "console_dropped_bytes": console.dropped_bytes,
        }

    def _play_round(self, _: int) -> bool:
        self._advance()
        if (violation := self.chip.emulated.reporter.violation) is not None:
            self._failure = SteplessFailure(**vars(violation))
        return self._exit is None and self._failure is None

    def _advance(self) -> None:
        machine = self._machine
        allowance = self._limit - machine.instructions
        if allowance <= 0:
            what = f"the firmware was still running at the limit of {self._limit:,} instructions"
            self._fail(Signature("limit"), what, self._open_trap())
        elif self._probe is not None:
            if not self._probe.step():
                self._end_probe(self._probe)
        elif self._effort_cycles >= self._next_probe and self._may_probe():
            self._probe = IdleProbe(machine, self._limit)
        elif machine.activity is not Activity.RUNNING and not machine.is_waking:
            self._wait()
        elif machine.instructions < self._next_sample:
            self._idle_actions = 0
            machine.run(_SLICE_CYCLES, min(allowance, self._next_sample - machine.instructions))
        else:
            self._next_sample += min(self._next_sample, _SAMPLE_INTERVAL_INSTRUCTIONS)
            if self._is_undisturbed() and allowance > SAMPLE_INSTRUCTIONS:
                self._sample()

    @property
    def _effort_cycles(self) -> int:
        """The run's length, in which a sleep counts for little, since it is skipped at no cost."""
        return min(self._machine.now, self._machine.instructions * _MAX_CYCLES_PER_INSTRUCTION)

    def _may_probe(self) -> bool:
        """A probe proves nothing, so a user who asks for a longer run gets all of it."""
        is_wanted = self._has_default_limit or self._limit <= DEFAULT_INSTRUCTIONS
        return is_wanted and self._machine.next_action_cycle is not None

    def _end_probe(self, probe: IdleProbe) -> None:
        self._probe, idleness = None, probe.conclude()
        if idleness is not None:
            self._act_on(idleness)
        effort_cycles = self._effort_cycles
        gap_cycles = effort_cycles // 3 if idleness and idleness.spins else effort_cycles
        self._next_probe = effort_cycles + min(gap_cycles, _PROBE_INTERVAL_CYCLES)
        # A countdown that starts late must be seen while the limit can still move.
        if effort_cycles < (last_chance := self._limit - MIN_PROBE_INSTRUCTIONS):
            self._next_probe = min(self._next_probe, last_chance)

    def _act_on(self, idleness: Idleness) -> None:
        if idleness.countdown_cycles is None:
            self._fail(
                Signature(HANG, ("idle",)),
                "the firmware is idle but for its tick, and shows no sign of waking",
                f"{idleness.ticks:,} ticks in {idleness.cycles:,} cycles repeated the same work,"
                " printed nothing and neared no deadline;"
                f" --max-instructions above {DEFAULT_INSTRUCTIONS:,} lets it run on",
            )
        elif idleness.spins and self._has_default_limit:
            self._outlast(idleness.countdown_cycles)

    def _outlast(self, countdown_cycles: int) -> None:
        """Only a much longer countdown moves the limit again, or a periodic task would for ever."""
        end = self._machine.instructions + countdown_cycles
        if countdown_cycles > 2 * self._longest_countdown_cycles and end < MAX_SPUN_INSTRUCTIONS:
            self._longest_countdown_cycles = countdown_cycles
            self._limit = max(self._limit, min(_COUNTDOWN_MARGIN * end, MAX_SPUN_INSTRUCTIONS))

    def _wait(self) -> None:
        machine = self._machine
        due_cycle = machine.next_action_cycle
        if due_cycle is None or self._idle_actions == MAX_IDLE_ACTIONS:
            self._fail_idle()
        else:
            self._idle_actions += 1
            machine.run(due_cycle - machine.now, self._limit - machine.instructions)

    def _is_undisturbed(self) -> bool:
        """No action is pending, or none within the run's reach while interrupts are masked."""
        machine, due_cycle = self._machine, self._machine.next_action_cycle
        if due_cycle is None:
            return True
        is_masked = not (machine.debug.read_csr(_MSTATUS) or 0) & _STATUS_MIE
        return is_masked and due_cycle - machine.now > max(self._limit, DEFAULT_INSTRUCTIONS)

    def _sample(self) -> None:
        machine = self._machine
        sample = LoopSample.take(machine, SAMPLE_INSTRUCTIONS, SAMPLE_INSTRUCTIONS)
        if not self._is_undisturbed() or machine.activity is not Activity.RUNNING:
            return
        polled = sample.endless_loop(machine)
        if polled is not None:
            doing = f"polls {', '.join(polled)}" if polled else "spins"
            trap = self._open_trap()
            where = " in its trap handler" if trap else ""
            what = f"the firmware {doing}{where} for ever, at pc {machine.pc:#010x}"
            self._fail(Signature(HANG).in_loop(machine), what, trap)

    def _fail_idle(self) -> None:
        activity = self._machine.activity
        if activity is Activity.STALLED:
            what = "the firmware trapped, and its trap handler cannot run"
            stalled = Signature("trap").at(self._machine, keep_crash_state(self._machine).pc)
            self._fail(stalled, what, self._loop_start or self._open_trap())
        else:
            what = f"the controller is {activity.value}, and nothing has woken it"
            self._fail(Signature(HANG, (activity.name,)), what, self._open_trap())

    def _open_trap(self) -> str:
        """The trap that the controller has entered and not returned from."""
        machine = self._machine
        if not machine.is_in_trap:
            return ""
        pc, cause, value = (machine.debug.read_csr(n) or 0 for n in (_MEPC, _MCAUSE, _MTVAL))
        if machine.is_in_nmi:
            return f"an NMI at pc {pc:#010x}"
        cause &= CAUSE_MASK
        if cause in tuple(TrapCause):
            return str(Trap(machine.now, "cpu", cause, pc, value, machine.pc))
        kind = f"interrupt {cause & 0x7FFF_FFFF}" if cause >> 31 else f"cause {cause}"
        return f"{kind} at pc {pc:#010x}"

    def _fail(
        self, signature: Signature, what: str, observed: str = "", pc: int | None = None
    ) -> None:
        machine = self._machine
        if self._exit is None and self._failure is None:
            crash_state = keep_crash_state(machine, pc)
            cause = crash_state.csrs["mcause"] & CAUSE_MASK
            # Whatever a handler does next, the exception is the bug.
            is_exception = cause in tuple(TrapCause) and not machine.is_in_nmi
            if crash_state.is_in_trap and not crash_state.has_trapped and is_exception:
                signature = _trapped(machine, cause, crash_state.csrs["mepc"])
            console = machine.console_input
            if (
                signature.rule in (HANG, "limit")
                and console.taken_bytes
                and not console.remaining_bytes
            ):
                ended = (
                    f"the console input has ended, after {counted(console.taken_bytes, 'bytes')}"
                )
                observed = "; ".join(filter(None, (observed, ended)))
            self._failure = SteplessFailure(
                what,
                observed=observed,
                instructions=machine.instructions,
                location=machine.location(pc),
                signature=signature,
            )

    def _note_output(self, event: ConsoleOutput) -> None:
        if self._probe is not None:
            self._probe.note_output()

    def _note_exit(self, event: GuestExit) -> None:
        if not event.passed:
            what = f"the firmware exited with failure code {event.code}"
            self._fail(Signature("exit", (str(event.code),)), what, self._open_trap())
        self._exit = self._exit or event
        self._machine.request_stop()

    def _note_trap(self, trap: Trap) -> None:
        previous, self._last_trap = self._last_trap, trap
        if trap.pc == trap.handler:  # A loop, which may have been entered by another trap.
            is_chained = previous and (previous.cycle, previous.handler) == (trap.cycle, trap.pc)
            self._loop_start = str(previous) if is_chained else self._interrupt_before(trap)
        if self._retries.is_endless(self._machine, trap):
            self._fail(
                _trapped(self._machine, trap.cause, trap.pc),
                "the firmware takes the same trap for ever",
                str(trap),
            )
            self._machine.request_stop()

    def _interrupt_before(self, trap: Trap) -> str:
        """An interrupt is no event, and the trap has overwritten its cause."""
        read_csr = self._machine.debug.read_csr
        pending = (read_csr(_MIE) or 0) & (read_csr(_MIP) or 0)
        numbers = [f"interrupt {bit}" for bit in range(32) if pending >> bit & 1]
        return f"{trap}, with {' and '.join(numbers)} pending" if numbers else str(trap)

    def _note_restart(self, _: CpuRestart) -> None:
        self._restarts += 1
        self._loop_start = ""
        if self._restarts == MAX_RESTARTS:
            self._fail(Signature("resets"), f"the chip was reset {MAX_RESTARTS:,} times")
            self._machine.request_stop()

    def _note_accesses(self, event: WatchedAccesses) -> None:
        for access in event.accesses if self._slack else ():
            last = access.address + access.size - 1
            if any(access.address < gap.stop and last >= gap.start for gap in self._slack):
                verb = "stored to" if access.is_write else "loaded from"
                what = f"the firmware {verb} {access.address:#010x}, outside every memory"
                self._fail(
                    Signature("stray access").at(self._machine, access.pc), what, pc=access.pc
                )
                self._machine.request_stop()
