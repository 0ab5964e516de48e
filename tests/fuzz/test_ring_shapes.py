"""The kinds of ring that examples/nvme does not have, each on a firmware that only answers."""

import subprocess
import sys
from dataclasses import replace

import pytest

import nvme_bugs
from ringcheck import (
    Command,
    Enqueue,
    Extent,
    InputError,
    Resource,
    Ring,
    RingPair,
    RingTarget,
    Settings,
    c_types,
    register_map,
)
from ringcheck.fuzz.worker import Worker
from ringcheck.scenario import Run, Scenario
from ringcheck.target.commands.steps import StopCollecting

SOURCE = """
#include <stdint.h>
struct header { uint8_t owner, opcode, length, tag; };
struct echo { uint8_t owner, opcode, length, tag; uint16_t mode, count; uint8_t data[]; };
struct result { uint8_t tag, status, spare[2]; uint32_t owner; };
#ifdef __OPTIMIZE__
#define BASE 0x80000000u
#define AT(type, offset) (*(volatile type *)(BASE + (offset)))
#define FENCE __asm__ volatile("fence" ::: "memory")
static void answer(uint32_t *count, uint8_t tag, uint8_t status) {
    volatile struct result *result = &AT(struct result, 0x100 + *count % 4 * 8);
    while (BUG != 1 && (TAIL ? (uint8_t)(*count - AT(uint8_t, 0x204)) == 4 : !result->owner)) {}
    result->tag = tag;
    result->status = status;
    FENCE;
    ++*count;
    if (TAIL) AT(uint8_t, 0x200) = *count; else result->owner = 0;
}
_Noreturn void serve(void) {
    __asm__ volatile("csrw mie, %0" ::"r"(1 << 11));
    for (uint32_t at = 0, count = 0;;) {
        *(volatile uint32_t *)0x40000020 = 1;
        uint32_t word = AT(uint32_t, at % 64), length = word >> 16 & 255;
        if (!(word & 1)) { __asm__ volatile("wfi"); continue; }
        if (BUG == 3) AT(uint8_t, at % 64) = 0;
        if (!PAD || (word >> 8 & 255) != 255) {
            int is_good = (word >> 8 & 255) == 1 && length >= 8 && length <= 20;
            uint32_t body = is_good ? AT(uint32_t, (at + 4) % 64) : 0;
            is_good &= (body & 0xffff) < 3 && (BUG == 2 || body >> 16 <= length - 8);
            answer(&count, word >> 24, !is_good);
        }
        AT(uint8_t, at % 64) = 0;
        at += (BUG == 4 && length > 59 ? 4 : length) + 3 & ~3;
    }
}
#endif
"""
START = """
__attribute__((naked, section(".start"))) void _start(void) {
    __asm__("la sp, stack_top\\n j serve");
}
"""
SLOTS = """
#include <stdint.h>
struct order { uint16_t tag; uint8_t opcode, phase; uint32_t slot, length, address; };
struct reply { uint16_t tag, status; };
#ifdef __OPTIMIZE__
#define WORD(address) (*(volatile uint32_t *)(address))
static uint32_t fill(volatile struct order *order, uint32_t opened) {
    uint32_t slot = order->slot, length = order->length;
    if (slot > 3 || !(opened >> slot & 1) || length > 8) return 1;
    volatile uint8_t *to = (uint8_t *)order->address;
    if (BUG == 1) length = order->length;
    if (BUG == 2) (void)order->length;
    for (uint32_t at = 0; at < length && at < 64; at++) to[at] = 1;
    return 0;
}
_Noreturn void serve(void) {
    __asm__ volatile("csrw mie, %0" ::"r"(1 << 11));
    for (uint32_t count = FIRST, opened = 0;;) {
        WORD(0x40000020) = 1;
        volatile struct order *order = (void *)(0x80000000 + count % 4 * 16);
        uint32_t head = WORD(order), opcode = head >> 16 & 255, status = 1;
        int is_full = (uint16_t)(count - WORD(HEAD)) == 4;
        if (head >> 24 == ((count - FIRST) / 4 & 1) || is_full) {
            __asm__ volatile("wfi");
            continue;
        }
        if (BUG == 7) WORD(0x80000200) = count + 1 & 3;
        if (opcode == 3) status = fill(order, opened);
        if (opcode == 1 || opcode == 2) {
            uint32_t slot = order->slot;
            status = slot > 3 || (opened >> slot & 1) == (opcode == 1);
            if (!status) opened ^= 1 << slot;
            if (BUG == 3 && slot < 4 && opcode == 2) status = 0;
        }
        WORD(0x80000100 + count % 4 * 4) = head & (BUG == 6 ? 0x7fff : 0xffff) | status << 16;
        if (BUG != 4) __asm__ volatile("fence" ::: "memory");
        WORD(0x80000200) = ++count & 3;
        WORD(TAIL) = BUG == 5 && count >> 16 ? 0xffff : count & 0xffff;
    }
}
#endif
"""
CHIP = nvme_bugs.EXAMPLE / "chip.toml"
BASE = 0x8000_0000


