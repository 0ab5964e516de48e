/* Whether an access has certainly left a global.
 *
 * Some sound walks cross globals with the very instructions of an overrun: one from a number, such
 * as a checksum, and the one walk that Clang makes of `i < 4 ? a[i] : b[i - 4]` when it has merged
 * the two. Such a crossing opens a `Doubt`. It is a fault only if the walk ends there, one element
 * too far. */
#include "core.h"
#include "encoding.h"

enum {
    NEIGHBOURING_INSTRUCTIONS = 16,
    NEIGHBOURING_CODE_BYTES = 64,
    STRIDE_BYTES = 64, /* the longest step of a walk, even one that is unrolled */
    DOUBT_INSTRUCTIONS = 1 << 16,
};

static const Object *global_at(const Knowledge *known, uint32_t address) {
    return object_at(known->globals, known->global_count, address);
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

static bool is_within(const Object *object, uint32_t address, uint32_t margin) {
    return address - object->start + margin < object->end - object->start + 2 * margin;
}

/* The instructions of an unrolled loop differ in their offsets. */
static bool is_same_walk(Walk walk, Tag pointer) {
    return walk.route == route(pointer) &&
           walk.root - pointer.base + STRIDE_BYTES <= 2 * STRIDE_BYTES;
}

static void dismiss_doubt(SanitizerState *state) {
    state->doubt.is_open = false;
    state->dismissed = state->doubt.walk;
}

static bool confirm_doubt(Core *core) {
    core->sanitizer.state->doubt.is_open = false;
    return found(core, core->sanitizer.state->doubt.finding);
}

static void open_doubt(Core *core, Tag pointer, Finding finding) {
    SanitizerState *state = core->sanitizer.state;
    Doubt *doubt = &state->doubt;
    Walk walk = {pointer.base, route(pointer), finding.object.start};
    if (doubt->is_open) {
        if (walk.left_global == doubt->walk.left_global &&
            finding.address != doubt->finding.address) {
            dismiss_doubt(state); /* An unrolled loop goes on at another instruction. */
        }
    } else if (walk.left_global == state->dismissed.left_global ||
               is_same_walk(state->dismissed, pointer)) {
        state->dismissed = walk;
    } else {
        *doubt = (Doubt){true, finding, walk, core->hart.trap_depth,
                         .opened_retired = core->hart.retired};
    }
}

/* A walk has ended when its function returns. After a trap, the next return may be another task's.
 */
bool ends_doubted_walk(Core *core, uint32_t bits) {
    Doubt *doubt = &core->sanitizer.state->doubt;
    if (core->hart.trap_depth != doubt->trap_depth ||
        core->hart.retired - doubt->opened_retired > DOUBT_INSTRUCTIONS) {
        doubt->is_open = false;
        return false;
    }
    doubt->call_depth += is_call(bits);
    return is_return(bits) && !doubt->call_depth-- && confirm_doubt(core);
}

/* Whether the compiler could have reached both with one index. */
static bool may_be_merged(const Knowledge *known, Tag pointer, const Finding *finding) {
    const Object *run = object_at(known->merged, known->merged_count, finding->object.start);
    const Object *reached = global_at(known, finding->address);
    return pointer.is_merged && run && is_within(run, finding->address, 0) && reached &&
           reached->end - reached->start > finding->size;
}

/* `address` is that of this access. The finding may be about an earlier one. */
static bool found_overrun(Core *core, Tag pointer, uint32_t address, Finding finding) {
    const Object *object = &finding.object;
    /* A large offset, added to a pointer that has no tag, looks like a root. */
    bool is_offset = pointer.base < finding.address / 2;
    if (!is_within(object, finding.address, NEAR_BYTES) ||
        !is_within(object, pointer.base, NEAR_BYTES) || is_offset ||
        walks_section(core, pointer, finding.address)) {
        return false;
    }
    bool may_cross = pointer.is_number || may_be_merged(&core->sanitizer.known, pointer, &finding);
    /* A checksum's number may happen to be a global's address. */
    bool may_be_checksum = pointer.is_absolute && !finding.is_write &&
                           is_within(object, finding.address, STRIDE_BYTES);
    if (!may_cross && !may_be_checksum) {
        return found(core, finding);
    }
    if (address == finding.address && (!may_cross || (finding.is_write && pointer.is_stepped))) {
        open_doubt(core, pointer, finding);
    }
    return false;
}

/* Two ways to one root are two sites. */
HOT uint32_t site_pc(const Core *core, Tag pointer) {
    return core->hart.pc + route(pointer) * 0x10001u;
}

HOT Site *site_of(const Core *core, Tag pointer) {
    uint32_t hash = site_pc(core, pointer) / 2 + pointer.base * 0x9e3779b1u / 0x400000;
    return &core->sanitizer.state->sites[hash % SITE_CAPACITY];
}

HOT const Object *usual_global(const Core *core, Tag pointer) {
    const Site *site = site_of(core, pointer);
    bool is_known = site->pc == site_pc(core, pointer) && site->root == pointer.base &&
                    site->epoch == core->sanitizer.state->epoch;
    return is_known ? &core->sanitizer.known.globals[site->object] : NULL;
}

HOT bool reaches_usual_global(const Core *core, Tag pointer, uint32_t address) {
    const Object *usual = usual_global(core, pointer);
    return usual && is_within(usual, address, 0);
}

/* The pointer's root includes the access's own offset. */
bool overruns_global(Core *core, Tag pointer, uint32_t address, uint32_t size, bool is_write) {
    const Knowledge *known = &core->sanitizer.known;
    SanitizerState *state = core->sanitizer.state;
    const Doubt *doubt = &state->doubt;
    if (doubt->is_open && doubt->finding.pc == core->hart.pc &&
        is_same_walk(doubt->walk, pointer)) {
        if (is_within(&doubt->finding.object, address, 0)) { /* The walk has begun again. */
            return confirm_doubt(core);
        }
        if (address != doubt->finding.address) {
            dismiss_doubt(state);
        }
    }
    uint32_t root = pointer.base, pc = site_pc(core, pointer);
    Site *site = site_of(core, pointer);
    const Object *usual = usual_global(core, pointer);
    if (usual && is_within(usual, address, 0)) {
        return false;
    }
    const Object *reached = global_at(known, address), *home = global_at(known, root);
    uint32_t first_address = site->first_address;
    if (reached) {
        *site = (Site){pc, root, address, (uint16_t)(reached - known->globals), state->epoch};
        keep_state(core, site, sizeof *site);
    }
    Finding finding = {GLOBAL_OVERRUN, core->hart.pc, address, size, .is_write = is_write};
    if (usual) {
        /* Either access may be the stray one. A root near the end of a global is the next one's. */
        bool began_outside = home && home == reached &&
                             (root - home->start < home->end - root ||
                              first_address - home->end < usual->start - address);
        finding.object = began_outside ? *home : *usual;
        finding.address = began_outside ? first_address : address;
        return found_overrun(core, pointer, address, finding);
    }
    /* One element too far. It could be the next global's `[i - n]` if that were as large, if the
     * root were past any first element, or if an offset from elsewhere could hold the `n`. An
     * optimiser can also fold the `n` into the root itself. */
    uint32_t index = address - root, offset = address - core->sanitizer.left;
    if (!home || index != home->end - home->start || index <= size ||
        (reached && reached->end - reached->start >= index) || root - home->start >= index / 2 ||
        pointer.is_shifted || offset > root - home->start) {
        return false;
    }
    finding.object = *home;
    finding.may_be_folded = true;
    return found_overrun(core, pointer, address, finding);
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
