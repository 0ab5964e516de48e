/* The address map, and what is recorded about accesses: dirty pages, watches, shadows. */
#include <string.h>

#include "core.h"

inline const Region *find_region(const Core *core, uint32_t address) {
    for (uint32_t i = 0; i < core->layout.region_count; i++) {
        const Region *region = &core->layout.regions[i];
        if (address - region->base < region->size_bytes) {
            return region;
        }
    }
    return NULL;
}

uint32_t resolve_page(const Core *core, uint32_t address, Permission permission) {
    const Region *region = find_region(core, address);
    if (!region || !(region->permissions & permission)) {
        return NO_PAGE;
    }
    uint32_t index = (address - region->base) >> PAGE_SHIFT;
    return region->window_targets ? region->window_targets[index] : region->first_page + index;
}

EXPORT void core_map_window(Core *core, uint32_t address, uint32_t page) {
    const Region *window = find_region(core, address);
    uint32_t *target = &window->window_targets[(address - window->base) >> PAGE_SHIFT];
    if (*target != page && *target != NO_PAGE) {
        CodePage *code = bound_code(core, address);
        if (code) {
            unbind_code(core, code);
        }
        core->tlb_is_stale = true;
    }
    *target = page;
}

EXPORT void core_mark_dirty(Core *core, uint32_t page) {
    if (!core->ram_pages[page].dirty) {
        core->ram_pages[page].dirty = true;
        core->layout.dirty_pages[core->port.dirty_count++] = page;
    }
}

/* The dirty pages have been saved, or overwritten with saved ones. */
EXPORT void core_clean_pages(Core *core) {
    while (core->port.dirty_count) {
        uint32_t page = core->layout.dirty_pages[--core->port.dirty_count];
        core->ram_pages[page].dirty = false;
        unbind_ram_page(core, page);
        core->tlb_is_stale = true; /* Only a dirty page may be writable there. */
    }
}

static bool is_shadowed(const Core *core, const Region *region) {
    return core->hart.shadowed_regions >> (region - core->layout.regions) & 1;
}

static void update_shadow(Core *core, const Region *region, uint32_t offset, uint32_t length) {
    const uint8_t *live = page_bytes(core, region->first_page);
    uint8_t *shadow = page_bytes(core, region->shadow_page);
    for (uint32_t end = offset + length; offset < end; offset += length) {
        uint32_t page_end = (offset | OFFSET_MASK) + 1;
        length = (end < page_end ? end : page_end) - offset;
        if (memcmp(shadow + offset, live + offset, length)) {
            memcpy(shadow + offset, live + offset, length);
            core_mark_dirty(core, region->shadow_page + (offset >> PAGE_SHIFT));
        }
    }
}

void shadow_memories(Core *core) {
    for (uint64_t rest = core->hart.shadowed_regions; rest; rest &= rest - 1) {
        const Region *region = &core->layout.regions[__builtin_ctzll(rest)];
        update_shadow(core, region, 0, region->size_bytes);
    }
}

EXPORT void core_settle_shadows(Core *core) {
    if (core->unshadowed_bytes) {
        const Region *region = find_region(core, core->unshadowed_address);
        update_shadow(core, region, core->unshadowed_address - region->base,
                      core->unshadowed_bytes);
        core->unshadowed_bytes = 0;
    }
}

EXPORT void core_start_shadow(Core *core, uint32_t address) {
    const Region *region = find_region(core, address);
    if (!is_shadowed(core, region)) {
        core->hart.shadowed_regions |= 1ull << (region - core->layout.regions);
        update_shadow(core, region, 0, region->size_bytes);
    }
}

/* 1 if these bytes of one RAM differ from its shadow, 0 if not, and -1 if it has none. */
EXPORT int core_compare_with_shadow(Core *core, uint32_t address, uint32_t length) {
    const Region *region = find_region(core, address);
    if (!region || !is_shadowed(core, region)) {
        return -1;
    }
    core_settle_shadows(core);
    uint32_t offset = address - region->base;
    return memcmp(page_bytes(core, region->first_page) + offset,
                  page_bytes(core, region->shadow_page) + offset, length) != 0;
}

