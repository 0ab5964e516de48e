"""Correct C that looks like a fault to a sanitizer, and faults that look like correct C."""

import subprocess

import pytest

from ringcheck import Settings
from ringcheck.scenario import Scenario, Verdict
from support.debugged import COMMANDS, COMPILERS
from support.firmware import needs_gcc
from support.memory_bugs import build, edited, line_of, run


def laid_out(section, **sizes):
    """C for arrays in this order, which a compiler would be free to change."""
    lines = [f'.pushsection {section}, \\"aw\\"', ".balign 4"]
    for name, size in sizes.items():
        lines += [f".type {name}, @object", f"{name}: .zero {size}", f".size {name}, {size}"]
    arrays = ", ".join(f"{name}[{size // 4}]" for name, size in sizes.items())
    return f'__asm__("{"; ".join(lines)}; .popsection"); extern int {arrays};'


# V hides a value from the optimiser.
PRELUDE = "volatile int zero;\n#define V(x) ((x) + zero)\n"
SWITCH = r"""
struct context { uint32_t ra, sp, s[12]; } boss, task, copy;
void swap(struct context *, struct context *);
__asm__(".macro each op, at\n \\op ra, 0(\\at)\n \\op sp, 4(\\at)\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n \\op s\\n, 8+4*\\n(\\at)\n .endr\n .endm\n"
        ".text\n .globl swap\n swap: each sw, a0\n each lw, a1\n ret");
_Alignas(16) uint32_t stack[64];
void work(void) { for (;;) swap(&task, &boss); }
void (*volatile entry)(void) = work;
NOINLINE void start(void) {
    task.ra = (uint32_t)entry, task.sp = (uint32_t)(stack + 64);
    swap(&boss, &task);
}
"""
SOUND = {
    "the end of one global is the start of the next": """
        char a[16], b[16];
        NOINLINE void back(char *end, int n) { while (n--) *--end = sink; }
        void body(void) {
            back(a + 16, V(4)), back(b + V(8), V(4)), back(b + 16, V(4)), back(a + V(8), V(4));
            memcpy(a + 16 - V(4), "abcd", V(4)), memcpy(b, "abcd", V(4));
        }""",
    "an index with a bias": """
        int lead[40] = {1}, before[16] = {1}, irqs[8] = {1}, after[16] = {1}, tail[40] = {1};
        NOINLINE void one(int n) { irqs[n - 16]++; }
        NOINLINE void many(int n, int end) { while (n < end) irqs[n++ - 16] += sink; }
        void body(void) {
            sink = lead[zero] + before[zero] + after[zero] + tail[zero];
            one(V(16)), many(V(16), V(24));
        }""",
    "a choice between globals": """
        static char a[64], b[64];
        static short c, d;
        NOINLINE void pick(int n) { (n & 1 ? a : b)[zero]++, *(n & 1 ? &d : &c) += 1; }
        void body(void) { for (int i = 0; i < 4; i++) pick(V(i)); sink = c + d; }""",
    "a large offset from a pointer in a table": """
        struct device { char buffer[2100]; int n; } a, b, *const volatile all[] = {&a, &b};
        char c[3000], d[3000], *const volatile rows[] = {c, d};
        NOINLINE void bump(struct device *device, char *row) {
            device->n++;
            for (int i = 2999; i > 2990; i--) row[i] = sink;
        }
        void body(void) { bump(all[0], rows[0]), bump(all[1], rows[1]); }""",
    "a checksum from a number": """
        int a[4] = {1}, b[4] = {2};
        NOINLINE void sum(const char *at, int n) { while (n--) sink += *at++; }
        void body(void) { sink = a[zero] + b[zero]; sum((char *)0x80001000, V(64)); }""",
    "two arrays with one index": """
        static int a[4], b[4];
        #define AT(i) *(i < 4 ? &a[i] : &b[i - 4])
        NOINLINE void bump(int i) { AT(i) += sink; }
        NOINLINE void up(int n) { for (int i = 0; i < n; i++) AT(i) = sink; }
        NOINLINE void down(int n) { while (n--) AT(n) = sink; }
        NOINLINE void sum(int n) { for (int i = 0; i < n; i++) sink += AT(i); }
        NOINLINE void copy(int i) { fill(&AT(i), V(2)); }
        void body(void) {
            bump(V(0)), bump(V(4)), sum(V(5)), copy(V(0)), copy(V(4)), down(V(8)), up(V(8));
        }""",
    "a bias that is folded into the address": f"""{laid_out(".data", large=64, small=16)}
        NOINLINE void set(int i) {{ char *bytes = (char *)small; bytes[4 * i - 64] = 1; }}
        void body(void) {{ set(V(16)); }}""",
    "a linker's table": """
        #define ENTRY(name) int name[9] __attribute__((used, retain, section("commands"))) = {1};
        ENTRY(a) ENTRY(b) ENTRY(c)
        extern int __start_commands[][9], __stop_commands[][9];
        int *volatile end;
        NOINLINE void measure(void) { end = *__stop_commands; __asm__(".fill 40, 4, 0x13"); }
        NOINLINE void wait(void) { for (volatile int i = 0; i < 20; i++) {} }
        NOINLINE void get(int i) { ((volatile int *)__start_commands)[9 * i]++; }
        void body(void) { measure(); for (int i = 0; i < 3; i++) wait(), get(i); }""",
    "a section that was measured earlier": """
        NOINLINE void wait(void) { for (int i = 0; i < 20; i++) sink = 0; }
        NOINLINE void sum(const char *at, int n) { while (n--) sink += *at++; }
        void body(void) {
            volatile int n = (char *)__bss_end - (char *)__bss_start;
            wait();
            sum((char *)__bss_start, n);
        }""",
    "a gauge of free stack": """
        extern uint32_t __stack_top[];
        NOINLINE void gauge(void) { for (int i = 1; i < V(40); i++) if (__stack_top[-i]) sink++; }
        void body(void) { volatile char unused[64]; unused[0] = 1; gauge(); sink = 0; }""",
    "fields written through a mask": """
        NOINLINE void set(uint8_t *r, uint8_t mask, uint8_t v) { *r = ((*r ^ v) & mask) ^ *r; }
        void body(void) { uint8_t r; set(&r, V(0x0f), 10), set(&r, V(0xf0), 0); UART = r; }""",
    "a context that is reused": SWITCH + "void body(void) { start(), start(); }",
    "a context that is copied": SWITCH
    + """void body(void) {
            start();
            memcpy(&copy, &task, V(sizeof task));
            swap(&task, &task);
            memcpy(&task, &copy, V(sizeof task));
            swap(&boss, &task);
        }""",
    "an inlined free": """
        static inline __attribute__((always_inline)) void vPortFree(void *block) {
            ((volatile uint32_t *)block)[-1] = 0;
        }
        void body(void) { vPortFree(malloc(V(8))); }""",
}
TABLES = """
    struct entry { int a; short b; char c[6]; };
    int lead[3] = {1};
    char before[12] = {1}; struct entry table[4] = {{1}}; char after[12] = {1};
    int wide[64] = {1}, last[64] = {1};
    NOINLINE void set(int i) { table[i].b = 1; }
    NOINLINE void back(int n) { for (int i = n; i >= -1; i--) last[i] = sink; }
    void body(void) { sink = lead[zero] + before[zero] + after[zero] + wide[zero]; FAULT; }"""