@pytest.fixture(scope="module")
def c(tmp_path_factory):
    (path := tmp_path_factory.mktemp("shapes") / "a.h").write_text(SOURCE)
    return c_types(path)


def build(folder, source, **macros):
    (folder / "a.c").write_text(source + START)
    flags = ["-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+c+zicsr", "-nostdlib"]
    flags += ["-Os", "-w", *(f"-D{name}={value:d}" for name, value in macros.items())]
    flags += [f"-Wl,-T,{nvme_bugs.EXAMPLE / 'link.ld'}", "a.c", "-o", "a.elf"]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags], cwd=folder, check=True)
    return folder / "a.elf"


def fuzzed(image, target, cases=40):
    worker = Worker(Settings(image=image, platform=CHIP, target=target).load(), 1)
    corpus = worker.new_corpus(1)
    outcomes = [worker.runner.run(corpus.next_case(worker.runner.playable)) for _ in range(cases)]
    return {each.failure.requirement: each.failure for each in outcomes if each.failure}


def failures(c, folder, has_tail, padding, bug, cases=40):
    image = build(folder, SOURCE, TAIL=has_tail, PAD=bool(padding), BUG=bug)
    bell = register_map(nvme_bugs.EXAMPLE / "nvme.svd").SUBMIT_TAIL[0]
    indices = {"tail": BASE + 0x200, "head": BASE + 0x204, "index_bits": 8}
    shape = {"length": "length", "owner": "owner", "doorbell": bell, "padding": padding}
    pair = RingPair(
        Ring(c.header, BASE, size_bytes=64, **shape),
        Ring(c.result, BASE + 0x100, 4, **(indices if has_tail else {"owner": "owner"})),
        tag="tag",
        status="status",
    )
    echo = Command(c.echo, opcode=1, mode=range(3), data=range(13), counts={"count": "data"})

    class Echo(RingTarget):
        name, host_memory, faults = "nvme", range(BASE, BASE + 0x1000), ()
        commands = {"echo": echo}  # noqa: RUF012
        result_cycles = 5000

        def rings(self, queue):
            return pair

        def check(self, command, result):
            if result.status == 0:  # Its own field `data`, and not the whole packet.
                assert len(command.data) <= 12

    return fuzzed(image, Echo, cases)


@pytest.mark.parametrize("padding", [None, {"opcode": 255}])
@pytest.mark.parametrize("has_tail", [False, True])
def test_a_byte_ring_with_an_owner_and_either_ring_of_results(c, tmp_path, has_tail, padding):
    assert failures(c, tmp_path, has_tail, padding, 0) == {}
    assert "OVERWRITE" in failures(c, tmp_path, has_tail, padding, 1)


