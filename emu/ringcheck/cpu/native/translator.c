/* Joins in while Unicorn translates a block, to count it in line and to supply instructions.
 *
 * Unicorn calls a function of its own to emit each hook. Ringcheck's takes its place. The hook for
 * instructions is moved along the block, from one foreign instruction to the next. Unicorn finds a
 * no-op there, and emitting.c supplies the meaning. Where the layouts are not as expected, Unicorn
 * is left alone: it calls the block hook, and such instructions are stepped. */
#include <string.h>

#include "core.h"
#include "encoding.h"
#include "tcg.h"

/* With any second half, the long no-op adds to x0, and the jump ends the block. */
enum { SHORT_NO_OP = 0x0001, LONG_NO_OP = 0x0013, LONG_JUMP = 0x0067, NOWHERE = 1 };
/* Just before a hook, Unicorn sets its PC and then each argument. */
enum { HOOK_ARGUMENTS = 4, SIZE_ARGUMENT = 2 };

bool is_foreign(Instruction instruction) {
    uint16_t half = instruction.first_half;
    bool is_zcb = (half & 0xe003) == 0x8000 || (half & 0xfc03) == 0x9c01;
    return instruction.kind == KIND_FLOAT || instruction.kind >= KIND_SHIFT_ADD ||
           (instruction.kind == KIND_BASE && is_zcb) || is_stepped_in_place(instruction);
}

void remove_patch(Core *core) {
    Translator *translator = &core->translator;
    if (translator->patched) {
        memcpy(translator->patched, &translator->original.first_half, 2);
        translator->patched = NULL;
    }
}

static void aim_hook(Core *core, uint64_t address) {
    core->translator.instruction_hook->first = core->translator.instruction_hook->last = address;
}

/* Patch the block's next foreign instruction, from this address on, and give its address. */
static uint64_t patch_next(Core *core, uint32_t page_address, uint32_t offset, uint32_t index) {
    const CodePage *code = bound_code(core, page_address);
    uint8_t *bytes = code ? page_bytes(core, code->copy_page) : NULL;
    while (bytes && offset < PAGE_BYTES && offset + length_of(bytes[offset]) <= PAGE_BYTES) {
        uint32_t encoding = 0;
        memcpy(&encoding, bytes + offset, length_of(bytes[offset]));
        Instruction instruction = decode(core->layout.features.extensions, encoding);
        if (is_foreign(instruction)) {
            uint16_t stand_in = instruction.length == 2          ? SHORT_NO_OP
                                : changes_mode(instruction.bits) ? LONG_JUMP
                                                                 : LONG_NO_OP;
            core->translator.original = instruction;
            core->translator.patched_index = index;
            /* The block may end sooner. `on_refused_block` then removes the patch. */
            core->translator.patched = memcpy(bytes + offset, &stand_in, sizeof stand_in);
            return page_address + offset;
        }
        if (instruction.kind != KIND_BASE || is_jump(instruction.bits)) {
            break;
        }
        offset += instruction.length;
        index++;
    }
    return NOWHERE;
}

static TcgOp *add_op(const Translator *translator, TcgOperation operation) {
    return translator->calls.emit_op(translator->context, (int)operation);
}

/* The last operation so far, found by emitting one more. */
static TcgLink *last_link(const Translator *translator) {
    TcgOp *op = add_op(translator, TCG_movi_i32);
    TcgLink *last = op->link.previous;
    translator->calls.op_remove(translator->context, op);
    return last;
}

/* The operation that sets the PC for the hook whose last argument is at this link. */
static TcgOp *find_pc_setting(TcgLink *link) {
    for (int i = 0; i <= HOOK_ARGUMENTS; i++) {
        link = link->previous;
    }
    return link->next;
}

/* The operations from `first` to `last` are not the last of all. */
static void move_before(TcgOp *place, TcgOp *first, TcgLink *last) {
    first->link.previous->next = last->next;
    last->next->link.previous = first->link.previous;
    first->link.previous = place->link.previous;
    first->link.previous->next = first;
    last->next = place;
    place->link.previous = last;
}

/* The tally comes first. All that Unicorn emitted for the hook runs only if that is refused. */
static void begin_block(Core *core, void **arguments) {
    Translator *translator = &core->translator;
    uint32_t pc = translator->cpu->pc;
    TcgLink *last = last_link(translator);
    void *label = translator->calls.new_label(translator->context);
    block_at(core, pc)->charge = CLOSED;
    emit_tally(core, pc, label);
    translator->block_call =
        emit_call(translator, (void *)on_refused_block, 0, NULL, HOOK_ARGUMENTS, arguments);
    move_before(translator->block_call, find_pc_setting(last), last);
    add_op(translator, TCG_set_label)->arguments[0] = (uintptr_t)label;
    remove_patch(core);
    translator->patched_address =
        patch_next(core, pc & ~(uint32_t)OFFSET_MASK, pc & OFFSET_MASK, 0);
    aim_hook(core, pc);
}

