// What the remote shares with its host: virtio's split ring, RPMsg, and remoteproc's table.
#pragma once
#include <stdint.h>

#define ENTRIES 16
#define VRING_ALIGN 4096
#define BUFFER_BYTES 512
#define ADDRESS_ANY 0xffffffffu

enum { STATUS_DRIVER_OK = 0x04, STATUS_NEEDS_RESET = 0x40 };
enum { FEATURE_NAME_SERVICE = 1 << 0, FEATURE_EVENT_INDEX = 1 << 29 };
enum { DESCRIPTOR_NEXT = 1, DESCRIPTOR_WRITE = 2 };
enum { NAME_SERVICE_ADDRESS = 53, ECHO_ADDRESS = 30, ACCELERATOR_ADDRESS = 31 };

struct descriptor {
    uint64_t address;
    uint32_t length;
    uint16_t flags, next;
};

struct available_ring {
    uint16_t flags, index, heads[ENTRIES], used_event;
};

struct used_ring {
    uint16_t flags, index;
    struct used_entry {
        uint32_t head, length;
    } entries[ENTRIES];
    uint16_t available_event;
};

struct header {
    uint32_t source, destination, reserved;
    uint16_t length, flags;
};

struct announcement {
    char name[32];
    uint32_t address, flags;
};

struct resource_table {
    uint32_t version, count, reserved[2], offsets[3];
    struct {
        uint32_t type, address, physical_address, length, flags, reserved;
        char name[32];
    } buffers;
    struct {
        uint32_t type;
        char *address;
        uint32_t length, reserved;
        char name[32];
    } trace;
    struct {
        uint32_t type, id, notify_id, offered, accepted, config_length;
        uint8_t status, vring_count, reserved[2];
        struct {
            uint32_t address, align, entries, notify_id, reserved;
        } vrings[2];
    } vdev;
};

// The accelerator service. Each request gets one reply, and a bad one gets only a status.
#define MAX_VALUES 64

enum operation { SUM = 0x53554d31, DOT = 0x444f5431, RELU = 0x52454c31 };
enum outcome { DONE, BAD_LENGTH, BAD_OPERATION };

struct request {
    uint32_t operation;
    uint32_t count;
    int8_t values[]; // For DOT, two vectors of `count` each.
};

struct reply {
    uint32_t outcome;
    int32_t sum;
    int8_t values[MAX_VALUES]; // Sent only for RELU, and only `count` of them.
};
