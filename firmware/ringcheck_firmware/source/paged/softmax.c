#include "operand.h"

enum rc_status kernel_softmax(struct queue *queue, const struct command *command) {
    const struct rc_softmax *softmax = &command->payload.softmax;
    uint32_t elements = (uint32_t)softmax->rows * softmax->channels;
    const struct tensors tensors = {
        .input = {softmax->input_offset, elements},
        .output = {softmax->output_offset, elements},
        .weights = {softmax->table_offset, RC_SOFTMAX_TABLE_BYTES},
    };
    if (elements == 0 || elements > RC_MAX_MULTIPLIES || softmax->channels > RC_MAX_SOFTMAX_DEPTH ||
        softmax->precision != RC_PRECISION_INT8) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    if (softmax->table_offset % 4 != 0) {
        return RC_STATUS_MISALIGNED;
    }
    struct rc_compute_job *job = memset(&queue->job, 0, sizeof queue->job);
    job->operation = RC_COMPUTE_OPERATION_SOFTMAX;
    job->precision = softmax->precision;
    job->input_height = softmax->rows;
    return compute_prepare(queue, &tensors, softmax->channels);
}
