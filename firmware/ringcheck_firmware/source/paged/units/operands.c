#include "unit.h"

enum rc_status unit_prepare(struct queue *queue, const struct unit_operand *operands,
                            size_t count) {
    struct side sides[UNIT_OPERAND_LIMIT];
    const struct side *written = &sides[count - 1];
    bool is_permitted = true;
    bool is_aligned = true;
    for (size_t index = 0; index < count; index++) {
        uint32_t length_bytes = operands[index].length_bytes;
        if (length_bytes == 0 || length_bytes > RC_MAX_TRANSFER_BYTES) {
            return RC_STATUS_BAD_ARGUMENT;
        }
    }
    for (size_t index = 0; index < count; index++) {
        struct side *side = &sides[index];
        *side = (struct side){.handle = *operands[index].handle, .offset = *operands[index].offset};
        TRY(transfer_resolve(queue, side));
        uint32_t needed = side == written ? RC_PERMISSION_WRITE : RC_PERMISSION_READ;
        is_permitted &= (side->memory.permissions & needed) != 0;
        is_aligned &= side->offset % operands[index].alignment == 0;
    }
    if (!is_permitted) {
        return RC_STATUS_NO_PERMISSION;
    }
    if (!is_aligned) {
        return RC_STATUS_MISALIGNED;
    }
    for (size_t index = 0; index < count; index++) {
        struct side *side = &sides[index];
        TRY(transfer_check_span(&(struct shape){operands[index].length_bytes, 1, 1}, side));
        *operands[index].handle = side->space;
        *operands[index].offset = side->first_address;
    }
    for (const struct side *side = sides; side != written; side++) {
        if (side->space == written->space && side->first_address <= written->last_address &&
            written->first_address <= side->last_address) {
            return RC_STATUS_OVERLAP;
        }
    }
    return RC_STATUS_OK;
}
