/* The core's constants, and the structures that bindings.py mirrors. */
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
    RUN_ALIGNMENT = 64,
    TRACE_CAPACITY = 8192,
    RECENT_BRANCHES = 32,
    RECENT_ACCESSES = 16,
    PMP_CAPACITY = 64,
    VENDOR_CSR_CAPACITY = 64,
    CSR_NUMBERS = 1 << 12,
    MODELLED_SLOT = 2,
    FIRST_VENDOR_SLOT = 3,
    TRIGGER_CAPACITY = 16,
    /* The most words that one instruction loads or stores. */
    MOST_WORDS = 64,
    FLOAT_BLOCK_CAPACITY = 512,
    PLAIN_CAPACITY = 1024,
    ROUTINE_CAPACITY = 256,
    EXPANSION_CAPACITY = 16384,
    OPEN_CAPACITY = 8,
    UNWATCHED_CAPACITY = 16,
    CHECKPOINT_CAPACITY = 2048,
    COUNTED_EDGE_CAPACITY = 8192,
    /* Going into Unicorn and back costs about as much as stepping this many instructions. */
    ROUND_TRIP_STEPS = 24,
};
#define NO_PAGE UINT32_MAX
#define NO_RESERVATION UINT32_MAX
#define NEVER UINT64_MAX

/* The same numbers as Unicorn's UC_PROT_*, and as in a PMP entry. */
typedef enum { MAY_READ = 1, MAY_WRITE = 2, MAY_EXECUTE = 4, MAY_ALL = 7 } Permission;

typedef enum { USER_MODE = 0, MACHINE_MODE = 3 } Privilege;

enum {
    STATUS_MIE = 1 << 3,
    STATUS_MPIE = 1 << 7,
    STATUS_MPP_SHIFT = 11,
    STATUS_MPP = 3 << STATUS_MPP_SHIFT,
    STATUS_FS = 3 << 13, /* Both bits are set when it is dirty. */
    STATUS_MPRV = 1 << 17,
    STATUS_TW = 1 << 21,
};
enum { MTVEC_VECTORED = 1, MTVEC_CLIC = 3 };
#define INTERRUPT_BIT 0x80000000u

/* In the order of NATIVE_EXTENSIONS in isa.py. */
typedef enum {
    EXT_ZMMUL = 1 << 0,
    EXT_M = 1 << 1,
    EXT_ZAAMO = 1 << 2,
    EXT_ZALRSC = 1 << 3,
    EXT_F = 1 << 4,
    EXT_D = 1 << 5,
    EXT_ZCA = 1 << 6,
    EXT_ZCB = 1 << 7,
    EXT_ZCF = 1 << 8,
    EXT_ZCD = 1 << 9,
    EXT_ZCMP = 1 << 10,
    EXT_ZBA = 1 << 11,
    EXT_ZBB = 1 << 12,
    EXT_ZBC = 1 << 13,
    EXT_ZBS = 1 << 14,
    EXT_ZBKB = 1 << 15,
    EXT_ZBKC = 1 << 16,
    EXT_ZBKX = 1 << 17,
    EXT_ZICOND = 1 << 18,
    EXT_ZICBOM = 1 << 19,
    EXT_ZICBOZ = 1 << 20,
} Extension;

typedef enum {
    CAUSE_FETCH_MISALIGNED = 0,
    CAUSE_FETCH_FAULT = 1,
    CAUSE_ILLEGAL = 2,
    CAUSE_BREAKPOINT = 3,
    CAUSE_LOAD_MISALIGNED = 4,
    CAUSE_LOAD_FAULT = 5,
    CAUSE_STORE_MISALIGNED = 6,
    CAUSE_STORE_FAULT = 7,
    CAUSE_USER_ECALL = 8,
    CAUSE_MACHINE_ECALL = 11,
} Cause;

/* Why `core_run` returned. */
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
    EXIT_CUSTOM,         /* the encoding in port.value is for Python; answer as custom.c says */
    EXIT_CLAIM,          /* the core has taken the CLIC's interrupt whose number is port.value */
    EXIT_SANITIZER,      /* the instruction at hart.pc has shown a fault; see `Finding` */
    EXIT_ROUTINE_CALL,   /* as EXIT_TRAP, and only if port.reports_calls */
    EXIT_UNICORN_ERROR,  /* with its code in port.value */
} Exit;

