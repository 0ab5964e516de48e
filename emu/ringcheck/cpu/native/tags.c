/* Where the tags of memory are kept. Memory that has none counts as defined. */
#include <string.h>

#include "core.h"

/* The result is where each finding will be. */
EXPORT Finding *core_sanitize(Core *core, uint32_t state_page, const uint32_t *tag_pages) {
    core->sanitizer.state = (SanitizerState *)page_bytes(core, state_page);
    core->sanitizer.tag_pages = tag_pages;
    return &core->sanitizer.finding;
}

EXPORT void core_describe_image(Core *core, const Knowledge *known) {
    core->sanitizer.known = *known;
    core->sanitizer.stack_room = (Object){0};
    memset(core->sanitizer.constants, 0, sizeof core->sanitizer.constants);
    for (uint32_t i = 0; i < known->mark_count; i++) {
        for (int offset = -MARK_SLACK; offset <= MARK_SLACK; offset++) {
            core->sanitizer.maybe_mark[(known->marks[i] + (uint32_t)offset) % 4096] = true;
        }
    }
}

void keep_state(Core *core, const void *part, size_t bytes) {
    size_t offset = (size_t)((const uint8_t *)part - core->layout.arena);
    core_mark_dirty(core, (uint32_t)(offset >> PAGE_SHIFT));
    core_mark_dirty(core, (uint32_t)((offset + bytes - 1) >> PAGE_SHIFT));
}

EXPORT void core_forget_register(Core *core, uint32_t number, int is_float) {
    SanitizerState *state = core->sanitizer.state;
    keep_state(core, state, 1);
    number %= 32;
    if (is_float) {
        state->f[number][0] = state->f[number][1] = (Tag){0};
    } else {
        state->x[number] = (Tag){0};
    }
}

void reset_sanitizers(Core *core) {
    SanitizerState *state = core->sanitizer.state;
    keep_state(core, state, 1);
    memset(state->x, 0, sizeof state->x);
    memset(state->f, 0, sizeof state->f);
    state->call_count = state->aim_cycles = 0;
    state->doubt.is_open = false;
    state->epoch++;
}

__attribute__((noinline)) static PageView make_view(const Core *core, uint32_t address) {
    const Region *region = find_region(core, address);
    PageView view = {.key = (address >> PAGE_SHIFT) + 1};
    if (region && !region->window_targets &&
        (view.page = resolve_page(core, address, MAY_ALL)) != NO_PAGE) {
        uint32_t tag_page = core->sanitizer.tag_pages[view.page];
        view.permissions = region->permissions;
        view.tags = tag_page == NO_PAGE ? NULL : (Tag *)page_bytes(core, tag_page);
    }
    return view;
}

HOT const PageView *view_page(Core *core, uint32_t address) {
    uint32_t number = address >> PAGE_SHIFT;
    PageView *view = &core->sanitizer.views[number * 0x9e3779b1u >> 26];
    if (__builtin_expect(view->key != number + 1, 0)) {
        *view = make_view(core, address);
    }
    return view;
}

HOT bool may_have_tags(const Core *core, const PageView *view) {
    return view->tags && core->ram_pages[view->page].had_tags;
}

HOT Tag *tag_in(const PageView *view, uint32_t address) {
    return &view->tags[(address & OFFSET_MASK) / 4];
}

HOT Tag read_tag(const Core *core, const PageView *view, uint32_t address) {
    if (!may_have_tags(core, view)) {
        return (Tag){0};
    }
    const Tag *tag = tag_in(view, address);
    return tag->epoch == core->sanitizer.state->epoch ? *tag : (Tag){0};
}

HOT void keep_tag(Core *core, const PageView *view, const Tag *kept) {
    uint32_t page = (uint32_t)(((const uint8_t *)kept - core->layout.arena) >> PAGE_SHIFT);
    core->ram_pages[view->page].had_tags = true;
    if (!core->ram_pages[page].dirty) {
        core_mark_dirty(core, page);
    }
}

HOT void write_tag(Core *core, const PageView *view, uint32_t address, Tag tag) {
    bool is_clean = !(tag.undefined || tag.nature || tag.sharing || tag.poison);
    if (!view->tags || (is_clean && !may_have_tags(core, view))) {
        return;
    }
    tag.epoch = core->sanitizer.state->epoch;
    tag = is_clean ? (Tag){0} : tag;
    Tag *kept = tag_in(view, address);
    if (memcmp(kept, &tag, sizeof tag)) {
        *kept = tag;
        keep_tag(core, view, kept);
    }
}

HOT Tag word_tag(Core *core, uint32_t address) {
    return read_tag(core, view_page(core, address), address);
}

static inline void set_word_tag(Core *core, uint32_t address, Tag tag) {
    write_tag(core, view_page(core, address), address, tag);
}

