#include "scheduler.h"

#include "command.h"
#include "device.h"
#include "engine.h"
#include "fault.h"
#include "trace.h"

// A queue that was passed over this often outranks every priority. Each of the others can then
// go first about once more, which keeps well inside RC_STARVATION_BOUND.
#define PATIENCE_STEPS 8

// Only for a queue that has an unfinished command.
static enum rc_wait_reason wait_reason(struct queue *queue) {
    const struct work *work = &queue->work;
    if (!work->is_started) {
        if (!ring_has_completion_slot(queue)) {
            return RC_WAIT_REASON_COMPLETION_SLOT;
        }
        return device.is_suspended ? RC_WAIT_REASON_RESUME : RC_WAIT_REASON_NOTHING;
    }
    if (work->must_drain && work->engines != 0) {
        return RC_WAIT_REASON_ENGINE_JOB;
    }
    if (work->action == ACTION_START_DMA && engines_free(DMA_ENGINES) == 0) {
        return RC_WAIT_REASON_DMA_CHANNEL;
    }
    if (work->action == ACTION_START_COMPUTE && engines_free(CORE_ENGINES) == 0) {
        return RC_WAIT_REASON_COMPUTE_CORE;
    }
    if (work->action == ACTION_START_VISION && engines_free(VISION_ENGINE) == 0) {
        return RC_WAIT_REASON_VISION_UNIT;
    }
    if (work->action == ACTION_START_AUDIO && engines_free(AUDIO_ENGINE) == 0) {
        return RC_WAIT_REASON_AUDIO_UNIT;
    }
    return scheduler_awaits_token(queue) ? RC_WAIT_REASON_TOKEN : RC_WAIT_REASON_NOTHING;
}

// Likewise.
static bool can_step(struct queue *queue) {
    enum rc_wait_reason reason = wait_reason(queue);
    if (reason != queue->traced_wait) {
        trace_event(RC_TRACE_KIND_WAIT, queue, reason, 0);
    }
    return reason == RC_WAIT_REASON_NOTHING;
}

static uint32_t rank(const struct queue *queue) {
    uint32_t level = queue->passed_over >= PATIENCE_STEPS ? RC_PRIORITY_LEVELS : queue->priority;
    return level << 16 | queue->passed_over;
}

static void finish(struct queue *queue) {
    enum rc_status status = queue->work.status;
    if (status != RC_STATUS_OK && status <= RC_STATUS_LIMIT_EXCEEDED) {
        fault_record(RC_FAULT_CAUSE_COMMAND_REFUSED, RC_RECOVERY_ACTION_FAIL_COMMAND, queue, status,
                     queue->work.records);
    }
    ring_complete(queue, status);
}

static void perform(struct queue *queue) {
    struct work *work = &queue->work;
    struct context *context = context_by_id(queue->context_id);
    switch (work->action) {
    case ACTION_START_DMA:
        context->dma_jobs++;
        engine_start(queue, DMA_ENGINES);
        break;
    case ACTION_START_COMPUTE:
        context->compute_jobs++;
        engine_start(queue, CORE_ENGINES);
        break;
    case ACTION_START_VISION:
        engine_start(queue, VISION_ENGINE);
        break;
    case ACTION_START_AUDIO:
        engine_start(queue, AUDIO_ENGINE);
        break;
    case ACTION_SIGNAL_TOKEN:
        if (has_reached(work->token_value, token_values[work->token])) {
            token_values[work->token] = work->token_value;
        }
        break;
    case ACTION_BEGIN_WAIT:
        work->wait_began_at = RC_TIMER->now;
        work->action = ACTION_WAIT_TOKEN;
        context->was_active = true;
        return;
    case ACTION_FINISH:
        finish(queue);
        return;
    }
    work->action = work->depth == 0 ? ACTION_FINISH : ACTION_TAKE_RECORD;
}

bool scheduler_step(void) {
    struct queue *chosen = NULL;
    for (struct queue *queue = queues; queue != queues + RC_MAX_QUEUES; queue++) {
        if (!ring_is_empty(queue) && can_step(queue)) {
            queue->passed_over++;
            if (chosen == NULL || rank(queue) > rank(chosen)) {
                chosen = queue;
            }
        }
    }
    if (chosen == NULL) {
        return false;
    }
    chosen->passed_over = 0;
    if (!chosen->work.is_started) {
        command_take_descriptor(chosen);
    } else if (chosen->work.action == ACTION_TAKE_RECORD) {
        command_take_record(chosen);
    }
    if (!ring_is_empty(chosen) && can_step(chosen)) {
        perform(chosen);
    }
    return true;
}

bool scheduler_is_quiet(uint32_t context_id) {
    for (struct queue *queue = queues; queue != queues + RC_MAX_QUEUES; queue++) {
        if (queue->context_id == context_id && !ring_is_empty(queue)) {
            enum rc_wait_reason reason = wait_reason(queue);
            if (reason != RC_WAIT_REASON_TOKEN && reason != RC_WAIT_REASON_COMPLETION_SLOT) {
                return false;
            }
        }
    }
    return true;
}

// Most of the page is unchanged most of the time, and a read is cheaper than a write to DDR.
static void show(volatile uint8_t *field, uint32_t value) {
    if (*field != (uint8_t)value) {
        *field = (uint8_t)value;
    }
}

void scheduler_show_state(void) {
    volatile struct rc_status_page *status = &device.control->status;
    enum rc_scheduler_state state = RC_SCHEDULER_STATE_IDLE;
    for (struct queue *queue = queues; queue != queues + RC_MAX_QUEUES; queue++) {
        if (queue->state == RC_QUEUE_STATE_UNUSED) {
            continue;
        }
        enum rc_wait_reason reason = RC_WAIT_REASON_NOTHING;
        if (!ring_is_empty(queue)) {
            state = RC_SCHEDULER_STATE_BUSY;
            reason = wait_reason(queue);
        }
        show(&status->queues[queue->index].opcode, queue->work.opcode);
        show(&status->queues[queue->index].wait_reason, reason);
    }
    show(&status->busy_dma_channels, engines_busy);
    show(&status->busy_compute_cores, engines_busy >> FIRST_CORE);
    show(&status->busy_vision_units, (engines_busy & VISION_ENGINE) != 0);
    show(&status->busy_audio_units, (engines_busy & AUDIO_ENGINE) != 0);
    show(&status->scheduler_state, device.is_suspended ? RC_SCHEDULER_STATE_SUSPENDED : state);
}