typedef enum { REPLY_NONE, REPLY_DONE, REPLY_REFUSED } Reply;

/* A branch, taken or not, a jump, a trap or a return from one. */
typedef struct {
    uint32_t source, target;
} Branch;

typedef struct {
    uint64_t cycle;
    uint32_t pc, address, value;
    uint8_t size;
    bool is_write, was_refused;
} RegisterAccess;

/* A retired instruction, or with a length of 0, a trap whose cause is in `bits`. */
typedef struct {
    uint64_t cycle;
    uint32_t pc, next_pc, bits, encoding, length, result, sp;
    uint32_t left, right; /* the registers in its rs1 and rs2 fields, afterwards */
    uint32_t result_high;
    uint8_t destination; /* 0 for none, and from 32 a floating-point register */
    bool is_custom, is_multiple;
} TraceEntry;

/* An `ecall` that `is_routine_call` accepts. */
typedef struct {
    uint64_t cycle;
    uint32_t cause, pc, value, handler;
} RoutineCall;

/* What a trap saves. */
typedef struct {
    uint32_t mepc, mcause, mstatus;
} TrapState;

/* The core's side of a CLIC. The block chooses the request. */
typedef struct {
    uint32_t mtvt;
    uint16_t line, claimed;  /* The latter is one more than a line, or 0. */
    uint8_t requested_level; /* 0 for no request */
    uint8_t level, previous_level, threshold;
    bool is_vectored, is_fetching_vector;
} Clic;

/* With the memories, this is all that a snapshot needs. */
typedef struct {
    uint64_t cycle, retired, retired_at_reset, fence_count, mcycle_offset, minstret_offset;
    uint64_t shadowed_regions; /* one bit for each region */
    uint64_t time_offset, cycles_per_tick;
    uint64_t busy_until_cycle;  /* with an instruction of several cycles */
    uint64_t waits_until_cycle; /* or until an interrupt, in a race window */
    uint64_t f[32];
    uint32_t x[32];
    uint32_t pc, mstatus, mie, mip, mtvec, mscratch, mepc, mcause, mtval, privilege;
    uint32_t mcounteren, mcountinhibit, fflags, frm, menvcfg, mseccfg, tselect;
    uint32_t trigger_controls[TRIGGER_CAPACITY], trigger_addresses[TRIGGER_CAPACITY];
    TrapState before_nmi;
    Clic clic;
    uint32_t reserved_word; /* of the arena, or NO_RESERVATION */
    uint32_t pmp_addresses[PMP_CAPACITY], vendor_csrs[VENDOR_CSR_CAPACITY];
    uint8_t pmp_configs[PMP_CAPACITY];
    uint32_t fault_digest;    /* of the last exception, and the registers at the time */
    uint32_t repeated_faults; /* how many exceptions in a row have had that digest */
    uint32_t trap_depth;
    uint32_t trap_origin; /* where the trap that led to a trap loop was taken */
    uint32_t fetch_epoch; /* counts fence.i and resets */
    uint32_t stack_low, stack_high;
    bool stack_limited, stack_entered;
    bool held, asleep, stalled, trap_loop, livelock_armed, livelocked;
    bool nmi_is_high, nmi_has_risen, is_in_nmi;
    bool expects_calls;                  /* the last exception was a plain `ecall` */
    uint64_t branch_count, access_count; /* each is the next index of its ring */
    Branch branches[RECENT_BRANCHES];
    RegisterAccess accesses[RECENT_ACCESSES];
} Hart;

/* The arguments and results of `core_run`. */
typedef struct {
    uint64_t deadline_cycle, retired_limit;
    uint64_t passed_retired; /* with passed_pc, the moment at which no breakpoint stops the core */
    uint32_t passed_pc;
    uint32_t address, size, value, reply;
    uint32_t log_count, joined_count, dirty_count, trace_count, call_count;
    bool is_tracing, serves_semihosting, stops_at_ebreak, reports_calls;
} Port;

/* A RAM, or a window onto pages of RAM. All RAM lies in one arena. */
typedef struct {
    uint32_t base, size_bytes, permissions;
    uint32_t first_page;      /* in the arena */
    uint32_t shadow_page;     /* where the copy made at each fence lies in the arena */
    uint32_t *window_targets; /* an arena page, or NO_PAGE, for each page; NULL for a RAM */
    uint8_t *executed;        /* one bit for each halfword; NULL where no code can run */
} Region;

