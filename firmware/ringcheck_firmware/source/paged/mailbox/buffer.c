#include "request.h"

#define ALL_PERMISSIONS (RC_PERMISSION_READ | RC_PERMISSION_WRITE | RC_PERMISSION_EXECUTE)

enum rc_status request_map_buffer(const union request *request, struct answer *answer) {
    const struct rc_map_buffer *map = &request->map_buffer;
    uint32_t context_id;
    uint32_t index;
    if (map->length_bytes == 0 || map->permissions == 0 || map->permissions & ~ALL_PERMISSIONS) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    TRY(request_find_context(map->context, &context_id));
    if (map->physical_address % 4 != 0) {
        return RC_STATUS_MISALIGNED;
    }
    if (map->length_bytes - 1 > UINT32_MAX - map->device_address ||
        !request_is_in_ddr(map->physical_address, map->length_bytes)) {
        return RC_STATUS_OUT_OF_RANGE;
    }
    TRY(request_allocate(OBJECT_BUFFER, BUFFER_LIMIT, context_id, &index, answer));
    buffers[index] = (struct buffer){
        .device_address = map->device_address,
        .physical_address = map->physical_address,
        .length_bytes = map->length_bytes,
        .permissions = map->permissions,
    };
    return RC_STATUS_OK;
}

enum rc_status request_unmap_buffer(const union request *request, struct answer *answer) {
    (void)answer;
    uint32_t index;
    TRY(object_find(request->object.handle, OBJECT_BUFFER, ANY_CONTEXT, &index));
    for (const struct queue *queue = queues; queue != queues + RC_MAX_QUEUES; queue++) {
        if (bit_is_set(queue->work.pinned_buffers, index)) {
            return RC_STATUS_BUSY;
        }
    }
    object_destroy(OBJECT_BUFFER, index);
    return RC_STATUS_OK;
}
