// The firmware decides whose each key slot is. It never sees a key.
#include "device.h"
#include "request.h"

enum rc_status request_load_key(const union request *request, struct answer *answer) {
    (void)answer;
    uint32_t context_id;
    TRY(request_find_context(request->load_key.context, &context_id));
    struct context *context = context_by_id(context_id);
    if (context->has_key) {
        return RC_STATUS_BUSY;
    }
    uint32_t taken = 0;
    for (const struct context *other = contexts; other != contexts + CONTEXT_LIMIT; other++) {
        taken |= (uint32_t)other->has_key << other->key_slot;
    }
    for (uint8_t slot = 0; slot < device.key_slots; slot++) {
        if ((taken >> slot & 1) == 0) {
            RC_KEYS->commit = slot;
            context->key_slot = slot;
            context->has_key = true;
            return RC_STATUS_OK;
        }
    }
    return RC_STATUS_NO_RESOURCES;
}