def test_a_packet_is_read_before_it_is_handed_back(c, tmp_path):
    assert failures(c, tmp_path, False, None, 3)["ORDER"].signature.fields == ("handed back",)


def test_packets_come_near_the_size_of_their_ring(c, tmp_path):
    assert "ORDER" in failures(c, tmp_path, False, None, 4, cases=200)  # It parses a body.


def test_a_count_past_its_array_must_be_refused(c, tmp_path):
    assert failures(c, tmp_path, False, None, 2)["REFUSAL"].signature.fields == ("echo count",)


@pytest.mark.parametrize(
    ("bug", "read_once", "rules"),
    [
        (0, True, set()),
        (1, False, {"GRANT"}),  # It checks one load of the length, and uses another.
        (2, False, set()),  # It loads the length twice, to no effect.
        (2, True, {"READ-ONCE"}),
        (3, True, {"HANDLE"}),
        (4, True, {"ORDER"}),
        (5, True, {"ONE-RESULT"}),  # Its index does not wrap.
        (6, True, {"ONE-RESULT"}),  # It loses the top bit of a tag.
        (7, True, {"ORDER"}),  # It moves its head before it reads.
    ],
)
@pytest.mark.campaign
def test_a_phase_chosen_handles_and_indices_in_registers(tmp_path, bug, read_once, rules):
    registers, first = register_map(nvme_bugs.EXAMPLE / "nvme.svd"), 0xFFFD
    places = {"HEAD": registers.COMPLETE_HEAD[0], "TAIL": registers.SOURCE}
    image = build(tmp_path, SLOTS, BUG=bug, FIRST=first, **places)
    (tmp_path / "a.h").write_text(SLOTS)
    c, slot = c_types(tmp_path / "a.h"), Resource("slot")
    indices = {name.lower(): address for name, address in places.items()}
    fill = {"allocates": {"address": "length"}, "writes": Extent("address", "length")}

    class Slots(RingTarget):
        name, host_memory, faults = "nvme", range(BASE, BASE + 0x8_0000), ()
        commands = {  # noqa: RUF012
            "open": Command(c.order, opcode=1, slot=range(4), makes={"slot": slot}),
            "close": Command(c.order, opcode=2, frees={"slot": slot}),
            "fill": Command(c.order, opcode=3, length=range(9), uses={"slot": slot}, **fill),
        }
        result_cycles = 5000

        def start(self):
            for address in places.values():
                self.chip.write_register(address, first)

        def rings(self, queue):
            signals = {"doorbell": registers.SUBMIT_TAIL[0], "head": BASE + 0x200}
            return RingPair(
                Ring(c.order, BASE, 4, first_index=first, phase="phase", **signals),
                Ring(c.reply, BASE + 0x100, 4, first_index=first, index_bits=16, **indices),
                tag="tag",
                status="status",
                read_once=read_once,
            )

    assert set(fuzzed(image, Slots, 120)) == rules


