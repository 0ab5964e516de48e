// The buffers and tensor TCM that commands name, and the bytes of them that commands touch.
#ifndef OPERAND_H
#define OPERAND_H

#include "command.h"

// The product, or UINT32_MAX if it does not fit, which no limit or buffer allows.
static inline uint32_t product(uint32_t a, uint32_t b) {
    uint64_t exact = (uint64_t)a * b;
    return exact > UINT32_MAX ? UINT32_MAX : (uint32_t)exact;
}

// Whether `length_bytes` at `offset` lie within `size_bytes`. No sum is formed, so none can wrap.
static inline bool fits(uint32_t offset, uint32_t length_bytes, uint32_t size_bytes) {
    return offset <= size_bytes && length_bytes <= size_bytes - offset;
}

// Finds a buffer by handle or binding, and pins it until the descriptor completes.
MUST_CHECK enum rc_status operand_find_buffer(struct queue *queue, uint32_t handle,
                                              uint32_t *index);

struct shape {
    uint32_t row_bytes;
    uint16_t rows;
    uint16_t planes;
};

// The source or destination of a transfer. The kernel sets the first four fields.
struct side {
    uint32_t handle;
    uint32_t offset;
    int32_t row_stride;
    int32_t plane_stride;
    struct buffer memory;
    uint8_t space;
    uint32_t first_address; // Of its span, as is the next.
    uint32_t last_address;
};

// Checks the shape and the flags, and applies the loop's step. `source` is null for a fill.
MUST_CHECK enum rc_status transfer_check_arguments(struct queue *queue,
                                                   const struct command *command,
                                                   const struct shape *shape, struct side *source,
                                                   struct side *destination);

// Finds the side's memory.
MUST_CHECK enum rc_status transfer_resolve(struct queue *queue, struct side *side);

// Works out the side's span, which must lie inside its memory.
MUST_CHECK enum rc_status transfer_check_span(const struct shape *shape, struct side *side);

// Sets the queue's next action to a job with this destination, and returns it for the rest.
struct rc_dma_job *transfer_prepare(struct queue *queue, enum rc_dma_operation operation,
                                    const struct shape *shape, const struct side *destination);

// A compute command's operands in the context's share, and its size. An unused operand is empty.
struct tensors {
    struct activations {
        uint32_t offset;
        uint32_t elements;
    } input, second_input, output;
    struct span {
        uint32_t offset;
        uint32_t length_bytes;
    } weights, table, scales;
    uint32_t output_channels;
    uint32_t multiplies; // Zero if any size is.
};

static inline struct span channel_scales(uint32_t offset, uint32_t count) {
    return (struct span){offset, count * sizeof(struct rc_channel_scale)};
}

static inline uint32_t volume(uint16_t height, uint16_t width, uint16_t channels) {
    return product((uint32_t)height * width, channels);
}

// Clears the queue's job, and returns it for the kernel to fill in.
struct rc_compute_job *compute_begin(struct queue *queue, enum rc_compute_operation operation,
                                     uint8_t precision);

// Checks the multiplies, the job's precision, zero points and limits, and the operands. Then
// completes the job with their addresses and the output channels, as the queue's next action.
MUST_CHECK enum rc_status compute_prepare(struct queue *queue, const struct tensors *tensors);

// Begins the job of a windowed command, checks its windows, and fills in `tensors` but for the
// constants. Each tap of each output element takes `tap_multiplies`.
MUST_CHECK enum rc_status compute_begin_window(struct queue *queue,
                                               const struct rc_window_command *window,
                                               enum rc_compute_operation operation,
                                               uint32_t tap_multiplies, struct tensors *tensors);

// All of a pool's kernel but the choice of operation.
MUST_CHECK enum rc_status compute_pool(struct queue *queue, const struct rc_window_command *pool,
                                       enum rc_compute_operation operation);

#endif
