/* Brings the tags up to date with an instruction that has run. */
#include <string.h>

#include "core.h"
#include "encoding.h"

enum { GAUGED_BYTES = 1 << 20 };

/* In each of the next places where a handler could split an access, wait this long for one. */
EXPORT void core_aim_interrupt(Core *core, uint32_t cycles) {
    SanitizerState *state = core->sanitizer.state;
    keep_state(core, state, 1);
    state->aim_cycles = cycles;
    state->aimed_count = 0;
}

EXPORT uint32_t core_race_windows(const Core *core) {
    return core->sanitizer.state->window_count;
}

static bool open_window(Core *core) {
    SanitizerState *state = core->sanitizer.state;
    state->window_count++;
    if (!state->aim_cycles || state->aimed_count == AIMED_PLACES) {
        return false;
    }
    for (uint32_t i = 0; i < state->aimed_count; i++) {
        if (state->aimed_places[i] == core->sanitizer.pc) {
            return false;
        }
    }
    state->aimed_places[state->aimed_count++] = core->sanitizer.pc;
    core->hart.waits_until_cycle = core->hart.cycle + state->aim_cycles;
    return true;
}

HOT bool follow_sharing(Core *core, uint32_t bits, uint32_t address, bool is_write) {
    const Hart *hart = &core->hart;
    if (rs1(bits) == REGISTER_SP) {
        return false;
    }
    if (hart->mstatus & STATUS_MIE || hart->privilege == USER_MODE) {
        return word_tag(core, address).sharing & (is_write ? ~0 : HANDLER_WRITES) &&
               open_window(core);
    }
    if (hart->trap_depth && hart->mcause & INTERRUPT_BIT) {
        Tag tag = word_tag(core, address);
        tag.sharing |= is_write ? HANDLER_WRITES : HANDLER_READS;
        set_word_tag(core, address, tag);
    }
    return false;
}

static inline void follow_frame(Core *core, int32_t change) {
    uint32_t sp = core->sanitizer.sp, new_sp = sp + (uint32_t)change;
    if (change < 0) {
        fill_tags(core, new_sp, sp, (Tag){.undefined = UINT32_MAX, .pc = core->sanitizer.pc});
    } else {
        fill_tags(core, sp, new_sp, (Tag){0});
    }
}

static void follow_multiple(Core *core, Instruction instruction) {
    Sanitizer *sanitizer = &core->sanitizer;
    Tag *x = sanitizer->state->x;
    uint8_t registers[MOST_WORDS];
    uint32_t address, half = instruction.first_half;
    uint32_t count = list_registers(half, sanitizer->sp, registers, &address);
    int32_t change = (int32_t)(core->hart.x[REGISTER_SP] - sanitizer->sp);
    if (!count) {
        x[registers[0]] = x[registers[1]];
        x[rd(instruction.bits)] = x[rs1(instruction.bits)];
        return;
    }
    for (uint32_t i = 0; change > 0 && i < count; i++) {
        x[registers[i]] = word_tag(core, address + 4 * i);
    }
    follow_frame(core, change);
    for (uint32_t i = 0; change < 0 && i < count; i++) {
        store_tag(core, address + 4 * i, 4, x[registers[i]]);
    }
    if (opcode(instruction.bits) == OP_JALR) {
        x[REGISTER_A0] = core->hart.x[REGISTER_A0] ? x[REGISTER_A0] : (Tag){0}; /* cm.popretz */
        follow_jump(core);
    }
}

static void follow_float(Core *core, uint32_t bits) {
    SanitizerState *state = core->sanitizer.state;
    uint32_t operation = bits >> 27, left = core->sanitizer.left;
    if (opcode(bits) == OP_FLOAT_LOAD || opcode(bits) == OP_FLOAT_STORE) {
        for (uint32_t i = 0; i < 2; i++) {
            bool is_moved = 4 * i < access_bytes(bits);
            if (opcode(bits) == OP_FLOAT_LOAD) {
                state->f[rd(bits)][i] =
                    is_moved ? load_tag(core, left + i_immediate(bits) + 4 * i, 4) : (Tag){0};
            } else if (is_moved) {
                store_tag(core, left + s_immediate(bits) + 4 * i, 4, state->f[rs2(bits)][i]);
            }
        }
        return;
    }
    bool is_fused = opcode(bits) != OP_FLOAT;
    bool from_integer = operation == FLOAT_FROM_INTEGER || operation == FLOAT_MOVE_IN;
    uint32_t sources[] = {rs1(bits), rs2(bits), operation};
    uint32_t count = is_fused                                                   ? 3
                     : operation <= FLOAT_MIN_MAX || operation == FLOAT_COMPARE ? 2
                                                                                : 1;
    Tag result = {0};
    for (uint32_t i = 0; i < 2 * count && !result.undefined; i++) {
        result = from_integer && !is_fused ? state->x[rs1(bits)] : state->f[sources[i / 2]][i % 2];
    }
    result = (Tag){.undefined = result.undefined ? UINT32_MAX : 0, .pc = result.pc};
    if (destination(bits) < REGISTER_F0) {
        state->x[rd(bits)] = result;
    } else {
        state->f[rd(bits)][0] = state->f[rd(bits)][1] = result;
    }
}

