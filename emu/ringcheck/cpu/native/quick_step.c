/* Steps the commonest instructions under the sanitizers, with less work than step.c.
 *
 * Each is decoded once, and each operation has its own copy of the sanitizers' code, of which the
 * compiler keeps only what that operation needs. Whatever could trap, reach a register or be a
 * finding is left to step.c, before it has had any effect. */
#include <string.h>

#include "core.h"
#include "encoding.h"
#include "executing.h"

/* An opcode with each `funct3` that it may have. */
#define SOME_FUNCTIONS(X, op) X(op, 0) X(op, 1) X(op, 4) X(op, 5)
#define ALL_FUNCTIONS(X, op) SOME_FUNCTIONS(X, op) X(op, 2) X(op, 3) X(op, 6) X(op, 7)
#define ARITHMETIC(X) ALL_FUNCTIONS(X, OP_IMMEDIATE) ALL_FUNCTIONS(X, OP_REGISTER)
#define JUMPS(X) SOME_FUNCTIONS(X, OP_BRANCH) X(OP_BRANCH, 6) X(OP_BRANCH, 7) X(OP_JALR, 0)
#define LOADS(X) SOME_FUNCTIONS(X, OP_LOAD) X(OP_LOAD, 2)
#define STORES(X) X(OP_STORE, 0) X(OP_STORE, 1) X(OP_STORE, 2)

/* SYSTEM is never quick, so its numbers are free for operations that have no `funct3`. */
#define OPERATION(op, function) ((op) >> 2 << 3 | (function))
enum { QUICK_NONE = OPERATION(OP_SYSTEM, 0), QUICK_FRAME, QUICK_LUI, QUICK_AUIPC, QUICK_JAL };

static uint8_t quick_operation(Instruction instruction) {
    uint32_t bits = instruction.bits;
    if (instruction.kind != KIND_BASE || targets_itself(bits)) {
        return QUICK_NONE;
    }
    if (writes_sp(bits)) {
        return adjusts_sp(bits) ? QUICK_FRAME : QUICK_NONE;
    }
    return opcode(bits) == OP_LUI      ? QUICK_LUI
           : opcode(bits) == OP_AUIPC  ? QUICK_AUIPC
           : opcode(bits) == OP_JAL    ? QUICK_JAL
           : opcode(bits) == OP_SYSTEM ? QUICK_NONE
                                       : (uint8_t)OPERATION(opcode(bits), funct3(bits));
}

/* False until step.c has run the instruction once, and marked it as executed. */
__attribute__((noinline)) static bool prepare_quick(Core *core, QuickInstruction *quick,
                                                    uint32_t pc, uint32_t fetched) {
    if (core->marked[pc / 2 % EXPANSION_CAPACITY] != pc + length_of(fetched) - 1) {
        return false;
    }
    Instruction instruction = decode(core->layout.features.extensions, fetched);
    uint32_t bits = instruction.bits;
    *quick = (QuickInstruction){pc + 1,
                                fetched,
                                bits,
                                instruction.length,
                                quick_operation(instruction),
                                (int16_t)(opcode(bits) == OP_BRANCH ? b_immediate(bits) : 0)};
    return true;
}

typedef enum { DECLINED, DONE, DONE_WITH_CALL, DONE_WITH_PAUSE } QuickOutcome;

HOT QuickOutcome access_quickly(Core *core, Instruction instruction, uint32_t offset,
                                bool is_write) {
    uint32_t bits = instruction.bits, size = access_bytes(bits), *x = core->hart.x;
    uint32_t address = core->sanitizer.left + offset, value = 0;
    Permission permission = is_write ? MAY_WRITE : MAY_READ;
    const PageView *view = view_page(core, address);
    if (address % size || !(view->permissions & permission) ||
        !is_permitted(core, address, permission) ||
        (is_write && !core->ram_pages[view->page].dirty) ||
        !is_usual_access(core, bits, offset, is_write)) {
        return DECLINED;
    }
    /* No code is bound to the page, since Unicorn never runs with the sanitizers. */
    uint8_t *bytes = page_bytes(core, view->page) + (address & OFFSET_MASK);
    if (is_write) {
        value = x[rs2(bits)] & UINT32_MAX >> (32 - 8 * size);
        memcpy(bytes, &value, size);
    } else {
        memcpy(&value, bytes, size);
        x[rd(bits)] = funct3(bits) & 4 ? value : sign_extend(value, 8 * (int)size);
    }
    return !is_known_unwatched(core, address) && log_access(core, address, size, value, is_write)
               ? DONE_WITH_PAUSE
               : DONE;
}

