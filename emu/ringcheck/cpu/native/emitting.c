/* What Ringcheck adds to a block, in the operations of Unicorn's translator: the counting, and the
 * meaning of each instruction that Unicorn lacks. */
#include "core.h"
#include "encoding.h"
#include "tcg.h"

typedef struct {
    const Translator *translator;
    uint32_t temp_count;
    void *temps[12];
} Emitter;

TcgOp *emit_call(const Translator *translator, void *function, uint32_t flags, void *result,
                 uint32_t count, void *const *arguments) {
    TcgOp *op = translator->calls.emit_op(translator->context, TCG_call);
    uintptr_t *next = op->arguments;
    op->call_counts = (uint8_t)(count | (result ? 1 << 4 : 0));
    if (result) {
        *next++ = (uintptr_t)result;
    }
    for (uint32_t i = 0; i < count; i++) {
        *next++ = (uintptr_t)arguments[i];
    }
    next[0] = (uintptr_t)function;
    next[1] = flags;
    return op;
}

static void emit(const Emitter *emitter, TcgOperation operation, size_t count,
                 const void *const *arguments) {
    TcgOp *op = emitter->translator->calls.emit_op(emitter->translator->context, (int)operation);
    for (size_t i = 0; i < count; i++) {
        op->arguments[i] = (uintptr_t)arguments[i];
    }
}
#define EMIT(operation, ...)                                                                       \
    emit(emitter, TCG_##operation, sizeof((const void *[]){__VA_ARGS__}) / sizeof(void *),         \
         (const void *[]){__VA_ARGS__})
#define NUMBER(value) ((void *)(intptr_t)(value))

static void *new_temp(Emitter *emitter, bool is_wide) {
    const Translator *translator = emitter->translator;
    return emitter->temps[emitter->temp_count++] =
               translator->calls.temp_new_internal(translator->context, is_wide, false);
}

static void free_temps(Emitter *emitter) {
    const Translator *translator = emitter->translator;
    while (emitter->temp_count) {
        translator->calls.temp_free_internal(translator->context,
                                             emitter->temps[--emitter->temp_count]);
    }
}

static void *constant(Emitter *emitter, uint32_t value) {
    void *temp = new_temp(emitter, false);
    EMIT(movi_i32, temp, NUMBER((int32_t)value));
    return temp;
}

static void *pointer(Emitter *emitter, const void *address) {
    void *temp = new_temp(emitter, true);
    EMIT(movi_i64, temp, address);
    return temp;
}

/* For x0 it is a zero of its own, which may be overwritten. */
static void *integer_register(Emitter *emitter, uint32_t number) {
    char *context = emitter->translator->context;
    return number ? context + (&FIELD(uintptr_t, context, CONTEXT_REGISTERS))[number]
                  : constant(emitter, 0);
}

/* Unicorn's functions take a temporary by its offset. */
static uintptr_t handle(const Emitter *emitter, const void *temp) {
    return (uintptr_t)temp - (uintptr_t)emitter->translator->context;
}

/* A translation serves one mode, whose number is also that of its TLB. */
static void emit_access(Emitter *emitter, Hart *hart, uint32_t bits) {
    const TranslatorCalls *calls = &emitter->translator->calls;
    void *context = emitter->translator->context;
    bool is_write = opcode(bits) == OP_STORE || opcode(bits) == OP_FLOAT_STORE;
    uint32_t number = is_write ? rs2(bits) : rd(bits);
    int width = funct3(bits) & 3;
    void *address = constant(emitter, is_write ? s_immediate(bits) : i_immediate(bits));
    void *base = integer_register(emitter, rs1(bits));
    EMIT(add_i32, address, base, address);
    if (opcode(bits) == OP_LOAD || opcode(bits) == OP_STORE) {
        width |= is_write || funct3(bits) & 4 ? 0 : TCG_SIGNED;
        (is_write ? calls->gen_qemu_st_i32 : calls->gen_qemu_ld_i32)(
            context, handle(emitter, integer_register(emitter, number)), handle(emitter, address),
            hart->privilege, width);
        return;
    }
    void *value = new_temp(emitter, true), *place = pointer(emitter, &hart->f[number]);
    if (is_write) {
        EMIT(ld_i64, value, place, NUMBER(0));
    }
    (is_write ? calls->gen_qemu_st_i64 : calls->gen_qemu_ld_i64)(
        context, handle(emitter, value), handle(emitter, address), hart->privilege, width);
    if (!is_write) {
        int64_t box = access_bytes(bits) == 4 ? (int64_t)boxed(0) : 0;
        calls->gen_ori_i64(context, handle(emitter, value), handle(emitter, value), box);
        EMIT(st_i64, value, place, NUMBER(0));
    }
}