PACKETS = """
#include <stdint.h>
struct header { int8_t owner : 1; uint8_t opcode, length; int8_t tag; uint32_t spare; };
struct put { struct header h; uint32_t mode; uint8_t count, data[]; };
struct fill { struct header h; uint32_t address, length; };
struct result { int8_t tag; uint8_t status, name[2]; };
#ifdef __OPTIMIZE__
#define AT(type, offset) (*(volatile type *)(0x80000000u + (offset)))
static int carry_out(uint32_t at, uint32_t opcode, uint32_t size) {
    if (opcode == 1 || opcode == 2) return size - 16 > 5 || AT(uint8_t, at + 12) > size - 13;
    if (opcode != 3 && opcode != 4 || size != 16) return 1;
    uint32_t length = 0;
    for (int byte = 3; byte >= 0; byte--) length = length << 8 | AT(uint8_t, at + 12 + byte);
    if (length > 300 && (BUG != 1 || (int)length > 0)) return 1;
    uint8_t *to = (uint8_t *)AT(uint32_t, at + 8);
    if (length && length <= 300) to[length - 1] = 1;
    return 0;
}
_Noreturn void serve(void) {
    __asm__ volatile("csrw mie, %0" ::"r"(1 << 11));
    for (uint32_t at = 0, count = 0;;) {
        *(volatile uint32_t *)0x40000020 = 1;
        if (at > 56) at = 0;
        uint32_t word = AT(uint32_t, at), size = word >> 16 & 255, opcode = word >> 8 & 255;
        if ((word & 1) != OWNS) { __asm__ volatile("wfi"); continue; }
        for (int times = opcode == 255 ? 0 : 1 + (BUG == 3); times--;) {
            AT(uint32_t, 0x100 + count % 16 * 4) = word >> 24 | carry_out(at, opcode, size) << 8;
            __asm__ volatile("fence" ::: "memory");
            AT(uint32_t, 0x200) = ++count % 16;
            for (volatile int wait = 0; BUG == 3 && wait < 100; wait++) {}
        }
        AT(uint8_t, at) = !OWNS;
        at += size + 3 & ~3;
        if (BUG != 2) AT(uint32_t, 0x204) = at % 64;
    }
}
#endif
"""


@pytest.fixture(scope="module")
def packets(tmp_path_factory):
    """Gives the set-up for a firmware whose numbers are signed, and which loads from the top."""
    folder = tmp_path_factory.mktemp("packets")
    (folder / "a.h").write_text(PACKETS)
    c, bell = c_types(folder / "a.h"), register_map(nvme_bugs.EXAMPLE / "nvme.svd").SUBMIT_TAIL[0]
    fill = {"allocates": {"address": "length"}, "writes": Extent("address", "length")}

    def load(bug=0, owns=1, status="status", index_bits=None, **members):
        class Packets(RingTarget):
            name, host_memory, faults = "nvme", range(BASE, BASE + 0x8000), ()
            commands = {  # noqa: RUF012
                "put": Command(c.put, h_opcode=[1, 2], data=range(9), counts={"count": "data"}),
                "fill": Command(c.fill, h_opcode=[3, 4], length=range(301), **fill),
            }
            result_cycles, malformed_statuses = 5000, (1,)

            def rings(self, queue):
                shape = {"size_bytes": 64, "length": "length", "padding": {"opcode": 255}}
                signals = {"owner": "owner", "device_owns": owns, "doorbell": bell}
                return RingPair(
                    Ring(c.header, BASE, head=BASE + 0x204, **shape, **signals),
                    Ring(c.result, BASE + 0x100, 16, tail=BASE + 0x200, index_bits=index_bits),
                    tag="tag",
                    status=status,
                    read_once=False,
                )

        image = build(tmp_path_factory.mktemp("image"), PACKETS, BUG=bug, OWNS=owns)
        target = type("Packets", (Packets,), members)
        return Settings(image=image, platform=CHIP, target=target).load()

    return load


def failure_of(setup, *steps):
    return setup.play(Scenario("nvme", steps)).failure


@pytest.mark.parametrize(
    "step",
    [
        Enqueue("put", tag=200),
        Enqueue("put", fields={"data": "01", "count": 3}),  # The struct's padding could be data.
        Enqueue("fill", size=20),  # It may be refused as malformed.
        Enqueue("fill", fields={"length": 1}, rewrite={"length": 0x1_00FF}),
    ],
    ids=["signed tag", "count in padding", "long packet", "whole rewrite"],
)
def test_sound_firmware_passes(packets, step):
    assert failure_of(packets(), step) is None


@pytest.mark.parametrize("owns", [0, 1])
@pytest.mark.campaign
def test_the_fuzzer_finds_nothing_in_sound_packets(packets, owns):
    setup = packets(owns=owns)
    assert fuzzed(setup.image.name, setup.target, 150) == {}


