// CALL and LOOP. Each opens a frame, from which the dispatcher then takes records.
#include "operand.h"

static enum rc_status enter(struct queue *queue, struct frame *frame, uint32_t address,
                            uint32_t body_bytes) {
    if (queue->work.depth == RC_MAX_DEPTH) {
        return RC_STATUS_LIMIT_EXCEEDED;
    }
    frame->start = address;
    frame->next = address;
    frame->end = address + body_bytes;
    frame->iteration = 0;
    queue->frames[queue->work.depth++] = *frame;
    queue->work.action = ACTION_ADVANCE;
    return RC_STATUS_OK;
}

enum rc_status kernel_call(struct queue *queue, const struct command *command) {
    const struct rc_call *call = &command->payload.call;
    if (call->body_bytes == 0 || call->binding_count > RC_MAX_BINDINGS) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    struct frame frame = {.iterations = 1, .binding_count = (uint8_t)call->binding_count};
    uint32_t index;
    TRY(operand_find_buffer(queue, call->buffer, &index));
    const struct buffer *buffer = &buffers[index];
    for (uint32_t binding = 0; binding < call->binding_count; binding++) {
        TRY(operand_find_buffer(queue, call->bindings[binding], &index));
        frame.bindings[binding] = (uint8_t)index;
    }
    if (!(buffer->permissions & RC_PERMISSION_EXECUTE)) {
        return RC_STATUS_NO_PERMISSION;
    }
    if (call->offset % 4 != 0 || call->body_bytes % 4 != 0) {
        return RC_STATUS_MISALIGNED;
    }
    if (!fits(call->offset, call->body_bytes, buffer->length_bytes)) {
        return RC_STATUS_OUT_OF_RANGE;
    }
    return enter(queue, &frame, buffer->physical_address + call->offset, call->body_bytes);
}

enum rc_status kernel_loop(struct queue *queue, const struct command *command) {
    const struct rc_loop *loop = &command->payload.loop;
    struct frame *outer = command_frame(queue);
    if (loop->body_bytes == 0 || loop->iterations == 0) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    if (loop->body_bytes % 4 != 0) {
        return RC_STATUS_MISALIGNED;
    }
    if (loop->body_bytes > outer->end - outer->next) {
        return RC_STATUS_OUT_OF_RANGE;
    }
    struct frame frame = *outer; // For its bindings.
    frame.is_loop = true;
    frame.iterations = loop->iterations;
    frame.source_step = (uint32_t)loop->source_step;
    frame.destination_step = (uint32_t)loop->destination_step;
    TRY(enter(queue, &frame, outer->next, loop->body_bytes));
    outer->next += loop->body_bytes;
    return RC_STATUS_OK;
}
