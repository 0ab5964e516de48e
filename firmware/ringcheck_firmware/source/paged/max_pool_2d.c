#include "operand.h"

enum rc_status kernel_max_pool_2d(struct queue *queue, const struct command *command) {
    return compute_pool(queue, PAYLOAD_AS(window_command, command), RC_COMPUTE_OPERATION_MAXIMUM);
}
