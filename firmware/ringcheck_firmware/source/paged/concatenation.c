#include "operand.h"

enum rc_status kernel_concatenation(struct queue *queue, const struct command *command) {
    const struct rc_concatenation *join = PAYLOAD_AS(concatenation, command);
    if (join->input_channels == 0 || join->output_channels <= join->input_channels) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    uint32_t inputs = (uint32_t)join->rows * join->input_channels;
    uint32_t outputs = (uint32_t)join->rows * join->output_channels;
    const struct tensors tensors = {
        .input = {join->input_offset, inputs},
        .second_input = {join->second_offset, outputs - inputs},
        .output = {join->output_offset, outputs},
        .output_channels = join->output_channels,
        .multiplies = outputs,
    };
    struct rc_compute_job *job =
        compute_begin(queue, RC_COMPUTE_OPERATION_CONCATENATE, join->precision);
    job->input_height = join->rows;
    job->input_channels = join->input_channels;
    return compute_prepare(queue, &tensors);
}
