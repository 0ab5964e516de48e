/* What step.c and quick_step.c both do to execute an instruction. */
#pragma once

#include "core.h"

HOT uint32_t calculate(uint32_t function, bool alternate, uint32_t left, uint32_t right) {
    switch (function) {
    case 0:
        return alternate ? left - right : left + right;
    case 1:
        return left << (right & 31);
    case 2:
        return (int32_t)left < (int32_t)right;
    case 3:
        return left < right;
    case 4:
        return left ^ right;
    case 5:
        return alternate ? (uint32_t)((int32_t)left >> (right & 31)) : left >> (right & 31);
    case 6:
        return left | right;
    default:
        return left & right;
    }
}

HOT uint32_t multiply_or_divide(uint32_t function, uint32_t left, uint32_t right) {
    /* In 64 bits, the most negative number divided by -1 does not overflow. */
    int64_t signed_left = (int32_t)left, signed_right = (int32_t)right;
    switch (function) {
    case 0:
        return left * right;
    case 1:
        return (uint32_t)(signed_left * signed_right >> 32);
    case 2:
        return (uint32_t)(signed_left * right >> 32);
    case 3:
        return (uint32_t)((uint64_t)left * right >> 32);
    case 4:
        return right ? (uint32_t)(signed_left / signed_right) : UINT32_MAX;
    case 5:
        return right ? left / right : UINT32_MAX;
    case 6:
        return right ? (uint32_t)(signed_left % signed_right) : left;
    default:
        return right ? left % right : left;
    }
}

HOT bool is_taken(uint32_t function, uint32_t left, uint32_t right) {
    bool holds = function < 4   ? left == right
                 : function < 6 ? (int32_t)left < (int32_t)right
                                : left < right;
    return holds != (function & 1);
}

HOT void advance(Core *core, uint32_t pc, uint32_t next_pc, bool is_edge) {
    Hart *hart = &core->hart;
    hart->x[0] = 0;
    hart->pc = next_pc;
    hart->cycle++;
    hart->retired++;
    if (is_edge) {
        count_edge(core, edge_source(pc), next_pc);
        note_branch(hart, pc, next_pc);
    }
}
