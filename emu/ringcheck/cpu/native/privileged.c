/* Modes, traps, interrupts and reset (RISC-V privileged specification).
 * Unicorn's own versions are incomplete, so it never executes a SYSTEM instruction. */
#include <string.h>

#include "core.h"
#include "encoding.h"

enum { ECALL = 0x00000073, MRET = 0x30200073, WFI = 0x10500073 };
#define INTERRUPT_BIT 0x80000000u

/* MPP after a reset or an `mret`. */
static uint32_t lowest_previous_mode(const Core *core) {
    return has_letter(core, 'U') ? 0 : STATUS_MPP;
}

static void change_mode(Core *core, Privilege privilege) {
    core->hart.privilege = privilege;
    core->hart.reserved_word = NO_RESERVATION;
    core->fetch_page = NO_PAGE;
}

EXPORT void core_reset(Core *core) {
    Hart *hart = &core->hart;
    memset(hart->x, 0, sizeof hart->x);
    hart->pc = core->layout.boot_address;
    change_mode(core, MACHINE_MODE);
    hart->mstatus = lowest_previous_mode(core);
    hart->mie = hart->mtvec = hart->mscratch = hart->mcounteren = hart->mcountinhibit = 0;
    hart->mepc = hart->mcause = hart->mtval = hart->trap_depth = hart->repeated_faults = 0;
    hart->mcycle_offset = hart->minstret_offset = 0;
    memcpy(hart->vendor_csrs, core->layout.features.vendor_resets, sizeof hart->vendor_csrs);
    memset(hart->pmp_configs, 0, sizeof hart->pmp_configs);
    memset(hart->pmp_addresses, 0, sizeof hart->pmp_addresses);
    core_decode_pmp(core);
    hart->asleep = hart->trap_loop = hart->stack_entered = false;
    hart->retired_at_reset = hart->retired;
    hart->fetch_epoch++;
    shadow_memories(core);
}

static void enter_trap(Core *core, uint32_t cause, uint32_t value) {
    Hart *hart = &core->hart;
    bool had_all_rights = data_privilege(hart) == MACHINE_MODE && hart->privilege == MACHINE_MODE;
    hart->mepc = hart->pc;
    hart->mcause = cause;
    hart->mtval = value;
    hart->mstatus = (hart->mstatus & (STATUS_MPRV | STATUS_TW)) |
                    (hart->mstatus & STATUS_MIE ? STATUS_MPIE : 0) |
                    hart->privilege << STATUS_MPP_SHIFT;
    change_mode(core, MACHINE_MODE);
    hart->pc = hart->mtvec & ~3u;
    if (cause & INTERRUPT_BIT && hart->mtvec & MTVEC_VECTORED) {
        hart->pc += 4 * (cause & ~INTERRUPT_BIT);
    }
    hart->trap_loop = !(cause & INTERRUPT_BIT) && hart->pc == hart->mepc && had_all_rights;
    if (!hart->trap_loop || !hart->trap_depth) {
        hart->trap_origin = hart->mepc;
    }
    hart->trap_depth++;
    core->at_entry_point = true;
    /* Where an interrupt lands is not new coverage. No instruction has an odd address. */
    count_edge(core, edge_source((cause << 2 | cause >> 30) | 1), hart->pc);
    note_branch(hart, hart->mepc, hart->pc, true);
    if (core->port.is_tracing) {
        trace(core, hart->mepc, (Instruction){.bits = cause});
    }
}

static void count_repeats(Hart *hart, Cause cause) {
    uint32_t digest = hart->pc ^ cause << 28;
    for (int i = 1; i < 32; i++) {
        digest = (digest ^ digest >> 15) * 0x9e3779b1u + hart->x[i];
    }
    bool is_call = cause == CAUSE_USER_ECALL || cause == CAUSE_MACHINE_ECALL;
    hart->repeated_faults = is_call                        ? 0
                            : digest == hart->fault_digest ? hart->repeated_faults + 1
                                                           : 1;
    hart->fault_digest = digest;
}

