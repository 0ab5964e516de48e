// Contexts, buffers and tokens, and the handles that name them and queues.
#ifndef OBJECT_H
#define OBJECT_H

#include "cpu.h"

#define CONTEXT_LIMIT 8
#define BUFFER_LIMIT 64
#define TOKEN_LIMIT 32

// Context IDs start at 1, so this matches no context.
#define ANY_CONTEXT 0

enum object_kind { OBJECT_CONTEXT, OBJECT_QUEUE, OBJECT_BUFFER, OBJECT_TOKEN, OBJECT_KINDS };

// A handle is the epoch, then 8 bits of generation, 2 of kind and 6 of index.
#define HANDLE_INDEX_BITS 6
#define HANDLE_INDICES (1u << HANDLE_INDEX_BITS)
_Static_assert(BUFFER_LIMIT <= HANDLE_INDICES, "a handle must be able to name every buffer");

// One for every kind and index that a handle can spell, so a lookup cannot leave the table.
struct object {
    uint8_t generation;
    uint8_t context_id; // Of its owner; zero while the entry is free.
};

struct context {
    uint32_t tensor_address;
    uint32_t tensor_bytes;
    uint32_t dma_jobs;
    uint32_t compute_jobs;
    uint32_t quiet_since;
    uint8_t key_slot;
    bool has_key;
    bool was_active; // Since `quiet_since` was last brought up to date.
};

struct buffer {
    uint32_t device_address;
    uint32_t physical_address;
    uint32_t length_bytes;
    uint32_t permissions;
};

extern struct object objects[OBJECT_KINDS][HANDLE_INDICES];
extern struct context contexts[CONTEXT_LIMIT];
extern struct buffer buffers[BUFFER_LIMIT];
extern uint32_t token_values[TOKEN_LIMIT];

static inline struct context *context_by_id(uint32_t context_id) {
    return &contexts[context_id - 1];
}

// Finds the index of a live object of this kind that the context owns.
MUST_CHECK enum rc_status object_find(uint32_t handle, enum object_kind kind, uint32_t context_id,
                                      uint32_t *index);

// Brings a free entry to life, and returns its handle.
MUST_CHECK uint32_t object_create(enum object_kind kind, uint32_t index, uint32_t context_id);

static inline bool object_is_live(enum object_kind kind, uint32_t index) {
    return objects[kind][index].context_id != 0;
}

static inline void object_destroy(enum object_kind kind, uint32_t index) {
    objects[kind][index].context_id = 0;
}

#endif
