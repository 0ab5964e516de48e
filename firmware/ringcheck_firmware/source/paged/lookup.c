#include "operand.h"

enum rc_status kernel_lookup(struct queue *queue, const struct command *command) {
    const struct rc_lookup *lookup = PAYLOAD_AS(lookup, command);
    if (lookup->precision != RC_PRECISION_INT8) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    uint32_t elements = (uint32_t)lookup->rows * lookup->channels;
    const struct tensors tensors = {
        .input = {lookup->input_offset, elements},
        .output = {lookup->output_offset, elements},
        .table = {lookup->table_offset, RC_LOOKUP_TABLE_BYTES},
        .output_channels = lookup->channels,
        .multiplies = elements,
    };
    struct rc_compute_job *job =
        compute_begin(queue, RC_COMPUTE_OPERATION_LOOKUP, lookup->precision);
    job->input_height = lookup->rows;
    return compute_prepare(queue, &tensors);
}