/* The caller's `op` and `function` are constants, and equal to the instruction's own. */
HOT QuickOutcome execute_quickly(Core *core, const QuickInstruction *quick, uint32_t op,
                                 uint32_t function, uint32_t *next_pc) {
    Hart *hart = &core->hart;
    Sanitizer *sanitizer = &core->sanitizer;
    const Tag *tags = sanitizer->state->x;
    bool has_function = op != OP_LUI && op != OP_AUIPC && op != OP_JAL;
    uint32_t bits =
        has_function ? (quick->bits & ~0x707fu) | function << 12 | op : (quick->bits & ~0x7fu) | op;
    Instruction instruction = {bits, quick->length, .kind = KIND_BASE};
    uint32_t pc = *next_pc, next = pc + instruction.length, *x = hart->x;
    uint32_t left = x[rs1(bits)], right = x[rs2(bits)];
    bool alternate = bits >> 25 == VARIANT_ALTERNATE;
    QuickOutcome outcome = DONE;
    if (writes_sp(bits)) {
        __builtin_unreachable();
    }
    sanitizer->pc = pc;
    sanitizer->left = left;
    sanitizer->right = right;
    switch (op) {
    case OP_IMMEDIATE:
        x[rd(bits)] = calculate(function, function == 5 && alternate, left, i_immediate(bits));
        break;
    case OP_REGISTER:
        x[rd(bits)] = bits >> 25 == VARIANT_MULTIPLY ? multiply_or_divide(function, left, right)
                                                     : calculate(function, alternate, left, right);
        break;
    case OP_LUI:
    case OP_AUIPC:
        x[rd(bits)] = (bits & ~0xfffu) + (op == OP_AUIPC ? pc : 0);
        break;
    case OP_LOAD:
        outcome = access_quickly(core, instruction, i_immediate(bits), false);
        break;
    case OP_STORE:
        sanitizer->sp = x[REGISTER_SP];
        outcome = access_quickly(core, instruction, s_immediate(bits), true);
        break;
    case OP_BRANCH:
        next = is_taken(function, left, right) ? pc + (uint32_t)quick->branch_offset : next;
        outcome = tags[rs1(bits)].undefined | tags[rs2(bits)].undefined ? DECLINED : DONE;
        break;
    case OP_JAL:
        next = pc + j_immediate(bits);
        break;
    case OP_JALR:
        next = (left + i_immediate(bits)) & ~1u;
        outcome = tags[rs1(bits)].undefined || tags[rs1(bits)].nature == CLOBBERED || next == pc
                      ? DECLINED
                      : DONE;
        break;
    }
    if (outcome == DECLINED || (is_jump(bits) && !has(core, EXT_ZCA) && next % 4)) {
        return DECLINED;
    }
    if (op == OP_JAL || op == OP_JALR) {
        x[rd(bits)] = pc + instruction.length;
    }
    advance(core, pc, *next_pc = next, is_jump(bits));
    if (follow(core, instruction)) {
        return DONE_WITH_PAUSE;
    }
    return (op == OP_JAL || op == OP_JALR) && sanitizer->state->entered ? DONE_WITH_CALL : outcome;
}

/* `addi sp, sp, N`, while sp stays in bounds that are known. */
HOT QuickOutcome move_frame_quickly(Core *core, const QuickInstruction *quick, uint32_t *next_pc) {
    Hart *hart = &core->hart;
    Sanitizer *sanitizer = &core->sanitizer;
    uint32_t bits =
        (quick->bits & ~0xfffffu) | i_type(OP_IMMEDIATE, 0, REGISTER_SP, REGISTER_SP, 0);
    uint32_t pc = *next_pc, sp = hart->x[REGISTER_SP], new_sp = sp + i_immediate(bits);
    if (!hart->stack_limited || !hart->stack_entered || new_sp < hart->stack_low ||
        new_sp > hart->stack_high) {
        return DECLINED;
    }
    sanitizer->pc = pc;
    sanitizer->sp = sp;
    hart->x[REGISTER_SP] = new_sp;
    advance(core, pc, *next_pc = pc + quick->length, false);
    follow(core, (Instruction){bits, quick->length, .kind = KIND_BASE});
    return DONE;
}

static inline bool may_step_quickly(const Core *core) {
    const SanitizerState *state = core->sanitizer.state;
    return !core->has_armed_trigger && !core->breakpoint_count && !core->port.is_tracing &&
           !state->entered && !state->doubt.is_open;
}

__attribute__((noinline)) Exit step_quickly(Core *core, uint64_t *budget) {
    if (!may_step_quickly(core)) {
        return EXIT_NONE;
    }
    uint64_t rest = *budget;
    uint32_t pc = core->hart.pc, fetched;
    QuickOutcome outcome = DONE;
    Exit exit = EXIT_NONE;
    while (outcome == DONE && rest) {
        if (__builtin_expect(pc >> PAGE_SHIFT != core->fetch_page, 0) &&
            ((exit = open_fetch_page(core, pc)) != EXIT_NONE || core->fetch_page == NO_PAGE)) {
            break;
        }
        if ((pc & OFFSET_MASK) > PAGE_BYTES - sizeof fetched) {
            break;
        }
        memcpy(&fetched, core->fetch_bytes + (pc & OFFSET_MASK), sizeof fetched);
        QuickInstruction *quick = &core->quick[pc / 2 % EXPANSION_CAPACITY];
        if (__builtin_expect(quick->key != pc + 1 || quick->fetched != fetched, 0) &&
            !prepare_quick(core, quick, pc, fetched)) {
            break;
        }
#define COPY(operation, op, function)                                                              \
    case operation:                                                                                \
        outcome = execute_quickly(core, quick, op, function, &pc);                                 \
        break;
#define COPY_FOR_FUNCTION(op, function) COPY(OPERATION(op, function), op, function)
        switch (quick->operation) {
            ARITHMETIC(COPY_FOR_FUNCTION)
            JUMPS(COPY_FOR_FUNCTION)
            LOADS(COPY_FOR_FUNCTION)
            STORES(COPY_FOR_FUNCTION)
            COPY(QUICK_LUI, OP_LUI, 0)
            COPY(QUICK_AUIPC, OP_AUIPC, 0)
            COPY(QUICK_JAL, OP_JAL, 0)
        case QUICK_FRAME:
            outcome = move_frame_quickly(core, quick, &pc);
            break;
        default:
            outcome = DECLINED;
        }
        rest -= outcome != DECLINED;
    }
    *budget = rest;
    return outcome == DONE_WITH_PAUSE ? EXIT_PAUSED : exit;
}
