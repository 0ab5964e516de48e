#include "operand.h"

static bool lies_within(uint32_t before, uint32_t input_size, uint32_t output_size) {
    return input_size != 0 && before + input_size <= output_size;
}

enum rc_status kernel_pad(struct queue *queue, const struct command *command) {
    const struct rc_pad *pad = PAYLOAD_AS(pad, command);
    if (!lies_within(pad->rows_before, pad->input_height, pad->output_height) ||
        !lies_within(pad->columns_before, pad->input_width, pad->output_width) ||
        !lies_within(pad->channels_before, pad->input_channels, pad->output_channels)) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    uint32_t inputs = volume(pad->input_height, pad->input_width, pad->input_channels);
    uint32_t outputs = volume(pad->output_height, pad->output_width, pad->output_channels);
    const struct tensors tensors = {
        .input = {pad->input_offset, inputs},
        .output = {pad->output_offset, outputs},
        .output_channels = pad->output_channels,
        .multiplies = outputs,
    };
    struct rc_compute_job *job = compute_begin(queue, RC_COMPUTE_OPERATION_PAD, pad->precision);
    job->input_height = pad->input_height;
    job->input_width = pad->input_width;
    job->input_channels = pad->input_channels;
    job->output_height = pad->output_height;
    job->output_width = pad->output_width;
    job->rows_before = pad->rows_before;
    job->columns_before = pad->columns_before;
    job->channels_before = pad->channels_before;
    job->output_zero_point = pad->value;
    return compute_prepare(queue, &tensors);
}
