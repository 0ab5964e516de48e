#include "operand.h"

enum rc_status kernel_fill(struct queue *queue, const struct command *command) {
    const struct rc_fill *fill = &command->payload.fill;
    const struct shape shape = {fill->row_bytes, fill->rows, fill->planes};
    struct side destination = {
        .handle = fill->destination,
        .offset = fill->destination_offset,
        .row_stride = fill->destination_row_stride,
        .plane_stride = fill->destination_plane_stride,
    };
    TRY(transfer_check_arguments(queue, command, &shape, NULL, &destination));
    TRY(transfer_resolve(queue, &destination));
    if (!(destination.memory.permissions & RC_PERMISSION_WRITE)) {
        return RC_STATUS_NO_PERMISSION;
    }
    TRY(transfer_check_span(&shape, &destination));
    transfer_prepare(queue, RC_DMA_OPERATION_FILL, &shape, &destination)->pattern = fill->pattern;
    return RC_STATUS_OK;
}