/* Some bit of an operand is undefined. */
__attribute__((noinline)) static Tag follow_undefined(const Sanitizer *sanitizer,
                                                      Instruction instruction, const Tag *left,
                                                      const Tag *right) {
    uint32_t bits = instruction.bits, function = instruction.kind == KIND_BASE ? funct3(bits) : 0;
    uint32_t operand = opcode(bits) == OP_REGISTER ? sanitizer->right : i_immediate(bits);
    uint32_t undefined =
        undefined_result(instruction, sanitizer->left, left->undefined, operand, right->undefined);
    /* `((old ^ new) & mask) ^ old` writes a field: the old bits cancel. */
    if (function == 4 && left->pc == right->pc &&
        (left->nature == MASKED || right->nature == MASKED)) {
        undefined &= ~(left->undefined & right->undefined);
    }
    return (Tag){.undefined = undefined,
                 .pc = left->undefined ? left->pc : right->pc,
                 .nature = function == 7 && undefined ? MASKED : PLAIN};
}

HOT Tag follow_arithmetic(Core *core, Instruction instruction) {
    const Sanitizer *sanitizer = &core->sanitizer;
    uint32_t bits = instruction.bits;
    bool has_registers = opcode(bits) == OP_REGISTER;
    const Tag *left = &sanitizer->state->x[rs1(bits)];
    const Tag *right = &sanitizer->state->x[has_registers ? rs2(bits) : 0];
    if (rd(bits) == REGISTER_SP) {
        follow_frame(core, frame_change(core, instruction));
        return (Tag){0};
    }
    if (!(left->undefined | right->undefined)) {
        return derive(core, instruction);
    }
    return follow_undefined(sanitizer, instruction, left, right);
}

/* Whether a load reaches a frame's unwritten word from the stack's own symbol or block. It then
 * looks for the pattern that the stack was filled with, and reads no local variable. */
__attribute__((noinline)) static bool gauges_stack(Core *core, uint32_t base, uint32_t address) {
    Tag pointer = core->sanitizer.state->x[base];
    if (base == REGISTER_SP || (pointer.nature != STATIC && pointer.nature != HEAP)) {
        return false;
    }
    Tag word = word_tag(core, address);
    const HeapBlock *block = &core->sanitizer.state->blocks[pointer.base % HEAP_CAPACITY];
    /* A variable's offset in a large frame may be a constant too, but is far from the frame. */
    return !word.base &&
           (pointer.nature == STATIC ? address - pointer.base + GAUGED_BYTES < 2 * GAUGED_BYTES
                                     : block->made_pc != word.pc && !block->is_resized);
}

HOT bool follow(Core *core, Instruction instruction) {
    const Sanitizer *sanitizer = &core->sanitizer;
    Tag *x = sanitizer->state->x, result = {0};
    uint32_t bits = instruction.bits, address = sanitizer->left, size = access_bytes(bits);
    bool waits = false;
    switch (instruction.kind) {
    case KIND_FLOAT:
        follow_float(core, bits);
        x[0] = (Tag){0};
        return false;
    case KIND_MULTIPLE:
        follow_multiple(core, instruction);
        return false;
    case KIND_CUSTOM: /* Python may have written any register. */
        memset(x, 0, sizeof sanitizer->state->x);
        memset(sanitizer->state->f, 0, sizeof sanitizer->state->f);
        return false;
    case KIND_CACHE_BLOCK:
        size = core->layout.features.cache_block_bytes;
        define_bytes(core, address & -size, bits >> 20 == CBO_ZERO ? size : 0);
        return false;
    }
    switch (opcode(bits)) {
    case OP_IMMEDIATE:
    case OP_REGISTER:
        result = follow_arithmetic(core, instruction);
        break;
    case OP_LUI:
    case OP_AUIPC:
        result = constant_tag(core, UPPER, core->hart.x[rd(bits)]);
        result.is_absolute = opcode(bits) == OP_LUI;
        break;
    case OP_LOAD:
        address += i_immediate(bits);
        result = load_tag(core, address, size);
        if (result.undefined) {
            result.undefined = gauges_stack(core, rs1(bits), address) ? 0
                               : funct3(bits) < 2 ? sign_extend(result.undefined, 8 * (int)size)
                                                  : result.undefined;
        }
        waits =
            result.sharing | core->hart.trap_depth && follow_sharing(core, bits, address, false);
        break;
    case OP_STORE:
        address += s_immediate(bits);
        result = x[rs2(bits)];
        store_tag(core, address, size, is_constant(result) ? (Tag){0} : result);
        return follow_sharing(core, bits, address, true);
    case OP_ATOMIC:
        if (bits >> 27 != STORE_CONDITIONAL) {
            result = word_tag(core, address);
        }
        if (bits >> 27 == AMO_SWAP ||
            (bits >> 27 == STORE_CONDITIONAL && !core->hart.x[rd(bits)])) {
            store_tag(core, address, 4, x[rs2(bits)]);
        } else if (bits >> 27 > STORE_CONDITIONAL || bits >> 27 == AMO_ADD) {
            define_bytes(core, address, 4);
        }
        break;
    case OP_JAL:
    case OP_JALR:
        result = (Tag){.nature = RETURN, .base = sanitizer->pc + instruction.length};
        if (sanitizer->known.merged_count && is_call(bits)) {
            pass_pointers(core);
        }
        if (sanitizer->known.function_count) {
            follow_jump(core);
        }
        break;
    case OP_SYSTEM:
        x[bits == EBREAK ? REGISTER_A0 : 0] = (Tag){0};
        break;
    default:
        return false;
    }
    if (rd(bits)) {
        x[rd(bits)] = result;
    }
    return waits;
}
