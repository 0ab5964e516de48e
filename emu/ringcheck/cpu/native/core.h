/* The controller's state, and the calls between its parts.
 *
 * Unicorn runs whole blocks of plain instructions on plain RAM (translated.c). Everything else is
 * stepped one instruction at a time (step.c), so `Hart` is exact whenever `core_run` returns.
 * Nothing here calls Python. */
#pragma once

#include "sanitizer.h"
#include "shared.h"

#define HOT __attribute__((always_inline)) static inline

/* What is known of one of Unicorn's blocks. */
typedef struct {
    uint16_t key; /* its size in bytes plus one, and BLOCK_* flags; zero if unknown */
    uint16_t instruction_count;
    uint32_t edge_source;
    uint32_t last_pc;
    int16_t sp_lowest, sp_highest; /* relative to sp on entry */
} Block;

/* One plain block after another, on an edge whose count has reached its limit. Most of a long run
 * is these, so this holds the little that the block hook has left to do. */
typedef struct {
    uint64_t addresses; /* the first block's above the second's */
    Branch branch;
    int64_t instruction_count; /* of the second, like the size */
    uint32_t size;
    uint32_t branch_count; /* 0 or 1 */
} Link;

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
    bool is_open, is_saved;
    bool had_tags;             /* in any snapshot */
    int32_t data_bytes_stored; /* beside its code */
} RamPage;

/* Enough to undo one run on Unicorn, with `counted_edges`. It has each page that the TLB lets
 * Unicorn write. */
typedef struct {
    uint32_t page_count, pages[CHECKPOINT_CAPACITY];
    uint8_t *bytes;
    uint64_t branch_count;
    Branch branches[RECENT_BRANCHES];
    uint64_t f[32];
    uint32_t fflags;
} Checkpoint;

/* A PMP entry that matches something, with the permissions of each mode. */
typedef struct {
    uint64_t first, end;
    uint8_t user, machine;
} PmpRule;

typedef enum {
    KIND_ILLEGAL,
    KIND_BASE,
    KIND_FLOAT,
    KIND_CACHE_BLOCK,
    KIND_MULTIPLE, /* of Zcmp; its `bits` are those of the last thing that it does */
    KIND_CUSTOM,
    /* Each bit manipulation is a kind, whether its second operand is a register or not. */
    KIND_SHIFT_ADD,
    KIND_ANDN,
    KIND_ORN,
    KIND_XNOR,
    KIND_CLZ,
    KIND_CTZ,
    KIND_CPOP,
    KIND_MIN,
    KIND_MINU,
    KIND_MAX,
    KIND_MAXU,
    KIND_SEXT_B,
    KIND_SEXT_H,
    KIND_ROL,
    KIND_ROR,
    KIND_ORC_B,
    KIND_REV8,
    KIND_BCLR,
    KIND_BEXT,
    KIND_BINV,
    KIND_BSET,
    KIND_PACK,
    KIND_PACKH,
    KIND_BREV8,
    KIND_ZIP,
    KIND_UNZIP,
    KIND_CLMUL,
    KIND_CLMULR,
    KIND_CLMULH,
    KIND_XPERM4,
    KIND_XPERM8,
    KIND_CZERO_EQZ,
    KIND_CZERO_NEZ,
} Kind;

typedef struct {
    uint32_t bits; /* in the 32-bit encoding */
    uint8_t length, kind;
    uint16_t first_half; /* as it was fetched */
} Instruction;

/* An instruction that quick_step.c has decoded. */
typedef struct {
    uint32_t key;     /* its address plus one */
    uint32_t fetched; /* the four bytes there, since code can change */
    uint32_t bits;
    uint8_t length, operation;
    int16_t branch_offset;
} QuickInstruction;

/* Why a load or a store cannot be made in RAM. */
typedef enum { ACCESS_DONE = -1, ACCESS_TO_REGISTER = -2 /* or else a Cause */ } AccessStatus;

/* Unicorn's translator, while Ringcheck has a hand in it. */
typedef struct {
    TranslatorCalls calls;
    void *context; /* NULL if the translator is left alone */
    struct UnicornHook *instruction_hook;
    struct TcgOp *block_call; /* until the block's first instruction */
    uint8_t *patched;         /* where a no-op stands in for `original` */
    uint64_t patched_address;
    Instruction original;
} Translator;

typedef enum { STOP_UNEXPECTED, STOP_BEFORE_BLOCK, STOP_AT_FETCH, STOP_AT_DATA } UnicornStop;