typedef struct {
    uint32_t first, last;
    bool reads, at_once;
} Watch;

typedef struct {
    uint32_t address, size, value;
    bool is_write;
    uint64_t fence_count;
    uint32_t pc;
} LoggedAccess;

enum { WRITES_SEEN_ALL, WRITES_SEEN_CHANGES, WRITES_SEEN_NONE };

typedef struct {
    uint64_t *cell; /* in the model */
    uint64_t cycles_per_tick;
    uint32_t address, shift, writes_seen, stored_bits, cleared_bits;
} PlainRegister;

/* Unicorn is reached through pointers, so that this library links to nothing. */
typedef struct {
    void *engine;
    int (*emu_start)(void *, uint64_t, uint64_t, uint64_t, size_t);
    int (*emu_stop)(void *);
    int (*reg_read)(void *, int, void *);
    int (*reg_read_batch)(void *, const int *, void *const *, int);
    int (*reg_write_batch)(void *, const int *, void *const *, int);
    int (*ctl)(void *, int, ...);
    int register_x0, register_pc, register_privilege, flush_tlb, flush_translations;
    int access_write, access_fetch, error_exception;
} Unicorn;

/* The functions of Unicorn's translator that translator.c calls. */
typedef struct {
    void *add_inline_hook;
    void (*check_exit_request)(void *, uint32_t);
    void *(*emit_op)(void *, int);
    void (*op_remove)(void *, void *);
    void *(*temp_new_internal)(void *, int, bool);
    void (*temp_free_internal)(void *, void *);
    void (*gen_qemu_ld_i32)(void *, uintptr_t, uintptr_t, uintptr_t, int);
    void (*gen_qemu_st_i32)(void *, uintptr_t, uintptr_t, uintptr_t, int);
    void (*gen_qemu_ld_i64)(void *, uintptr_t, uintptr_t, uintptr_t, int);
    void (*gen_qemu_st_i64)(void *, uintptr_t, uintptr_t, uintptr_t, int);
    void (*gen_ori_i64)(void *, uintptr_t, uintptr_t, int64_t);
    void (*gen_clzi_i32)(void *, uintptr_t, uintptr_t, uint32_t);
    void (*gen_ctzi_i32)(void *, uintptr_t, uintptr_t, uint32_t);
    void (*gen_ctpop_i32)(void *, uintptr_t, uintptr_t);
    void *(*new_label)(void *);
    void (*gen_brcondi_i64)(void *, int, uintptr_t, int64_t, void *);
    void (*gen_lookup_and_goto_ptr)(void *);
} TranslatorCalls;

typedef struct {
    uint32_t address, cause;
    bool is_relative; /* to the base in mtvec */
    bool is_level, is_recoverable;
} Nmi;

typedef struct {
    uint32_t misa, extensions, pmp_entries, trigger_count, cache_block_bytes, interrupt_lines;
    uint32_t vendor_resets[VENDOR_CSR_CAPACITY], vendor_masks[VENDOR_CSR_CAPACITY];
    /* The number of a standard CSR that keeps its meaning under that reset and mask, or 0. */
    uint32_t constrained_csrs[VENDOR_CSR_CAPACITY];
    Nmi nmi;
    /* By number: 0 if absent, 1 if standard, MODELLED_SLOT, or FIRST_VENDOR_SLOT plus an index. */
    uint8_t csr_slots[CSR_NUMBERS];
    uint8_t interrupt_order[32]; /* every line, the most urgent first */
    bool has_user_mode, traps_misaligned, has_clic, has_custom_instructions;
} Features;

/* Python owns all the memory that this points to. */
typedef struct {
    Unicorn unicorn;
    uint8_t *arena; /* `ram_pages` pages, then `code_pages` pages for copies of code */
    uint32_t ram_pages, code_pages, region_count, boot_address;
    const Region *regions;
    uint32_t *dirty_pages;  /* the first port.dirty_count entries */
    uint32_t *write_epochs; /* for each page, hart.fetch_epoch when another master wrote it */
    uint8_t *edges;         /* EDGE_COUNT counters, then as many that stay full */
    LoggedAccess *log;
    LoggedAccess *joined_log; /* the same, as `AccessLog.joined` describes */
    TraceEntry *trace;
    RoutineCall *calls;
    Features features;
} Layout;