static void emit_float(Emitter *emitter, Hart *hart, uint32_t bits) {
    bool takes_integer = opcode(bits) == OP_FLOAT &&
                         (bits >> 27 == FLOAT_FROM_INTEGER || bits >> 27 == FLOAT_MOVE_IN);
    void *arguments[] = {pointer(emitter, hart), constant(emitter, bits),
                         takes_integer ? integer_register(emitter, rs1(bits)) : NULL};
    void *result = destination(bits) < REGISTER_F0 ? integer_register(emitter, rd(bits)) : NULL;
    emit_call(emitter->translator, (void *)float_operation(bits), TCG_TOUCHES_NO_REGISTERS, result,
              takes_integer ? 3 : 2, arguments);
}

static void emit_single_bit(Emitter *emitter, Kind kind, void *to, void *left, void *index) {
    void *one = constant(emitter, 1);
    if (kind == KIND_BEXT) {
        EMIT(shr_i32, index, left, index);
        EMIT(and_i32, to, index, one);
        return;
    }
    EMIT(shl_i32, one, one, index);
    if (kind == KIND_BCLR) {
        EMIT(not_i32, one, one);
    }
    TcgOperation operation = kind == KIND_BCLR   ? TCG_and_i32
                             : kind == KIND_BSET ? TCG_or_i32
                                                 : TCG_xor_i32;
    emit(emitter, operation, 3, (const void *[]){to, left, one});
}

static void emit_calculation(Emitter *emitter, Kind kind, uint32_t bits) {
    const TranslatorCalls *calls = &emitter->translator->calls;
    void *context = emitter->translator->context;
    void *to = integer_register(emitter, rd(bits)), *left = integer_register(emitter, rs1(bits));
    void *right = opcode(bits) == OP_REGISTER ? integer_register(emitter, rs2(bits))
                  : kind == KIND_BASE         ? constant(emitter, i_immediate(bits))
                                              : constant(emitter, rs2(bits));
    /* It starts as the mask of a shift count. */
    void *temp = constant(emitter, kind == KIND_SHIFT_ADD ? funct3(bits) / 2 : 31);
    switch (kind) {
    case KIND_BASE: /* c.mul, c.not or c.zext.b */
        emit(emitter,
             !funct3(bits)       ? TCG_mul_i32
             : funct3(bits) == 4 ? TCG_xor_i32
                                 : TCG_and_i32,
             3, (const void *[]){to, left, right});
        break;
    case KIND_SHIFT_ADD:
        EMIT(shl_i32, temp, left, temp);
        EMIT(add_i32, to, temp, right);
        break;
    case KIND_ANDN:
    case KIND_ORN:
    case KIND_XNOR:
        EMIT(not_i32, temp, right);
        emit(emitter,
             kind == KIND_ANDN  ? TCG_and_i32
             : kind == KIND_ORN ? TCG_or_i32
                                : TCG_xor_i32,
             3, (const void *[]){to, left, temp});
        break;
    case KIND_CLZ:
    case KIND_CTZ:
        (kind == KIND_CLZ ? calls->gen_clzi_i32 : calls->gen_ctzi_i32)(context, handle(emitter, to),
                                                                       handle(emitter, left), 32);
        break;
    case KIND_CPOP:
        calls->gen_ctpop_i32(context, handle(emitter, to), handle(emitter, left));
        break;
    case KIND_MIN:
    case KIND_MINU:
        EMIT(movcond_i32, to, left, right, left, right,
             NUMBER(kind == KIND_MIN ? TCG_LESS : TCG_LESS_UNSIGNED));
        break;
    case KIND_MAX:
    case KIND_MAXU:
        EMIT(movcond_i32, to, left, right, right, left,
             NUMBER(kind == KIND_MAX ? TCG_LESS : TCG_LESS_UNSIGNED));
        break;
    case KIND_CZERO_EQZ:
    case KIND_CZERO_NEZ:
        EMIT(movi_i32, temp, NUMBER(0));
        EMIT(movcond_i32, to, right, temp, kind == KIND_CZERO_EQZ ? temp : left,
             kind == KIND_CZERO_EQZ ? left : temp, NUMBER(TCG_EQUAL));
        break;
    case KIND_SEXT_B:
        EMIT(ext8s_i32, to, left);
        break;
    case KIND_SEXT_H:
        EMIT(ext16s_i32, to, left);
        break;
    case KIND_REV8:
        EMIT(bswap32_i32, to, left);
        break;
    case KIND_ROL:
    case KIND_ROR:
        EMIT(and_i32, temp, right, temp);
        emit(emitter, kind == KIND_ROL ? TCG_rotl_i32 : TCG_rotr_i32, 3,
             (const void *[]){to, left, temp});
        break;
    case KIND_BCLR:
    case KIND_BEXT:
    case KIND_BINV:
    case KIND_BSET:
        EMIT(and_i32, temp, right, temp);
        emit_single_bit(emitter, kind, to, left, temp);
        break;
    case KIND_PACK: {
        void *sixteen = constant(emitter, 16), *low = constant(emitter, 0xffff);
        EMIT(shl_i32, temp, right, sixteen);
        EMIT(and_i32, low, left, low);
        EMIT(or_i32, to, temp, low);
        break;
    }
    default:
        emit_call(emitter->translator, (void *)manipulate_bits, TCG_TOUCHES_NO_REGISTERS, to, 4,
                  (void *[]){constant(emitter, kind), constant(emitter, bits), left, right});
    }
}

