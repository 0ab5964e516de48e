"""What can go wrong in a user's target or scenario."""

from pathlib import Path

import pytest

from support.command_line import assert_refused, ringcheck
from support.firmware import edit
from support.jobbox import CHIP, TARGET, add_members, begin_method, first_step, fuzz, run


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("self.chip.write(INPUT, INPUT_DATA)", "self.chip.write(1 << 31, b'x')", "Jobbox.start"),
        ("    return OK, 0", "    return OK, 1 // 0", "carry_out: ZeroDivisionError"),
        ("output = bytearray(self.output_before)", "assert False", "AssertionError"),
        ("output = bytearray(self.output_before)", "raise SystemExit", "SystemExit"),
        ("output = bytearray(self.output_before)", "raise CheckFailed('../x', 1, 2)", "rule"),
    ],
)
def test_an_exception_in_the_target_is_the_users_and_no_finding(folder, old, new, cause):
    edit(folder, "jobbox.py", old, new)
    line = Path("jobbox.py").read_text().partition(new)[0].count("\n") + 1
    sweep = ringcheck("sweep", "jobs.toml", "--image", "jobbox.elf", *CHIP, *TARGET)
    for ran in (run(), fuzz("--cases", 50), sweep):
        assert_refused(ran, f"jobbox.py: line {line}: ", cause)
    assert not list(Path().glob("fuzz-out/findings/*"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("class Jobbox(Target)", "class Jobbox", "not a subclass of ringcheck.Target"),
        ('name = "jobbox"', 'name = "a ring"', "name: must be"),
        ('name = "jobbox"', 'name = "other"', 'Jobbox is "other"'),
        ("def receive", "def take", "defines no receive"),
        ("range(0x2_0C00, 0x2_1000)", "(1, 2)", "stack: must be a range"),
        ("(range(INPUT, INPUT + SIZE),)", "range(8)", "dma_reads: must be a list"),
        ("result_cycles = 10_000", "result_cycles = 0", "cycles: must be from 1"),
        ('name = "jobbox"', 'name = "jobbox"\n    faults = ["eror"]', 'did you mean "error"'),
        ("def start(self):", "def start(self):\n        self.n = iter([])", "cannot rewind"),
    ],
)
def test_a_mistake_in_the_declarations_is_refused(folder, old, new, cause):
    edit(folder, "jobbox.py", old, new)
    assert_refused(fuzz("--cases", 5), cause)


@pytest.mark.parametrize("reference", ["jobbox.py:Jobbox", "jobbox:Jobbox"])
def test_no_report_replaces_the_target(folder, reference):
    for command in (
        ("fuzz", "jobbox.elf", "--cases", 1, "--junit"),
        ("fuzz", "jobbox.elf", "--cases", 1, "--coverage"),
        ("replay", "jobs.toml", "--image", "jobbox.elf", "--junit"),
        ("run", "jobbox.elf", "--scenario", "jobs.toml", "--cpu-profile"),
    ):
        ran = ringcheck(*command, "jobbox.py", *CHIP, "--target", reference)
        assert_refused(ran, "jobbox.py: is also an input")


def test_a_data_file_imports_nothing_and_the_error_names_the_option(folder):
    Path("jobbox.py").write_text("open('imported', 'w')")
    for command in (
        ("inspect", "jobs.toml"),
        ("run", "--scenario", "jobs.toml"),
        ("run", "jobbox.elf", *CHIP),
        ("fuzz", "jobbox.elf", *CHIP),
        ("sweep", "jobs.toml"),
        ("replay", "jobs.toml"),
    ):
        assert_refused(ringcheck(*command), 'target: is "jobbox"', "add --target")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ('message = "cpy"', 'did you mean "copy"'),
        ('message = "copy", fields = { length = 65536 }', "steps[1].fields.length: must be 0 to"),
        ('message = "copy", fields = 3', "must be a table"),
        ('message = "copy", data = "00"', "cannot stand beside"),
    ],
)
def test_a_mistake_in_a_scenario_is_refused(folder, step, cause):
    first_step(folder, f'{{ action = "send", {step} }},')
    assert_refused(run(), cause)


@pytest.mark.parametrize(
    ("old", "new", "member"),
    [
        ("dma_reads =", "dma_read =", "dma_reads"),
        ("dma_writes =", "DMA_WRITES =", "dma_writes"),
        ("def check(", "def checks(", "check"),
        ("def check(", "def chekc(", "check"),
        ("def is_ready(", "def ready(", "is_ready"),
        ("def is_ready(", "def isReady(", "is_ready"),
        ("def receive(", "def recieve(", "receive"),
        ("stack =", "stacks =", "stack"),
        ("= result_cycles =", "= results_cycle =", "result_cycles"),
        ("stack = range", "@property\n    def stak(self): return range", "stack"),
        ("self.chip.write(INPUT, INPUT_DATA)", "self.dma_read = []", "dma_reads"),
        ("self.output_before =", "self.dma_write = []; self.output_before =", "dma_writes"),
        ("stack = range", "def top(self): return self.Stack.stop\n    Stack = range", "stack"),
    ],
)
def test_a_near_miss_of_a_member_is_refused(folder, old, new, member):
    edit(folder, "jobbox.py", old, new)
    assert_refused(run(), "jobbox.py: Jobbox: ", f'did you mean "{member}"')


def test_a_misspelt_override_is_refused(folder):
    with Path("jobbox.py").open("a") as file:
        file.write("\nclass Jobbox(Jobbox):\n    def checks(self, message, result): pass\n")
    assert_refused(run(), 'did you mean "check"')


def test_helpers_may_have_names_like_members(folder):
    add_members(
        folder,
        "checks = 0",
        "def dma_read(self, address): pass",
        "def check_crc(self): pass",
        "def checksum(self): pass",
        "def restart(self): pass",
        "def _stack(self): pass",
    )
    begin_method(folder, "start", "self.sent = self.received = self.started = self.fault = None")
    begin_method(folder, "send", "self.message, self.ready, self.stacks = message, True, []")
    begin_method(folder, "check", "self.checks += 1; self.stacks.append(result)")
    assert run().status == 0


@pytest.mark.parametrize(
    ("method", "line", "cause"),
    [
        ("check", "return False", "may not return False"),
        ("check", "return True", "may not return True"),
        ("check", "return ['wrong sum']", "may not return a list"),
        ("check", "return CheckFailed('SUM', 1, 2)", "may not return a CheckFailed"),
        ("check", "yield", "is a generator"),
        ("check", "return (each for each in ())", "is a generator"),
        ("receive", "return CheckFailed('SUM', 1, 2)", "may not return a CheckFailed"),
        ("is_ready", "yield", "is a generator"),
        ("start", "return False", "may not return False"),
        ("send", "yield", "is a generator"),
    ],
)
def test_a_verdict_that_is_returned_is_refused(folder, method, line, cause):
    begin_method(folder, method, line)
    assert_refused(run(), "jobbox.py: line ", f"Jobbox.{method}: {cause}")


def test_a_check_that_is_a_coroutine_is_refused(folder):
    edit(folder, "jobbox.py", "def check(", "async def check(")
    assert_refused(run(), "Jobbox.check: is a generator or coroutine")
