/* What Ringcheck keeps about Unicorn's blocks, and about a run of them. */
#pragma once

#include "shared.h"

enum {
    BLOCK_SIZE_MASK = (1 << 12) - 1, /* Unicorn ends a block at 512 instructions. */
    BLOCK_RUNS_ON = 1 << 12,         /* into the next, with no jump or trap */
    BLOCK_FLOATS = 1 << 13,
    BLOCK_MOVES_SP = 1 << 14,
    BLOCK_STEPPED = 1 << 15,
};
/* Leads to the second half of the edge map, where every count is full. */
enum { NO_EDGE = EDGE_COUNT };
enum { NO_ADDRESS = 1, TALLY_SLOTS = 64, SLOT_BYTES = 4, BUDGET_SHIFT = 32 };
/* The charge of a block that needs the hook each time: more than any budget. */
#define CLOSED (INT64_MIN / 2)

typedef struct {
    int64_t charge; /* what it adds to `Tally.count`, or CLOSED */
    uint16_t key;   /* its size in bytes plus one, and BLOCK_* flags; zero if unknown */
    uint16_t instruction_count;
    uint32_t edge_source;
    uint32_t last_pc;
    int16_t sp_lowest, sp_highest; /* relative to sp on entry */
} Block;

/* All that changes when an open block is entered by an edge whose count is full. */
typedef struct {
    /* The instructions left, above BUDGET_SHIFT, and below it the bytes put in `addresses`. */
    int64_t count;
    uint32_t edge_source; /* of the last block */
    /* A ring of blocks, each reached by a branch from the one before that is yet to be noted. */
    uint32_t addresses[TALLY_SLOTS];
} Tally;

/* The translations of one content of one page of addresses. */
typedef struct CodePage {
    Block blocks[PAGE_BYTES / 2];
    uint8_t translated[PAGE_BYTES]; /* 0xff for each byte that a translation depends on */
    uint32_t address_page, copy_page;
    uint32_t ram_page;             /* NO_PAGE unless bound */
    struct CodePage *next_version; /* of the same address */
    struct CodePage *next_bound;   /* to the same RAM page */
} CodePage;
