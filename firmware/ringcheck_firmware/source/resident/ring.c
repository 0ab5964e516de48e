#include "device.h"
#include "fault.h"
#include "queue.h"
#include "trace.h"

struct queue queues[RC_MAX_QUEUES];

// How far `later` is past `earlier`, across the wrap.
static uint32_t distance(uint32_t earlier, uint32_t later) {
    return (uint16_t)(later - earlier);
}

static bool is_current(uint32_t doorbell) {
    return doorbell >> RC_MAILBOX_SUBMITTED_EPOCH_SHIFT == retention.epoch;
}

void ring_read_doorbell(struct queue *queue) {
    uint32_t doorbell = RC_MAILBOX->submitted[queue->index];
    // Both doorbells share a line, so a refused value is seen again. It is one fault, not two.
    bool is_repeat = doorbell == queue->last_doorbell;
    uint32_t room = queue->descriptor_entries - distance(queue->sequence, queue->submitted);
    queue->last_doorbell = doorbell;
    queue->may_have_consumed = true;
    if (!is_current(doorbell)) {
        device.control->status.stale_doorbells += !is_repeat;
    } else if (distance(queue->submitted, doorbell) <= room) {
        queue->submitted = (uint16_t)doorbell;
    } else if (!is_repeat) {
        recovery_refuse_doorbell(queue, doorbell);
    }
}

static bool is_completion_ring_full(const struct queue *queue) {
    return distance(queue->consumed, queue->sequence) >= queue->completion_entries;
}

bool ring_has_completion_slot(struct queue *queue) {
    if (is_completion_ring_full(queue) && queue->may_have_consumed) {
        uint32_t doorbell = RC_MAILBOX->consumed[queue->index];
        queue->may_have_consumed = false;
        if (is_current(doorbell) &&
            distance(queue->consumed, doorbell) <= distance(queue->consumed, queue->sequence)) {
            queue->consumed = (uint16_t)doorbell;
        }
    }
    return !is_completion_ring_full(queue);
}

static uint8_t opcode_in_hand(const struct queue *queue) {
    return queue->descriptor.command[offsetof(struct rc_command_header, opcode)];
}

void ring_take_descriptor(struct queue *queue) {
    const volatile struct rc_descriptor *ring = (void *)queue->descriptor_address;
    queue->work.is_started = true;
    queue->work.started_at = RC_TIMER->now;
    copy_words(&queue->descriptor, &ring[queue->sequence & (queue->descriptor_entries - 1)],
               sizeof queue->descriptor);
    trace_event(RC_TRACE_KIND_COMMAND_STARTED, queue, queue->sequence, opcode_in_hand(queue));
}

void ring_complete(struct queue *queue, enum rc_status status) {
    volatile struct rc_completion *ring = (void *)queue->completion_address;
    volatile struct rc_completion *slot = &ring[queue->sequence & (queue->completion_entries - 1)];
    volatile struct rc_queue_status *shown = &device.control->status.queues[queue->index];
    trace_event(RC_TRACE_KIND_COMMAND_ENDED, queue, queue->sequence, status);
    slot->status = status;
    slot->sequence = queue->sequence;
    slot->epoch = (uint16_t)retention.epoch;
    slot->queue_generation = queue->generation;
    slot->correlation_id = queue->descriptor.correlation_id;
    slot->value = queue->work.value;
    slot->records = queue->work.records;
    slot->started = queue->work.started_at;
    slot->finished = RC_TIMER->now;
    slot->opcode = opcode_in_hand(queue);
    slot->queue = queue->index;
    slot->reserved0 = 0;
    cpu_fence();
    slot->phase = (queue->retired & queue->completion_entries) == 0;
    shown->last_completed = queue->sequence;
    shown->retired = ++queue->retired;
    device_interrupt_host();

    bit_clear(queue->cancelled, queue->sequence % RC_MAX_RING_ENTRIES);
    queue->sequence++;
    memset(&queue->work, 0, sizeof queue->work);
    context_by_id(queue->context_id)->was_active = true;
}