WALKS = (
    laid_out(".fixed", head=4, a=60, b=64, c=64, d=64)
    + """
    #define AT(offset) ((char *)0x80080000 + offset)
    NOINLINE void sum(const char *at, int n) { while (n--) sink += *at++; }
    NOINLINE void pairs(const int *at, int n) { for (; n--; at += 2) sink += at[0], sink += at[1]; }
    NOINLINE void clear(volatile char *at, int n) { while (n--) *at++ = 0; }
    NOINLINE void again(void) { for (;;) for (int i = 0; i < V(17); i++) sink += b[i]; }
    NOINLINE int get(int i) { return b[i]; }
    void body(void) { WALK; }"""
)


def program(text):
    source = edited("int main(void) {", f"{PRELUDE}{text}\nint main(void) {{")
    return source.replace("use_arithmetic(eight);", "body();")


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("idiom", SOUND)
def test_it_is_not_reported(tmp_path, compiler, level, idiom):
    result = run(build(tmp_path, program(SOUND[idiom]), compiler, level))
    assert result.verdict is Verdict.PASSED, result.failure


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("fault", "flags", "line", "name"),
    [
        ("set(V(0)), set(V(4))", "-O2", "table[i].b", "table"),
        ("set(V(4))", "-O0 -fdata-sections", "table[i].b", "table"),
        ("back(V(63))", "-O2", "last[i] =", "last"),
    ],
)
def test_an_overrun_names_its_own_global(tmp_path, compiler, fault, flags, line, name):
    source = program(TABLES.replace("FAULT", fault))
    failure = run(build(tmp_path, source, compiler, flags)).failure
    assert line_of(source, line) in failure.location
    assert f"inside {name}," in failure.expected


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_walk_from_a_number_is_not_reported(tmp_path, compiler, level):
    walks = (
        "sum(AT(70), V(59)), clear(AT(70), V(100))",  # From inside a global.
        "sum(AT(64), V(129)), pairs((int *)AT(128), V(9))",  # It is the address of a global.
    )
    source = program(WALKS.replace("WALK", ", ".join(walks)))
    result = run(build(tmp_path, source, compiler, level))
    assert result.verdict is Verdict.PASSED, result.failure