/* `stop_unicorn` asks for it instead. */
static void drop_exit_check(Translator *translator) {
    TcgOp *op = translator->block_call->link.next;
    while (op->operation != TCG_call) {
        op = op->link.next;
    }
    translator->calls.op_remove(translator->context, op);
    translator->block_call = NULL;
}

static void on_hook_site(void *engine, UnicornHook *hook, void **arguments, int count) {
    (void)engine, (void)count;
    Core *core = hook->core;
    Translator *translator = &core->translator;
    if (hook != translator->instruction_hook) {
        begin_block(core, arguments);
        return;
    }
    if (translator->block_call) {
        drop_exit_check(translator);
    }
    /* No hook will read the PC. Unicorn still refers to the operation, so it is only made dead. */
    find_pc_setting(last_link(translator))->arguments[0] = (uintptr_t)arguments[SIZE_ARGUMENT];
    if (hook->first == translator->patched_address) {
        uint32_t pc = (uint32_t)hook->first,
                 next = (pc & OFFSET_MASK) + translator->original.length;
        remove_patch(core); /* Unicorn has read the first half by now. */
        emit_instruction(core);
        translator->patched_address = changes_mode(translator->original.bits)
                                          ? NOWHERE
                                          : patch_next(core, pc & ~(uint32_t)OFFSET_MASK, next,
                                                       translator->patched_index + 1);
    }
    aim_hook(core, translator->patched_address);
}

static UnicornCpu *cpu_of(void *engine) {
    return FIELD(UnicornCpu *, FIELD(void *, engine, ENGINE_CPU), CPU_REGISTERS);
}

/* Whether Unicorn reads these registers from where Ringcheck would write them. */
__attribute__((unused)) static bool knows_registers(const Unicorn *unicorn) {
    UnicornCpu *cpu = cpu_of(unicorn->engine);
    uint32_t *places[] = {&cpu->x[31], &cpu->pc, &cpu->privilege};
    int ids[] = {unicorn->register_x0 + 31, unicorn->register_pc, unicorn->register_privilege};
    bool agrees = true;
    for (int i = 0; i < 3; i++) {
        uint32_t old = *places[i], read = old;
        *places[i] ^= MACHINE_MODE;
        unicorn->reg_read(unicorn->engine, ids[i], &read);
        agrees &= read == *places[i];
        *places[i] = old;
    }
    return agrees;
}

/* Each test makes the next one's pointer safe to follow. */
EXPORT bool core_knows_translator(const Core *core, const TranslatorCalls *calls) {
    void *engine = core->layout.unicorn.engine;
#if defined(__x86_64__) && defined(__linux__)
    if (FIELD(void *, engine, ENGINE_ADD_HOOK) != calls->add_inline_hook) {
        return false;
    }
    char *context = FIELD(char *, engine, ENGINE_CONTEXT);
    if (!context || FIELD(void *, context, CONTEXT_ENGINE) != engine) {
        return false;
    }
    const char *table = FIELD(char *, context, CONTEXT_OP_TABLE);
    const char *last = context + (&FIELD(uintptr_t, context, CONTEXT_REGISTERS))[31];
#define HAS_NAME(name, number) !strcmp(FIELD(char *, table, OP_TABLE_STRIDE *number), #name) &&
    return TCG_OPERATIONS(HAS_NAME) !strcmp(FIELD(char *, last, TEMP_NAME), "x31/t6") &&
           knows_registers(&core->layout.unicorn);
#else
    (void)engine, (void)calls;
    return false;
#endif
}

/* The hook is one for instructions, whose data is the core. Nothing has been translated yet. */
EXPORT void core_join_translator(Core *core, const TranslatorCalls *calls, UnicornHook *hook) {
    void *engine = core->layout.unicorn.engine;
    core->translator = (Translator){.calls = *calls,
                                    .context = FIELD(void *, engine, ENGINE_CONTEXT),
                                    .cpu = cpu_of(engine),
                                    .instruction_hook = hook};
    FIELD(void *, engine, ENGINE_ADD_HOOK) = (void *)on_hook_site;
    FIELD(bool, engine, ENGINE_SKIPS_EXIT_CHECKS) = true;
}
