/* Small questions about a core, and small changes to it. The last part of core.h. */
#pragma once

static inline uint64_t least(uint64_t left, uint64_t right) {
    return left < right ? left : right;
}

static inline bool has(const Core *core, Extension extension) {
    return core->layout.features.extensions & extension;
}

static inline bool is_in_clic_mode(const Hart *hart) {
    return (hart->mtvec & 3) == MTVEC_CLIC;
}

static inline uint32_t encoding_of(Instruction instruction) {
    return instruction.length == 2 ? instruction.first_half : instruction.bits;
}

/* A single-precision number, as a register holds it. */
static inline uint64_t boxed(uint32_t single) {
    return (uint64_t)UINT32_MAX << 32 | single;
}

static inline Privilege data_privilege(const Hart *hart) {
    return hart->mstatus & STATUS_MPRV ? (hart->mstatus & STATUS_MPP) >> STATUS_MPP_SHIFT
                                       : hart->privilege;
}

/* What PMP allows on every one of these bytes. */
static inline uint32_t pmp_permissions(const Core *core, uint32_t address, uint32_t length,
                                       Privilege privilege) {
    bool applies =
        privilege == MACHINE_MODE ? core->pmp_binds_machine : core->layout.features.pmp_entries;
    return applies ? search_pmp(core, address, length, privilege) : MAY_ALL;
}

static inline bool is_permitted(const Core *core, uint32_t address, Permission permission) {
    return pmp_permissions(core, address, 1, data_privilege(&core->hart)) & permission;
}

static inline uint32_t page_permissions(const Core *core, uint32_t address, Privilege privilege) {
    return pmp_permissions(core, address & ~(uint32_t)OFFSET_MASK, PAGE_BYTES, privilege);
}

static inline uint32_t arena_word(uint32_t page, uint32_t offset) {
    return page * (PAGE_BYTES / 4) + offset / 4;
}

static inline uint8_t *page_bytes(const Core *core, uint32_t page) {
    return core->layout.arena + ((size_t)page << PAGE_SHIFT);
}

static inline bool is_known_unwatched(const Core *core, uint32_t address) {
    uint32_t number = address >> PAGE_SHIFT;
    return core->unwatched_pages[number % UNWATCHED_CAPACITY] == number + 1;
}

static inline bool is_stale(const Core *core, uint32_t page) {
    return core->layout.write_epochs[page] == core->hart.fetch_epoch;
}

static inline CodePage *bound_code(const Core *core, uint32_t address) {
    CodePage *code = core->code_by_page[address >> PAGE_SHIFT];
    return code && code->ram_page != NO_PAGE ? code : NULL;
}

/* An edge runs from a branch, a jump or a trap's cause, so it does not depend on blocks. */
static inline uint32_t edge_source(uint32_t origin) {
    return origin * 0x9e3779b1u >> 16;
}

static inline void note_branch(Hart *hart, uint32_t source, uint32_t target) {
    hart->branches[hart->branch_count++ % RECENT_BRANCHES] = (Branch){source, target};
}

/* An instruction and a trap may still follow before the core returns. */
static inline bool is_trace_full(const Core *core) {
    return core->port.trace_count >= TRACE_CAPACITY - 2;
}

static inline uint32_t edge_index(uint32_t source, uint32_t target) {
    return source ^ (uint16_t)(target >> 1);
}

static inline void count_edge(Core *core, uint32_t source, uint32_t target) {
    uint8_t *counter = &core->layout.edges[edge_index(source, target)];
    if (*counter != UINT8_MAX) {
        ++*counter;
    }
}

static inline Block *block_at(const Core *core, uint32_t address) {
    return &core->code_by_page[address >> PAGE_SHIFT]->blocks[(address & OFFSET_MASK) / 2];
}

/* Of a block that the tally has counted: 0 is the latest. */
static inline uint32_t tallied_address(const Tally *tally, uint32_t age) {
    return tally->addresses[((uint32_t)tally->count / SLOT_BYTES - 1 - age) % TALLY_SLOTS];
}

static inline const Block *last_block(const Core *core) {
    static const Block no_block = {.edge_source = NO_EDGE};
    uint32_t address = tallied_address(&core->tally, 0);
    return address == NO_ADDRESS ? &no_block : block_at(core, address);
}

/* Translated code neither checks mstatus and frm, nor marks the registers as dirty. */
static inline bool are_floats_ready(const Hart *hart) {
    return (hart->mstatus & STATUS_FS) == STATUS_FS && hart->frm <= 4;
}

/* A checkpoint cannot undo a step. */
static inline bool can_step_in_place(const Core *core) {
    return core->translator.context && !core->open_count;
}

/* After an instruction of a kind that tends to come together with others. */
static inline void owe_steps_unless_in_place(Core *core) {
    if (!can_step_in_place(core)) {
        core->steps_owed = ROUND_TRIP_STEPS;
    }
}
