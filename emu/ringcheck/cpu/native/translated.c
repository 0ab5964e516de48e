/* Runs whole blocks on Unicorn, while blocks.c counts them. The TLB hook refuses any access that
 * must be stepped, which stops with an exact PC. Unicorn keeps a TLB for each mode. */
#include <string.h>

#include "core.h"
#include "encoding.h"
#include "tcg.h"

typedef struct {
    uint64_t physical_address;
    uint32_t permissions;
} TlbEntry;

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
        return true;
    }
    core->stop = wanted == MAY_EXECUTE ? STOP_AT_FETCH : STOP_IN_BLOCK;
    core->refused_address = (uint32_t)address;
    return false;
}

void prepare_unicorn(Core *core) {
    const Unicorn *unicorn = &core->layout.unicorn;
    /* The mode, which is only written, takes the place of x0. The PC, which is only read, is last.
     */
    for (int i = 0; i < 32; i++) {
        core->register_ids[i] = i ? unicorn->register_x0 + i : unicorn->register_privilege;
        core->register_values[i] = i ? &core->hart.x[i] : &core->hart.privilege;
    }
    core->register_ids[32] = unicorn->register_pc;
    core->register_values[32] = &core->hart.pc;
    memset(core->layout.edges + NO_EDGE, UINT8_MAX, EDGE_COUNT);
}

static void give_registers(Core *core) {
    const Unicorn *unicorn = &core->layout.unicorn;
    UnicornCpu *cpu = core->translator.cpu;
    if (cpu) {
        memcpy(cpu->x, core->hart.x, sizeof cpu->x);
        cpu->privilege = core->hart.privilege;
    } else {
        unicorn->reg_write_batch(unicorn->engine, core->register_ids, core->register_values, 32);
    }
}

static void take_registers(Core *core) {
    const Unicorn *unicorn = &core->layout.unicorn;
    const UnicornCpu *cpu = core->translator.cpu;
    if (cpu) {
        memcpy(core->hart.x, cpu->x, sizeof cpu->x);
        core->hart.pc = cpu->pc;
    } else {
        unicorn->reg_read_batch(unicorn->engine, core->register_ids + 1, core->register_values + 1,
                                32);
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

void stop_unicorn(Core *core, UnicornStop stop) {
    const Unicorn *unicorn = &core->layout.unicorn;
    core->stop = stop;
    unicorn->emu_stop(unicorn->engine);
    if (core->translator.context) {
        core->translator.calls.check_exit_request(unicorn->engine, 0); /* It does not return. */
    }
}

/* The last block stopped at hart.pc, but was counted in full. */
static uint32_t count_unrun(const Core *core) {
    const CodePage *code = core->code_by_page[core->hart.pc >> PAGE_SHIFT];
    const uint8_t *bytes = page_bytes(core, code->copy_page);
    uint32_t start = tallied_address(&core->tally, 0) & OFFSET_MASK, count = 0;
    uint32_t end = start + (last_block(core)->key & BLOCK_SIZE_MASK) - 1;
    for (uint32_t at = core->hart.pc & OFFSET_MASK; at < end; at += length_of(bytes[at])) {
        count++;
    }
    return count;
}

/* The run stopped between two blocks. Gives how many of the first's instructions are undone. */
static uint32_t leave_last_block(Core *core) {
    Hart *hart = &core->hart;
    const Block *block = last_block(core);
    if (hart->pc % 4 && !has(core, EXT_ZCA) && block->key) {
        hart->pc = block->last_pc; /* The jump should have trapped. */
        return 1;
    }
    if (block->edge_source != NO_EDGE) {
        count_edge(core, block->edge_source, hart->pc);
        note_branch(hart, block->last_pc, hart->pc);
    }
    return 0;
}

inline void follow_status(Core *core) {
    if (core->float_block_count && !are_floats_ready(&core->hart)) {
        close_float_blocks(core);
    }
    bool borrows_mode = data_privilege(&core->hart) != core->hart.privilege;
    core->tlb_is_stale |= borrows_mode != core->tlb_borrows_mode;
    core->tlb_borrows_mode = borrows_mode;
}

static void refresh_tlb(Core *core) {
    follow_status(core);
    if (core->open_count) {
        take_checkpoint(core);
    }
    if (core->tlb_is_stale) {
        core->tlb_is_stale = false;
        core->layout.unicorn.ctl(core->layout.unicorn.engine, core->layout.unicorn.flush_tlb);
    }
}

Exit run_translated(Core *core, uint64_t budget) {
    const Unicorn *unicorn = &core->layout.unicorn;
    Hart *hart = &core->hart;
    uint64_t first_retired = hart->retired;
    refresh_tlb(core);
    core->end_retired = first_retired + budget;
    start_tally(core);
    core->counted_edge_count = 0;
    core->stop = STOP_UNEXPECTED;
    give_registers(core);
    int error = unicorn->emu_start(unicorn->engine, hart->pc, 0, 0, 0);
    remove_patch(core);
    if (core->stop == STOP_AFTER_STEP) {
        return core->exit_in_place;
    }
    if (undo_if_code_changed(core)) {
        return EXIT_NONE;
    }
    take_registers(core);
    note_tallied_branches(core);

    uint32_t unrun_count;
    core->at_entry_point = false;
    switch (core->stop) {
    case STOP_UNEXPECTED:
        if (error != unicorn->error_exception) {
            core->port.value = (uint32_t)error;
            return EXIT_UNICORN_ERROR;
        }
        /* An illegal instruction, which Unicorn reports as if it had run and were 4 bytes long. */
        hart->pc -= 4;
        unrun_count = count_unrun(core);
        break;
    case STOP_IN_BLOCK:
        unrun_count = count_unrun(core);
        core->steps_owed = ROUND_TRIP_STEPS; /* Such instructions tend to come together. */
        break;
    default:
        unrun_count = leave_last_block(core);
        core->at_entry_point = !unrun_count && core->stop == STOP_AT_FETCH &&
                               prepare_code(core, core->refused_address);
    }
    count_tallied_instructions(core, unrun_count);
    if (core->open_count) {
        pay_for_checkpoint(core, hart->retired - first_retired);
    }
    return EXIT_NONE;
}
