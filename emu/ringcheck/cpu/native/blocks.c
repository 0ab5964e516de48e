/* Counts Unicorn's blocks, and stops before one that must be stepped.
 *
 * Most of a long run is open blocks, on edges whose counts are full. Those need only
 * `add_to_tally`, which emitting.c puts in line where it can. The rest go to `on_refused_block`. */
#include <string.h>

#include "core.h"
#include "encoding.h"

/* Unicorn takes any alignment, of data and of code. */
static bool may_trap_misaligned(const Core *core, uint32_t bits) {
    switch (opcode(bits)) {
    case OP_LOAD:
    case OP_STORE:
    case OP_FLOAT_LOAD:
    case OP_FLOAT_STORE:
        return core->layout.features.traps_misaligned && access_bytes(bits) > 1;
    case OP_JAL:
    case OP_JALR:
        /* A jump that links nothing is undone by `leave_last_block`. */
        return !has(core, EXT_ZCA) && rd(bits) &&
               (opcode(bits) == OP_JALR || j_immediate(bits) % 4);
    default:
        return false;
    }
}

static bool must_be_stepped(const Core *core, uint32_t address, Instruction instruction) {
    uint32_t bits = instruction.bits;
    bool is_lacking = is_foreign(instruction)
                          ? !core->translator.context
                          : instruction.kind != KIND_BASE || opcode(bits) == OP_SYSTEM ||
                                opcode(bits) == OP_FENCE;
    return is_lacking || may_trap_misaligned(core, bits) || (address % 4 && !has(core, EXT_ZCA)) ||
           has_breakpoint(core, address);
}

inline bool is_runnable(const Core *core, const Block *block) {
    return !(block->key & BLOCK_STEPPED) &&
           (!(block->key & BLOCK_FLOATS) || are_floats_ready(&core->hart));
}

static Block analyse(const Core *core, const uint8_t *bytes, uint32_t address, uint32_t size) {
    Block block = {CLOSED, .key = (uint16_t)(size + 1), .edge_source = NO_EDGE};
    int32_t sp = 0;
    uint32_t bits = 0;
    for (uint32_t at = 0; at < size; at += length_of(bytes[at])) {
        bits = 0;
        memcpy(&bits, bytes + at, length_of(bytes[at]));
        Instruction instruction = decode(core->layout.features.extensions, bits);
        bits = instruction.bits;
        block.key |= instruction.kind == KIND_FLOAT ? BLOCK_FLOATS : 0;
        block.instruction_count++;
        block.edge_source = is_jump(bits) ? edge_source(address + at) : NO_EDGE;
        block.last_pc = address + at;
        if (must_be_stepped(core, address + at, instruction) || (!at && targets_itself(bits))) {
            block.key |= BLOCK_STEPPED;
        } else if (core->guards_stack && writes_sp(bits)) {
            block.key |= adjusts_sp(bits) ? BLOCK_MOVES_SP : BLOCK_STEPPED;
            sp += (int32_t)i_immediate(bits);
            block.key |= sp == (int16_t)sp ? 0 : BLOCK_STEPPED;
            block.sp_lowest = sp < block.sp_lowest ? (int16_t)sp : block.sp_lowest;
            block.sp_highest = sp > block.sp_highest ? (int16_t)sp : block.sp_highest;
        }
    }
    block.key |= is_jump(bits) || changes_mode(bits) ? 0 : BLOCK_RUNS_ON;
    return block;
}

static void learn(Core *core, uint32_t address, uint32_t size) {
    CodePage *code = core->code_by_page[address >> PAGE_SHIFT];
    uint32_t offset = address & OFFSET_MASK, room = PAGE_BYTES - offset;
    Block block = {CLOSED, .key = (uint16_t)(size + 1) | BLOCK_STEPPED};
    if (size && size <= room) {
        block = analyse(core, page_bytes(core, code->copy_page) + offset, address, size);
    }
    /* Unicorn leaves some illegal instructions out of the size of the block that they end. */
    bool may_hide_one = block.key & BLOCK_RUNS_ON && !(block.key & BLOCK_STEPPED);
    uint32_t read_bytes = may_hide_one || !size ? size + 2 : size;
    memset(code->translated + offset, 0xff, read_bytes < room ? read_bytes : room);
    /* Code is stepped until all of it has run once, so that line coverage costs the hook nothing.
     */
    bool settled = block.key & BLOCK_STEPPED || was_executed(core, address, size);
    *block_at(core, address) = settled ? block : (Block){.charge = CLOSED};
}

void forget_blocks(Core *core) {
    for (uint32_t i = 0; i < core->code_pages_used; i++) {
        for (uint32_t j = 0; j < PAGE_BYTES / 2; j++) {
            core->code_pool[i]->blocks[j] = (Block){.charge = CLOSED};
        }
    }
}

void close_float_blocks(Core *core) {
    while (core->float_block_count) {
        core->float_blocks[--core->float_block_count]->charge = CLOSED;
    }
}

static inline int64_t charge_for(const Block *block) {
    return SLOT_BYTES - ((int64_t)block->instruction_count << BUDGET_SHIFT);
}

