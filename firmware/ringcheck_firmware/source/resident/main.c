// From reset to the main loop.
#include "device.h"
#include "engine.h"
#include "pager.h"
#include "scheduler.h"
#include "soc.h"
#include "trace.h"
#include "trap.h"
#include "watchdog.h"

extern uint8_t __data_start[], __data_end[], __data_offset[], __bss_start[], __bss_end[];

struct device device;
__attribute__((section(".retention"))) struct retention retention;

static bool is_alarm_set;
static uint32_t alarm_at;

// Data TCM keeps its contents through a warm reset, and none of them may reach the new epoch.
static void load_data(void) {
    uint32_t image_address = RC_MAILBOX->image_address;
    copy_words(__data_start, (void *)(image_address + (uintptr_t)__data_offset),
               (uintptr_t)__data_end - (uintptr_t)__data_start);
    memset(__bss_start, 0, (uintptr_t)__bss_end - (uintptr_t)__bss_start);
    cpu_fence();
    device.image_address = image_address;
    device.control = (void *)RC_MAILBOX->control_address;
}

// Collecting one job can stop others.
static void collect_jobs(uint32_t candidates) {
    for (uint32_t number = 0; (candidates & engines_busy) >> number != 0; number++) {
        if ((candidates & engines_busy) >> number & 1) {
            engine_collect(number);
        }
    }
}

static void serve_lines(uint32_t lines) {
    if (lines & LINES_OF_TIME) {
        soc_note_clock();
    }
    if (lines & 1u << RC_TIMER_LINE) {
        watchdog_note_timer();
    }
    if (lines & LINE_ECC) {
        soc_scrub_memory();
    }
    uint32_t doorbells = lines >> RC_MAILBOX_LINE & ((1u << RC_MAX_QUEUES) - 1);
    for (uint32_t index = 0; doorbells >> index != 0; index++) {
        if (doorbells >> index & 1 && queues[index].state != RC_QUEUE_STATE_UNUSED) {
            ring_read_doorbell(&queues[index]);
        }
    }
    collect_jobs(engines_of_lines(lines));
    if (lines & LINE_MAILBOX) {
        mailbox_serve();
    }
    if (lines & LINE_ALARM) {
        is_alarm_set = false;
    }
}

static void sleep_for(uint32_t now, uint32_t cycles) {
    if (!is_alarm_set || !has_reached(now + cycles, alarm_at)) {
        is_alarm_set = true;
        alarm_at = now + cycles;
        RC_TIMER->alarm = cycles;
    }
    trap_sleep();
}

_Noreturn void firmware_main(void) {
    OUTERMOST_FRAME();
    watchdog_arm();
    load_data();
    pager_init();
    boot_announce();
    trap_enable_interrupts();
    // The reset may have swallowed their pulses.
    serve_lines(LINES_OF_TIME | LINE_ECC);
    for (;;) {
        serve_lines(trap_take_lines());
        bool has_stepped = scheduler_step();
        uint32_t now = RC_TIMER->now;
        bool has_beaten = watchdog_beat(now);
        if (has_beaten) {
            // An engine's interrupt can be lost.
            collect_jobs(engines_busy);
            scheduler_show_state();
            trace_keep_time(now);
        }
        uint32_t idle_cycles = watchdog_check(now);
        if (!has_stepped && !has_beaten && idle_cycles != 0) {
            scheduler_show_state();
            sleep_for(now, idle_cycles);
        }
    }
}
