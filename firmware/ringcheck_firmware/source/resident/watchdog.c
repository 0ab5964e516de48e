#include "watchdog.h"

#include "device.h"
#include "engine.h"
#include "fault.h"
#include "scheduler.h"

#define HEARTBEAT_CYCLES (RC_RESPONSE_CYCLES / 4)
#define BARK_CYCLES (RC_WATCHDOG_CYCLES / 2)
#define BITE_CYCLES (RC_WATCHDOG_CYCLES / 4 * 3)

static uint32_t last_beat_at;

void watchdog_arm(void) {
    RC_RESET->bark_cycles = BARK_CYCLES;
    RC_RESET->bite_cycles = BITE_CYCLES;
    RC_RESET->feed = 1;
}

void watchdog_note_timer(void) {
    last_beat_at = RC_TIMER->now - HEARTBEAT_CYCLES;
}

bool watchdog_beat(uint32_t now) {
    if (now - last_beat_at < HEARTBEAT_CYCLES) {
        return false;
    }
    last_beat_at = now;
    device.control->status.heartbeat++;
    RC_RESET->feed = 1;
    return true;
}

static uint32_t cycles_until(uint32_t due, uint32_t now) {
    return has_reached(now, due) ? 0 : due - now;
}

// Its times are engine cycles, so that throttling makes no job late.
static uint32_t check_engine(uint32_t number, uint32_t now) {
    struct engine *engine = &engines[number];
    uint32_t deadline_cycles = engine->queue->descriptor.deadline_cycles;
    uint32_t allowed_cycles = deadline_cycles != 0 ? deadline_cycles : RC_STALL_CYCLES;
    uint32_t left_cycles = cycles_until(engine->watched_since + allowed_cycles, now);
    if (left_cycles != 0 || engine_collect(number)) {
        return left_cycles;
    }
    uint32_t progress = engine_registers(number)->progress;
    if (deadline_cycles == 0 && (!engine->has_progress || progress != engine->progress)) {
        engine->has_progress = true;
        engine->progress = progress;
        engine->watched_since = RC_CLOCK->engine_now;
    } else {
        recovery_fail_command(engine->queue, RC_STATUS_ENGINE_TIMEOUT,
                              RC_FAULT_CAUSE_ENGINE_TIMEOUT, number);
    }
    return 0;
}

static uint32_t check_wait(struct queue *queue, uint32_t now) {
    struct context *context = context_by_id(queue->context_id);
    uint32_t due = queue->work.wait_began_at + queue->descriptor.deadline_cycles;
    if (queue->descriptor.deadline_cycles == 0) {
        if (context->was_active || !scheduler_is_quiet(queue->context_id)) {
            context->was_active = false;
            context->quiet_since = RC_TIMER->now;
        }
        due = context->quiet_since + RC_STALL_CYCLES;
    }
    uint32_t left_cycles = cycles_until(due, now);
    if (left_cycles == 0) {
        recovery_fail_command(queue, RC_STATUS_DEPENDENCY_TIMEOUT,
                              RC_FAULT_CAUSE_DEPENDENCY_TIMEOUT, queue->work.token_value);
    }
    return left_cycles;
}

uint32_t watchdog_check(uint32_t now) {
    uint32_t left_cycles = cycles_until(last_beat_at + HEARTBEAT_CYCLES, now);
    uint32_t engine_now = engines_busy != 0 ? RC_CLOCK->engine_now : 0;
    for (uint32_t number = 0; engines_busy >> number != 0; number++) {
        if (engines_busy >> number & 1) {
            uint32_t engine_cycles = lower_of(check_engine(number, engine_now), HEARTBEAT_CYCLES);
            left_cycles = lower_of(left_cycles, engine_cycles * device.throttle);
        }
    }
    for (struct queue *queue = queues; queue != queues + RC_MAX_QUEUES; queue++) {
        if (scheduler_awaits_token(queue)) {
            left_cycles = lower_of(left_cycles, check_wait(queue, now));
        }
    }
    return left_cycles;
}
