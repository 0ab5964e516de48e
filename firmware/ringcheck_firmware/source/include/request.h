// Mailbox requests. A handler changes nothing until all its checks have passed.
#ifndef REQUEST_H
#define REQUEST_H

#include "operand.h"

union request {
    uint8_t bytes[RC_REQUEST_PAYLOAD_BYTES];
    struct rc_hello hello;
    struct rc_create_context create_context;
    struct rc_map_buffer map_buffer;
    struct rc_create_queue create_queue;
    struct rc_create_token create_token;
    struct rc_object_request object;
    struct rc_set_trace set_trace;
    struct rc_load_key load_key;
};

struct answer {
    uint32_t handle;
    uint32_t value;
};

typedef enum rc_status request_handler(const union request *request, struct answer *answer);

MUST_CHECK request_handler request_create_context, request_destroy_context;
MUST_CHECK request_handler request_map_buffer, request_unmap_buffer;
MUST_CHECK request_handler request_create_queue, request_destroy_queue, request_reset_queue;
MUST_CHECK request_handler request_create_token, request_destroy_token, request_read_token;
MUST_CHECK request_handler request_set_trace, request_suspend, request_resume;
MUST_CHECK request_handler request_load_key;

// Finds the ID of the context that a handle names.
MUST_CHECK enum rc_status request_find_context(uint32_t handle, uint32_t *context_id);

// Creates an object at the first free index below `limit`.
MUST_CHECK enum rc_status request_allocate(enum object_kind kind, uint32_t limit,
                                           uint32_t context_id, uint32_t *index,
                                           struct answer *answer);

static inline bool request_is_ring_size(uint32_t entries, uint32_t fewest, uint32_t most) {
    return entries >= fewest && entries <= most && (entries & (entries - 1)) == 0;
}

MUST_CHECK bool request_is_in_ddr(uint32_t address, uint32_t length_bytes);

// Stops the queue's work and takes the queue out of use.
void request_drop_queue(struct queue *queue);

#endif
