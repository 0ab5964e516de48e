/* The controller's state, and the calls between its parts.
 *
 * Unicorn runs whole blocks of plain instructions on plain RAM (translated.c). Everything else is
 * stepped one instruction at a time (step.c), so `Hart` is exact whenever `core_run` returns.
 * Nothing here calls Python. bindings.py mirrors the structures that are marked as shared. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

enum {
    PAGE_SHIFT = 12,
    PAGE_BYTES = 1 << PAGE_SHIFT,
    OFFSET_MASK = PAGE_BYTES - 1,
    ADDRESS_PAGES = 1 << (32 - PAGE_SHIFT),
    EDGE_COUNT = 1 << 16,
    LOG_CAPACITY = 1024,
    TRACE_CAPACITY = 8192,
    RECENT_BRANCHES = 32,
    RECENT_ACCESSES = 16,
    /* Going into Unicorn and back costs about as much as stepping this many instructions. */
    ROUND_TRIP_STEPS = 24,
};
#define NO_PAGE UINT32_MAX
#define NEVER UINT64_MAX

/* The same numbers as Unicorn's UC_PROT_*. */
typedef enum { MAY_READ = 1, MAY_WRITE = 2, MAY_EXECUTE = 4 } Permission;

typedef enum {
    CAUSE_FETCH_FAULT = 1,
    CAUSE_ILLEGAL = 2,
    CAUSE_BREAKPOINT = 3,
    CAUSE_LOAD_FAULT = 5,
    CAUSE_STORE_FAULT = 7,
    CAUSE_ECALL = 11,
} Cause;

/* Shared. Why `core_run` returned. */
typedef enum {
    EXIT_NONE,
    EXIT_READ,           /* of the register at port.address; set port.value and port.reply */
    EXIT_WRITE,          /* of port.value to the register at port.address; set port.reply */
    EXIT_PAUSED,         /* at a limit, or to have the access log emptied */
    EXIT_IDLE,           /* nothing to execute, and no deadline to skip to */
    EXIT_TRAP,           /* an exception has been entered */
    EXIT_STALE_FETCH,    /* the instruction at hart.pc is about to run */
    EXIT_STACK_OVERFLOW, /* by the instruction at port.address */
    EXIT_NARROW_READ,    /* as EXIT_READ, of port.size bytes */
    EXIT_NARROW_WRITE,   /* as EXIT_WRITE, of port.size bytes */
    EXIT_SEMIHOSTING,    /* set port.value, which goes to a0, and port.reply */
    EXIT_BREAKPOINT,     /* the instruction at hart.pc is about to run */
    EXIT_UNICORN_ERROR,  /* with its code in port.value */
} Exit;

/* Shared. */
typedef enum { REPLY_NONE, REPLY_DONE, REPLY_REFUSED } Reply;

/* Shared. A branch, taken or not, a jump, a trap or a return from one. */
typedef struct {
    uint32_t source, target;
} Branch;

/* Shared. */
typedef struct {
    uint64_t cycle;
    uint32_t pc, address, value;
    uint8_t size;
    bool is_write, was_refused;
} RegisterAccess;

/* Shared. A retired instruction, or with a length of 0, a trap whose cause is in `bits`. */
typedef struct {
    uint64_t cycle;
    uint32_t pc, next_pc, bits, encoding, length, result, sp;
} TraceEntry;

/* Shared. With the memories, this is all that a snapshot needs. */
typedef struct {
    uint64_t cycle, retired, retired_at_reset, fence_count, mcycle_offset, minstret_offset;
    uint64_t shadowed_regions; /* one bit for each region */
    uint64_t time_offset, cycles_per_tick;
    uint32_t x[32];
    uint32_t pc, mstatus, mie, mip, mtvec, mscratch, mepc, mcause, mtval, privilege;
    uint32_t trap_depth;
    uint32_t trap_origin; /* where the trap that led to a trap loop was taken */
    uint32_t fetch_epoch; /* counts fence.i and resets */
    uint32_t stack_low, stack_high;
    bool stack_limited, stack_entered;
    bool held, asleep, stalled, trap_loop, livelock_armed, livelocked;
    uint64_t branch_count, access_count; /* each is the next index of its ring */
    Branch branches[RECENT_BRANCHES];
    RegisterAccess accesses[RECENT_ACCESSES];
} Hart;

