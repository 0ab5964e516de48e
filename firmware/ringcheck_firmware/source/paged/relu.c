#include "operand.h"

enum rc_status kernel_relu(struct queue *queue, const struct command *command) {
    const struct rc_relu *relu = PAYLOAD_AS(relu, command);
    uint32_t elements = (uint32_t)relu->rows * relu->channels;
    const struct tensors tensors = {
        .input = {relu->input_offset, elements},
        .output = {relu->output_offset, elements},
        .scales = channel_scales(relu->scales_offset, 1),
        .output_channels = relu->channels,
        .multiplies = elements,
    };
    struct rc_compute_job *job =
        compute_begin(queue, RC_COMPUTE_OPERATION_RESCALE, relu->precision);
    job->input_height = relu->rows;
    job->input_zero_point = relu->input_zero_point;
    job->output_zero_point = relu->output_zero_point;
    job->output_min = relu->output_min;
    job->output_max = relu->output_max;
    return compute_prepare(queue, &tensors);
}
