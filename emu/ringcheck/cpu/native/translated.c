/* Runs whole blocks on Unicorn. The block hook counts them, and stops before one that must be
 * stepped. The TLB hook refuses any access that must be stepped, which stops with an exact PC. */
#include <string.h>

#include "core.h"
#include "encoding.h"

enum { BLOCK_FLOATS = 1 << 13, BLOCK_MOVES_SP = 1 << 14, BLOCK_STEPPED = 1 << 15 };
enum { BLOCK_SIZE_MASK = BLOCK_FLOATS - 1 };
/* Lands a count in the half of the map that nobody reads, which saves the hook a branch. */
enum { NO_EDGE = EDGE_COUNT };

typedef struct {
    uint64_t physical_address;
    uint32_t permissions;
} TlbEntry;

enum { NO_ADDRESS = 1 };

static inline Block *block_at(const Core *core, uint32_t address) {
    return &core->code_by_page[address >> PAGE_SHIFT]->blocks[(address & OFFSET_MASK) / 2];
}

static inline const Block *last_block(const Core *core) {
    static const Block no_block = {.edge_source = NO_EDGE};
    return core->last_address == NO_ADDRESS ? &no_block : block_at(core, core->last_address);
}

static inline Link *link_to(Core *core, uint32_t address) {
    return &core->links[(address + 8 * core->last_address) / 2 % LINK_CAPACITY];
}

/* Call when a block changes, or an edge's count falls. */
EXPORT void core_forget_links(Core *core) {
    if (core->has_links) {
        core->has_links = core->has_float_links = false;
        memset(core->links, 0, sizeof core->links);
    }
}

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
        /* A jump that links nothing is undone by `undo_misaligned_jump`. */
        return !has(core, EXT_ZCA) && rd(bits) &&
               (opcode(bits) == OP_JALR || j_immediate(bits) % 4);
    default:
        return false;
    }
}

static bool must_be_stepped(const Core *core, uint32_t address, Instruction instruction) {
    uint32_t bits = instruction.bits;
    bool is_lacking =
        is_foreign(instruction) ? !core->translator.context : instruction.kind != KIND_BASE;
    return is_lacking || opcode(bits) == OP_SYSTEM || opcode(bits) == OP_FENCE ||
           opcode(bits) == OP_ATOMIC || may_trap_misaligned(core, bits) ||
           (address % 4 && !has(core, EXT_ZCA)) || has_breakpoint(core, address);
}

/* Translated code neither checks mstatus and frm, nor marks the registers as dirty. */
static bool are_floats_ready(const Hart *hart) {
    return (hart->mstatus & STATUS_FS) == STATUS_FS && hart->frm <= 4;
}

static bool is_runnable(const Core *core, const Block *block) {
    return !(block->key & BLOCK_STEPPED) &&
           (!(block->key & BLOCK_FLOATS) || are_floats_ready(&core->hart));
}

