#include "operand.h"

enum rc_status kernel_average_pool_2d(struct queue *queue, const struct command *command) {
    return compute_pool(queue, PAYLOAD_AS(window_command, command), RC_COMPUTE_OPERATION_AVERAGE);
}