/* Shared. The arguments and results of `core_run`. */
typedef struct {
    uint64_t deadline_cycle, retired_limit;
    uint64_t passed_retired; /* with passed_pc, the moment at which no breakpoint stops the core */
    uint32_t passed_pc;
    uint32_t address, size, value, reply, log_count, dirty_count, trace_count;
    bool is_tracing, serves_semihosting;
} Port;

/* Shared. A RAM, or a window onto pages of RAM. All RAM lies in one arena. */
typedef struct {
    uint32_t base, size_bytes, permissions;
    uint32_t first_page;      /* in the arena */
    uint32_t shadow_page;     /* where the copy made at each fence lies in the arena */
    uint32_t *window_targets; /* an arena page, or NO_PAGE, for each page; NULL for a RAM */
    uint8_t *executed;        /* one bit for each halfword; NULL where no code can run */
} Region;

/* Shared. */
typedef struct {
    uint32_t first, last;
    bool reads, at_once;
} Watch;

/* Shared. */
typedef struct {
    uint32_t address, size, value;
    bool is_write;
    uint64_t fence_count;
    uint32_t pc;
} LoggedAccess;

/* Shared. Unicorn is reached through pointers, so that this library links to nothing. */
typedef struct {
    void *engine;
    int (*emu_start)(void *, uint64_t, uint64_t, uint64_t, size_t);
    int (*emu_stop)(void *);
    int (*reg_read)(void *, int, void *);
    int (*reg_read_batch)(void *, const int *, void *const *, int);
    int (*reg_write_batch)(void *, const int *, void *const *, int);
    int (*ctl)(void *, int, ...);
    int register_x0, register_pc, flush_tlb, flush_translations;
    int access_write, access_fetch, error_exception;
} Unicorn;

/* Shared. Python owns all the memory that this points to. */
typedef struct {
    Unicorn unicorn;
    uint8_t *arena; /* `ram_pages` pages, then `code_pages` pages for copies of code */
    uint32_t ram_pages, code_pages, region_count, boot_address;
    const Region *regions;
    uint32_t *dirty_pages;  /* the first port.dirty_count entries */
    uint32_t *write_epochs; /* for each page, hart.fetch_epoch when another master wrote it */
    uint8_t *edges;         /* EDGE_COUNT counters, then as many that nobody reads */
    LoggedAccess *log;
    TraceEntry *trace;
} Layout;

/* What is known of one of Unicorn's blocks. */
typedef struct {
    uint16_t key; /* its size in bytes plus one, and BLOCK_* flags; zero if unknown */
    uint16_t instruction_count;
    uint32_t edge_source;
    uint32_t last_pc;
    int16_t sp_lowest, sp_highest; /* relative to sp on entry */
} Block;

/* The translations of one content of one page of addresses. */
typedef struct CodePage {
    Block blocks[PAGE_BYTES / 2];
    uint8_t translated[PAGE_BYTES]; /* 0xff for each byte that a translation depends on */
    uint32_t address_page, copy_page;
    uint32_t ram_page;             /* NO_PAGE unless bound */
    struct CodePage *next_version; /* of the same address */
    struct CodePage *next_bound;   /* to the same RAM page */
} CodePage;

typedef struct {
    CodePage *bound_code;
    bool dirty;
    bool writable_in_tlb; /* may stay set after a flush */
} RamPage;

typedef struct {
    uint32_t bits; /* in the 32-bit encoding */
    uint16_t length;
    uint16_t first_half; /* as it was fetched */
} Instruction;

typedef enum { STOP_UNEXPECTED, STOP_BEFORE_BLOCK, STOP_AT_FETCH, STOP_AT_DATA } UnicornStop;

