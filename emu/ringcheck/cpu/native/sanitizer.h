/* The sanitizers' state. docs/sanitizers.md gives the rules.
 *
 * Each register and each word of RAM has a `Tag`. All that changes during a run lies in the arena,
 * so snapshots keep it. */
#pragma once

#include "shared.h"

enum {
    TAG_SCALE = 4, /* bytes of tags for each byte of RAM */
    SANITIZER_PAGES = 24,
    MARK_CAPACITY = 256,
    MARK_SLACK = 3, /* for a mark that is being rounded to a word */
    SITE_CAPACITY = 1024,
    HEAP_CAPACITY = 2048,
    CALL_CAPACITY = 8,
    AIMED_PLACES = 8,
    /* A pointer that is further than this from its object may have lost its history. */
    NEAR_BYTES = 4096,
};
/* An instrumented build writes one byte from here for each 8 bytes of its stack. */
#define POISON_BASE 0xe0000000u

/* The structures down to `Finding` are mirrored in bindings.py and sanitizer.py. */

typedef struct {
    uint32_t start, end;
} Object;

typedef enum { ROLE_ALLOCATOR, ROLE_LOAD, ROLE_STORE, ROLE_UNDEFINED_BEHAVIOUR } Role;

/* Each argument is a register's number, or 0 for none. */
typedef struct {
    uint32_t address, role;
    uint32_t size; /* is multiplied by the next two */
    uint32_t size_argument, count_argument, pointer_argument;
    uint32_t frees, zeroes;
} KnownFunction;

/* What is known of the image. Each list is in order of address. */
typedef struct {
    const Object *globals;
    const Object *guards; /* that a compiler put after globals */
    const Object *merged; /* runs of globals that Clang has made into one */
    const KnownFunction *functions;
    const uint32_t *marks; /* the values of symbols with no size, such as a linker script makes */
    uint32_t global_count, guard_count, merged_count, function_count, mark_count;
    bool is_instrumented;
} Knowledge;

typedef enum {
    UNDEFINED_BRANCH,
    UNDEFINED_ADDRESS,
    UNDEFINED_REGISTER,
    UNDEFINED_READ,
    GLOBAL_OVERRUN,
    STACK_OVERRUN,
    HEAP_OVERRUN,
    USE_AFTER_FREE,
    DOUBLE_FREE,
    RETURN_OVERWRITTEN,
    STACK_COLLISION,
    UNDEFINED_BEHAVIOUR,
} Flaw;

typedef struct {
    uint32_t flaw, pc, address, size, is_write;
    Object object;
    uint32_t made_pc, freed_pc;
    uint32_t may_be_folded; /* It is a fault only if the code is not optimised. */
} Finding;

/* Where a value came from. */
typedef enum {
    PLAIN,
    SMALL,      /* a constant of one instruction */
    CHOICE,     /* may be one of two constants, chosen without a branch */
    UPPER,      /* the first half of a constant */
    STATIC,     /* the constant in `base`, plus any index */
    HEAP,       /* points into the block whose serial is in `base` */
    DIFFERENCE, /* of two pointers, which can lead from one object to another */
    MASKED,     /* has undefined bits, and is the result of an AND */
    RETURN,     /* a return address */
    CLOBBERED,  /* was the return address in `base`, until the store at `pc` */
} Nature;

enum { HANDLER_READS = 1, HANDLER_WRITES = 2 };
enum { POISONED = 8 };

typedef struct {
    uint32_t undefined; /* a mask of bits */
    uint32_t base;
    uint32_t pc; /* that made the undefined memory, or else a pointer's route: see `add_to_route` */
    uint32_t nature : 4, is_from_mark : 1, is_shifted : 1, sharing : 2;
    uint32_t is_absolute : 1; /* formed by `lui`, as both numbers and symbols are */
    uint32_t is_number : 1;   /* formed by `lui`, and with no sign of being a symbol */
    uint32_t is_merged : 1;   /* formed from the address of merged globals */
    uint32_t is_stepped : 1;  /* by a loop */
    uint32_t poison : 4;      /* how many of 8 bytes may be used, 0 for all, or POISONED for none */
    uint32_t epoch : 16;      /* A tag from before the last reset counts as clean. */
} Tag;

static inline bool is_constant(Tag tag) {
    return tag.nature == SMALL || tag.nature == CHOICE;
}

/* One instruction, with one constant under its address, may reach one object only. */
typedef struct {
    uint32_t pc, root, first_address;
    uint16_t object, epoch;
} Site;

typedef struct {
    uint32_t root, route, left_global; /* the last by its address */
} Walk;

/* A walk that has just left its global, and may yet prove to be sound: see overruns.c. */
typedef struct {
    bool is_open;
    Finding finding;
    Walk walk;
    uint32_t trap_depth, call_depth;
    uint64_t opened_retired;
} Doubt;

typedef struct {
    uint32_t serial, made_pc, freed_pc;
    Object object;
    bool is_resized;
} HeapBlock;

/* A call of an allocator that has not returned. */
typedef struct {
    uint32_t function, return_address, sp, size, old_serial;
} AllocatorCall;

/* Its first page is always dirty. */
typedef struct {
    Tag x[32], f[32][2];
    uint64_t reported_retired; /* plus one */
    uint32_t formed_at[MARK_CAPACITY], formed_pc[MARK_CAPACITY];
    uint32_t entered; /* a known function that a jump has reached, plus one */
    uint32_t full_sp; /* at the very start of the array that is the stack, or 0 */
    uint32_t serial, call_count;
    AllocatorCall calls[CALL_CAPACITY];
    uint32_t window_count, aim_cycles, aimed_count, aimed_places[AIMED_PLACES];
    Doubt doubt;
    Walk dismissed; /* the last that went on through the next global */
    uint16_t epoch;
    _Alignas(PAGE_BYTES) Site sites[SITE_CAPACITY];
    HeapBlock blocks[HEAP_CAPACITY];
} SanitizerState;
_Static_assert(offsetof(SanitizerState, sites) == PAGE_BYTES, "one page is always dirty");
_Static_assert(sizeof(SanitizerState) <= SANITIZER_PAGES * PAGE_BYTES, "it fits its pages");
_Static_assert(sizeof(Tag) == 4 * TAG_SCALE, "a tag's size");

/* What never changes about a page of addresses, kept to save the search. */
typedef struct {
    uint32_t key;         /* its number plus one */
    uint32_t page;        /* in the arena */
    uint32_t permissions; /* none for a window or for registers */
    Tag *tags;            /* NULL if it has none */
} PageView;

/* Where a value lies among the globals, kept to save the search. */
typedef struct {
    uint32_t value;
    bool is_known, is_edge, is_merged;
} KnownConstant;

typedef struct {
    SanitizerState *state;     /* NULL if the sanitizers are off */
    const uint32_t *tag_pages; /* for each page of RAM, the first of its tags, or NO_PAGE */
    Knowledge known;
    Finding finding;
    uint32_t pc, left, right, sp; /* from before the instruction that is running */
    Object stack_room;            /* around sp, with no edge of a global in it */
    uint8_t maybe_mark[4096];     /* by the low bits of a value */
    PageView views[64];
    KnownConstant constants[256];
} Sanitizer;
