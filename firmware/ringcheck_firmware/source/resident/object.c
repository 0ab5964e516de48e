#include "object.h"

#include "device.h"

struct object objects[OBJECT_KINDS][HANDLE_INDICES];
struct context contexts[CONTEXT_LIMIT];
struct buffer buffers[BUFFER_LIMIT];
uint32_t token_values[TOKEN_LIMIT];

static uint32_t handle_of(enum object_kind kind, uint32_t index) {
    return retention.epoch << 16 | (uint32_t)objects[kind][index].generation << 8 |
           (uint32_t)kind << HANDLE_INDEX_BITS | index;
}

enum rc_status object_find(uint32_t handle, enum object_kind kind, uint32_t context_id,
                           uint32_t *index) {
    uint32_t epoch = handle >> 16;
    if (epoch != retention.epoch && epoch != 0) {
        return RC_STATUS_STALE_EPOCH;
    }
    *index = handle % HANDLE_INDICES;
    if (!object_is_live(kind, *index) || handle != handle_of(kind, *index)) {
        return RC_STATUS_BAD_HANDLE;
    }
    if (context_id != ANY_CONTEXT && objects[kind][*index].context_id != context_id) {
        return RC_STATUS_BAD_HANDLE;
    }
    return RC_STATUS_OK;
}

uint32_t object_create(enum object_kind kind, uint32_t index, uint32_t context_id) {
    objects[kind][index].generation++;
    objects[kind][index].context_id = (uint8_t)context_id;
    return handle_of(kind, index);
}