typedef struct {
    Hart hart;
    Port port;

    /* The block hook's working set. */
    int64_t budget;
    const Block *last_block;
    Layout layout;

    UnicornStop stop;
    uint32_t refused_address;
    int register_ids[32];
    void *register_values[32];
    bool tlb_is_stale, guards_stack;

    /* Unicorn is tried when no steps are owed, but only at a point that is likely to come again,
     * since each new one costs a translation. */
    uint32_t steps_owed;
    bool at_entry_point;
    uint32_t fetch_page; /* the page that `fetch_bytes` holds */
    const uint8_t *fetch_bytes;
    const Region *code_region;
    Instruction waiting; /* for port.reply */

    const Watch *watches;
    uint32_t watch_count;
    const uint32_t *breakpoints;
    uint32_t breakpoint_count;
    uint32_t unshadowed_address, unshadowed_bytes; /* another master's last write */
    RamPage *ram_pages;
    uint32_t code_pages_used;
    CodePage **code_pool;
    uint32_t expansions[1 << 16];          /* of each legal 16-bit instruction seen so far */
    CodePage *code_by_page[ADDRESS_PAGES]; /* the latest version; the others follow it */
} Core;

/* memory.c */
const Region *find_region(const Core *core, uint32_t address);
/* The arena page behind an address, or NO_PAGE if the controller may not use it so. */
uint32_t resolve_page(const Core *core, uint32_t address, Permission permission);
EXPORT void core_mark_dirty(Core *core, uint32_t page);
bool is_page_watched(const Core *core, uint32_t address, bool is_write);
/* Log an access if it is watched. True if the log must be emptied before the next instruction. */
bool log_access(Core *core, uint32_t address, uint32_t size, uint32_t value, bool is_write);
void shadow_memories(Core *core);
/* Copy another master's last write to the shadow, now that its bytes have landed. */
EXPORT void core_settle_shadows(Core *core);
void mark_executed(Core *core, uint32_t address, uint32_t length);
bool was_executed(const Core *core, uint32_t address, uint32_t length);

/* observing.c */
bool has_breakpoint(const Core *core, uint32_t address);
void trace(Core *core, uint32_t pc, Instruction instruction);
void note_register_access(Core *core, bool is_write, bool was_refused);

/* code_cache.c */
/* Make the page ready for Unicorn to run. NULL if it must be stepped. */
CodePage *bind_code(Core *core, uint32_t address);
void unbind_code(Core *core, CodePage *code);
void unbind_ram_page(Core *core, uint32_t page);
/* Bring the copies of a RAM page up to date with one byte that the controller has stored. */
void store_in_code(Core *core, uint32_t page, uint32_t offset);
void free_code(Core *core);

/* translated.c */
void prepare_unicorn(Core *core);
/* Have every block analysed again. Its translation stays. */
void forget_blocks(Core *core);
bool can_run_translated(Core *core);
Exit run_translated(Core *core, uint64_t budget);

/* step.c */
/* A SYSTEM instruction counts as legal until `step_system` has looked at it. */
bool is_legal(uint32_t bits);
/* Step at least once, and up to `budget` times while nothing calls for a change of plan. */
Exit step(Core *core, uint64_t budget);
Exit finish_register_access(Core *core);
Exit retire(Core *core, Instruction instruction, uint32_t next_pc);

/* privileged.c */
EXPORT void core_reset(Core *core);
Exit take_exception(Core *core, Cause cause, uint32_t value);
/* Wake, and enter an interrupt if one is due. False if there is nothing to execute. */
bool poll_interrupts(Core *core);
Exit step_system(Core *core, Instruction instruction);

static inline uint8_t *page_bytes(const Core *core, uint32_t page) {
    return core->layout.arena + ((size_t)page << PAGE_SHIFT);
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

/* Only an entry that counts moves the ring on, which saves the block hook a branch. */
static inline void note_branch(Hart *hart, uint32_t source, uint32_t target, bool counts) {
    hart->branches[hart->branch_count % RECENT_BRANCHES] = (Branch){source, target};
    hart->branch_count += counts;
}

/* An instruction and a trap may still follow before the core returns. */
static inline bool is_trace_full(const Core *core) {
    return core->port.trace_count >= TRACE_CAPACITY - 2;
}

static inline void count_edge(Core *core, uint32_t source, uint32_t target) {
    uint8_t *counter = &core->layout.edges[source ^ (uint16_t)(target >> 1)];
    if (*counter != UINT8_MAX) {
        ++*counter;
    }
}
