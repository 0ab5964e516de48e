/* Gives Unicorn the instructions that it lacks, by joining in while it translates a block.
 *
 * Unicorn calls a function of its own to emit each hook. Ringcheck's takes its place. The hook for
 * instructions is moved along the block, from one foreign instruction to the next. Unicorn finds a
 * no-op there, and emitting.c supplies the meaning. Where the layouts are not as expected, Unicorn
 * is left alone, and such instructions are stepped. */
#include <string.h>

#include "core.h"
#include "encoding.h"
#include "tcg.h"

/* Any second half makes the longer one an addition to x0. */
enum { SHORT_NO_OP = 0x0001, LONG_NO_OP = 0x0013, NOWHERE = 1 };

bool is_foreign(Instruction instruction) {
    uint16_t half = instruction.first_half;
    bool is_zcb = (half & 0xe003) == 0x8000 || (half & 0xfc03) == 0x9c01;
    return instruction.kind == KIND_FLOAT || instruction.kind >= KIND_SHIFT_ADD ||
           (instruction.kind == KIND_BASE && is_zcb);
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
static uint64_t patch_next(Core *core, uint32_t page_address, uint32_t offset) {
    const CodePage *code = bound_code(core, page_address);
    uint8_t *bytes = code ? page_bytes(core, code->copy_page) : NULL;
    while (bytes && offset < PAGE_BYTES && offset + length_of(bytes[offset]) <= PAGE_BYTES) {
        uint32_t encoding = 0;
        memcpy(&encoding, bytes + offset, length_of(bytes[offset]));
        Instruction instruction = decode(core->layout.features.extensions, encoding);
        if (is_foreign(instruction)) {
            uint16_t no_op = instruction.length == 2 ? SHORT_NO_OP : LONG_NO_OP;
            core->translator.original = instruction;
            core->translator.patched = memcpy(bytes + offset, &no_op, sizeof no_op);
            /* The block may end sooner. The block hook's slow path then removes the patch. */
            core_forget_links(core);
            return page_address + offset;
        }
        if (instruction.kind != KIND_BASE || is_jump(instruction.bits)) {
            break;
        }
        offset += instruction.length;
    }
    return NOWHERE;
}

static void begin_block(Core *core, void **arguments) {
    const Unicorn *unicorn = &core->layout.unicorn;
    Translator *translator = &core->translator;
    uint32_t pc;
    unicorn->reg_read(unicorn->engine, unicorn->register_pc, &pc);
    translator->block_call = emit_call(translator, (void *)core_on_block, 0, NULL, 4, arguments);
    remove_patch(core);
    translator->patched_address = patch_next(core, pc & ~(uint32_t)OFFSET_MASK, pc & OFFSET_MASK);
    aim_hook(core, pc);
}

/* The block hook asks for it instead, and only when it stops. */
static void drop_exit_check(Translator *translator) {
    TcgOp *op = translator->block_call->next;
    while (op->operation != TCG_call) {
        op = op->next;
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
    if (hook->first == translator->patched_address) {
        uint32_t pc = (uint32_t)hook->first, length = translator->original.length;
        remove_patch(core); /* Unicorn has read the first half by now. */
        emit_instruction(core, translator->original);
        translator->patched_address =
            patch_next(core, pc & ~(uint32_t)OFFSET_MASK, (pc & OFFSET_MASK) + length);
    }
    aim_hook(core, translator->patched_address);
}

/* Each test makes the next one's pointer safe to follow. */
EXPORT bool core_knows_translator(void *engine, const TranslatorCalls *calls) {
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
    return TCG_OPERATIONS(HAS_NAME) !strcmp(FIELD(char *, last, TEMP_NAME), "x31/t6");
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
                                    .instruction_hook = hook};
    FIELD(void *, engine, ENGINE_ADD_HOOK) = (void *)on_hook_site;
    FIELD(bool, engine, ENGINE_SKIPS_EXIT_CHECKS) = true;
}
