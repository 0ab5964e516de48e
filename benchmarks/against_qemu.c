/* A program for the virt board. against_qemu.py defines its other macros. */
#include "workloads.h"

#define FINISHER (*(volatile uint32_t *)0x00100000)
#define MTIMECMP ((volatile uint32_t *)0x02004000)
#define UART (*(volatile uint8_t *)0x10000000)

/* An allocator's bitmap, and a hash: about half of it is bit manipulation. */
uint32_t bitmap(uint32_t rounds) {
    static uint32_t words[256];
    uint32_t random = 1, sum = 0;
    for (uint32_t i = 0; i < rounds * 4096; i++) {
        random = next_random(random);
        uint32_t *word = &words[random >> 24], bit = 1u << (random >> 8 & 31);
        *word = *word & bit ? *word & ~bit : *word | bit;
        uint32_t free = (uint32_t)__builtin_ctz(~*word | 1u << 31);
        uint32_t used = (uint32_t)__builtin_popcount(*word);
        sum = __builtin_rotateleft32(sum, 5) + __builtin_bswap32(free < used ? free : used);
    }
    return sum;
}

#ifdef __riscv_flen
/* Single precision: a filter of 16 taps, with a clamp. */
uint32_t filter(uint32_t rounds) {
    static float samples[1024 + 16], taps[16];
    float total = 0;
    for (uint32_t i = 0, random = 1; i < 1024 + 16; i++) {
        random = next_random(random);
        taps[i % 16] = samples[i] = (float)(int32_t)random / 3e9f;
    }
    while (rounds--) {
        for (int at = 0; at < 1024; at++) {
            float sum = total / 64;
            for (int tap = 0; tap < 16; tap++) {
                sum += samples[at + tap] * taps[tap];
            }
            total = total * 0.5f + (sum > 1 ? 1 : sum);
        }
    }
    return (uint32_t)(int32_t)(total * 1e8f);
}
#endif

#if __riscv_flen == 64
/* Double precision: one body round another. */
uint32_t orbit(uint32_t rounds) {
    double x = 1, y = 0, across = 0, up = 1.1;
    for (uint32_t i = 0; i < rounds * 4096; i++) {
        double square = x * x + y * y, pull = 1e-3 / (square * __builtin_sqrt(square));
        across -= x * pull;
        up -= y * pull;
        x += across * 1e-3;
        y += up * 1e-3;
    }
    return (uint32_t)(int32_t)(x * 1e8);
}
#endif

/* Two tasks pass numbers through a queue of one place, as under an RTOS: each takes a lock in a
 * critical section, and yields by `ecall` to a handler that saves and loads every register. */
enum { TASK_WORDS = 128, FRAME_WORDS = 32 };
static struct {
    uint32_t lock, is_full, item;
} queue;
static uint32_t *parked_frame __attribute__((used));

#define EACH_REGISTER(operation)                                                                   \
    ".irp r, "                                                                                     \
    "1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" operation    \
    " x\\r, 4 * \\r(sp)\n.endr\n"

__attribute__((naked, section(".kernel"))) static void on_yield(void) {
    __asm__("addi sp, sp, -128\n" EACH_REGISTER("sw"));
    __asm__("csrr t0, mepc; addi t0, t0, 4; sw t0, 0(sp); csrr t0, mstatus; sw t0, 8(sp)");
    __asm__("la t0, parked_frame; lw t1, 0(t0); sw sp, 0(t0); mv sp, t1");
    __asm__("lw t0, 0(sp); csrw mepc, t0; lw t0, 8(sp); csrw mstatus, t0");
    __asm__(EACH_REGISTER("lw") "addi sp, sp, 128; mret");
}

/* Sends or receives one item, and yields until it can. */
__attribute__((noinline)) static uint32_t exchange(uint32_t sends, uint32_t item) {
    for (;;) {
        if (!IN_USER_MODE) {
            __asm__ volatile("csrci mstatus, 8" ::: "memory");
        }
        while (__atomic_exchange_n(&queue.lock, 1, __ATOMIC_ACQUIRE)) {
        }
        uint32_t is_done = queue.is_full != sends;
        if (is_done) {
            queue.is_full = sends;
            item = queue.item = sends ? item : queue.item;
        }
        __atomic_store_n(&queue.lock, 0, __ATOMIC_RELEASE);
        if (!IN_USER_MODE) {
            __asm__ volatile("csrsi mstatus, 8" ::: "memory");
        }
        if (is_done) {
            return item;
        }
        __asm__ volatile("ecall" ::: "memory");
    }
}

static void produce(void) {
    for (uint32_t random = 1;;) {
        exchange(1, random = next_random(random));
    }
}

uint32_t tasks(uint32_t rounds) {
    static uint32_t stack[TASK_WORDS] __attribute__((aligned(16)));
    uint32_t sum = 0;
    parked_frame = stack + TASK_WORDS - FRAME_WORDS;
    parked_frame[0] = (uint32_t)produce;
    parked_frame[2] = IN_USER_MODE ? 0 : 0x1880; /* Machine mode, with interrupts enabled. */
    for (uint32_t i = 0; i < rounds * 1024; i++) {
        sum = sum * 3 + exchange(0, 0);
    }
    return sum;
}

static volatile uint32_t rounds = ROUNDS;
static uint64_t deadline;

__attribute__((interrupt("machine"), aligned(4))) static void on_timer(void) {
    deadline += TIMER_TICKS;
    MTIMECMP[1] = (uint32_t)(deadline >> 32);
    MTIMECMP[0] = (uint32_t)deadline;
}

__attribute__((used)) static void start(void) {
    __asm__ volatile(
        "csrw mtvec, %0; csrw mie, %1; csrsi mstatus, 8" ::"r"(TIMER_TICKS ? on_timer : on_yield),
        "r"(TIMER_TICKS ? 0x80 : 0));
    __asm__ volatile("csrs mstatus, %0" ::"r"(1 << 13)); /* Turns floating point on. */
    if (IN_USER_MODE) {
        /* The first entry keeps the page of `on_yield` from user mode. */
        __asm__ volatile("csrw pmpaddr0, %0" ::"r"((uint32_t)on_yield >> 2 | 0x1ff));
        __asm__ volatile("csrw pmpaddr1, %0; csrw pmpcfg0, %1" ::"r"(-1), "r"(0x1f18));
        __asm__ volatile("la t0, 1f; csrw mepc, t0; mret; 1:" ::: "t0");
    }
    uint32_t result = WORKLOAD(rounds);
    for (int shift = 0; shift < 32; shift += 8) {
        UART = (uint8_t)(result >> shift);
    }
    FINISHER = 0x5555;
}

__attribute__((naked, section(".text.reset"))) void _start(void) {
    __asm__("la sp, stack_top; call start; j .");
}
