/* Data that shares a page with running code.
 *
 * Stores to such a page are stepped, so that one which changes code takes effect at once. When many
 * in a row have changed only data, the page is opened: Unicorn stores to it freely. While any page
 * is open, each run on Unicorn starts from a checkpoint. If code turns out to have changed, the
 * run is undone, and is made again with the pages closed. */
#include <string.h>

#include "core.h"

enum {
    BYTES_TO_OPEN = 256,          /* of data stored, before a page opens */
    BYTES_TO_FORGIVE = 16 * 1024, /* more, after a store to its code */
    /* With more pages than this, it is cheaper to save each again only when it is next written. */
    EAGER_PAGES = 8,
    /* In instructions. Runs must be long enough to pay for their checkpoints. */
    COST_OF_A_PAGE = 64,
    FULL_CREDIT = 64 * COST_OF_A_PAGE,
};

static uint8_t *saved_bytes(const Core *core, uint32_t index) {
    return core->checkpoint.bytes + ((size_t)index << PAGE_SHIFT);
}

void note_store_beside_code(Core *core, uint32_t page, bool hit_code) {
    RamPage *ram = &core->ram_pages[page];
    if (hit_code) {
        ram->data_bytes_stored = -BYTES_TO_FORGIVE;
        close_pages(core);
    }
    if (ram->is_open) {
        return;
    }
    core->steps_owed = ROUND_TRIP_STEPS;
    if (++ram->data_bytes_stored >= BYTES_TO_OPEN) {
        if (core->open_count == OPEN_CAPACITY) {
            close_pages(core);
        }
        ram->data_bytes_stored = 0;
        ram->is_open = core->tlb_is_stale = true;
        core->open_pages[core->open_count++] = page;
        core->open_credit = FULL_CREDIT;
    }
}

void close_pages(Core *core) {
    while (core->open_count) {
        uint32_t page = core->open_pages[--core->open_count];
        core->ram_pages[page].is_open = false;
        unbind_ram_page(core, page); /* The data in its copies is out of date. */
        core->tlb_is_stale = true;
    }
}

bool save_page(Core *core, uint32_t page) {
    Checkpoint *checkpoint = &core->checkpoint;
    if (!core->open_count || core->ram_pages[page].is_saved) {
        return true;
    }
    if (checkpoint->page_count == CHECKPOINT_CAPACITY) {
        return false;
    }
    memcpy(saved_bytes(core, checkpoint->page_count), page_bytes(core, page), PAGE_BYTES);
    checkpoint->pages[checkpoint->page_count++] = page;
    core->ram_pages[page].is_saved = true;
    return true;
}

void take_checkpoint(Core *core) {
    Checkpoint *checkpoint = &core->checkpoint;
    core->tlb_is_stale |= checkpoint->page_count > EAGER_PAGES;
    while (core->tlb_is_stale && checkpoint->page_count) {
        core->ram_pages[checkpoint->pages[--checkpoint->page_count]].is_saved = false;
    }
    for (uint32_t i = 0; i < checkpoint->page_count; i++) {
        memcpy(saved_bytes(core, i), page_bytes(core, checkpoint->pages[i]), PAGE_BYTES);
    }
    memcpy(checkpoint->f, core->hart.f, sizeof checkpoint->f);
    checkpoint->fflags = core->hart.fflags;
    checkpoint->branch_count = core->hart.branch_count;
    memcpy(checkpoint->branches, core->hart.branches, sizeof checkpoint->branches);
}

bool undo_if_code_changed(Core *core) {
    bool changed = false;
    for (uint32_t i = 0; i < core->open_count; i++) {
        if (!is_code_intact(core, core->open_pages[i])) {
            core->ram_pages[core->open_pages[i]].data_bytes_stored = -BYTES_TO_FORGIVE;
            changed = true;
        }
    }
    if (!changed) {
        return false;
    }
    const Checkpoint *checkpoint = &core->checkpoint;
    for (uint32_t i = 0; i < checkpoint->page_count; i++) {
        memcpy(page_bytes(core, checkpoint->pages[i]), saved_bytes(core, i), PAGE_BYTES);
    }
    while (core->counted_edge_count) {
        core->layout.edges[core->counted_edges[--core->counted_edge_count]]--;
    }
    memcpy(core->hart.f, checkpoint->f, sizeof checkpoint->f);
    core->hart.fflags = checkpoint->fflags;
    core->hart.branch_count = checkpoint->branch_count;
    memcpy(core->hart.branches, checkpoint->branches, sizeof checkpoint->branches);
    close_pages(core);
    return true;
}

void pay_for_checkpoint(Core *core, uint64_t instruction_count) {
    int64_t cost = COST_OF_A_PAGE * (int64_t)(core->open_count + core->checkpoint.page_count);
    int64_t credit = core->open_credit + (int64_t)instruction_count - cost;
    core->open_credit = credit < FULL_CREDIT ? credit : FULL_CREDIT;
    if (credit < 0) {
        close_pages(core);
    }
}
