/* Calls of allocators, and of the runtimes of an instrumented build. */
#include "core.h"
#include "encoding.h"

/* An allocator that calls another does so within this much stack. */
enum { ALLOCATOR_STACK_BYTES = 512, SLOTS_TRIED = 16 };

const KnownFunction *function_at(const Core *core, uint32_t address) {
    const KnownFunction *functions = core->sanitizer.known.functions;
    for (uint32_t count = core->sanitizer.known.function_count; count;) {
        uint32_t half = count / 2;
        if (functions[half].address == address) {
            return &functions[half];
        }
        bool is_above = functions[half].address < address;
        functions += is_above ? half + 1 : 0;
        count = is_above ? count - half - 1 : half;
    }
    return NULL;
}

static HeapBlock *block_of(const Core *core, uint32_t serial) {
    HeapBlock *block = &core->sanitizer.state->blocks[serial % HEAP_CAPACITY];
    return serial && block->serial == serial ? block : NULL;
}

/* An address inside the call, which has the call's source line. */
static uint32_t caller(uint32_t return_address) {
    return return_address - 2;
}

static uint32_t size_given(const Core *core, const KnownFunction *function) {
    const uint32_t *x = core->hart.x;
    return function->size * (function->size_argument ? x[function->size_argument] : 1) *
           (function->count_argument ? x[function->count_argument] : 1);
}

static bool is_inside_allocator(const Core *core) {
    const SanitizerState *state = core->sanitizer.state;
    for (uint32_t i = 0; i < state->call_count; i++) {
        if (state->calls[i].sp - core->hart.x[REGISTER_SP] < ALLOCATOR_STACK_BYTES) {
            return true;
        }
    }
    return false;
}

bool misuses_heap(Core *core, uint32_t serial, uint32_t address, uint32_t size, bool is_write) {
    const HeapBlock *block = block_of(core, serial);
    if (!block) {
        return false;
    }
    uint32_t offset = address - block->object.start, room = block->object.end - block->object.start;
    /* A string routine may load the whole word that holds the last byte. */
    uint32_t needed = !is_write && address % size == 0 ? 1 : size;
    bool is_inside = offset < room && needed <= room - offset;
    return (block->freed_pc || !is_inside) && offset + NEAR_BYTES < room + 2 * NEAR_BYTES &&
           !is_inside_allocator(core) &&
           found(core, (Finding){block->freed_pc ? USE_AFTER_FREE : HEAP_OVERRUN, core->hart.pc,
                                 address, size, is_write, block->object, block->made_pc,
                                 .freed_pc = block->freed_pc});
}

static bool is_poisoned(Core *core, uint32_t address) {
    uint32_t poison = word_tag(core, address & ~7u).poison;
    return poison && address % 8 >= poison % POISONED;
}

static bool inspect_checked_access(Core *core, const KnownFunction *function) {
    const Knowledge *known = &core->sanitizer.known;
    uint32_t address = core->hart.x[REGISTER_A0], size = size_given(core, function);
    Finding finding = {STACK_OVERRUN, caller(core->hart.x[REGISTER_RA]), address, size,
                       .is_write = function->role == ROLE_STORE};
    const Object *guard = object_from(known->guards, known->guard_count, address);
    if (size && guard < known->guards + known->guard_count && guard->start < address + size) {
        Tag pointer = core->sanitizer.state->x[REGISTER_A0];
        finding.flaw = GLOBAL_OVERRUN;
        finding.object = *object_from(known->globals, known->global_count, guard->start - 1);
        finding.object.end = guard->start;
        return !walks_section(core, pointer, address) && found(core, finding);
    }
    for (uint32_t i = 0; i < least(size, NEAR_BYTES); i++) {
        if (is_poisoned(core, address + i)) {
            return found(core, finding);
        }
    }
    return false;
}

/* The block that a call names. A pointer that has lost its tag finds only a live one. */
static HeapBlock *block_given(const Core *core, const KnownFunction *function) {
    SanitizerState *state = core->sanitizer.state;
    uint32_t pointer = core->hart.x[function->pointer_argument];
    Tag tag = state->x[function->pointer_argument];
    if (tag.nature == HEAP || !pointer) {
        HeapBlock *block = block_of(core, tag.base);
        return pointer && block && block->object.start == pointer ? block : NULL;
    }
    for (uint32_t age = 0; age < least(state->serial, HEAP_CAPACITY); age++) {
        HeapBlock *block = block_of(core, state->serial - age);
        if (block && block->object.start == pointer) {
            return block->freed_pc ? NULL : block;
        }
    }
    return NULL;
}

