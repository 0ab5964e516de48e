// What the host and the firmware agree on.
#ifndef NVME_H
#define NVME_H

#include <stdint.h>

#define HOST_MEMORY 0x80000000u
#define HOST_MEMORY_BYTES (1u << 20)
#define ADMIN_SUBMIT HOST_MEMORY
#define ADMIN_SUBMIT_ENTRIES 16
#define ADMIN_COMPLETE (ADMIN_SUBMIT + ADMIN_SUBMIT_ENTRIES * sizeof(union command))
#define ADMIN_COMPLETE_ENTRIES 8

#define MAX_SUBMIT_ENTRIES 64
#define MAX_COMPLETE_ENTRIES 32
#define MAX_BUFFER_BYTES 4096
// A handle holds the reset generation, a serial number and a slot. A queue's slot is the index of
// its doorbells.
#define SLOT_MASK 0xfu

enum { OP_CREATE_QUEUE = 1, OP_DELETE_QUEUE, OP_ABORT, OP_MAP, OP_UNMAP, OP_COPY };

enum {
    STATUS_OK,
    STATUS_BAD_OPCODE,
    STATUS_BAD_FIELD,
    STATUS_BAD_HANDLE,
    STATUS_BUSY,
    STATUS_NOT_FOUND,
    STATUS_ABORTED,
    STATUS_TIMEOUT,
    STATUS_DMA_ERROR,
};

#define COMMAND_HEADER                                                                             \
    uint8_t opcode, reserved;                                                                      \
    uint16_t id

// These three go on the admin queue.
struct create_queue {
    COMMAND_HEADER;
    uint32_t submit_address, complete_address;
    uint16_t submit_entries, complete_entries;
};

struct delete_queue {
    COMMAND_HEADER;
    uint32_t queue;
};

struct abort {
    COMMAND_HEADER;
    uint32_t queue;
    uint16_t victim;
};

// These go on an I/O queue, which owns the buffers that it maps.
struct map {
    COMMAND_HEADER;
    uint32_t address, length;
};

struct unmap {
    COMMAND_HEADER;
    uint32_t buffer;
};

struct copy {
    COMMAND_HEADER;
    uint32_t source, target;
    uint16_t source_offset, target_offset;
    uint32_t length;
};

union command {
    struct {
        COMMAND_HEADER;
    };
    struct create_queue create_queue;
    struct delete_queue delete_queue;
    struct abort abort;
    struct map map;
    struct unmap unmap;
    struct copy copy;
    uint32_t words[5];
};

struct completion {
    uint32_t result;
    uint16_t id;
    union {
        uint16_t last_word;
        struct {
            uint16_t phase : 1, status : 15;
        };
    };
};

#endif
