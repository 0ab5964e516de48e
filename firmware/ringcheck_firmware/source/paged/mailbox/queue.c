#include "device.h"
#include "fault.h"
#include "request.h"

static bool is_ring_size(uint32_t entries) {
    return request_is_ring_size(entries, RC_MIN_RING_ENTRIES, RC_MAX_RING_ENTRIES);
}

void request_drop_queue(struct queue *queue) {
    if (queue->work.engines != 0) {
        recovery_stop_jobs(queue);
    }
    context_by_id(queue->context_id)->was_active = true;
    memset((void *)&device.control->status.queues[queue->index], 0, sizeof(struct rc_queue_status));
    memset(queue, 0, sizeof *queue);
}

// The queue at that index must be unused, and so all zero.
static void open_queue(const struct rc_create_queue *plan, uint32_t context_id) {
    struct queue *queue = &queues[plan->index];
    volatile struct rc_queue_status *shown = &device.control->status.queues[plan->index];
    queue->state = RC_QUEUE_STATE_ACTIVE;
    queue->index = plan->index;
    queue->context_id = (uint8_t)context_id;
    queue->priority = plan->priority;
    queue->generation = plan->generation;
    queue->first_sequence = plan->first_sequence;
    queue->submitted = plan->first_sequence;
    queue->sequence = plan->first_sequence;
    queue->consumed = plan->first_sequence;
    queue->descriptor_entries = plan->descriptor_entries;
    queue->completion_entries = plan->completion_entries;
    queue->descriptor_address = plan->descriptor_address;
    queue->completion_address = plan->completion_address;

    // What an earlier queue left in the doorbells could pass for a valid value.
    queue->last_doorbell =
        retention.epoch << RC_MAILBOX_SUBMITTED_EPOCH_SHIFT | plan->first_sequence;
    RC_MAILBOX->submitted[plan->index] = queue->last_doorbell;
    RC_MAILBOX->consumed[plan->index] = queue->last_doorbell;

    shown->context_id = queue->context_id;
    shown->generation = queue->generation;
    shown->state = queue->state;
}

enum rc_status request_create_queue(const union request *request, struct answer *answer) {
    const struct rc_create_queue *plan = &request->create_queue;
    uint32_t context_id;
    if (plan->index >= RC_MAX_QUEUES || plan->priority >= RC_PRIORITY_LEVELS ||
        plan->generation == 0 || !is_ring_size(plan->descriptor_entries) ||
        !is_ring_size(plan->completion_entries)) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    TRY(request_find_context(plan->context, &context_id));
    if (plan->descriptor_address % sizeof(struct rc_descriptor) != 0 ||
        plan->completion_address % sizeof(struct rc_completion) != 0) {
        return RC_STATUS_MISALIGNED;
    }
    if (!request_is_in_ddr(plan->descriptor_address,
                           plan->descriptor_entries * sizeof(struct rc_descriptor)) ||
        !request_is_in_ddr(plan->completion_address,
                           plan->completion_entries * sizeof(struct rc_completion))) {
        return RC_STATUS_OUT_OF_RANGE;
    }
    if (object_is_live(OBJECT_QUEUE, plan->index)) {
        return RC_STATUS_BUSY;
    }
    open_queue(plan, context_id);
    answer->handle = object_create(OBJECT_QUEUE, plan->index, context_id);
    return RC_STATUS_OK;
}

enum rc_status request_destroy_queue(const union request *request, struct answer *answer) {
    (void)answer;
    uint32_t index;
    TRY(object_find(request->object.handle, OBJECT_QUEUE, ANY_CONTEXT, &index));
    request_drop_queue(&queues[index]);
    object_destroy(OBJECT_QUEUE, index);
    return RC_STATUS_OK;
}

enum rc_status request_reset_queue(const union request *request, struct answer *answer) {
    uint32_t index;
    TRY(object_find(request->object.handle, OBJECT_QUEUE, ANY_CONTEXT, &index));
    struct queue *queue = &queues[index];
    uint32_t context_id = queue->context_id;
    const struct rc_create_queue plan = {
        .descriptor_address = queue->descriptor_address,
        .completion_address = queue->completion_address,
        .descriptor_entries = queue->descriptor_entries,
        .completion_entries = queue->completion_entries,
        .first_sequence = queue->first_sequence,
        .generation = next_nonzero(queue->generation),
        .index = queue->index,
        .priority = queue->priority,
    };
    request_drop_queue(queue);
    open_queue(&plan, context_id);
    answer->value = plan.generation;
    return RC_STATUS_OK;
}
