/* Translations, kept by page content.
 *
 * Unicorn never runs a page of RAM, only a copy that is bound to it. Each content that an address
 * has held has its own copy, so code that is paged in again finds its translations waiting. Only
 * the bytes that were translated identify a content: data in the same page may differ. */
#include <stdlib.h>
#include <string.h>

#include "core.h"

enum { COMPARE_BYTES = 256 };

void unbind_code(Core *core, CodePage *code) {
    CodePage **link = &core->ram_pages[code->ram_page].bound_code;
    while (*link != code) {
        link = &(*link)->next_bound;
    }
    *link = code->next_bound;
    code->ram_page = NO_PAGE;
    core->tlb_is_stale = true;
}

void unbind_ram_page(Core *core, uint32_t page) {
    while (core->ram_pages[page].bound_code) {
        unbind_code(core, core->ram_pages[page].bound_code);
    }
}

void store_in_code(Core *core, uint32_t page, uint32_t offset) {
    uint8_t byte = page_bytes(core, page)[offset];
    bool hit_code = false;
    for (CodePage *code = core->ram_pages[page].bound_code; code; code = code->next_bound) {
        uint8_t *copy = page_bytes(core, code->copy_page) + offset;
        hit_code |= code->translated[offset];
        if (code->translated[offset] && *copy != byte) {
            unbind_code(core, code);
        } else {
            *copy = byte;
        }
    }
    note_store_beside_code(core, page, hit_code);
}

void free_code(Core *core) {
    close_float_blocks(core);
    while (core->code_pages_used) {
        CodePage *code = core->code_pool[--core->code_pages_used];
        if (code->ram_page != NO_PAGE) {
            unbind_code(core, code);
        }
        core->code_by_page[code->address_page] = NULL;
        free(code);
    }
}

static bool matches(const Core *core, const CodePage *code, const uint8_t *bytes) {
    const uint8_t *copy = page_bytes(core, code->copy_page);
    for (size_t start = 0; start < PAGE_BYTES; start += COMPARE_BYTES) {
        uint8_t difference = 0;
        for (size_t i = start; i < start + COMPARE_BYTES; i++) {
            difference |= (copy[i] ^ bytes[i]) & code->translated[i];
        }
        if (difference) {
            return false;
        }
    }
    return true;
}

bool is_code_intact(const Core *core, uint32_t page) {
    const CodePage *code = core->ram_pages[page].bound_code;
    while (code && matches(core, code, page_bytes(core, page))) {
        code = code->next_bound;
    }
    return !code;
}

/* Unlink the version that fits these bytes, or make one. NULL if memory has run out. */
static CodePage *take_version(Core *core, uint32_t address_page, const uint8_t *bytes) {
    for (CodePage **link = &core->code_by_page[address_page]; *link;
         link = &(*link)->next_version) {
        CodePage *code = *link;
        if (matches(core, code, bytes)) {
            *link = code->next_version;
            return code;
        }
    }
    if (core->code_pages_used == core->layout.code_pages) {
        const Unicorn *unicorn = &core->layout.unicorn;
        free_code(core);
        unicorn->ctl(unicorn->engine, unicorn->flush_translations);
    }
    CodePage *code = calloc(1, sizeof *code);
    if (code) {
        code->address_page = address_page;
        code->copy_page = core->layout.ram_pages + core->code_pages_used;
        core->code_pool[core->code_pages_used++] = code;
    }
    return code;
}

CodePage *bind_code(Core *core, uint32_t address) {
    CodePage *code = bound_code(core, address);
    if (code) {
        return code;
    }
    uint32_t page = resolve_page(core, address, MAY_EXECUTE);
    if (page == NO_PAGE || is_stale(core, page)) {
        return NULL;
    }
    code = take_version(core, address >> PAGE_SHIFT, page_bytes(core, page));
    if (!code) {
        return NULL;
    }
    memcpy(page_bytes(core, code->copy_page), page_bytes(core, page), PAGE_BYTES);
    code->next_version = core->code_by_page[code->address_page];
    core->code_by_page[code->address_page] = code;
    code->ram_page = page;
    code->next_bound = core->ram_pages[page].bound_code;
    core->ram_pages[page].bound_code = code;
    /* From now on the stepper must see each store to this page. */
    core->tlb_is_stale |= core->ram_pages[page].writable_in_tlb;
    core->ram_pages[page].writable_in_tlb = false;
    return code;
}
