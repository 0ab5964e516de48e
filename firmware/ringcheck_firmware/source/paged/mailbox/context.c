#include "device.h"
#include "request.h"
#include "watchdog.h"

#define CLEAR_BYTES_BETWEEN_BEATS 0x10000

enum rc_status request_find_context(uint32_t handle, uint32_t *context_id) {
    uint32_t index;
    TRY(object_find(handle, OBJECT_CONTEXT, ANY_CONTEXT, &index));
    *context_id = index + 1;
    return RC_STATUS_OK;
}

// The lowest address at which a share of this size meets no other; zero if there is none.
static uint32_t find_share(uint32_t share_bytes) {
    uint32_t address = device.tensor_base;
    const struct context *other = contexts;
    while (fits(address - device.tensor_base, share_bytes, device.tensor_bytes)) {
        if (other == contexts + CONTEXT_LIMIT) {
            return address;
        }
        uint32_t other_end = other->tensor_address + other->tensor_bytes;
        if (address < other_end && other->tensor_address < address + share_bytes) {
            address = other_end;
            other = contexts;
        } else {
            other++;
        }
    }
    return 0;
}

// Before the share is cleared: afterwards it would hide an error that came in between.
static void renew_share(uint32_t address, uint32_t share_bytes) {
    if (share_bytes != 0) {
        RC_ECC->renew_address = address;
        RC_ECC->renew_bytes = share_bytes;
    }
}

// By the controller, since every channel may be busy or hung.
static void clear_share(uint32_t address, uint32_t share_bytes) {
    for (uint32_t offset = 0; offset < share_bytes; offset += 8 * sizeof(uint32_t)) {
        volatile uint32_t *words = (void *)(address + offset);
        words[0] = 0;
        words[1] = 0;
        words[2] = 0;
        words[3] = 0;
        words[4] = 0;
        words[5] = 0;
        words[6] = 0;
        words[7] = 0;
        if (offset != 0 && offset % CLEAR_BYTES_BETWEEN_BEATS == 0) {
            watchdog_beat(RC_TIMER->now);
        }
    }
}

static void show_free_tensor_bytes(void) {
    uint32_t free_bytes = device.tensor_bytes;
    for (uint32_t index = 0; index < CONTEXT_LIMIT; index++) {
        free_bytes -= contexts[index].tensor_bytes;
    }
    device.control->status.free_tensor_bytes = free_bytes;
}

enum rc_status request_create_context(const union request *request, struct answer *answer) {
    uint32_t context_id = request->create_context.context_id;
    uint32_t share_bytes = request->create_context.tensor_bytes;
    if (context_id == 0 || context_id > CONTEXT_LIMIT) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    if (share_bytes % RC_TENSOR_SHARE_ALIGNMENT != 0) {
        return RC_STATUS_MISALIGNED;
    }
    if (object_is_live(OBJECT_CONTEXT, context_id - 1)) {
        return RC_STATUS_BUSY;
    }
    uint32_t address = 0;
    if (share_bytes != 0 && (address = find_share(share_bytes)) == 0) {
        return RC_STATUS_NO_RESOURCES;
    }
    renew_share(address, share_bytes);
    clear_share(address, share_bytes);
    context_by_id(context_id)->tensor_address = address;
    context_by_id(context_id)->tensor_bytes = share_bytes;
    show_free_tensor_bytes();
    answer->handle = object_create(OBJECT_CONTEXT, context_id - 1, context_id);
    answer->value = address;
    return RC_STATUS_OK;
}

enum rc_status request_destroy_context(const union request *request, struct answer *answer) {
    (void)answer;
    uint32_t context_id;
    TRY(request_find_context(request->object.handle, &context_id));
    for (enum object_kind kind = 0; kind < OBJECT_KINDS; kind++) {
        for (uint32_t index = 0; index < HANDLE_INDICES; index++) {
            if (objects[kind][index].context_id == context_id) {
                if (kind == OBJECT_QUEUE) {
                    request_drop_queue(&queues[index]);
                }
                object_destroy(kind, index);
            }
        }
    }
    if (context_by_id(context_id)->has_key) {
        RC_KEYS->erase = 1u << context_by_id(context_id)->key_slot;
    }
    memset(context_by_id(context_id), 0, sizeof(struct context));
    show_free_tensor_bytes();
    return RC_STATUS_OK;
}
