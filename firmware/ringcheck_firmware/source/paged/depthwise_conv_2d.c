#include "operand.h"

enum rc_status kernel_depthwise_conv_2d(struct queue *queue, const struct command *command) {
    const struct rc_window_command *conv = &command->payload.window;
    uint32_t taps = (uint32_t)conv->kernel_height * conv->kernel_width;
    struct tensors tensors = {
        .weights = {conv->weights_offset, taps * conv->output_channels},
        .scales = {conv->scales_offset, conv->output_channels * sizeof(struct rc_channel_scale)},
    };
    TRY(compute_begin_window(queue, conv, RC_COMPUTE_OPERATION_DEPTHWISE, 1, &tensors));
    if (conv->output_channels % conv->input_channels != 0) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    return compute_prepare(queue, &tensors, conv->output_channels);
}
