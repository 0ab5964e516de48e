#include "operand.h"

enum rc_status kernel_mean(struct queue *queue, const struct command *command) {
    const struct rc_mean *mean = PAYLOAD_AS(mean, command);
    uint32_t inputs = volume(mean->rows, mean->terms, mean->channels);
    const struct tensors tensors = {
        .input = {mean->input_offset, inputs},
        .output = {mean->output_offset, (uint32_t)mean->rows * mean->channels},
        .scales = channel_scales(mean->scales_offset, 1),
        .output_channels = mean->channels,
        .multiplies = inputs,
    };
    struct rc_compute_job *job = compute_begin(queue, RC_COMPUTE_OPERATION_MEAN, mean->precision);
    job->input_height = mean->rows;
    job->input_width = mean->terms;
    job->input_zero_point = mean->input_zero_point;
    job->output_zero_point = mean->output_zero_point;
    job->output_min = mean->output_min;
    job->output_max = mean->output_max;
    return compute_prepare(queue, &tensors);
}