static Block analyse(const Core *core, const uint8_t *bytes, uint32_t address, uint32_t size) {
    Block block = {.key = (uint16_t)(size + 1), .edge_source = NO_EDGE};
    int32_t sp = 0;
    for (uint32_t at = 0; at < size; at += length_of(bytes[at])) {
        uint32_t bits = 0;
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
    return block;
}

static void learn(Core *core, uint32_t address, uint32_t size) {
    CodePage *code = core->code_by_page[address >> PAGE_SHIFT];
    uint32_t offset = address & OFFSET_MASK, room = PAGE_BYTES - offset;
    Block block = {.key = (uint16_t)(size + 1) | BLOCK_STEPPED};
    if (size && size <= room) {
        block = analyse(core, page_bytes(core, code->copy_page) + offset, address, size);
    }
    /* Unicorn leaves some illegal instructions out of the size of the block that they end. */
    bool may_hide_one = block.edge_source == NO_EDGE && !(block.key & BLOCK_STEPPED);
    uint32_t read_bytes = may_hide_one || !size ? size + 2 : size;
    memset(code->translated + offset, 0xff, read_bytes < room ? read_bytes : room);
    /* Code is stepped until all of it has run once, so that line coverage costs the hook nothing.
     */
    bool settled = block.key & BLOCK_STEPPED || was_executed(core, address, size);
    if (block_at(core, address)->key) {
        core_forget_links(core);
    }
    *block_at(core, address) = settled ? block : (Block){0};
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

/* False if the edge's count has reached its limit. */
static inline bool leave(Core *core, const Block *block, uint32_t target) {
    uint32_t source = block->edge_source;
    note_branch(&core->hart, block->last_pc, target, source != NO_EDGE);
    uint32_t edge = edge_index(source, target);
    if (core->layout.edges[edge] == UINT8_MAX) {
        return false;
    }
    core->layout.edges[edge]++;
    core->counted_edges[core->counted_edge_count++] = edge;
    /* The last entry is for the edge on which the run stops. */
    if (core->counted_edge_count == COUNTED_EDGE_CAPACITY - 1) {
        core->withheld_budget = core->budget;
        core->budget = 0;
    }
    return true;
}

static inline void admit(Core *core, const Block *block, uint32_t address, uint32_t size) {
    const Block *previous = last_block(core);
    core->budget -= block->instruction_count;
    if (!leave(core, previous, address) && !(block->key & BLOCK_MOVES_SP)) {
        core->has_links = true;
        core->has_float_links |= block->key & BLOCK_FLOATS;
        *link_to(core, address) = (Link){
            .addresses = (uint64_t)core->last_address << 32 | address,
            .branch = {previous->last_pc, address},
            .size = size,
            .instruction_count = block->instruction_count,
            .branch_count = previous->edge_source != NO_EDGE,
        };
    }
    core->last_address = address;
}

__attribute__((noinline)) static void on_unusual_block(void *engine, uint32_t address,
                                                       uint32_t size, Core *core) {
    const Block *block = block_at(core, address);
    if ((block->key & BLOCK_SIZE_MASK) != size + 1) {
        learn(core, address, size);
    }
    if (block->key && is_runnable(core, block) && block->instruction_count <= core->budget &&
        (!(block->key & BLOCK_MOVES_SP) || keeps_stack_in_bounds(core, block))) {
        admit(core, block, address, size);
    } else {
        core->stop = STOP_BEFORE_BLOCK;
        core->layout.unicorn.emu_stop(engine);
        if (core->translator.context) {
            core->translator.calls.check_exit_request(engine, 0); /* It does not return. */
        }
    }
}

__attribute__((noinline)) static void on_unlinked_block(void *engine, uint32_t address,
                                                        uint32_t size, Core *core) {
    const Block *block = block_at(core, address);
    remove_patch(core);
    if (core->budget < 0) {
        core->budget += block->instruction_count; /* `follow_link` overdrew it. */
    }
    if (__builtin_expect(block->key == size + 1 && block->instruction_count <= core->budget, 1)) {
        admit(core, block, address, size);
    } else {
        on_unusual_block(engine, address, size, core);
    }
}

static inline bool follow_link(Core *core, uint64_t address, uint32_t size) {
    const Link *link = link_to(core, (uint32_t)address);
    if (link->addresses != ((uint64_t)core->last_address << 32 | address) || link->size != size) {
        return false;
    }
    if ((core->budget -= link->instruction_count) < 0) {
        return false;
    }
    Hart *hart = &core->hart;
    uint64_t branch_count = hart->branch_count;
    hart->branches[branch_count % RECENT_BRANCHES] = link->branch;
    hart->branch_count = branch_count + link->branch_count;
    core->last_address = (uint32_t)address;
    return true;
}

EXPORT void core_on_block(void *engine, uint64_t address, uint32_t size, Core *core) {
    if (__builtin_expect(!follow_link(core, address, size), 0)) {
        on_unlinked_block(engine, (uint32_t)address, size, core);
    }
}

/* What Unicorn may do with a page unobserved. No entry is both writable and executable, because
 * Unicorn's stores to an executable page are slow: those of an open page displace each other. */
static uint32_t grant(Core *core, uint32_t address, Permission wanted, uint32_t *page) {
    uint32_t may_read = is_page_watched(core, address, false) ? 0 : MAY_READ;
    const CodePage *code = bound_code(core, address);
    bool is_open = code && core->ram_pages[code->ram_page].is_open;
    if (code && (!is_open || wanted == MAY_EXECUTE)) {
        *page = code->copy_page;
        return is_open ? MAY_EXECUTE : may_read | MAY_EXECUTE;
    }
    *page = resolve_page(core, address, MAY_READ);
    if (*page == NO_PAGE) {
        return 0;
    }
    RamPage *ram = &core->ram_pages[*page];
    if (wanted != MAY_WRITE || (ram->bound_code && !ram->is_open) ||
        is_page_watched(core, address, true) || resolve_page(core, address, MAY_WRITE) == NO_PAGE ||
        !save_page(core, *page)) {
        return may_read;
    }
    core_mark_dirty(core, *page);
    ram->writable_in_tlb = true;
    return may_read | MAY_WRITE;
}

/* What PMP allows on the whole of a page, in the present mode. */
static uint32_t protection(const Core *core, uint32_t address) {
    return (page_permissions(core, address, core->hart.privilege) & MAY_EXECUTE) |
           (page_permissions(core, address, data_privilege(&core->hart)) & ~(uint32_t)MAY_EXECUTE);
}

static bool prepare_code(Core *core, uint32_t address) {
    return page_permissions(core, address, core->hart.privilege) & MAY_EXECUTE &&
           bind_code(core, address);
}

EXPORT bool core_on_tlb_fill(void *engine, uint64_t address, int kind, TlbEntry *entry,
                             Core *core) {
    (void)engine;
    const Unicorn *unicorn = &core->layout.unicorn;
    Permission wanted = kind == unicorn->access_fetch   ? MAY_EXECUTE
                        : kind == unicorn->access_write ? MAY_WRITE
                                                        : MAY_READ;
    uint32_t page;
    entry->permissions = grant(core, (uint32_t)address, wanted, &page);
    entry->permissions &= protection(core, (uint32_t)address);
    entry->physical_address = (uint64_t)page << PAGE_SHIFT;
    if (entry->permissions & wanted) {
        core->user_only_grants |=
            entry->permissions & ~page_permissions(core, (uint32_t)address, MACHINE_MODE);
        core->machine_only_grants |=
            entry->permissions & ~page_permissions(core, (uint32_t)address, USER_MODE);
        return true;
    }
    core->stop = wanted == MAY_EXECUTE ? STOP_AT_FETCH : STOP_AT_DATA;
    core->refused_address = (uint32_t)address;
    return false;
}

void prepare_unicorn(Core *core) {
    /* The PC takes the place of x0, last, so that it can be left out of a write. */
    for (int i = 0; i < 31; i++) {
        core->register_ids[i] = core->layout.unicorn.register_x0 + i + 1;
        core->register_values[i] = &core->hart.x[i + 1];
    }
    core->register_ids[31] = core->layout.unicorn.register_pc;
    core->register_values[31] = &core->hart.pc;
}

void forget_blocks(Core *core) {
    core_forget_links(core);
    for (uint32_t i = 0; i < core->code_pages_used; i++) {
        memset(core->code_pool[i]->blocks, 0, sizeof core->code_pool[i]->blocks);
    }
}

bool can_run_translated(Core *core) {
    if (core->hart.stack_limited && !core->guards_stack) {
        core->guards_stack = true;
        forget_blocks(core);
    }
    uint32_t pc = core->hart.pc;
    return !core->port.is_tracing && !core->has_armed_trigger && was_executed(core, pc, 2) &&
           prepare_code(core, pc) && is_runnable(core, block_at(core, pc));
}

/* The last block stopped at hart.pc, but was counted in full. */
static void refund(Core *core) {
    const CodePage *code = core->code_by_page[core->hart.pc >> PAGE_SHIFT];
    const uint8_t *bytes = page_bytes(core, code->copy_page);
    uint32_t start = core->last_address & OFFSET_MASK;
    uint32_t end = start + (last_block(core)->key & BLOCK_SIZE_MASK) - 1;
    for (uint32_t at = core->hart.pc & OFFSET_MASK; at < end; at += length_of(bytes[at])) {
        core->budget++;
    }
}

/* Without compressed instructions, the jump that led here should have trapped. */
static bool undo_misaligned_jump(Core *core) {
    if (core->hart.pc % 4 == 0 || has(core, EXT_ZCA) || core->last_address == NO_ADDRESS) {
        return false;
    }
    core->hart.pc = last_block(core)->last_pc;
    core->budget++;
    return true;
}

static void refresh_tlb(Core *core) {
    if (core->has_float_links && !are_floats_ready(&core->hart)) {
        core_forget_links(core);
    }
    uint32_t as_user = core->hart.privilege == USER_MODE          ? MAY_ALL
                       : data_privilege(&core->hart) == USER_MODE ? MAY_READ | MAY_WRITE
                                                                  : 0;
    core->tlb_is_stale |=
        (core->machine_only_grants & as_user) || (core->user_only_grants & ~as_user);
    if (core->open_count) {
        take_checkpoint(core);
    }
    if (core->tlb_is_stale) {
        core->tlb_is_stale = false;
        core->machine_only_grants = core->user_only_grants = 0;
        core_forget_links(core); /* An address may have other code now. */
        core->layout.unicorn.ctl(core->layout.unicorn.engine, core->layout.unicorn.flush_tlb);
    }
}

Exit run_translated(Core *core, uint64_t budget) {
    const Unicorn *unicorn = &core->layout.unicorn;
    Hart *hart = &core->hart;
    refresh_tlb(core);
    core->budget = (int64_t)budget;
    core->withheld_budget = core->counted_edge_count = 0;
    core->last_address = NO_ADDRESS;
    core->stop = STOP_UNEXPECTED;
    unicorn->reg_write_batch(unicorn->engine, core->register_ids, core->register_values, 31);
    int error = unicorn->emu_start(unicorn->engine, hart->pc, 0, 0, 0);
    remove_patch(core);
    if (undo_if_code_changed(core)) {
        return EXIT_NONE;
    }
    unicorn->reg_read_batch(unicorn->engine, core->register_ids, core->register_values, 32);

    core->at_entry_point = false;
    switch (core->stop) {
    case STOP_UNEXPECTED:
        if (error != unicorn->error_exception) {
            core->port.value = (uint32_t)error;
            return EXIT_UNICORN_ERROR;
        }
        /* An illegal instruction, which Unicorn reports as if it had run and were 4 bytes long. */
        hart->pc -= 4;
        refund(core);
        break;
    case STOP_AT_DATA:
        refund(core);
        core->steps_owed = ROUND_TRIP_STEPS; /* Such accesses tend to come together. */
        break;
    case STOP_AT_FETCH:
    case STOP_BEFORE_BLOCK:
        if (!undo_misaligned_jump(core)) {
            leave(core, last_block(core), hart->pc);
            core->at_entry_point =
                core->stop == STOP_AT_FETCH && prepare_code(core, core->refused_address);
        }
        break;
    }
    uint64_t executed = budget - (uint64_t)(core->budget + core->withheld_budget);
    hart->cycle += executed;
    hart->retired += executed;
    if (core->open_count) {
        pay_for_checkpoint(core, executed);
    }
    return EXIT_NONE;
}