static void open_block(Core *core, Block *block) {
    if (block->key & BLOCK_FLOATS) {
        if (core->float_block_count == FLOAT_BLOCK_CAPACITY) {
            close_float_blocks(core);
        }
        core->float_blocks[core->float_block_count++] = block;
    }
    block->charge = charge_for(block);
}

/* Leave one address in the ring. It is paired with the next only if an edge starts from it. */
static inline void empty_ring(Tally *tally, uint32_t address) {
    uint32_t kept_bytes = tally->edge_source == NO_EDGE ? 0 : SLOT_BYTES;
    tally->addresses[0] = tally->addresses[TALLY_SLOTS - 1] = address;
    tally->count = (tally->count & ~(int64_t)UINT32_MAX) | kept_bytes;
}

void start_tally(Core *core) {
    core->tally.count = (int64_t)(core->end_retired - core->hart.retired) << BUDGET_SHIFT;
    core->tally.edge_source = NO_EDGE;
    empty_ring(&core->tally, NO_ADDRESS);
}

inline void note_tallied_branches(Core *core) {
    Tally *tally = &core->tally;
    uint32_t block_count = (uint32_t)tally->count / SLOT_BYTES;
    if (block_count > 1) {
        uint32_t age = (uint32_t)least(block_count - 1, RECENT_BRANCHES);
        core->hart.branch_count += block_count - 1 - age;
        for (; age; age--) {
            note_branch(&core->hart, block_at(core, tallied_address(tally, age))->last_pc,
                        tallied_address(tally, age - 1));
        }
    }
    empty_ring(tally, tallied_address(tally, 0));
}

inline void count_tallied_instructions(Core *core, uint32_t unrun_count) {
    Hart *hart = &core->hart;
    uint64_t retired =
        core->end_retired - (uint64_t)(core->tally.count >> BUDGET_SHIFT) - unrun_count;
    hart->cycle += retired - hart->retired;
    hart->retired = retired;
}

static bool keeps_stack_in_bounds(const Core *core, const Block *block) {
    const Unicorn *unicorn = &core->layout.unicorn;
    const Hart *hart = &core->hart;
    uint32_t sp;
    unicorn->reg_read(unicorn->engine, unicorn->register_x0 + REGISTER_SP, &sp);
    return !hart->stack_limited ||
           (hart->stack_entered && (int64_t)sp + block->sp_lowest >= hart->stack_low &&
            (int64_t)sp + block->sp_highest <= hart->stack_high);
}

/* False if the block needs more than this. `emit_tally` must do the same. */
static inline bool add_to_tally(Core *core, const Block *block, uint32_t address, int64_t charge) {
    Tally *tally = &core->tally;
    uint8_t edge_count = core->layout.edges[edge_index(tally->edge_source, address)];
    tally->addresses[(uint32_t)tally->count / SLOT_BYTES % TALLY_SLOTS] = address;
    tally->edge_source = block->edge_source;
    return ((tally->count += charge) | (edge_count - UINT8_MAX)) >= 0;
}

static inline bool may_enter(const Core *core, const Block *block) {
    return block->key && is_runnable(core, block) && core->tally.count + charge_for(block) >= 0 &&
           core->counted_edge_count < COUNTED_EDGE_CAPACITY &&
           (!(block->key & BLOCK_MOVES_SP) || keeps_stack_in_bounds(core, block));
}

__attribute__((noinline)) void on_refused_block(void *engine, uint64_t target, uint32_t size,
                                                Core *core) {
    (void)engine;
    uint32_t address = (uint32_t)target;
    Block *block = block_at(core, address);
    core->tally.count -= block->charge;
    core->tally.edge_source = last_block(core)->edge_source;
    remove_patch(core);
    if (__builtin_expect((block->key & BLOCK_SIZE_MASK) != size + 1, 0)) {
        note_tallied_branches(core);
        learn(core, address, size);
    }
    if (!may_enter(core, block)) {
        stop_unicorn(core, STOP_BEFORE_BLOCK);
        return;
    }
    uint32_t edge = edge_index(core->tally.edge_source, address);
    if (core->layout.edges[edge] != UINT8_MAX) {
        core->layout.edges[edge]++;
        core->counted_edges[core->counted_edge_count] = edge;
        core->counted_edge_count += core->open_count != 0;
    }
    add_to_tally(core, block, address, charge_for(block));
    if (block->key & BLOCK_RUNS_ON) {
        note_tallied_branches(core);
    } else if (block->charge == CLOSED && !(block->key & BLOCK_MOVES_SP)) {
        open_block(core, block);
    }
}

EXPORT void core_on_block(void *engine, uint64_t address, uint32_t size, Core *core) {
    const Block *block = block_at(core, (uint32_t)address);
    bool is_enough = add_to_tally(core, block, (uint32_t)address, block->charge);
    if (__builtin_expect(!is_enough || (block->key & BLOCK_SIZE_MASK) != size + 1, 0)) {
        on_refused_block(engine, address, size, core);
    }
}
