#include "command.h"
#include "fault.h"

enum rc_status kernel_cancel(struct queue *queue, const struct command *command) {
    const struct rc_cancel *cancel = &command->payload.cancel;
    uint32_t index;
    TRY(object_find(cancel->queue, OBJECT_QUEUE, queue->context_id, &index));
    struct queue *target = &queues[index];
    if (cancel->queue_generation != target->generation) {
        return RC_STATUS_STALE_GENERATION;
    }
    queue->work.action = ACTION_FINISH;

    // The target's doorbell may have rung before ours and still be waiting for its interrupt.
    ring_read_doorbell(target);
    uint16_t position = cancel->sequence - target->sequence;
    uint16_t unfinished = target->submitted - target->sequence;
    if (position >= unfinished || (position == 0 && target == queue)) {
        return RC_STATUS_OK;
    }
    queue->work.value = 1;
    if (position == 0 && target->work.is_started) {
        recovery_stop_jobs(target);
        ring_complete(target, RC_STATUS_CANCELLED);
    } else {
        bit_set(target->cancelled, cancel->sequence % RC_MAX_RING_ENTRIES);
    }
    return RC_STATUS_OK;
}
