"""The kinds of ring that examples/nvme does not have, each on a firmware that only answers."""

import subprocess
import sys

import pytest

import nvme_bugs
from ringcheck import Command, Ring, RingPair, RingTarget, Settings, c_types, register_map
from ringcheck.fuzz.worker import Worker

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
        AT(uint8_t, at % 64) = 0;
        if ((word >> 8 & 255) != 255) {
            int is_good = (word >> 8 & 255) == 1 && length >= 8 && length <= 20;
            uint32_t body = is_good ? AT(uint32_t, (at + 4) % 64) : 0;
            is_good &= (body & 0xffff) < 3 && (BUG == 2 || body >> 16 <= length - 8);
            answer(&count, word >> 24, !is_good);
        }
        at += length + 3 & ~3;
    }
}
__attribute__((naked, section(".start"))) void _start(void) {
    __asm__("la sp, stack_top\\n j serve");
}
#endif
"""
BASE = 0x8000_0000


@pytest.fixture(scope="module")
def c(tmp_path_factory):
    (path := tmp_path_factory.mktemp("shapes") / "a.h").write_text(SOURCE)
    return c_types(path)


def failures(c, folder, has_tail, padding, bug):
    (folder / "a.c").write_text(SOURCE)
    flags = ["-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+c+zicsr", "-nostdlib"]
    flags += ["-Os", "-w", f"-DTAIL={has_tail:d}", f"-DBUG={bug:d}"]
    flags += [f"-Wl,-T,{nvme_bugs.EXAMPLE / 'link.ld'}", "a.c", "-o", "a.elf"]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags], cwd=folder, check=True)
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

    platform = nvme_bugs.EXAMPLE / "chip.toml"
    worker = Worker(Settings(image=folder / "a.elf", platform=platform, target=Echo).load(), 1)
    corpus = worker.new_corpus(1)
    outcomes = [worker.runner.run(corpus.next_case(worker.runner.playable)) for _ in range(40)]
    return {each.failure.requirement: each.failure for each in outcomes if each.failure}


@pytest.mark.parametrize("padding", [None, {"opcode": 255}])
@pytest.mark.parametrize("has_tail", [False, True])
def test_a_byte_ring_with_an_owner_and_either_ring_of_results(c, tmp_path, has_tail, padding):
    assert failures(c, tmp_path, has_tail, padding, 0) == {}
    assert "OVERWRITE" in failures(c, tmp_path, has_tail, padding, 1)


def test_a_count_past_its_array_must_be_refused(c, tmp_path):
    assert failures(c, tmp_path, False, None, 2)["REFUSAL"].signature.fields == ("echo count",)
