#include "command.h"

enum rc_status kernel_read_counter(struct queue *queue, const struct command *command) {
    const struct context *context = context_by_id(queue->context_id);
    switch (command->payload.read_counter.counter) {
    case RC_COUNTER_TIME:
        queue->work.value = RC_TIMER->now;
        break;
    case RC_COUNTER_QUEUE_COMMANDS:
        queue->work.value = queue->retired;
        break;
    case RC_COUNTER_CONTEXT_DMA_JOBS:
        queue->work.value = context->dma_jobs;
        break;
    case RC_COUNTER_CONTEXT_COMPUTE_JOBS:
        queue->work.value = context->compute_jobs;
        break;
    default:
        return RC_STATUS_BAD_ARGUMENT;
    }
    queue->work.action = ACTION_FINISH;
    return RC_STATUS_OK;
}
