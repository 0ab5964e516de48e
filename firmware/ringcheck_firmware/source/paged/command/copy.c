// In the page of the shared checks, since a network copies between any two layers.
#include "operand.h"

enum rc_status kernel_copy(struct queue *queue, const struct command *command) {
    const struct rc_copy *copy = &command->payload.copy;
    const struct shape shape = {copy->row_bytes, copy->rows, copy->planes};
    struct side source = {
        .handle = copy->source,
        .offset = copy->source_offset,
        .row_stride = copy->source_row_stride,
        .plane_stride = copy->source_plane_stride,
    };
    struct side destination = {
        .handle = copy->destination,
        .offset = copy->destination_offset,
        .row_stride = copy->destination_row_stride,
        .plane_stride = copy->destination_plane_stride,
    };
    TRY(transfer_check_arguments(queue, command, &shape, &source, &destination));
    TRY(transfer_resolve(queue, &source));
    TRY(transfer_resolve(queue, &destination));
    if (!(source.memory.permissions & RC_PERMISSION_READ) ||
        !(destination.memory.permissions & RC_PERMISSION_WRITE)) {
        return RC_STATUS_NO_PERMISSION;
    }
    TRY(transfer_check_span(&shape, &source));
    TRY(transfer_check_span(&shape, &destination));
    if (source.space == destination.space && source.first_address <= destination.last_address &&
        destination.first_address <= source.last_address) {
        return RC_STATUS_OVERLAP;
    }

    struct rc_dma_job *job = transfer_prepare(queue, RC_DMA_OPERATION_COPY, &shape, &destination);
    job->source_space = source.space;
    job->source_address = source.memory.device_address + source.offset;
    job->source_row_stride = source.row_stride;
    job->source_plane_stride = source.plane_stride;
    return RC_STATUS_OK;
}
