#include "operand.h"

enum rc_status kernel_average_pool_2d(struct queue *queue, const struct command *command) {
    const struct rc_window_command *pool = &command->payload.window;
    struct tensors tensors = {0};
    if (pool->output_channels != pool->input_channels || pool->dilation_height != 1 ||
        pool->dilation_width != 1 || pool->weights_offset != 0 || pool->scales_offset != 0 ||
        pool->input_zero_point != 0 || pool->output_zero_point != 0) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    TRY(compute_begin_window(queue, pool, RC_COMPUTE_OPERATION_AVERAGE, 1, &tensors));
    return compute_prepare(queue, &tensors, pool->output_channels);
}
