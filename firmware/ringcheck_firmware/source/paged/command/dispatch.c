// The checks that every command gets, in the specification's order, then the call of its kernel.
#include "command.h"
#include "device.h"

enum trait {
    MAY_BE_ASYNC = RC_COMMAND_FLAG_ASYNC,
    MAY_BE_STEPPED = RC_COMMAND_FLAG_STEPPED,
    IS_UNORDERED = 0x10, // It does not wait for earlier jobs.
    ONLY_IN_DESCRIPTOR = 0x20,
    ONLY_AS_RECORD = 0x40,
};

struct operation {
    kernel *run;
    uint32_t feature;
    uint8_t opcode;
    uint8_t payload_bytes;
    uint8_t used_bytes; // Reserved fields follow these.
    uint8_t traits;
};

#define NO_PAYLOAD 0, 0
#define PAYLOAD(name) sizeof(struct rc_##name), sizeof(struct rc_##name)
#define PADDED(name) sizeof(struct rc_##name), offsetof(struct rc_##name, reserved0)
#define OPERATION(opcode, function, feature, payload, traits)                                      \
    {function, feature, RC_OPCODE_##opcode, payload, traits},

static const struct operation operations[] = {
#include "operations.h"
};

enum rc_status kernel_nop(struct queue *queue, const struct command *command) {
    (void)command;
    queue->work.action = ACTION_ADVANCE;
    return RC_STATUS_OK;
}

// All that sets it apart from NOP is in its traits.
enum rc_status kernel_barrier(struct queue *queue, const struct command *command) {
    return kernel_nop(queue, command);
}

static enum rc_status check_header(const struct rc_command_header *header, bool is_record,
                                   uint32_t room_bytes, const struct operation **found) {
    const struct operation *operation = operations;
    while (operation->opcode != header->opcode) {
        if (++operation == operations + COUNT_OF(operations)) {
            return RC_STATUS_BAD_OPCODE;
        }
    }
    if (operation->traits & (is_record ? ONLY_IN_DESCRIPTOR : ONLY_AS_RECORD)) {
        return RC_STATUS_BAD_OPCODE;
    }
    if (operation->feature & ~device.granted_features) {
        return RC_STATUS_FEATURE_DISABLED;
    }
    if (header->length_bytes != sizeof *header + operation->payload_bytes ||
        header->length_bytes > room_bytes) {
        return RC_STATUS_BAD_LENGTH;
    }
    if (header->flags & ~(is_record ? operation->traits & (MAY_BE_ASYNC | MAY_BE_STEPPED) : 0)) {
        return RC_STATUS_RESERVED_BITS;
    }
    *found = operation;
    return RC_STATUS_OK;
}

// `present_bytes` of the payload were copied, and all past its fields must be zero.
static enum rc_status run(struct queue *queue, const struct operation *operation,
                          const struct command *command, uint32_t present_bytes) {
    uint32_t used_bytes = operation->used_bytes;
    if (operation->opcode == RC_OPCODE_CALL) {
        used_bytes =
            offsetof(struct rc_call, bindings) +
            sizeof(uint32_t) * lower_of(command->payload.call.binding_count, RC_MAX_BINDINGS);
    }
    if (!is_all_zero(command->payload.bytes + used_bytes, present_bytes - used_bytes)) {
        return RC_STATUS_RESERVED_BITS;
    }
    if (queue->descriptor.deadline_cycles > RC_MAX_DEADLINE_CYCLES) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    queue->work.must_drain =
        !(operation->traits & IS_UNORDERED) && !(command->header.flags & RC_COMMAND_FLAG_ASYNC);
    return operation->run(queue, command);
}

static enum rc_status run_descriptor(struct queue *queue) {
    struct command command;
    const struct operation *operation;
    copy_words(&command, queue->descriptor.command, sizeof command);
    queue->work.opcode = command.header.opcode;
    if (bit_is_set(queue->cancelled, queue->sequence % RC_MAX_RING_ENTRIES)) {
        return RC_STATUS_CANCELLED;
    }
    if (queue->state == RC_QUEUE_STATE_QUARANTINED) {
        return RC_STATUS_QUARANTINED;
    }
    if (queue->descriptor.epoch != retention.epoch) {
        return RC_STATUS_STALE_EPOCH;
    }
    if (queue->descriptor.queue_generation != queue->generation) {
        return RC_STATUS_STALE_GENERATION;
    }
    TRY(check_header(&command.header, false, sizeof command, &operation));
    return run(queue, operation, &command, sizeof command.payload);
}

static enum rc_status run_record(struct queue *queue, struct frame *frame) {
    struct command command;
    const struct operation *operation;
    if (queue->work.records == RC_MAX_RECORDS) {
        return RC_STATUS_LIMIT_EXCEEDED;
    }
    queue->work.records++;
    copy_words(&command.header, (void *)frame->next, sizeof command.header);
    queue->work.opcode = command.header.opcode;
    TRY(check_header(&command.header, true, frame->end - frame->next, &operation));
    copy_words(&command.payload, (void *)(frame->next + sizeof command.header),
               operation->payload_bytes);
    frame->next += command.header.length_bytes;
    return run(queue, operation, &command, operation->payload_bytes);
}

static void finish_with(struct queue *queue, enum rc_status status) {
    queue->work.status = status;
    queue->work.action = ACTION_FINISH;
    queue->work.must_drain = true;
}

void command_take_descriptor(struct queue *queue) {
    ring_take_descriptor(queue);
    enum rc_status status = run_descriptor(queue);
    if (status != RC_STATUS_OK) {
        finish_with(queue, status);
    }
}

// The frame that holds the next record, once those that have run out are left or repeated.
static struct frame *next_frame(struct queue *queue) {
    struct frame *frame;
    while ((frame = command_frame(queue)) != NULL && frame->next == frame->end) {
        if (++frame->iteration < frame->iterations) {
            frame->next = frame->start;
        } else {
            queue->work.depth--;
        }
    }
    return frame;
}

void command_take_record(struct queue *queue) {
    struct frame *frame = next_frame(queue);
    enum rc_status status = frame != NULL ? run_record(queue, frame) : RC_STATUS_OK;
    if (frame == NULL || status != RC_STATUS_OK) {
        finish_with(queue, status);
    }
}
