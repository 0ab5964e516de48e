/* The little that Ringcheck knows of the private layouts of Unicorn 2.1.4, as built for x86-64
 * Linux. `core_knows_translator` checks them before anything relies on them. */
#pragma once

#include "core.h"

enum { ENGINE_ADD_HOOK = 0x190, ENGINE_CONTEXT = 0x300, ENGINE_SKIPS_EXIT_CHECKS = 0x7f2 };
enum { CONTEXT_OP_TABLE = 0x8168, CONTEXT_ENGINE = 0x8170, CONTEXT_REGISTERS = 0x83d0 };
enum { ENGINE_CPU = 0x1b8, CPU_REGISTERS = 0x128 };
enum { OP_TABLE_STRIDE = 32, TEMP_NAME = 0x20 };

/* Each operation that is emitted, with the number that its name must have. */
// clang-format off
#define TCG_OPERATIONS(X)                                                                     \
    X(call, 2) X(movi_i32, 6) X(movcond_i32, 8) X(add_i32, 17) X(mul_i32, 19) X(and_i32, 26)  \
    X(or_i32, 27) X(xor_i32, 28) X(shl_i32, 29) X(shr_i32, 30) X(rotl_i32, 32) X(rotr_i32, 33) \
    X(ext8s_i32, 47) X(ext16s_i32, 48) X(bswap32_i32, 52) X(not_i32, 53) X(movi_i64, 64)       \
    X(ld_i64, 73) X(st_i64, 77) X(set_label, 1) X(st_i32, 16) X(ld8u_i64, 67) X(ld32u_i64, 71) \
    X(st32_i64, 76) X(add_i64, 78) X(or_i64, 88) X(xor_i64, 89) X(ext8u_i64, 107)
// clang-format on
#define AS_ENUMERATOR(name, number) TCG_##name = number,
typedef enum { TCG_OPERATIONS(AS_ENUMERATOR) } TcgOperation;

enum { TCG_LESS = 2, TCG_AT_LEAST = 3, TCG_LESS_UNSIGNED = 4, TCG_EQUAL = 8 };
enum { TCG_TOUCHES_NO_REGISTERS = 1, TCG_SIGNED = 4 };

typedef struct TcgLink {
    struct TcgOp *next;
    struct TcgLink *previous;
} TcgLink;

typedef struct TcgOp {
    uint8_t operation;
    uint8_t call_counts; /* inputs, and above them outputs */
    TcgLink link;
    uintptr_t arguments[];
} TcgOp;

typedef struct UnicornCpu {
    uint32_t x[32];
    uint8_t before_pc[0x100];
    uint32_t pc;
    uint8_t before_privilege[0x24];
    uint32_t privilege;
} UnicornCpu;

typedef struct UnicornHook {
    uint8_t unused[0x18];
    uint64_t first, last;
    void *callback;
    Core *core;
} UnicornHook;

#define FIELD(type, base, offset) (*(type *)((char *)(base) + (offset)))

/* emitting.c */
/* A call of a function, whose arguments and result are temporaries. The result may be NULL. */
TcgOp *emit_call(const Translator *translator, void *function, uint32_t flags, void *result,
                 uint32_t count, void *const *arguments);
/* The instruction that the translator has patched. */
void emit_instruction(Core *core);
/* Count a block, and go to the label if that was enough. */
void emit_tally(Core *core, uint32_t address, void *label);