Exit take_exception(Core *core, Cause cause, uint32_t value) {
    count_repeats(&core->hart, cause);
    enter_trap(core, cause, value);
    return EXIT_TRAP;
}

bool poll_interrupts(Core *core) {
    Hart *hart = &core->hart;
    if (hart->held || hart->stalled || hart->trap_loop) {
        return false;
    }
    bool enabled = hart->mstatus & STATUS_MIE || hart->privilege == USER_MODE, spinning = false;
    if (hart->livelock_armed && !hart->trap_depth) {
        hart->livelocked |= enabled;
        spinning = hart->livelocked;
    }
    uint32_t pending = hart->mie & hart->mip;
    if (!pending) {
        return !hart->asleep && !spinning;
    }
    hart->asleep = false;
    if (enabled) {
        uint32_t line = pending >> LINE_EXTERNAL & 1   ? LINE_EXTERNAL
                        : pending >> LINE_SOFTWARE & 1 ? LINE_SOFTWARE
                                                       : LINE_TIMER;
        enter_trap(core, INTERRUPT_BIT | line, 0);
    }
    return true;
}

/* An `ebreak` between two marker instructions, all uncompressed and in one page. */
static bool is_semihosting_call(const Core *core, Instruction instruction) {
    static const uint32_t call[] = {0x01f01013, EBREAK, 0x40705013};
    uint32_t start = (core->hart.pc & OFFSET_MASK) - 4;
    return core->port.serves_semihosting && instruction.length == 4 &&
           start <= PAGE_BYTES - sizeof call &&
           !memcmp(core->fetch_bytes + start, call, sizeof call);
}

static Exit return_from_trap(Core *core, Instruction instruction) {
    Hart *hart = &core->hart;
    change_mode(core, (hart->mstatus & STATUS_MPP) >> STATUS_MPP_SHIFT);
    uint32_t kept = hart->privilege == MACHINE_MODE ? STATUS_TW | STATUS_MPRV : STATUS_TW;
    hart->mstatus = (hart->mstatus & kept) | (hart->mstatus & STATUS_MPIE ? STATUS_MIE : 0) |
                    STATUS_MPIE | lowest_previous_mode(core);
    hart->trap_depth -= hart->trap_depth > 0;
    note_branch(hart, hart->pc, hart->mepc, true);
    return retire(core, instruction, hart->mepc);
}

Exit step_system(Core *core, Instruction instruction) {
    Hart *hart = &core->hart;
    bool is_machine = hart->privilege == MACHINE_MODE;
    core->steps_owed = ROUND_TRIP_STEPS;
    if (instruction.bits == ECALL) {
        mark_executed(core, hart->pc, instruction.length);
        return take_exception(core, is_machine ? CAUSE_MACHINE_ECALL : CAUSE_USER_ECALL, 0);
    }
    if (instruction.bits == EBREAK) {
        if (is_machine && is_semihosting_call(core, instruction)) {
            core->waiting = instruction;
            return EXIT_SEMIHOSTING;
        }
        if (core->port.stops_at_ebreak &&
            (hart->pc != core->port.passed_pc || hart->retired != core->port.passed_retired)) {
            return EXIT_BREAKPOINT;
        }
        mark_executed(core, hart->pc, instruction.length);
        return take_exception(core, CAUSE_BREAKPOINT, hart->pc);
    }
    if (instruction.bits == MRET && is_machine) {
        return return_from_trap(core, instruction);
    }
    if (instruction.bits == WFI && (is_machine || !(hart->mstatus & STATUS_TW))) {
        hart->asleep = true;
    } else if (!access_csr(core, instruction.bits)) {
        return take_exception(core, CAUSE_ILLEGAL, instruction.bits);
    }
    return retire(core, instruction, hart->pc + instruction.length);
}
