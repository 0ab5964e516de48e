/* The checks that are made before an instruction runs. */
#include "core.h"
#include "encoding.h"

enum { LARGEST_FRAME_BYTES = 1 << 16 };

bool found(Core *core, Finding finding) {
    core->sanitizer.finding = finding;
    return true;
}

/* The register counts as defined from now on, so that one fault is one report. */
static bool found_undefined(Core *core, Flaw flaw, Tag *tag, uint32_t address, uint32_t size) {
    uint32_t made_pc = tag->pc;
    *tag = (Tag){0};
    return found(core, (Finding){flaw, core->hart.pc, address, size, .made_pc = made_pc});
}

HOT bool inspect_access(Core *core, uint32_t bits, uint32_t offset, Tag *stored) {
    Tag *pointer = &core->sanitizer.state->x[rs1(bits)];
    uint32_t address = core->sanitizer.left + offset, size = access_bytes(bits);
    if (pointer->undefined) {
        return found_undefined(core, UNDEFINED_ADDRESS, pointer, address, size);
    }
    if (stored && stored->undefined << (32 - 8 * least(size, 4)) && !find_region(core, address)) {
        return found_undefined(core, UNDEFINED_REGISTER, stored, address, size);
    }
    if (pointer->nature == HEAP) {
        return misuses_heap(core, pointer->base, address, size, stored != NULL);
    }
    Tag rooted = *pointer;
    rooted.base += offset;
    return pointer->nature == STATIC && rs1(bits) != REGISTER_GP &&
           overruns_global(core, rooted, address, size, stored != NULL);
}

HOT bool is_usual_access(Core *core, uint32_t bits, uint32_t offset, bool is_write) {
    Tag pointer = core->sanitizer.state->x[rs1(bits)];
    uint32_t address = core->sanitizer.left + offset;
    if (pointer.undefined) {
        return false;
    }
    if (pointer.nature == HEAP) {
        return !misuses_heap(core, pointer.base, address, access_bytes(bits), is_write);
    }
    pointer.base += offset;
    return pointer.nature != STATIC || rs1(bits) == REGISTER_GP ||
           reaches_usual_global(core, pointer, address);
}

/* How far the instruction moves sp, if it makes or drops a frame. */
static inline int32_t frame_change(const Core *core, Instruction instruction) {
    const Sanitizer *sanitizer = &core->sanitizer;
    uint32_t bits = instruction.bits, change = 0;
    if (rd(bits) != REGISTER_SP || rs1(bits) != REGISTER_SP || funct3(bits) ||
        sanitizer->state->x[REGISTER_SP].nature == UPPER) {
        return 0;
    }
    if (opcode(bits) == OP_IMMEDIATE) {
        change = i_immediate(bits);
    } else if (opcode(bits) == OP_REGISTER && bits >> 25 != VARIANT_MULTIPLY) {
        change = bits >> 25 ? -sanitizer->right : sanitizer->right;
    }
    return change + LARGEST_FRAME_BYTES <= 2 * LARGEST_FRAME_BYTES ? (int32_t)change : 0;
}

static bool found_overwritten(Core *core, Tag tag, uint32_t target) {
    return tag.nature == CLOBBERED && tag.base != target &&
           found(core, (Finding){RETURN_OVERWRITTEN, tag.pc, target, .object = {tag.base, tag.base},
                                 .freed_pc = core->hart.pc});
}

HOT bool has_fault(Core *core, Instruction instruction) {
    Sanitizer *sanitizer = &core->sanitizer;
    SanitizerState *state = sanitizer->state;
    uint32_t bits = instruction.bits;
    Tag *left = &state->x[rs1(bits)], *right = &state->x[rs2(bits)];
    if (state->entered == sanitizer->pc + 1) {
        state->entered = 0;
        if (inspect_call(core, function_at(core, sanitizer->pc))) {
            return true;
        }
    }
    if (state->doubt.is_open && ends_doubted_walk(core, bits)) {
        return true;
    }
    switch (instruction.kind == KIND_ILLEGAL ? 0 : opcode(bits)) {
    case OP_BRANCH:
        return (left->undefined | right->undefined) &&
               is_undecided(funct3(bits), sanitizer->left, left->undefined, sanitizer->right,
                            right->undefined) &&
               found_undefined(core, UNDEFINED_BRANCH, left->undefined ? left : right, 0, 0);
    case OP_JALR:
        if (instruction.kind == KIND_MULTIPLE) {
            uint8_t registers[MOST_WORDS];
            uint32_t address, target = 0;
            list_registers(instruction.first_half, sanitizer->sp, registers, &address);
            uint32_t page = resolve_page(core, address, MAY_READ);
            if (page != NO_PAGE && address % 4 == 0) {
                target = *(const uint32_t *)(page_bytes(core, page) + (address & OFFSET_MASK));
            }
            return found_overwritten(core, word_tag(core, address), target);
        }
        return left->undefined ? found_undefined(core, UNDEFINED_ADDRESS, left, sanitizer->left, 0)
                               : is_return(bits) && found_overwritten(core, *left, sanitizer->left);
    case OP_LOAD:
    case OP_FLOAT_LOAD:
        return inspect_access(core, bits, i_immediate(bits), NULL);
    case OP_STORE:
        return inspect_access(core, bits, s_immediate(bits), right);
    case OP_FLOAT_STORE:
        return inspect_access(core, bits, s_immediate(bits), state->f[rs2(bits)]);
    case OP_ATOMIC:
        return inspect_access(core, bits, 0, bits >> 27 == LOAD_RESERVED ? NULL : right);
    default:
        /* Where a target gives the stack's bounds, they are checked instead. */
        return rd(bits) == REGISTER_SP && !core->hart.stack_limited &&
               frame_change(core, instruction) < 0 &&
               collides_with_global(core, sanitizer->sp,
                                    sanitizer->sp + (uint32_t)frame_change(core, instruction));
    }
}

HOT bool inspect(Core *core, Instruction instruction) {
    Sanitizer *sanitizer = &core->sanitizer;
    const Hart *hart = &core->hart;
    sanitizer->pc = hart->pc;
    sanitizer->left = hart->x[rs1(instruction.bits)];
    sanitizer->right = hart->x[rs2(instruction.bits)];
    sanitizer->sp = hart->x[REGISTER_SP];
    core->steps_owed = ROUND_TRIP_STEPS;
    if (sanitizer->state->reported_retired == hart->retired + 1 || !has_fault(core, instruction)) {
        return false;
    }
    sanitizer->state->reported_retired = hart->retired + 1;
    return true;
}
