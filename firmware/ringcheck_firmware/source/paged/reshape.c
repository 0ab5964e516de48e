#include "operand.h"

enum rc_status kernel_reshape(struct queue *queue, const struct command *command) {
    const struct rc_reshape *reshape = PAYLOAD_AS(reshape, command);
    uint32_t elements = (uint32_t)reshape->rows * reshape->channels;
    const struct tensors tensors = {
        .input = {reshape->input_offset, elements},
        .output = {reshape->output_offset, elements},
        .output_channels = reshape->channels,
        .multiplies = elements,
    };
    struct rc_compute_job *job =
        compute_begin(queue, RC_COMPUTE_OPERATION_MOVE, reshape->precision);
    job->input_height = reshape->rows;
    return compute_prepare(queue, &tensors);
}
