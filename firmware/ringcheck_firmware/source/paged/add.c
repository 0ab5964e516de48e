// ADD, and the two other commands that take its payload.
#include "operand.h"

static bool broadcasts(uint32_t addend_size, uint32_t size) {
    return addend_size == 1 || addend_size == size;
}

static enum rc_status combine(struct queue *queue, const struct command *command,
                              enum rc_compute_operation operation, uint32_t scale_count) {
    const struct rc_add *add = PAYLOAD_AS(add, command);
    if (!broadcasts(add->addend_height, add->height) ||
        !broadcasts(add->addend_width, add->width) ||
        !broadcasts(add->addend_channels, add->channels)) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    uint32_t elements = volume(add->height, add->width, add->channels);
    uint32_t addends = volume(add->addend_height, add->addend_width, add->addend_channels);
    const struct tensors tensors = {
        .input = {add->input_offset, elements},
        .second_input = {add->addend_offset, addends},
        .output = {add->output_offset, elements},
        .scales = channel_scales(add->scales_offset, scale_count),
        .output_channels = add->channels,
        .multiplies = elements,
    };
    struct rc_compute_job *job = compute_begin(queue, operation, add->precision);
    job->input_height = add->addend_height;
    job->input_width = add->addend_width;
    job->input_channels = add->addend_channels;
    job->output_height = add->height;
    job->output_width = add->width;
    job->addend_zero_point = add->addend_zero_point;
    job->input_zero_point = add->input_zero_point;
    job->output_zero_point = add->output_zero_point;
    job->output_min = add->output_min;
    job->output_max = add->output_max;
    return compute_prepare(queue, &tensors);
}

enum rc_status kernel_add(struct queue *queue, const struct command *command) {
    return combine(queue, command, RC_COMPUTE_OPERATION_ADD, 3);
}

enum rc_status kernel_mul(struct queue *queue, const struct command *command) {
    return combine(queue, command, RC_COMPUTE_OPERATION_MULTIPLY, 1);
}

enum rc_status kernel_prelu(struct queue *queue, const struct command *command) {
    return combine(queue, command, RC_COMPUTE_OPERATION_RECTIFY, 2);
}
