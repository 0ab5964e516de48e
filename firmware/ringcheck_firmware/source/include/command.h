// Validation and dispatch. Each operation has one pageable kernel, which checks the
// private copy of a command and says what the queue does next. No kernel touches an engine.
#ifndef COMMAND_H
#define COMMAND_H

#include "queue.h"

struct command {
    struct rc_command_header header;
    union {
        uint8_t bytes[RC_COMMAND_BYTES - sizeof(struct rc_command_header)];
        struct rc_copy copy;
        struct rc_fill fill;
        struct rc_token_command token;
        struct rc_read_counter read_counter;
        struct rc_cancel cancel;
        struct rc_call call;
        struct rc_loop loop;
    } payload;
};

// The payload as a `struct rc_NAME`, for a kernel whose layout the union does not list.
#define PAYLOAD_AS(name, command) ((const struct rc_##name *)&(command)->payload)

// Both leave the queue's next action in its `work`.
void command_take_descriptor(struct queue *queue);
void command_take_record(struct queue *queue);

// The innermost call or loop; null for a command in a descriptor.
static inline struct frame *command_frame(struct queue *queue) {
    return queue->work.depth != 0 ? &queue->frames[queue->work.depth - 1] : NULL;
}

// The header, the reserved fields and the deadline have been checked.
typedef enum rc_status kernel(struct queue *queue, const struct command *command);

#define OPERATION(opcode, function, ...) MUST_CHECK kernel function;
#include "operations.h"
#undef OPERATION

// Returns from a kernel with the status of a check that failed.
#define TRY(check)                                                                                 \
    do {                                                                                           \
        enum rc_status status_ = (check);                                                          \
        if (status_ != RC_STATUS_OK) {                                                             \
            return status_;                                                                        \
        }                                                                                          \
    } while (0)

#endif
