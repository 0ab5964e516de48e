#include "operand.h"

enum rc_status kernel_conv_2d(struct queue *queue, const struct command *command) {
    const struct rc_window_command *conv = &command->payload.window;
    uint32_t filter_bytes =
        (uint32_t)conv->kernel_height * conv->kernel_width * conv->input_channels;
    struct tensors tensors = {
        .weights = {conv->weights_offset, product(filter_bytes, conv->output_channels)},
        .scales = {conv->scales_offset, conv->output_channels * sizeof(struct rc_channel_scale)},
    };
    TRY(compute_begin_window(queue, conv, RC_COMPUTE_OPERATION_CONVOLVE, conv->input_channels,
                             &tensors));
    return compute_prepare(queue, &tensors, conv->output_channels);
}
