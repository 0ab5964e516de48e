"""Each kind of memory bug is reported at its access, and the sound program is not reported."""

import pytest

from ringcheck.scenario import Verdict
from support.debugged import COMPILERS
from support.memory_bugs import PROGRAM, build, edited, line_of, run

pytestmark = [
    pytest.mark.parametrize("compiler", COMPILERS),
    pytest.mark.parametrize("level", ["-O0", "-Os", "-O2"]),
]

# The edit, the rule, the faulty line, and words of the report.
PLAIN = {
    "global": (
        ("i < n; i++) {\n        counts[i]", "i <= n; i++) {\n        counts[i]"),
        ("OVERRUN", "counts[i] =", "inside counts, of 32 bytes", "store of 4 bytes at offset 32"),
    ),
    "heap": (
        ("i < n; i++) {\n        first[i]", "i <= n; i++) {\n        first[i]"),
        ("OVERRUN", "first[i] =", "block of 32 bytes", "allocated in use_heap", "offset 32"),
    ),
    "use after free": (
        ("sink = second[n - 1]", "sink = first[n - 1]"),
        ("FREED", "sink = first[n - 1]", "freed in use_heap", "load of 4 bytes at offset 28"),
    ),
    "double free": (
        ("free((void *)second);", "free((void *)first); // again\n    sink = 0;"),
        ("FREED", "// again", "freed again"),
    ),
    "unwritten local": (
        ("if (n > 0) {", "if (n > 8) {"),
        ("UNINITIALISED", "if (copy.is_ready", "decides a branch", "made in use_replies"),
    ),
    "unwritten byte to a block": (
        ("    reply->kind = '\\n';\n", ""),
        ("UNINITIALISED", "UART = copy.kind", "register at 0x10000000"),
    ),
    "unwritten block": (
        ("sink = second[n - 1]", "sink = weights[*(volatile int *)malloc(4) & 7]"),
        ("UNINITIALISED", "sink = weights[", "decides an address", "made in use_heap"),
    ),
    "return address": (
        ("fill(values, n);", "fill(values, n + 8);"),
        ("RETURN-ADDRESS", "values[i] = i", "use_stack", "made it return to 0x0000000"),
    ),
}
INSTRUMENTED = {
    "stack array": (
        ("fill(values, n);", "fill(values, n + 1);"),
        ("OVERRUN", "values[i] = i", "local variable"),
    ),
    "global, at the first try": (
        ("    use_stack(eight);", "    fill(lower + eight / 2, 1);"),
        ("OVERRUN", "values[i] = i", "inside lower, of 16 bytes"),
    ),
    "shift": (("n + 23", "n + 24"), ("UNDEFINED-BEHAVIOUR", "n + 24", "shift out of bounds")),
    "sum": (("MAX - 8", "MAX - 7"), ("UNDEFINED-BEHAVIOUR", "MAX - 7", "add overflow")),
}


@pytest.mark.parametrize("bug", PLAIN | INSTRUMENTED)
def test_a_bug_is_reported_at_its_line(tmp_path, compiler, level, bug):
    edit, (rule, line, *words) = (PLAIN | INSTRUMENTED)[bug]
    source = edited(*edit)
    failure = run(build(tmp_path, source, compiler, level, bug in INSTRUMENTED)).failure
    assert failure.requirement == rule, failure
    assert line_of(source, line) in failure.location, failure
    assert [each for each in words if each not in str(failure)] == [], failure


@pytest.mark.parametrize("instrumented", [False, True])
def test_the_sound_program_passes(tmp_path, compiler, level, instrumented):
    image = build(tmp_path, PROGRAM, compiler, level, instrumented)
    result = run(image)
    assert result.verdict is Verdict.PASSED, result.failure
    if not instrumented:
        assert result.counts == run(image, sanitize=False).counts
