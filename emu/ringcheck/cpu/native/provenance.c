/* Which object a pointer came from.
 *
 * The constant under an address is its root. Optimised code folds offsets into roots, so a root may
 * lie outside its object, and proves nothing by itself. */
#include "core.h"
#include "encoding.h"

enum {
    MEMBER_BYTES = 32, /* A constant above this may lead from a section's anchor to a global. */
    JUST_FORMED = 1,   /* in a route, whose low half is otherwise even */
};

const Object *object_from(const Object *objects, uint32_t count, uint32_t address) {
    while (count) {
        uint32_t half = count / 2;
        if (objects[half].end <= address) {
            objects += half + 1;
            count -= half + 1;
        } else {
            count = half;
        }
    }
    return objects;
}

const Object *object_at(const Object *objects, uint32_t count, uint32_t address) {
    const Object *object = object_from(objects, count, address);
    return object < objects + count && object->start <= address ? object : NULL;
}

HOT Tag constant_tag(Core *core, Nature nature, uint32_t value) {
    const Knowledge *known = &core->sanitizer.known;
    for (uint32_t i = 0; core->sanitizer.maybe_mark[value % 4096] && i < known->mark_count; i++) {
        if (value - known->marks[i] + MARK_SLACK <= 2 * MARK_SLACK) {
            core->sanitizer.state->formed_at[i] = (uint32_t)core->hart.retired;
            core->sanitizer.state->formed_pc[i] = core->sanitizer.pc;
            return (Tag){.nature = nature, .base = value, .is_from_mark = true};
        }
    }
    return (Tag){.nature = nature, .base = value};
}

/* A symbol's address, or a number, from its second half. `upper` is the first half's tag. */
static Tag address_tag(Core *core, Instruction instruction, Tag upper, uint32_t value) {
    const Knowledge *known = &core->sanitizer.known;
    KnownConstant *constant = &core->sanitizer.constants[value * 0x9e3779b1u >> 24];
    if (!constant->is_known || constant->value != value) {
        const Object *here = object_at(known->globals, known->global_count, value);
        const Object *before = object_at(known->globals, known->global_count, value - 1);
        constant->value = value;
        constant->is_known = true;
        constant->is_edge = here != before;
        constant->is_merged = object_at(known->merged, known->merged_count, value);
    }
    Tag tag = constant_tag(core, STATIC, value);
    tag.is_absolute = upper.is_absolute && rs1(instruction.bits) != REGISTER_GP;
    /* An instruction that the linker has to complete is never compressed. */
    tag.is_number = tag.is_absolute && (!constant->is_edge || instruction.length == 2);
    tag.is_merged = constant->is_merged;
    return tag;
}

/* The callee was compiled without knowing which globals are merged, so it must stay in the one that
 * it is given. */
static inline void pass_pointers(Core *core) {
    for (uint32_t i = REGISTER_A0; i <= REGISTER_A7; i++) {
        Tag *tag = &core->sanitizer.state->x[i];
        if (tag->is_merged) {
            tag->is_merged = false;
            tag->base = core->hart.x[i];
        }
    }
}

static inline bool is_pointer(Tag tag) {
    return tag.nature == STATIC || tag.nature == UPPER || tag.nature == HEAP;
}

/* Leaves out where the constant was formed, so that a function learns from each of its callers. */
static inline uint32_t route(Tag tag) {
    return tag.pc & JUST_FORMED ? 0 : tag.pc;
}

/* The end of one global is the start of the next, so only the route tells two such roots apart.
 * Its low half is the last sum's address, and its high half is a hash of those before. */
HOT Tag add_to_route(const Core *core, Tag tag, uint32_t constant) {
    uint16_t place = (uint16_t)core->sanitizer.pc;
    if ((uint16_t)tag.pc == place) { /* a loop's step */
        tag.is_stepped = true;
        return tag;
    }
    if (tag.pc == (place | JUST_FORMED)) { /* It steps from a number, such as a memory's base. */
        return (Tag){0};
    }
    tag.pc = (route(tag) + (tag.pc >> 16) * 31) << 16 | place;
    tag.base += constant;
    tag.is_shifted |= constant > MEMBER_BYTES;
    return tag;
}

