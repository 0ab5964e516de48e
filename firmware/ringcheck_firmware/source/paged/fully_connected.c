#include "operand.h"

enum rc_status kernel_fully_connected(struct queue *queue, const struct command *command) {
    const struct rc_fully_connected *layer = PAYLOAD_AS(fully_connected, command);
    const struct tensors tensors = {
        .input = {layer->input_offset, (uint32_t)layer->rows * layer->input_channels},
        .output = {layer->output_offset, (uint32_t)layer->rows * layer->output_channels},
        .weights = {layer->weights_offset,
                    (uint32_t)layer->output_channels * layer->input_channels},
        .scales = channel_scales(layer->scales_offset, layer->output_channels),
        .output_channels = layer->output_channels,
        .multiplies = volume(layer->rows, layer->input_channels, layer->output_channels),
    };
    struct rc_compute_job *job =
        compute_begin(queue, RC_COMPUTE_OPERATION_MATRIX, layer->precision);
    job->input_height = layer->rows;
    job->input_channels = layer->input_channels;
    job->input_zero_point = layer->input_zero_point;
    job->output_zero_point = layer->output_zero_point;
    job->output_min = layer->output_min;
    job->output_max = layer->output_max;
    return compute_prepare(queue, &tensors);
}