def test_a_number_is_known_by_its_compressed_instruction(tmp_path):
    source = program(WALKS.replace("WALK", "clear(AT(4), V(100))"))
    assert run(build(tmp_path, source)).failure is None


@pytest.mark.parametrize(
    ("walk", "flags", "line"),
    [
        ("sum((char *)b, V(65))", "", "sink += *at++"),
        ("again()", "", "sink += b[i]"),
        ("sink = get(V(0)) + get(V(40))", "", "return b[i]"),
        ("sum((char *)b, V(100))", "-mcmodel=medany", "sink += *at++"),
        ("clear((char *)b, V(100))", "", "*at++ = 0"),
        ("clear((char *)&b[12], V(17))", "", "*at++ = 0"),
    ],
)
def test_a_walk_that_is_no_checksum_is_reported(tmp_path, walk, flags, line):
    source = program(WALKS.replace("WALK", walk))
    failure = run(build(tmp_path, source, flags=f"-Os {flags}")).failure
    assert line_of(source, line) in failure.location
    assert "inside b," in failure.expected


def test_a_callee_must_stay_in_the_merged_global_that_it_is_given(tmp_path):
    image = build(tmp_path, edited("use_stack(eight);", "fill(counts, eight + 4);"), flags="-Os")
    assert b".L_MergedGlobals" in image.read_bytes()
    assert "inside counts," in run(image).failure.expected


@needs_gcc
def test_a_loader_may_cross_the_globals_of_another_file(tmp_path):
    (tmp_path / "other.c").write_text("int a[4] = {1}, b[4] = {2};")
    other = ["-nostdlib", "-Wl,-n,-e,0x80100100,-Tdata=0x80100100", "other.c", "-o", "other.elf"]
    subprocess.run([*COMMANDS["gcc"], *other], cwd=tmp_path, check=True, timeout=300)
    source = program(SOUND["a checksum from a number"].replace("0x80001000", "0x80100100"))
    settings = Settings(
        image=build(tmp_path, source, "gcc", "-O0"),
        loads=[tmp_path / "other.elf"],
        platform="virt",
        sanitize=True,
        max_instructions=10**6,
    )
    assert settings.load(needs_host=False).play(Scenario("none", ())).failure is None