typedef struct {
    Hart hart;
    Port port;

    /* The block hook's working set. */
    int64_t budget;
    uint32_t last_address; /* of the last block admitted */
    uint32_t counted_edge_count;
    int64_t withheld_budget; /* to end a run whose `counted_edges` are full */
    bool has_links;
    Link links[LINK_CAPACITY];
    Layout layout;

    UnicornStop stop;
    uint32_t refused_address;
    int register_ids[32];
    void *register_values[32];
    bool tlb_is_stale, guards_stack;
    uint32_t machine_only_grants, user_only_grants; /* in the TLB, and the other mode lacks them */
    bool has_float_links;
    Translator translator;
    Sanitizer sanitizer;

    bool has_armed_trigger;
    bool pmp_binds_machine;
    uint32_t pmp_rule_count;
    PmpRule pmp_rules[PMP_CAPACITY];

    uint32_t open_count, open_pages[OPEN_CAPACITY];
    int64_t open_credit;
    Checkpoint checkpoint;
    uint32_t counted_edges[COUNTED_EDGE_CAPACITY]; /* by this run on Unicorn */

    /* Unicorn is tried when no steps are owed, but only at a point that is likely to come again,
     * since each new one costs a translation. */
    uint32_t steps_owed;
    bool at_entry_point;
    uint32_t fetch_page; /* the page that `fetch_bytes` holds, if all of it may be run */
    const uint8_t *fetch_bytes;
    const Region *code_region;
    Instruction waiting; /* for port.reply */
    bool waits_for_write, waits_for_high_word;
    uint32_t first_result; /* of an instruction that makes two register accesses */

    const Watch *watches;
    uint32_t watch_count;
    uint32_t unwatched_pages[UNWATCHED_CAPACITY]; /* some that no watch touches, each plus one */
    const uint32_t *breakpoints;
    uint32_t breakpoint_count;
    uint32_t unshadowed_address, unshadowed_bytes; /* another master's last write */
    RamPage *ram_pages;
    uint32_t code_pages_used;
    CodePage **code_pool;
    /* Decoded instructions, by address, so that a run of code shares cache lines. */
    Instruction expansions[EXPANSION_CAPACITY];
    uint32_t marked[EXPANSION_CAPACITY]; /* the last byte of one that is known to have run */
    QuickInstruction quick[EXPANSION_CAPACITY];
    CodePage *code_by_page[ADDRESS_PAGES]; /* the latest version; the others follow it */
} Core;

#include "sanitizer_calls.h"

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
/* Whether a RAM page still has the bytes that its bound copies were translated from. */
bool is_code_intact(const Core *core, uint32_t page);
void free_code(Core *core);

/* open_pages.c */
void note_store_beside_code(Core *core, uint32_t page, bool hit_code);
void close_pages(Core *core);
/* Call before the TLB lets Unicorn write a page. False if it must not. */
bool save_page(Core *core, uint32_t page);
/* May leave the TLB stale. */
void take_checkpoint(Core *core);
bool undo_if_code_changed(Core *core);
void pay_for_checkpoint(Core *core, uint64_t instruction_count);

/* pmp.c */
void decode_pmp(Core *core);
void write_mseccfg(Core *core, uint32_t value);
uint32_t search_pmp(const Core *core, uint32_t address, uint32_t length, Privilege privilege);
void write_pmp_configs(Core *core, uint32_t first_index, uint32_t value);
void write_pmp_address(Core *core, uint32_t index, uint32_t value);

/* csr.c */
typedef enum { CSR_ILLEGAL, CSR_DONE, CSR_MODELLED } CsrOutcome;
CsrOutcome access_csr(Core *core, uint32_t bits);
uint32_t read_csr(const Core *core, uint32_t number);
void write_status(Core *core, uint32_t value);
void reset_constrained_csrs(Core *core);

/* clic.c */
uint32_t read_clic_cause(const Hart *hart);
void write_clic_cause(Core *core, uint32_t value);
/* These two give what goes to rd. */
uint32_t access_mnxti(Core *core, uint32_t status, bool writes);
uint32_t swap_scratch(Hart *hart, bool on_level, uint32_t value);
bool is_clic_request_due(const Hart *hart);
/* Go to the address in this entry of the vector table. */
Exit follow_vector(Core *core, uint32_t entry);