HOT Tag load_tag(Core *core, uint32_t address, uint32_t size) {
    Tag first = word_tag(core, address);
    if (size == 4 && address % 4 == 0) {
        return first;
    }
    Tag last = address % 4 + size > 4 ? word_tag(core, address + 4) : (Tag){0};
    uint64_t both = (uint64_t)last.undefined << 32 | first.undefined;
    return (Tag){.undefined = (uint32_t)(both >> address % 4 * 8) & UINT32_MAX >> (32 - 8 * size),
                 .pc = first.undefined ? first.pc : last.pc,
                 .sharing = first.sharing};
}

HOT void store_in_word(Core *core, uint32_t address, uint32_t mask, Tag tag) {
    const PageView *view = view_page(core, address);
    Tag old = read_tag(core, view, address);
    bool stores_undefined = tag.undefined & mask;
    if (mask != UINT32_MAX) {
        tag = (Tag){.undefined = (tag.undefined & mask) | (old.undefined & ~mask),
                    .pc = stores_undefined ? tag.pc : old.pc};
    }
    /* A new task's first frame is written over an old one, and holds addresses of code. */
    bool held_return = old.nature == RETURN || old.nature == CLOBBERED;
    if (held_return && tag.nature != RETURN && tag.nature != STATIC && !stores_undefined &&
        core->sanitizer.left != core->sanitizer.sp) {
        tag = (Tag){.nature = CLOBBERED, .base = old.base, .pc = core->sanitizer.pc};
    }
    if (tag.undefined) {
        tag.nature = PLAIN;
        tag.base = stores_undefined ? core->sanitizer.pc : old.base;
    }
    tag.sharing = old.sharing;
    tag.poison = old.poison;
    write_tag(core, view, address, tag);
}

HOT void store_tag(Core *core, uint32_t address, uint32_t size, Tag tag) {
    uint32_t shift = address % 4 * 8, undefined = tag.undefined;
    uint64_t mask = (uint64_t)(UINT32_MAX >> (32 - 8 * size)) << shift;
    tag.undefined = undefined << shift;
    store_in_word(core, address, (uint32_t)mask, tag);
    if (mask >> 32) {
        tag.undefined = undefined >> (32 - shift);
        store_in_word(core, address + 4, (uint32_t)(mask >> 32), tag);
    }
}

/* Of the whole words between the two. The tag is either clean or undefined. */
void fill_tags(Core *core, uint32_t start, uint32_t end, Tag tag) {
    tag.epoch = tag.undefined ? core->sanitizer.state->epoch : 0;
    tag.pc = tag.undefined ? tag.pc : 0;
    for (uint64_t at = (start + 3ull) & ~3ull, stop; at + 4 <= end; at = stop) {
        /* As far as one page of tags goes. */
        stop = least((at | (PAGE_BYTES / TAG_SCALE - 1)) + 1, end & ~3u);
        const PageView *view = view_page(core, (uint32_t)at);
        if (!view->tags || !(tag.undefined || may_have_tags(core, view))) {
            continue;
        }
        Tag *kept = tag_in(view, (uint32_t)at);
        keep_tag(core, view, kept);
        for (uint64_t i = 0; i < (stop - at) / 4; i++) {
            kept[i] = tag;
        }
    }
}

void define_bytes(Core *core, uint32_t address, uint32_t length) {
    for (uint64_t at = address, end = at + length; at < end; at = (at | 3) + 1) {
        if (!may_have_tags(core, view_page(core, (uint32_t)at))) {
            at |= OFFSET_MASK;
            continue;
        }
        Tag old = word_tag(core, (uint32_t)at);
        uint32_t mask = UINT32_MAX >> (32 - 8 * least(end - at, 4)) << at % 4 * 8;
        old.undefined &= ~mask;
        old.nature = PLAIN;
        set_word_tag(core, (uint32_t)at, old);
    }
}

/* Whether another master would read an undefined bit here. If so, there is a finding. */
EXPORT bool core_reads_undefined(Core *core, uint32_t address, uint32_t length) {
    for (uint64_t at = address, end = at + length; at < end; at = (at | 3) + 1) {
        if (!may_have_tags(core, view_page(core, (uint32_t)at))) {
            at |= OFFSET_MASK;
            continue;
        }
        Tag tag = load_tag(core, (uint32_t)at, (uint32_t)least(end - at, 4 - at % 4));
        if (tag.undefined) {
            uint32_t first = (uint32_t)at + (uint32_t)__builtin_ctz(tag.undefined) / 8;
            /* The `base` of undefined memory is the store that put it there. */
            uint32_t store = word_tag(core, first).base;
            return found(core, (Finding){UNDEFINED_READ, store ? store : tag.pc, first, length,
                                         .object = {address, address + length}, .made_pc = tag.pc});
        }
    }
    return false;
}