static void emit_step(Emitter *emitter, Core *core, uint32_t bits) {
    const Translator *translator = emitter->translator;
    void *arguments[] = {pointer(emitter, core),
                         constant(emitter, (uint32_t)translator->patched_address),
                         constant(emitter, bits), constant(emitter, translator->patched_index)};
    emit_call(translator, (void *)step_in_place, 0, NULL, 4, arguments);
    if (changes_mode(bits)) {
        translator->calls.gen_lookup_and_goto_ptr(translator->context);
    }
}

void emit_instruction(Core *core) {
    Emitter emitter = {.translator = &core->translator};
    Instruction instruction = core->translator.original;
    uint32_t bits = instruction.bits, op = opcode(bits);
    if (is_stepped_in_place(instruction)) {
        emit_step(&emitter, core, bits);
    } else if (op == OP_LOAD || op == OP_STORE || op == OP_FLOAT_LOAD || op == OP_FLOAT_STORE) {
        emit_access(&emitter, &core->hart, bits);
    } else if (instruction.kind == KIND_FLOAT) {
        emit_float(&emitter, &core->hart, bits);
    } else {
        emit_calculation(&emitter, instruction.kind, bits);
    }
    free_temps(&emitter);
}

/* As `add_to_tally` does. */
void emit_tally(Core *core, uint32_t address, void *label) {
    _Static_assert(TALLY_SLOTS * SLOT_BYTES == 256, "the low byte of the count picks the slot");
    const Translator *translator = &core->translator;
    Emitter *emitter = &(Emitter){.translator = translator};
    void *tally = pointer(emitter, &core->tally),
         *block = pointer(emitter, block_at(core, address));
    void *count = new_temp(emitter, true), *edge = new_temp(emitter, true);
    void *temp = new_temp(emitter, true);
    EMIT(ld32u_i64, edge, tally, NUMBER(offsetof(Tally, edge_source)));
    EMIT(xor_i64, edge, edge, pointer(emitter, NUMBER(edge_index(0, address))));
    EMIT(add_i64, edge, edge, pointer(emitter, core->layout.edges));
    EMIT(ld8u_i64, edge, edge, NUMBER(0));
    EMIT(ld32u_i64, temp, block, NUMBER(offsetof(Block, edge_source)));
    EMIT(st32_i64, temp, tally, NUMBER(offsetof(Tally, edge_source)));

    EMIT(ld_i64, count, tally, NUMBER(offsetof(Tally, count)));
    EMIT(ext8u_i64, temp, count);
    EMIT(add_i64, temp, temp, tally);
    EMIT(st_i32, constant(emitter, address), temp, NUMBER(offsetof(Tally, addresses)));
    EMIT(ld_i64, temp, block, NUMBER(offsetof(Block, charge)));
    EMIT(add_i64, count, count, temp);
    EMIT(st_i64, count, tally, NUMBER(offsetof(Tally, count)));

    EMIT(add_i64, edge, edge, pointer(emitter, NUMBER(-UINT8_MAX)));
    EMIT(or_i64, edge, edge, count);
    translator->calls.gen_brcondi_i64(translator->context, TCG_AT_LEAST, handle(emitter, edge), 0,
                                      label);
    free_temps(emitter);
}
