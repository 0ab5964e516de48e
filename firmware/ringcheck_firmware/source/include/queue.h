// A queue: its two rings, and the one descriptor that it has in hand.
#ifndef QUEUE_H
#define QUEUE_H

#include "object.h"

// What a command needs next. A kernel validates the command and sets this; the scheduler does it.
enum action {
    ACTION_TAKE_RECORD,
    ACTION_ADVANCE, // The command has nothing more to do.
    ACTION_START_DMA,
    ACTION_START_COMPUTE,
    ACTION_START_VISION,
    ACTION_START_AUDIO,
    ACTION_SIGNAL_TOKEN,
    ACTION_BEGIN_WAIT,
    ACTION_WAIT_TOKEN,
    ACTION_FINISH,
};

// A call or a loop in progress. Addresses are physical.
struct frame {
    uint32_t start;
    uint32_t next;
    uint32_t end;
    uint32_t iterations;
    uint32_t source_step;
    uint32_t destination_step;
    uint32_t iteration;
    bool is_loop;
    uint8_t binding_count;
    uint8_t bindings[RC_MAX_BINDINGS]; // Buffer indices.
};

// Zeroed when the descriptor completes.
struct work {
    bool is_started;
    bool must_drain;     // Each action waits for every job of the descriptor.
    uint8_t action;      // An `enum action`.
    uint8_t opcode;      // Of the command or record taken last.
    uint8_t depth;       // Frames in use.
    uint16_t status;     // For ACTION_FINISH.
    uint32_t engines;    // A bit for each engine that runs one of its jobs.
    uint32_t started_at; // Times are readings of the timer.
    uint32_t records;
    uint32_t value;
    uint32_t token;
    uint32_t token_value;
    uint32_t wait_began_at;
    uint32_t pinned_buffers[(BUFFER_LIMIT + 31) / 32];
};

union job {
    struct rc_job tag;
    struct rc_dma_job dma;
    struct rc_compute_job compute;
    struct rc_vision_job vision;
    struct rc_audio_job audio;
};

struct queue {
    uint8_t state; // An `enum rc_queue_state`.
    uint8_t index;
    uint8_t context_id;
    uint8_t priority;
    uint16_t generation;
    uint16_t first_sequence;
    uint16_t submitted; // The sequence number after the last descriptor.
    uint16_t sequence;  // Of the oldest unfinished command.
    uint16_t consumed;
    bool may_have_consumed; // A doorbell has rung since CONSUMED was read.
    uint8_t traced_wait;    // An `enum rc_wait_reason`.
    uint16_t descriptor_entries;
    uint16_t completion_entries;
    uint32_t descriptor_address;
    uint32_t completion_address;
    uint32_t last_doorbell;
    uint32_t retired;
    uint32_t passed_over; // Steps that others took while this queue was ready.
    uint32_t cancelled[RC_MAX_RING_ENTRIES / 32];
    struct work work;
    struct rc_descriptor descriptor; // The private copy.
    union job job;
    struct frame frames[RC_MAX_DEPTH];
};

extern struct queue queues[RC_MAX_QUEUES];

static inline bool bit_is_set(const uint32_t *bits, uint32_t index) {
    return bits[index / 32] >> index % 32 & 1;
}

static inline void bit_set(uint32_t *bits, uint32_t index) {
    bits[index / 32] |= 1u << index % 32;
}

static inline void bit_clear(uint32_t *bits, uint32_t index) {
    bits[index / 32] &= ~(1u << index % 32);
}

static inline bool ring_is_empty(const struct queue *queue) {
    return queue->sequence == queue->submitted;
}

// Takes in the queue's SUBMITTED doorbell.
void ring_read_doorbell(struct queue *queue);

MUST_CHECK bool ring_has_completion_slot(struct queue *queue);

// Copies the oldest descriptor out of the host's reach.
void ring_take_descriptor(struct queue *queue);

// Publishes the result of the descriptor in hand, whose jobs must all be over.
void ring_complete(struct queue *queue, enum rc_status status);

#endif
