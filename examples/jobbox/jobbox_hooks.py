"""The jobbox target again, with the optional hooks that docs/targets.md explains."""

from dataclasses import dataclass, replace

from jobbox import BAD_JOB, GO, OUTPUT, READY, SIZE, Jobbox

from ringcheck import CheckFailed, Requirement, Send, case
from ringcheck.debug.gdb.monitor import MonitorCommand
from ringcheck.debug.timeline.items import Area, Kind, Track
from ringcheck.debug.timeline.routing import Tracker, on
from ringcheck.machine.events import HostRegisterWrite
from ringcheck.scenario import Step, StepFailed
from ringcheck.scenario.keys import Data, Integer, key
from ringcheck_models.block import DmaStarted

REQUIREMENTS = (
    Requirement("JOB-001", "A job with an unknown opcode is refused."),
    Requirement("JOB-002", "No copy moves more than 256 bytes."),
)


@dataclass(frozen=True)
class ExpectOutput(Step):
    action = "expect_output"
    data: bytes = key(Data())
    offset: int = key(Integer(0, SIZE - 1), 0)

    def play(self, session):
        found = session.chip.read(OUTPUT + self.offset, len(self.data))
        if found != self.data:
            raise StepFailed("the output is wrong", self.data.hex(" "), found.hex(" "))


@case("JOB-001")
def unknown_opcode(probe):
    """Send a job with opcode 9."""
    probe.play(Send(data=b"\x09"))
    probe.equal("its status", probe.session.last_result[0], BAD_JOB)


@case("JOB-002", needs_monitors=True)
def longest_copy(probe):
    """Copy 256 bytes, then ask for 257."""
    for length in (256, 257):
        probe.play(Send("copy", {"length": length}))


def check_length(event):
    if (length := len(event.writes[0])) > 256:
        raise CheckFailed("JOB-002", "at most 256 bytes", length)


class Jobs(Tracker):
    def __init__(self, writer):
        self.writer = writer

    @on(HostRegisterWrite)
    def draw(self, event):
        if event.address == GO:
            self.writer.mark(Track(Area.HOST, 0, 0, "jobs"), Kind.REQUEST, "go")


def show_output(memory, _):
    return [memory.read(OUTPUT, 16).hex(" ")]


class FullJobbox(Jobbox):
    step_types = (*Jobbox.step_types, ExpectOutput)

    def attach_monitors(self, reporter):
        reporter.listen(DmaStarted, check_length)

    @classmethod
    def seed_steps(cls, step):
        return () if isinstance(step, ExpectOutput) else (step,)

    @classmethod
    def without_expectations(cls, step):
        return replace(step, data=b"") if isinstance(step, ExpectOutput) else step

    @classmethod
    def simpler_steps(cls, step):
        if isinstance(step, Send):
            for name in step.fields:
                yield replace(step, fields={k: v for k, v in step.fields.items() if k != name})

    @classmethod
    def protocol_requirements(cls):
        return (*super().protocol_requirements(), *REQUIREMENTS)

    @classmethod
    def conformance_cases(cls):
        return (unknown_opcode, longest_copy)

    def firmware_log(self):
        return [f"ready {self.chip.read_register(READY)}"]

    def dump_device_state(self):
        return {"output": self.chip.read(OUTPUT, 16).hex(" ")}

    @classmethod
    def timeline_trackers(cls, writer, machine):
        return [Jobs(writer)]

    @classmethod
    def debugger_commands(cls):
        return [MonitorCommand("output", "the start of the output buffer", show_output)]