/* Another master is about to write these bytes, which are at least one and all in one RAM. */
EXPORT void core_foreign_write(Core *core, uint32_t address, uint32_t length) {
    const Region *region = find_region(core, address);
    uint32_t offset = address - region->base;
    uint32_t last = region->first_page + ((offset + length - 1) >> PAGE_SHIFT);
    bool has_run = core->hart.retired != core->hart.retired_at_reset;
    for (uint32_t page = region->first_page + (offset >> PAGE_SHIFT); page <= last; page++) {
        core_mark_dirty(core, page);
        unbind_ram_page(core, page);
        core->layout.write_epochs[page] = has_run ? core->hart.fetch_epoch : 0;
    }
    if (core->sanitizer.state) {
        define_bytes(core, address, length);
    }
    uint32_t reserved = core->hart.reserved_word;
    if (arena_word(region->first_page, offset) <= reserved &&
        reserved <= arena_word(region->first_page, offset + length - 1)) {
        core->hart.reserved_word = NO_RESERVATION;
    }
    if (is_shadowed(core, region)) {
        core_settle_shadows(core);
        core->unshadowed_address = address;
        core->unshadowed_bytes = length;
    }
}

EXPORT void core_set_watches(Core *core, const Watch *watches, uint32_t count) {
    core->watches = watches;
    core->watch_count = count;
    memset(core->unwatched_pages, 0, sizeof core->unwatched_pages);
    core->tlb_is_stale = true;
}

static bool overlaps(const Watch *watch, uint32_t first, uint32_t last, bool is_write) {
    return (is_write || watch->reads) && first <= watch->last && watch->first <= last;
}

bool is_page_watched(const Core *core, uint32_t address, bool is_write) {
    for (uint32_t i = 0; i < core->watch_count; i++) {
        if (overlaps(&core->watches[i], address & ~(uint32_t)OFFSET_MASK, address | OFFSET_MASK,
                     is_write)) {
            return true;
        }
    }
    return false;
}

static bool continues(const LoggedAccess *run, const LoggedAccess *next) {
    return next->size == 4 && next->address % 4 == 0 && next->address % RUN_ALIGNMENT &&
           run->size >= 4 && run->address + run->size == next->address &&
           run->is_write == next->is_write && run->fence_count == next->fence_count;
}

static void append_to_log(Core *core, LoggedAccess access) {
    Port *port = &core->port;
    port->joined_count = port->log_count ? port->joined_count : 0;
    LoggedAccess *next = core->layout.joined_log + port->joined_count;
    if (port->joined_count && continues(next - 1, &access)) {
        LoggedAccess *run = next - 1;
        run->value = port->log_count - run->size / 4;
        run->size += 4;
    } else {
        *next = access;
        port->joined_count++;
    }
    core->layout.log[port->log_count++] = access;
}

bool log_access(Core *core, uint32_t address, uint32_t size, uint32_t value, bool is_write) {
    uint32_t last = address + size - 1;
    bool is_in_one_page = (address ^ last) < PAGE_BYTES;
    if (is_in_one_page && is_known_unwatched(core, address)) {
        return false;
    }
    if (!is_page_watched(core, address, true)) { /* Every watch sees stores. */
        core->unwatched_pages[(address >> PAGE_SHIFT) % UNWATCHED_CAPACITY] =
            (address >> PAGE_SHIFT) + 1;
    }
    if (!is_page_watched(core, address, is_write) && !is_page_watched(core, last, is_write)) {
        return false;
    }
    core->steps_owed = ROUND_TRIP_STEPS;
    bool watched = false, at_once = false;
    for (uint32_t i = 0; i < core->watch_count; i++) {
        if (overlaps(&core->watches[i], address, last, is_write)) {
            watched = true;
            at_once |= core->watches[i].at_once;
        }
    }
    if (watched) {
        const Hart *hart = &core->hart;
        append_to_log(core,
                      (LoggedAccess){address, size, value, is_write, hart->fence_count, hart->pc});
    }
    return at_once || core->port.log_count >= LOG_CAPACITY - MOST_WORDS;
}

static inline void mark_half_executed(Core *core, uint32_t address) {
    if (address - core->code_region->base >= core->code_region->size_bytes) {
        core->code_region = find_region(core, address);
    }
    uint32_t half = (address - core->code_region->base) / 2;
    uint8_t *bits = &core->code_region->executed[half / 8];
    if (!(*bits >> half % 8 & 1)) {
        *bits |= (uint8_t)(1 << half % 8);
    }
}

inline void mark_executed(Core *core, uint32_t address, uint32_t length) {
    mark_half_executed(core, address);
    if (length == 4) {
        mark_half_executed(core, address + 2);
    }
}

/* The range must lie in one page. */
bool was_executed(const Core *core, uint32_t address, uint32_t length) {
    const Region *region = find_region(core, address);
    if (!region || !region->executed) {
        return false;
    }
    for (uint32_t half = (address - region->base) / 2; length; half++, length -= 2) {
        if (!(region->executed[half / 8] >> half % 8 & 1)) {
            return false;
        }
    }
    return true;
}
