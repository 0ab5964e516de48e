#include "operand.h"

enum rc_status kernel_fully_connected(struct queue *queue, const struct command *command) {
    const struct rc_fully_connected *layer = &command->payload.fully_connected;
    const struct tensors tensors = {
        .input = {layer->input_offset, (uint32_t)layer->rows * layer->input_channels},
        .output = {layer->output_offset, (uint32_t)layer->rows * layer->output_channels},
        .weights = {layer->weights_offset,
                    (uint32_t)layer->output_channels * layer->input_channels},
        .scales = {layer->scales_offset, layer->output_channels * sizeof(struct rc_channel_scale)},
    };
    struct rc_compute_job *job = memset(&queue->job, 0, sizeof queue->job);
    job->operation = RC_COMPUTE_OPERATION_MATRIX;
    job->precision = layer->precision;
    job->input_height = layer->rows;
    job->input_channels = layer->input_channels;
    job->input_zero_point = layer->input_zero_point;
    job->output_zero_point = layer->output_zero_point;
    job->output_min = layer->output_min;
    job->output_max = layer->output_max;
    uint32_t multiplies = product(tensors.weights.length_bytes, layer->rows);
    if (multiplies == 0 || multiplies > RC_MAX_MULTIPLIES || !compute_has_valid_numbers(job)) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    return compute_prepare(queue, &tensors, layer->output_channels);
}