HOT Tag add_constant(Core *core, Tag tag, uint32_t constant) {
    if (!constant) {
        return tag;
    }
    return tag.nature == STATIC ? add_to_route(core, tag, constant)
           : is_constant(tag)   ? (Tag){.nature = tag.nature == CHOICE ? SMALL : PLAIN}
                                : tag;
}

HOT Tag add_tags(Core *core, Tag left, uint32_t left_value, Tag right, uint32_t right_value) {
    if (right.nature == HEAP || (is_pointer(right) && left.nature != HEAP &&
                                 (!is_pointer(left) || right_value > left_value))) {
        Tag other = left;
        left = right;
        right = other;
        right_value = left_value;
    }
    if (!is_pointer(left)) {
        return (Tag){.nature = left.nature == DIFFERENCE || right.nature == DIFFERENCE ? DIFFERENCE
                                                                                       : PLAIN};
    }
    if (right.nature == DIFFERENCE || right.nature == HEAP) {
        return (Tag){0};
    }
    if (left.nature == HEAP) {
        return left;
    }
    if (left.nature == UPPER && !is_pointer(right)) { /* A symbol would have had a second half. */
        return (Tag){0};
    }
    left.nature = STATIC;
    return add_to_route(core, left,
                        is_constant(right) || right_value == 1 ? right_value
                        : is_pointer(right)                    ? right.base
                                                               : 0);
}

/* For `c ? &a : &b`, a compiler may add to one address a flag that it has shifted, or a mask of
 * the flag and the distance. That is no index, so it must move the root. */
HOT Tag derive_choice(const Sanitizer *sanitizer, Instruction instruction, Tag left) {
    uint32_t bits = instruction.bits;
    bool has_registers = opcode(bits) == OP_REGISTER, is_choice;
    if (sanitizer->left + 1 > 2 && sanitizer->right != UINT32_MAX && !is_constant(left)) {
        return (Tag){0};
    }
    if (instruction.kind != KIND_BASE) {
        is_choice = instruction.kind == KIND_CZERO_EQZ || instruction.kind == KIND_CZERO_NEZ;
        is_choice = is_choice && is_constant(left);
    } else if (funct3(bits) == 1) {
        is_choice = sanitizer->left == 1;
    } else {
        is_choice = funct3(bits) >= 4 && (left.nature == CHOICE || sanitizer->left == UINT32_MAX ||
                                          (has_registers && sanitizer->right == UINT32_MAX));
    }
    return (Tag){.nature = is_choice ? CHOICE : PLAIN};
}

/* Of OP_IMMEDIATE or OP_REGISTER, with every bit defined. */
HOT Tag derive(Core *core, Instruction instruction) {
    const Sanitizer *sanitizer = &core->sanitizer;
    uint32_t bits = instruction.bits;
    Tag left = sanitizer->state->x[rs1(bits)], right = sanitizer->state->x[rs2(bits)];
    if (instruction.kind == KIND_SHIFT_ADD) {
        uint32_t step = sanitizer->left == 1 ? 1u << funct3(bits) / 2 : 0;
        return add_tags(core, (Tag){.nature = SMALL}, step, right, sanitizer->right);
    }
    if (instruction.kind != KIND_BASE || funct3(bits)) {
        return derive_choice(sanitizer, instruction, left);
    }
    if (opcode(bits) == OP_IMMEDIATE) {
        uint32_t value = sanitizer->left + i_immediate(bits);
        if (rs1(bits) && rs1(bits) != REGISTER_GP && left.nature != UPPER) {
            return add_constant(core, left, i_immediate(bits));
        }
        Tag formed = rs1(bits) ? address_tag(core, instruction, left, value)
                               : constant_tag(core, SMALL, value);
        formed.pc = (uint16_t)sanitizer->pc | JUST_FORMED;
        return formed;
    }
    if (bits >> 25 == VARIANT_ALTERNATE) {
        return is_pointer(right) || right.nature == DIFFERENCE || left.nature == DIFFERENCE ||
                       (is_pointer(left) && sanitizer->right > sanitizer->left / 2)
                   ? (Tag){.nature = DIFFERENCE}
               : is_pointer(left) ? add_tags(core, left, 0, right, -sanitizer->right)
                                  : (Tag){0};
    }
    if (bits >> 25) {
        return (Tag){0};
    }
    return !rs1(bits)   ? right
           : !rs2(bits) ? left
                        : add_tags(core, left, sanitizer->left, right, sanitizer->right);
}