def test_the_header_after_the_last_packet_does_not_wrap(packets):
    steps = [Enqueue("put", size=size, wait=True) for size in (20, 20, 20, 16)]
    assert failure_of(packets(owns=0), *steps[:3], Run(1000), steps[3]) is None


def test_no_corruption_makes_another_valid_command(packets):
    generator = Worker(packets(), 1).runner.bench.target.case_generator()
    step = Enqueue("put", fields={"h_opcode": 2})
    assert generator.with_fields(step, {"h_opcode": 3}) == step
    assert generator.with_fields(step, {"h_opcode": 5}) != step


def test_a_length_larger_than_the_memory_is_sent(packets):
    step = Enqueue("fill", fields={"length": 1 << 31})
    assert failure_of(packets(), step) is None
    assert failure_of(packets(bug=1), step).signature.fields == ("fill length",)


def test_the_head_must_follow_the_commands(packets):
    assert failure_of(packets(), Enqueue("put", count=9)) is None
    assert "handed back" in failure_of(packets(bug=2), Enqueue("put", count=9)).expected


def test_a_hold_at_the_end_hides_no_second_result(packets):
    failure = failure_of(packets(bug=3), Enqueue("put", wait=True), StopCollecting())
    assert failure.signature.fields == ("unasked",)


def test_a_check_sees_every_field_as_it_was_sent(packets):
    seen = []
    setup = packets(check=lambda _, sent, result: seen.append((sent.h_tag, sent.mode, sent.data)))
    assert failure_of(setup, Enqueue("put", fields={"data": "07"}, tag=9)) is None
    assert seen == [(9, 0, b"\7")]


@pytest.mark.parametrize(("item_bytes", "rule"), [(4, None), (3, "GRANT")])
def test_an_extent_may_count_items(packets, item_bytes, rule):
    """The firmware writes the twelfth byte, and the field that counts the items holds 3."""
    layout = packets().target.commands["fill"]
    fill = Command(
        layout,
        h_opcode=[3, 4],
        length=range(301),
        allocates={"address": 64},
        writes=Extent("address", ("h_opcode", item_bytes)),
    )
    step = Enqueue("fill", fields={"h_opcode": 3, "length": 12})
    failure = failure_of(packets(commands={"fill": fill}), step)
    assert (failure and failure.requirement) == rule


def test_the_tag_may_have_another_name_in_a_result(packets):
    class Renamed(packets().target):
        def rings(self, queue):
            pair = super().rings(queue)
            result = pair.complete.entry
            fields = {n.replace("tag", "echo"): each for n, each in result.fields.items()}
            pair.complete.entry = type(result)("renamed", result.size_bytes, fields)
            tags = ("tag", "echo")
            return RingPair(pair.submit, pair.complete, tag=tags, status="status", read_once=False)

    assert failure_of(replace(packets(), target=Renamed), Enqueue("put", count=3)) is None


def test_no_buffer_goes_where_it_is_never_allocated(packets):
    seen, low = [], range(BASE, BASE + 0x2000)
    setup = packets(never_allocated=(low,), check=lambda _, sent, __: seen.append(sent.address))
    assert failure_of(setup, Enqueue("fill", fields={"length": 4})) is None
    assert min(seen) == low.stop


def test_start_allocates_outside_what_is_always_granted(packets):
    seen, page = [], range(BASE + 0x7000, BASE + 0x8000)
    setup = packets(always_granted=(page,), start=lambda self: seen.append(self.allocate(64)))
    assert (failure_of(setup, Enqueue("put")), seen) == (None, [page.start - 64])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({"status": "name"}, "name: must be an integer"), ({"index_bits": 3}, "too few")],
)
def test_a_ring_that_cannot_work_is_refused(packets, mistake, cause):
    with pytest.raises(InputError, match=cause):
        failure_of(packets(**mistake), Enqueue("put"))
