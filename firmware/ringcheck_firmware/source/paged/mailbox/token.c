#include "request.h"

enum rc_status request_create_token(const union request *request, struct answer *answer) {
    uint32_t context_id;
    uint32_t index;
    TRY(request_find_context(request->create_token.context, &context_id));
    TRY(request_allocate(OBJECT_TOKEN, TOKEN_LIMIT, context_id, &index, answer));
    token_values[index] = request->create_token.value;
    return RC_STATUS_OK;
}

static bool uses_token(const struct work *work, uint32_t index) {
    return work->token == index &&
           (work->action == ACTION_SIGNAL_TOKEN || work->action == ACTION_BEGIN_WAIT ||
            work->action == ACTION_WAIT_TOKEN);
}

enum rc_status request_destroy_token(const union request *request, struct answer *answer) {
    (void)answer;
    uint32_t index;
    TRY(object_find(request->object.handle, OBJECT_TOKEN, ANY_CONTEXT, &index));
    for (const struct queue *queue = queues; queue != queues + RC_MAX_QUEUES; queue++) {
        if (uses_token(&queue->work, index)) {
            return RC_STATUS_BUSY;
        }
    }
    object_destroy(OBJECT_TOKEN, index);
    return RC_STATUS_OK;
}

enum rc_status request_read_token(const union request *request, struct answer *answer) {
    uint32_t index;
    TRY(object_find(request->object.handle, OBJECT_TOKEN, ANY_CONTEXT, &index));
    answer->value = token_values[index];
    return RC_STATUS_OK;
}
