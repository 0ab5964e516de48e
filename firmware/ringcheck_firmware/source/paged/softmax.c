#include "operand.h"

enum rc_status kernel_softmax(struct queue *queue, const struct command *command) {
    const struct rc_softmax *softmax = PAYLOAD_AS(softmax, command);
    uint32_t elements = (uint32_t)softmax->rows * softmax->channels;
    const struct tensors tensors = {
        .input = {softmax->input_offset, elements},
        .output = {softmax->output_offset, elements},
        .table = {softmax->table_offset, RC_SOFTMAX_TABLE_BYTES},
        .output_channels = softmax->channels,
        .multiplies = elements,
    };
    if (softmax->channels > RC_MAX_SOFTMAX_DEPTH || softmax->precision != RC_PRECISION_INT8) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    struct rc_compute_job *job =
        compute_begin(queue, RC_COMPUTE_OPERATION_SOFTMAX, softmax->precision);
    job->input_height = softmax->rows;
    return compute_prepare(queue, &tensors);
}
