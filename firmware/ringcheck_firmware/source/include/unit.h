// The operands of the vision and audio units.
#ifndef UNIT_H
#define UNIT_H

#include "operand.h"

#define UNIT_OPERAND_LIMIT 3

// A dense operand. Its two fields are in the job's copy of the payload.
struct unit_operand {
    uint32_t *handle;
    uint32_t *offset;
    uint32_t length_bytes;
    uint32_t alignment;
};

// Checks the operands, of which the last is written. Then turns each handle into an address space,
// and each offset into an address.
MUST_CHECK enum rc_status unit_prepare(struct queue *queue, const struct unit_operand *operands,
                                       size_t count);

#endif
