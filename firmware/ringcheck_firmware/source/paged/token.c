#include "command.h"

static enum rc_status prepare(struct queue *queue, const struct rc_token_command *command,
                              enum action action) {
    uint32_t index;
    TRY(object_find(command->token, OBJECT_TOKEN, queue->context_id, &index));
    queue->work.token = index;
    queue->work.token_value = command->value;
    queue->work.action = action;
    return RC_STATUS_OK;
}

enum rc_status kernel_token_wait(struct queue *queue, const struct command *command) {
    return prepare(queue, &command->payload.token, ACTION_BEGIN_WAIT);
}

enum rc_status kernel_token_signal(struct queue *queue, const struct command *command) {
    return prepare(queue, &command->payload.token, ACTION_SIGNAL_TOKEN);
}
