// Firmware for the jobbox chip. It has one planted bug, which docs/own-protocol.md finds and fixes.
#include <stdbool.h>
#include <stdint.h>

#define BUFFER_BYTES 1024
#define MAX_LENGTH_BYTES 256
#define INPUT ((volatile uint8_t *)0x30000)
#define OUTPUT ((volatile uint8_t *)0x30400)
#define MAILBOX ((volatile struct mailbox *)0x40000000)
#define COPIER ((volatile struct copier *)0x40001000)
#define IN_OVERLAY(name) __attribute__((section(".overlay." name), noinline))

enum { OPCODE_COPY = 1, OPCODE_FOLD, OPCODE_STORE };
enum { RESULT_OK = 1 << 16, RESULT_BAD_JOB = 2 << 16, RESULT_COPY_FAILED = 3 << 16 };
enum { MODE_ADD = 1, MODE_XOR };
enum { FLAG_INVERT = 1, FLAG_REVERSE = 2 };
enum { COPIER_IDLE, COPIER_BUSY };

struct mailbox {
    uint32_t job[4], go, result, ready;
};

struct copier {
    uint32_t source, destination, length_bytes, state;
};

union job {
    uint32_t words[4];
    uint16_t opcode;
    struct {
        uint16_t opcode, length_bytes, source, to;
    } copy;
    struct {
        uint16_t opcode, length_bytes, source;
        uint8_t mode;
    } fold;
    struct {
        uint16_t opcode, to;
        uint8_t flags, count, data[10];
    } store;
};

extern volatile uint16_t overlay_area[];
extern const uint16_t fold_start[], fold_end[], store_start[], store_end[];

static const uint16_t *loaded_overlay;

static void load_overlay(const uint16_t *start, const uint16_t *end) {
    if (loaded_overlay != start) {
        for (int index = 0; start + index != end; index++) {
            overlay_area[index] = start[index];
        }
        __asm__ volatile("fence.i" ::: "memory");
        loaded_overlay = start;
    }
}

static bool fits(uint16_t offset, uint16_t length_bytes) {
    uint16_t end = offset + length_bytes;
    return length_bytes >= 1 && length_bytes <= MAX_LENGTH_BYTES && end <= BUFFER_BYTES;
}

static uint32_t copy(const union job *job) {
    uint16_t length_bytes = job->copy.length_bytes;
    if (job->copy.to >= BUFFER_BYTES || !fits(job->copy.to, length_bytes) ||
        !fits(job->copy.source, length_bytes)) {
        return RESULT_BAD_JOB;
    }
    COPIER->source = (uintptr_t)INPUT + job->copy.source;
    COPIER->destination = (uintptr_t)OUTPUT + job->copy.to;
    COPIER->length_bytes = length_bytes;
    while (COPIER->state == COPIER_BUSY) {
        __asm__ volatile("wfi");
        (void)MAILBOX->go; // An access ends a block's spurious interrupt.
    }
    return COPIER->state == COPIER_IDLE ? RESULT_OK : RESULT_COPY_FAILED;
}

IN_OVERLAY("fold") static uint32_t fold(const union job *job) {
    uint8_t mode = job->fold.mode;
    if (job->fold.source >= BUFFER_BYTES || !fits(job->fold.source, job->fold.length_bytes) ||
        (mode != MODE_ADD && mode != MODE_XOR)) {
        return RESULT_BAD_JOB;
    }
    uint32_t value = 0;
    for (int index = 0; index < job->fold.length_bytes; index++) {
        uint8_t byte = INPUT[job->fold.source + index];
        value = mode == MODE_ADD ? value + byte : value ^ byte;
    }
    return RESULT_OK | value;
}

IN_OVERLAY("store") static uint32_t store(const union job *job) {
    uint8_t count = job->store.count, flags = job->store.flags;
    if (job->store.to >= BUFFER_BYTES || count > sizeof job->store.data ||
        !fits(job->store.to, count)) {
        return RESULT_BAD_JOB;
    }
    for (int index = 0; index < count; index++) {
        uint8_t byte = job->store.data[flags & FLAG_REVERSE ? count - 1 - index : index];
        OUTPUT[job->store.to + index] = flags & FLAG_INVERT ? ~byte : byte;
    }
    return RESULT_OK;
}

static uint32_t carry_out(const union job *job) {
    switch (job->opcode) {
    case OPCODE_COPY:
        return copy(job);
    case OPCODE_FOLD:
        load_overlay(fold_start, fold_end);
        return fold(job);
    case OPCODE_STORE:
        load_overlay(store_start, store_end);
        return store(job);
    default:
        return RESULT_BAD_JOB;
    }
}

_Noreturn void firmware_main(void) {
    // A reset may have come in the middle of a copy, or of loading an overlay.
    COPIER->state = COPIER_IDLE;
    loaded_overlay = 0;
    // Interrupts stay masked: the external one only ends a wfi.
    __asm__ volatile("csrw mie, %0" ::"r"(1 << 11));
    MAILBOX->ready = 1;
    for (;;) {
        while (!MAILBOX->go) {
            __asm__ volatile("wfi");
            (void)COPIER->state;
        }
        MAILBOX->go = 0;
        union job job;
        for (int index = 0; index < 4; index++) {
            job.words[index] = MAILBOX->job[index];
        }
        MAILBOX->result = carry_out(&job);
    }
}

__attribute__((naked, section(".start"))) void _start(void) {
    __asm__("la sp, stack_top\n j firmware_main");
}
