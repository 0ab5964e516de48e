#include "operand.h"

enum rc_status kernel_conv_2d(struct queue *queue, const struct command *command) {
    const struct rc_window_command *conv = PAYLOAD_AS(window_command, command);
    struct tensors tensors;
    TRY(compute_begin_window(queue, conv, RC_COMPUTE_OPERATION_CONVOLVE, conv->input_channels,
                             &tensors));
    uint32_t filter_bytes = volume(conv->kernel_height, conv->kernel_width, conv->input_channels);
    tensors.weights =
        (struct span){conv->weights_offset, product(filter_bytes, conv->output_channels)};
    tensors.scales = channel_scales(conv->scales_offset, conv->output_channels);
    return compute_prepare(queue, &tensors);
}