/* triggers.c */
typedef enum { TRIGGER_LOAD = 1, TRIGGER_STORE = 2, TRIGGER_EXECUTE = 4 } TriggerKind;
void decode_triggers(Core *core);
uint32_t read_trigger_control(const Core *core);
void write_trigger_control(Core *core, uint32_t value);
bool matches_trigger(const Core *core, uint32_t address, uint32_t size, uint32_t kinds);

/* access.c */
bool is_legal_atomic(uint32_t extensions, uint32_t bits);
Exit step_access(Core *core, Instruction instruction, uint32_t address, bool is_write);
Exit step_atomic(Core *core, Instruction instruction);
Exit ask_for_register(Core *core, Instruction instruction, uint32_t address, uint32_t value,
                      bool is_write);
Exit finish_register_access(Core *core);
/* All of them, in RAM, or none. A refused address goes in port.address. */
AccessStatus access_words(Core *core, uint32_t address, uint32_t count, bool is_write,
                          uint32_t *words, bool *must_pause);
Exit refuse_words(Core *core, AccessStatus status, bool is_write);
Exit retire_access(Core *core, Instruction instruction, uint32_t next_pc, bool must_pause);

/* wide_access.c */
/* The 32-bit instruction that stands for one of Zcmp, or 0 if it is none. */
uint32_t summarise_multiple(uint32_t half);
/* The registers that it pushes or pops, and the address of the first. 0 for a move. */
uint32_t list_registers(uint32_t half, uint32_t sp, uint8_t *registers, uint32_t *address);
Exit step_multiple(Core *core, Instruction instruction);
Exit step_cache_block(Core *core, Instruction instruction);
Exit step_double_access(Core *core, Instruction instruction, uint32_t address, bool is_write);
Exit continue_double_access(Core *core);

/* decode.c */
static inline Instruction decode(uint32_t extensions, uint32_t encoding);

/* compressed.c */
/* The 32-bit equivalent of a 16-bit instruction, or 0 if it has none. */
uint32_t expand_compressed(uint32_t extensions, uint32_t half);

/* bitmanip.c */
Kind classify_bitmanip(uint32_t extensions, uint32_t bits);
/* For an immediate, `right` is the rs2 field. */
uint32_t manipulate_bits(Kind kind, uint32_t bits, uint32_t left, uint32_t right);

/* floats.c */
/* It takes the integer register in rs1, and gives what goes to an integer register. */
typedef uint32_t (*FloatOperation)(Hart *, uint32_t bits, uint32_t source);
bool is_legal_float(uint32_t extensions, uint32_t bits);
FloatOperation float_operation(uint32_t bits);
Exit step_float(Core *core, Instruction instruction);

/* custom.c */
/* Offer an instruction that the core lacks to Python, or else trap. */
Exit refuse_instruction(Core *core, Instruction instruction);
Exit ask_for_instruction(Core *core, Instruction instruction);
Exit finish_custom(Core *core);

/* translator.c */
/* Whether Unicorn lacks an instruction, and translator.c can supply it. */
bool is_foreign(Instruction instruction);
void remove_patch(Core *core);

/* emitting.c */
void emit_instruction(Core *core, Instruction instruction);

/* translated.c */
void prepare_unicorn(Core *core);
EXPORT void core_forget_links(Core *core);
EXPORT void core_on_block(void *engine, uint64_t address, uint32_t size, Core *core);
/* Have every block analysed again. Its translation stays. */
void forget_blocks(Core *core);
bool can_run_translated(Core *core);
Exit run_translated(Core *core, uint64_t budget);

/* step.c */
/* Step at least once, and up to `budget` times while nothing calls for a change of plan. */
Exit step(Core *core, uint64_t budget);
Exit retire(Core *core, Instruction instruction, uint32_t next_pc);
Exit open_fetch_page(Core *core, uint32_t address);

/* privileged.c */
EXPORT void core_reset(Core *core);
EXPORT bool core_is_woken(const Core *core);
Exit take_exception(Core *core, Cause cause, uint32_t value);
/* Wake, and enter an interrupt if one is due. EXIT_IDLE if there is nothing to execute. */
Exit poll_interrupts(Core *core);
Exit step_system(Core *core, Instruction instruction);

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

/* Only an entry that counts moves the ring on, which saves the block hook a branch. */
static inline void note_branch(Hart *hart, uint32_t source, uint32_t target, bool counts) {
    hart->branches[hart->branch_count % RECENT_BRANCHES] = (Branch){source, target};
    hart->branch_count += counts;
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
