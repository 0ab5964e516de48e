/* Steps one instruction from inside a translated block, so that the run can go on after it.
 * These are the ones that an RTOS uses all the time: CSRs, calls, returns, atomics and fences. */
#include <string.h>

#include "core.h"
#include "encoding.h"
#include "tcg.h"

bool is_stepped_in_place(Instruction instruction) {
    uint32_t bits = instruction.bits;
    return instruction.kind == KIND_BASE &&
           (opcode(bits) == OP_ATOMIC || (opcode(bits) == OP_FENCE && !funct3(bits)) ||
            (opcode(bits) == OP_SYSTEM && bits != EBREAK && bits != WFI));
}

/* Whether all that `core_run` checked before the run still holds. */
static inline bool may_go_on(Core *core, const Block *block) {
    follow_status(core);
    return !core->tlb_is_stale && !core->has_armed_trigger && !core->hart.clic.claimed &&
           is_runnable(core, block) && is_undisturbed(core);
}

/* The instruction has this many before it in its block. */
void step_in_place(Core *core, uint32_t pc, uint32_t bits, uint32_t index) {
    Hart *hart = &core->hart;
    UnicornCpu *cpu = core->translator.cpu;
    if (!can_step_in_place(core)) {
        cpu->pc = pc;
        stop_unicorn(core, STOP_IN_BLOCK);
    }
    const Block *block = last_block(core);
    note_tallied_branches(core);
    count_tallied_instructions(core, block->instruction_count - index);
    memcpy(hart->x, cpu->x, sizeof hart->x);
    hart->pc = pc;

    Instruction instruction = {bits, 4, KIND_BASE, (uint16_t)bits};
    Exit exit = opcode(bits) == OP_SYSTEM   ? step_system(core, instruction)
                : opcode(bits) == OP_ATOMIC ? step_atomic(core, instruction)
                                            : step_fence(core, instruction);
    if (exit != EXIT_NONE || !may_go_on(core, block)) {
        core->exit_in_place = exit;
        stop_unicorn(core, STOP_AFTER_STEP);
    }
    core->steps_owed = 0;
    cpu->x[rd(bits)] = hart->x[rd(bits)];
    if (changes_mode(bits)) {
        cpu->pc = hart->pc;
        cpu->privilege = hart->privilege;
        start_tally(core);
    }
}
