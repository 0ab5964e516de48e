#include "operand.h"

enum rc_status kernel_depthwise_conv_2d(struct queue *queue, const struct command *command) {
    const struct rc_window_command *conv = PAYLOAD_AS(window_command, command);
    struct tensors tensors;
    TRY(compute_begin_window(queue, conv, RC_COMPUTE_OPERATION_DEPTHWISE, 1, &tensors));
    if (conv->output_channels % conv->input_channels != 0) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    uint32_t weights_bytes = volume(conv->kernel_height, conv->kernel_width, conv->output_channels);
    tensors.weights = (struct span){conv->weights_offset, weights_bytes};
    tensors.scales = channel_scales(conv->scales_offset, conv->output_channels);
    return compute_prepare(queue, &tensors);
}
