// What COPY and FILL have in common.
#include "operand.h"

enum rc_status operand_find_buffer(struct queue *queue, uint32_t handle, uint32_t *index) {
    const struct frame *frame = command_frame(queue);
    uint32_t binding = handle - RC_FIRST_BINDING_HANDLE;
    if (frame != NULL && binding < frame->binding_count) {
        *index = frame->bindings[binding];
    } else {
        TRY(object_find(handle, OBJECT_BUFFER, queue->context_id, index));
    }
    bit_set(queue->work.pinned_buffers, *index);
    return RC_STATUS_OK;
}

static uint32_t magnitude(int32_t stride) {
    return stride < 0 ? -(uint32_t)stride : (uint32_t)stride;
}

static bool rows_could_meet(const struct shape *shape, const struct side *side) {
    uint32_t row_stride = magnitude(side->row_stride);
    uint64_t plane_bytes = (uint64_t)(shape->rows - 1u) * row_stride + shape->row_bytes;
    return (shape->rows > 1 && row_stride < shape->row_bytes) ||
           (shape->planes > 1 && magnitude(side->plane_stride) < plane_bytes);
}

enum rc_status transfer_check_arguments(struct queue *queue, const struct command *command,
                                        const struct shape *shape, struct side *source,
                                        struct side *destination) {
    uint32_t total_bytes = product(shape->row_bytes, (uint32_t)shape->rows * shape->planes);
    if (total_bytes == 0 || total_bytes > RC_MAX_TRANSFER_BYTES ||
        rows_could_meet(shape, destination)) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    if (command->header.flags & RC_COMMAND_FLAG_STEPPED) {
        const struct frame *frame = command_frame(queue);
        if (!frame->is_loop) {
            return RC_STATUS_BAD_ARGUMENT;
        }
        destination->offset += frame->iteration * frame->destination_step;
        if (source != NULL) {
            source->offset += frame->iteration * frame->source_step;
        }
    }
    return RC_STATUS_OK;
}

enum rc_status transfer_resolve(struct queue *queue, struct side *side) {
    if (side->handle == RC_TENSOR_HANDLE) {
        const struct context *context = context_by_id(queue->context_id);
        side->space = RC_ADDRESS_SPACE_BUS;
        side->memory.device_address = context->tensor_address;
        side->memory.length_bytes = context->tensor_bytes;
        side->memory.permissions = RC_PERMISSION_READ | RC_PERMISSION_WRITE;
        return RC_STATUS_OK;
    }
    uint32_t index;
    TRY(operand_find_buffer(queue, side->handle, &index));
    side->space = RC_ADDRESS_SPACE_IOMMU;
    side->memory = buffers[index];
    return RC_STATUS_OK;
}

enum rc_status transfer_check_span(const struct shape *shape, struct side *side) {
    const int64_t reaches[] = {
        (int64_t)side->row_stride * (shape->rows - 1),
        (int64_t)side->plane_stride * (shape->planes - 1),
    };
    int64_t low = side->offset;
    int64_t end = low + shape->row_bytes;
    for (size_t axis = 0; axis < COUNT_OF(reaches); axis++) {
        if (reaches[axis] < 0) {
            low += reaches[axis];
        } else {
            end += reaches[axis];
        }
    }
    if (low < 0 || end > side->memory.length_bytes) {
        return RC_STATUS_OUT_OF_RANGE;
    }
    side->first_address = side->memory.device_address + (uint32_t)low;
    side->last_address = side->memory.device_address + (uint32_t)(end - 1);
    return RC_STATUS_OK;
}

struct rc_dma_job *transfer_prepare(struct queue *queue, enum rc_dma_operation operation,
                                    const struct shape *shape, const struct side *destination) {
    struct rc_dma_job *job = memset(&queue->job, 0, sizeof queue->job);
    job->operation = operation;
    job->destination_space = destination->space;
    job->destination_address = destination->memory.device_address + destination->offset;
    job->destination_row_stride = destination->row_stride;
    job->destination_plane_stride = destination->plane_stride;
    job->row_bytes = shape->row_bytes;
    job->rows = shape->rows;
    job->planes = shape->planes;
    queue->work.action = ACTION_START_DMA;
    return job;
}
