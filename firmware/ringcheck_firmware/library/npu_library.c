// Runs the firmware as a coroutine of the application. It stands in for the firmware's start.S,
// trap.c and pager.c, and the other sources are linked as they are.
#include "npu_library.h"

#include "device.h"
#include "engine.h"
#include "pager.h"
#include "trap.h"
#include "watchdog.h"

#define STACK_WORDS 1024
#define MIP_TIMER (1u << 7)
#define MIE_TIMER_AND_EXTERNAL (1u << 7 | 1u << 11)
// The firmware sets its alarm no further off than its next heartbeat.
#define LONGEST_SLEEP_CYCLES (RC_RESPONSE_CYCLES / 4)

// What npu_switch saves: ra, sp, and s0 to s11.
struct coroutine {
    void (*resume_at)(void);
    uint32_t *stack_pointer;
    uint32_t saved[12];
};

void npu_switch(struct coroutine *from, const struct coroutine *to);
_Noreturn void firmware_main(void);

static _Alignas(16) uint32_t firmware_stack[STACK_WORDS];
static struct coroutine application, firmware;
static bool is_released;
static uint32_t wait_began_at, wait_cycles;

// The firmware's side

void pager_init(void) {}

void trap_enable_interrupts(void) {
    RC_INTC->enable = UINT32_MAX;
}

static uint32_t cycles_left(void) {
    uint32_t waited_cycles = RC_TIMER->now - wait_began_at;
    return RC_MAILBOX->host_interrupt || waited_cycles >= wait_cycles ? 0
                                                                      : wait_cycles - waited_cycles;
}

// The main loop calls this between its turns, so that is where the firmware is suspended.
uint32_t trap_take_lines(void) {
    if (cycles_left() == 0) {
        npu_switch(&firmware, &application);
    }
    uint32_t lines = RC_INTC->pending;
    RC_INTC->pending = lines;
    if (CSR_READ(mip) & MIP_TIMER) {
        RC_TIMER->alarm = 0;
        lines |= LINE_ALARM;
    }
    return lines;
}

void trap_sleep(void) {
    if (cycles_left() > LONGEST_SLEEP_CYCLES) {
        __asm__ volatile("wfi");
    }
}

// The driver's side

static void run_firmware(void *user, uint32_t max_cycles) {
    (void)user;
    if (!is_released) {
        return;
    }
    uint32_t interrupts = cpu_suspend_interrupts();
    uint32_t enabled = CSR_READ(mie);
    __asm__ volatile("csrw mie, %0" ::"r"(MIE_TIMER_AND_EXTERNAL));
    wait_began_at = RC_TIMER->now;
    wait_cycles = max_cycles;
    watchdog_arm();
    npu_switch(&application, &firmware);
    // Nothing feeds the watchdog while the application runs.
    RC_RESET->bark_cycles = 0;
    RC_RESET->bite_cycles = 0;
    __asm__ volatile("csrw mie, %0" ::"r"(enabled));
    cpu_restore_interrupts(interrupts);
}

// A real reset would take the application with it, so only the firmware starts again.
static void reset_firmware(uint32_t request) {
    if (request & RC_RESET_CONTROLLER_REQUEST_COLD) {
        is_released = false;
    } else if (request & RC_RESET_CONTROLLER_REQUEST_RELEASE) {
        is_released = true;
        retention.epoch = 0;
    }
    RC_RESET->engine_reset = DMA_ENGINES | CORE_ENGINES;
    firmware.resume_at = firmware_main;
    firmware.stack_pointer = firmware_stack + STACK_WORDS;
}

static uint32_t read_register(void *user, uint32_t address) {
    (void)user;
    if (address == (uintptr_t)&RC_RESET->status) {
        return is_released ? 0 : RC_RESET_CONTROLLER_STATUS_HELD;
    }
    return *(volatile uint32_t *)address;
}

static void write_register(void *user, uint32_t address, uint32_t value) {
    (void)user;
    cpu_fence();
    if (address == (uintptr_t)&RC_RESET->request) {
        reset_firmware(value);
    } else {
        *(volatile uint32_t *)address = value;
    }
}

static void copy(uint8_t *to, const uint8_t *from, uint32_t length_bytes) {
    uint32_t whole_bytes = ((uintptr_t)to | (uintptr_t)from) % 4 == 0 ? length_bytes & ~3u : 0;
    cpu_fence();
    copy_words(to, from, whole_bytes);
    memcpy(to + whole_bytes, from + whole_bytes, length_bytes - whole_bytes);
}

static void read_memory(void *user, uint32_t address, void *bytes, uint32_t length_bytes) {
    (void)user;
    copy(bytes, (const uint8_t *)address, length_bytes);
}

static void write_memory(void *user, uint32_t address, const void *bytes, uint32_t length_bytes) {
    (void)user;
    copy((uint8_t *)address, bytes, length_bytes);
}

const struct npu_port npu_library_port = {
    .read = read_memory,
    .write = write_memory,
    .read_register = read_register,
    .write_register = write_register,
    .wait = run_firmware,
};
