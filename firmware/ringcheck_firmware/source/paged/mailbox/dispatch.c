// The checks that every request gets, the handshake, and the reply.
#include "device.h"
#include "request.h"

static enum rc_status request_hello(const union request *request, struct answer *answer) {
    if (request->hello.abi_major != RC_ABI_MAJOR) {
        log_line("refused a host of ABI %u.%u: this firmware has %u.%u", request->hello.abi_major,
                 request->hello.abi_minor, RC_ABI_MAJOR, RC_ABI_MINOR);
        answer->value = RC_ABI_MAJOR << 16 | RC_ABI_MINOR;
        return RC_STATUS_ABI_MISMATCH;
    }
    device.has_negotiated = true;
    device.granted_features = request->hello.features & device.offered_features;
    answer->value = device.granted_features;
    return RC_STATUS_OK;
}

#define OBJECT_BYTES sizeof(struct rc_object_request)

static const struct request_type {
    request_handler *run;
    uint8_t code;
    uint8_t used_bytes;
    uint32_t feature;
} request_types[] = {
    {request_hello, RC_REQUEST_CODE_HELLO, sizeof(struct rc_hello), 0},
    {request_create_context, RC_REQUEST_CODE_CREATE_CONTEXT, sizeof(struct rc_create_context), 0},
    {request_destroy_context, RC_REQUEST_CODE_DESTROY_CONTEXT, OBJECT_BYTES, 0},
    {request_map_buffer, RC_REQUEST_CODE_MAP_BUFFER, sizeof(struct rc_map_buffer), 0},
    {request_unmap_buffer, RC_REQUEST_CODE_UNMAP_BUFFER, OBJECT_BYTES, 0},
    {request_create_queue, RC_REQUEST_CODE_CREATE_QUEUE,
     offsetof(struct rc_create_queue, reserved0), 0},
    {request_destroy_queue, RC_REQUEST_CODE_DESTROY_QUEUE, OBJECT_BYTES, 0},
    {request_reset_queue, RC_REQUEST_CODE_RESET_QUEUE, OBJECT_BYTES, 0},
    {request_create_token, RC_REQUEST_CODE_CREATE_TOKEN, sizeof(struct rc_create_token),
     RC_FEATURE_TOKENS},
    {request_destroy_token, RC_REQUEST_CODE_DESTROY_TOKEN, OBJECT_BYTES, RC_FEATURE_TOKENS},
    {request_read_token, RC_REQUEST_CODE_READ_TOKEN, OBJECT_BYTES, RC_FEATURE_TOKENS},
    {request_set_trace, RC_REQUEST_CODE_SET_TRACE, sizeof(struct rc_set_trace), RC_FEATURE_TRACE},
    {request_suspend, RC_REQUEST_CODE_SUSPEND, 0, RC_FEATURE_SUSPEND},
    {request_resume, RC_REQUEST_CODE_RESUME, 0, RC_FEATURE_SUSPEND},
    {request_load_key, RC_REQUEST_CODE_LOAD_KEY, sizeof(struct rc_load_key), RC_FEATURE_ENCRYPTION},
};

static enum rc_status run(const struct rc_mailbox_request *message, struct answer *answer) {
    if (message->epoch != retention.epoch) {
        return RC_STATUS_STALE_EPOCH;
    }
    const struct request_type *type = request_types;
    while (type->code != message->code) {
        if (++type == request_types + COUNT_OF(request_types)) {
            return RC_STATUS_BAD_OPCODE;
        }
    }
    if (device.has_negotiated == (type->code == RC_REQUEST_CODE_HELLO) ||
        (device.is_suspended && type->code != RC_REQUEST_CODE_RESUME)) {
        return RC_STATUS_BAD_STATE;
    }
    union request request;
    copy_words(&request, message->payload, sizeof request);
    uint32_t features = type->feature;
    if (type->code == RC_REQUEST_CODE_CREATE_QUEUE && request.create_queue.priority != 0) {
        features |= RC_FEATURE_PRIORITIES;
    }
    if (features & ~device.granted_features) {
        return RC_STATUS_FEATURE_DISABLED;
    }
    if (!is_all_zero(request.bytes + type->used_bytes, sizeof request - type->used_bytes)) {
        return RC_STATUS_RESERVED_BITS;
    }
    return type->run(&request, answer);
}

void mailbox_serve(void) {
    volatile struct rc_mailbox_reply *reply = &device.control->reply;
    struct rc_mailbox_request message;
    copy_words(&message, &device.control->request, sizeof message);
    if (message.sequence == reply->sequence) {
        return;
    }
    struct answer answer = {0};
    reply->status = run(&message, &answer);
    reply->epoch = (uint16_t)retention.epoch;
    reply->handle = answer.handle;
    reply->value = answer.value;
    cpu_fence();
    reply->sequence = message.sequence;
    device_interrupt_host();
}

enum rc_status request_allocate(enum object_kind kind, uint32_t limit, uint32_t context_id,
                                uint32_t *index, struct answer *answer) {
    for (*index = 0; *index < limit; ++*index) {
        if (!object_is_live(kind, *index)) {
            answer->handle = object_create(kind, *index, context_id);
            return RC_STATUS_OK;
        }
    }
    return RC_STATUS_NO_RESOURCES;
}

bool request_is_in_ddr(uint32_t address, uint32_t length_bytes) {
    return address >= device.ddr_base &&
           fits(address - device.ddr_base, length_bytes, device.ddr_bytes);
}
