/* The controller's state, and the calls between its parts.
 *
 * Unicorn runs whole blocks of plain instructions on plain RAM (translated.c). Everything else is
 * stepped one instruction at a time (step.c), so `Hart` is exact whenever `core_run` returns.
 * Nothing here calls Python. */
#pragma once

#include "blocks.h"
#include "sanitizer.h"
#include "shared.h"

#define HOT __attribute__((always_inline)) static inline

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
    struct UnicornCpu *cpu;
    struct UnicornHook *instruction_hook;
    struct TcgOp *block_call; /* until the block's first instruction */
    uint8_t *patched;         /* where a no-op stands in for `original` */
    uint64_t patched_address;
    uint32_t patched_index; /* among the instructions of its block */
    Instruction original;
} Translator;

typedef enum {
    STOP_UNEXPECTED,
    STOP_BEFORE_BLOCK,
    STOP_AT_FETCH,
    STOP_IN_BLOCK,
    STOP_AFTER_STEP, /* in place, which has left the hart exact */
} UnicornStop;

typedef struct {
    Hart hart;
    Port port;

    Tally tally;
    uint64_t end_retired; /* what `hart.retired` will be when the tally's budget is spent */
    uint32_t counted_edge_count;
    Layout layout;

    UnicornStop stop;
    Exit exit_in_place;
    uint32_t refused_address;
    int register_ids[33];
    void *register_values[33];
    bool tlb_is_stale, guards_stack;
    bool tlb_borrows_mode; /* its entries are for data under MPRV */
    uint32_t float_block_count;
    Block *float_blocks[FLOAT_BLOCK_CAPACITY]; /* those with floating point that are open */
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

    uint32_t plain_count;
    PlainRegister plain_registers[PLAIN_CAPACITY];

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

/* plain_registers.c */
/* The word access in the port. False if it needs Python. */
bool serve_plain_register(Core *core, bool is_write);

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

/* in_place.c */
bool is_stepped_in_place(Instruction instruction);
void step_in_place(Core *core, uint32_t pc, uint32_t bits, uint32_t index);

/* blocks.c */
void on_refused_block(void *engine, uint64_t address, uint32_t size, Core *core);
EXPORT void core_on_block(void *engine, uint64_t address, uint32_t size, Core *core);
/* Have every block analysed again. Its translation stays. */
void forget_blocks(Core *core);
void close_float_blocks(Core *core);
bool is_runnable(const Core *core, const Block *block);
/* Begin at a point that no edge leads to. */
void start_tally(Core *core);
void note_tallied_branches(Core *core);
/* Bring the hart's counts up to date, less the last block's instructions that have not run. */
void count_tallied_instructions(Core *core, uint32_t unrun_count);

/* translated.c */
void prepare_unicorn(Core *core);
bool can_run_translated(Core *core);
Exit run_translated(Core *core, uint64_t budget);
/* From inside a run. It may not return. */
void stop_unicorn(Core *core, UnicornStop stop);
/* Bring what depends on the hart's CSRs up to date, or else mark the TLB as stale. */
void follow_status(Core *core);

/* step.c */
/* Step at least once, and up to `budget` times while nothing calls for a change of plan. */
Exit step(Core *core, uint64_t budget);
Exit retire(Core *core, Instruction instruction, uint32_t next_pc);
Exit step_fence(Core *core, Instruction instruction);
Exit open_fetch_page(Core *core, uint32_t address);

/* privileged.c */
EXPORT void core_reset(Core *core);
EXPORT bool core_is_woken(const Core *core);
Exit take_exception(Core *core, Cause cause, uint32_t value);
/* Wake, and enter an interrupt if one is due. EXIT_IDLE if there is nothing to execute. */
Exit poll_interrupts(Core *core);
/* Whether `poll_interrupts` would do nothing to a hart that is running. */
bool is_undisturbed(const Core *core);
Exit step_system(Core *core, Instruction instruction);

#include "inlines.h"
