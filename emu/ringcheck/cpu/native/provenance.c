/* Which object a pointer came from, and whether an access has certainly left a global.
 *
 * The constant under an address is its root. Optimised code folds offsets into roots, so a root may
 * lie outside its object, and proves nothing by itself. */
#include "core.h"
#include "encoding.h"

enum {
    NEIGHBOURING_INSTRUCTIONS = 16,
    NEIGHBOURING_CODE_BYTES = 64,
    MEMBER_BYTES = 32, /* A constant above this may lead from a section's anchor to a global. */
    JUST_FORMED = 1,   /* in a route, whose low half is otherwise even */
};

static inline Tag constant_tag(Core *core, Nature nature, uint32_t value) {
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

static inline bool is_pointer(Tag tag) {
    return tag.nature == STATIC || tag.nature == UPPER || tag.nature == HEAP;
}

/* Leaves out where the constant was formed, so that a function learns from each of its callers. */
static inline uint32_t route(Tag tag) {
    return tag.pc & JUST_FORMED ? 0 : tag.pc;
}

/* The end of one global is the start of the next, so only the route tells two such roots apart.
 * Its low half is the last sum's address, and its high half is a hash of those before. */
static inline Tag add_to_route(const Core *core, Tag tag, uint32_t constant) {
    uint16_t place = (uint16_t)core->sanitizer.pc;
    if ((uint16_t)tag.pc == place) { /* a loop's step */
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

static inline Tag add_constant(Core *core, Tag tag, uint32_t constant) {
    if (!constant) {
        return tag;
    }
    return tag.nature == STATIC ? add_to_route(core, tag, constant)
           : is_constant(tag)   ? (Tag){.nature = tag.nature == CHOICE ? SMALL : PLAIN}
                                : tag;
}

static inline Tag add_tags(Core *core, Tag left, uint32_t left_value, Tag right,
                           uint32_t right_value) {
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
static inline Tag derive_choice(const Sanitizer *sanitizer, Instruction instruction, Tag left) {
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
        Tag formed = constant_tag(core, rs1(bits) ? STATIC : SMALL, value);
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

static const Object *global_at(const Knowledge *known, uint32_t address) {
    const Object *object = object_from(known->globals, known->global_count, address);
    return object < known->globals + known->global_count && object->start <= address ? object
                                                                                     : NULL;
}

static bool is_mark(const Knowledge *known, uint32_t value) {
    for (uint32_t i = 0; i < known->mark_count; i++) {
        if (known->marks[i] == value) {
            return true;
        }
    }
    return false;
}

/* Whether the code goes from one of the linker's marks to another, as to clear `.bss`. It then
 * forms the second mark, or the distance to it, no earlier than about when it forms the first, or
 * else in the same piece of code. */
bool walks_section(const Core *core, Tag pointer, uint32_t address) {
    const Knowledge *known = &core->sanitizer.known;
    const uint32_t *formed_at = core->sanitizer.state->formed_at, root = pointer.base;
    const uint32_t *formed_pc = core->sanitizer.state->formed_pc;
    for (uint32_t i = 0; pointer.is_from_mark && i < known->mark_count; i++) {
        uint32_t from = known->marks[i];
        for (uint32_t j = 0; formed_at[i] && root - from + 64 <= 128 && j < known->mark_count;
             j++) {
            uint32_t to = known->marks[j];
            bool is_size = is_mark(known, from + to) && address - from < to;
            bool is_paired = (int32_t)(formed_at[i] - formed_at[j]) <= NEIGHBOURING_INSTRUCTIONS ||
                             formed_pc[i] - formed_pc[j] <= NEIGHBOURING_CODE_BYTES;
            if (formed_at[j] && is_paired &&
                (is_size || (from <= address && address < to) ||
                 (to <= address && address < from))) {
                return true;
            }
        }
    }
    return false;
}

static bool is_near(const Object *object, uint32_t address) {
    return address - object->start + NEAR_BYTES < object->end - object->start + 2 * NEAR_BYTES;
}

static bool found_overrun(Core *core, Tag pointer, const Object *object, uint32_t address,
                          uint32_t size) {
    /* A large offset, added to a pointer that has no tag, looks like a root. */
    bool is_offset = pointer.base < address / 2;
    return is_near(object, address) && is_near(object, pointer.base) && !is_offset &&
           !walks_section(core, pointer, address) &&
           found(core, (Finding){GLOBAL_OVERRUN, core->hart.pc, address, size, .object = *object});
}

/* The pointer's root includes the access's own offset. */
bool overruns_global(Core *core, Tag pointer, uint32_t address, uint32_t size) {
    const Knowledge *known = &core->sanitizer.known;
    SanitizerState *state = core->sanitizer.state;
    /* Two ways to one root are two sites. */
    uint32_t root = pointer.base, pc = core->hart.pc + route(pointer) * 0x10001u;
    Site *site = &state->sites[(pc / 2 + root * 0x9e3779b1u / 0x400000) % SITE_CAPACITY];
    bool is_known = site->pc == pc && site->root == root && site->epoch == state->epoch;
    const Object *usual = is_known ? &known->globals[site->object] : NULL;
    if (usual && usual->start <= address && address < usual->end) {
        return false;
    }
    const Object *reached = global_at(known, address), *home = global_at(known, root);
    uint32_t first_address = site->first_address;
    if (reached) {
        *site = (Site){pc, root, address, (uint16_t)(reached - known->globals), state->epoch};
        keep_state(core, site, sizeof *site);
    }
    if (usual) {
        /* Either access may be the stray one. A root near the end of a global is the next one's. */
        bool began_outside = home && home == reached &&
                             (root - home->start < home->end - root ||
                              first_address - home->end < usual->start - address);
        return began_outside ? found_overrun(core, pointer, home, first_address, size)
                             : found_overrun(core, pointer, usual, address, size);
    }
    /* One element too far. It could be the next global's `[i - n]` if that were as large, if the
     * root were past any first element, or if an offset from elsewhere could hold the `n`. */
    uint32_t index = address - root, offset = address - core->sanitizer.left;
    return home && index == home->end - home->start && index > size &&
           (!reached || reached->end - reached->start < index) && root - home->start < index / 2 &&
           !pointer.is_shifted && offset <= root - home->start &&
           found_overrun(core, pointer, home, address, size);
}

bool collides_with_global(Core *core, uint32_t sp, uint32_t new_sp) {
    const Knowledge *known = &core->sanitizer.known;
    Object *room = &core->sanitizer.stack_room;
    const Object *globals = known->globals, *end = globals + known->global_count, *next;
    uint32_t *full_sp = &core->sanitizer.state->full_sp, held = sp == *full_sp ? sp : sp - 1;
    *full_sp = 0;
    if (room->start < new_sp && held < room->end) {
        return false;
    }
    next = object_from(globals, known->global_count, held);
    bool is_own = next < end && next->start <= held; /* The stack is an array. */
    *full_sp = is_own && new_sp == next->start ? new_sp : 0;
    *room =
        is_own ? *next
               : (Object){next > globals ? next[-1].end : 0, next < end ? next->start : UINT32_MAX};
    return new_sp < room->start &&
           found(core, (Finding){STACK_COLLISION, core->hart.pc, new_sp, sp - new_sp,
                                 .object = is_own ? *next : next[-1]});
}