static void release(Core *core, HeapBlock *block, uint32_t return_address) {
    block->freed_pc = caller(return_address);
    keep_state(core, block, sizeof *block);
}

/* At its first instruction, when it was reached by a jump. */
bool inspect_call(Core *core, const KnownFunction *function) {
    SanitizerState *state = core->sanitizer.state;
    const uint32_t *x = core->hart.x;
    uint32_t from = caller(x[REGISTER_RA]), size = size_given(core, function);
    if (function->role == ROLE_UNDEFINED_BEHAVIOUR) {
        return found(core, (Finding){UNDEFINED_BEHAVIOUR, from, .address = function->address});
    }
    if (function->role != ROLE_ALLOCATOR) {
        return inspect_checked_access(core, function);
    }
    if (is_inside_allocator(core)) {
        return false;
    }
    HeapBlock *block = block_given(core, function);
    /* The allocator itself reaches outside blocks, for its headers. */
    state->x[function->pointer_argument] = (Tag){0};
    state->call_count -= state->call_count == CALL_CAPACITY;
    state->calls[state->call_count++] = (AllocatorCall){
        function->address, x[REGISTER_RA], x[REGISTER_SP], size, block ? block->serial : 0};
    if (!block || !function->frees) {
        return false;
    }
    if (block->freed_pc) {
        return found(core, (Finding){DOUBLE_FREE, from, block->object.start, 0, false,
                                     block->object, block->made_pc, .freed_pc = block->freed_pc});
    }
    if (!function->size) {
        release(core, block, x[REGISTER_RA]);
        define_bytes(core, block->object.start, block->object.end - block->object.start);
    }
    return false;
}

static void finish_allocation(Core *core, AllocatorCall call) {
    SanitizerState *state = core->sanitizer.state;
    const KnownFunction *function = function_at(core, call.function);
    uint32_t start = core->hart.x[REGISTER_A0], from = caller(call.return_address);
    HeapBlock *block = block_of(core, call.old_serial);
    if (!function->size || !start) {
        return;
    }
    if (!block || block->object.start != start) {
        if (block) {
            release(core, block, call.return_address);
        }
        for (int tried = 0; tried < SLOTS_TRIED; tried++) {
            block = &state->blocks[++state->serial % HEAP_CAPACITY];
            if (!block->serial || block->freed_pc) {
                break;
            }
        }
        block->serial = state->serial;
    }
    *block = (HeapBlock){block->serial, from, 0, {start, start + call.size}, function->frees};
    keep_state(core, block, sizeof *block);
    state->x[REGISTER_A0] = (Tag){.nature = HEAP, .base = block->serial};
    if (!function->frees) { /* A resized block keeps what was copied to it. */
        fill_tags(core, start, start + call.size,
                  (Tag){.undefined = function->zeroes ? 0 : UINT32_MAX, .pc = from});
    }
}

void follow_jump(Core *core) {
    SanitizerState *state = core->sanitizer.state;
    for (uint32_t i = 0; i < state->call_count; i++) {
        AllocatorCall call = state->calls[i];
        if (call.return_address == core->hart.pc && call.sp == core->hart.x[REGISTER_SP]) {
            state->calls[i] = state->calls[--state->call_count];
            finish_allocation(core, call);
            break;
        }
    }
    state->entered = function_at(core, core->hart.pc) ? core->hart.pc + 1 : 0;
}

bool access_poison(Core *core, uint32_t address, uint32_t size, bool is_write, uint32_t *value) {
    uint32_t described = (address - POISON_BASE) << 3;
    if (address < POISON_BASE || find_region(core, address) || !find_region(core, described)) {
        return false;
    }
    for (uint32_t i = 0; i < size; i++, described += 8) {
        Tag tag = word_tag(core, described);
        if (is_write) {
            tag.poison = (uint32_t)least(*value >> 8 * i & 0xff, POISONED);
            set_word_tag(core, described, tag);
        } else {
            *value |= (tag.poison == POISONED ? 0xffu : tag.poison) << 8 * i;
        }
    }
    return true;
}
