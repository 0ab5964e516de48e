/* Modes, traps, interrupts and reset (RISC-V privileged specification).
 * Unicorn's own versions are incomplete, so it never executes a SYSTEM instruction. */
#include <string.h>

#include "core.h"
#include "encoding.h"

/* MPP after a reset or an `mret`. */
static uint32_t lowest_previous_mode(const Core *core) {
    return core->layout.features.has_user_mode ? 0 : STATUS_MPP;
}

static void change_mode(Core *core, Privilege privilege) {
    core->hart.privilege = privilege;
    core->hart.reserved_word = NO_RESERVATION;
    core->fetch_page = NO_PAGE;
}

/* Call when the hart has been replaced. */
EXPORT void core_decode_hart(Core *core) {
    if (core->layout.features.pmp_entries) {
        decode_pmp(core);
    }
    decode_triggers(core);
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
    hart->fflags = hart->frm = hart->menvcfg = hart->mseccfg = hart->tselect = 0;
    for (int i = 0; i < 32; i++) {
        hart->f[i] = has(core, EXT_D) ? 0 : boxed(0);
    }
    memset(hart->trigger_controls, 0, sizeof hart->trigger_controls);
    memset(hart->trigger_addresses, 0, sizeof hart->trigger_addresses);
    Clic old = hart->clic; /* The request is the block's. */
    hart->clic = (Clic){
        .line = old.line, .requested_level = old.requested_level, .is_vectored = old.is_vectored};
    hart->nmi_has_risen = hart->is_in_nmi = hart->expects_calls = false;
    hart->busy_until_cycle = hart->waits_until_cycle = 0;
    if (core->sanitizer.state) {
        reset_sanitizers(core);
    }
    memcpy(hart->vendor_csrs, core->layout.features.vendor_resets, sizeof hart->vendor_csrs);
    memset(hart->pmp_configs, 0, sizeof hart->pmp_configs);
    memset(hart->pmp_addresses, 0, sizeof hart->pmp_addresses);
    reset_constrained_csrs(core);
    core_decode_hart(core);
    hart->asleep = hart->trap_loop = hart->stack_entered = false;
    hart->retired_at_reset = hart->retired;
    hart->fetch_epoch++;
    shadow_memories(core);
}

static uint32_t handler_of(const Hart *hart, uint32_t cause) {
    bool is_vectored = cause & INTERRUPT_BIT && (hart->mtvec & 3) == MTVEC_VECTORED;
    return (hart->mtvec & ~3u) + (is_vectored ? 4 * cause : 0);
}

static void save_for_trap(Core *core, uint32_t cause, uint32_t value) {
    Hart *hart = &core->hart;
    hart->mepc = hart->pc;
    hart->mcause = cause;
    hart->mtval = value;
    hart->mstatus = (hart->mstatus & (STATUS_MPRV | STATUS_TW | STATUS_FS)) |
                    (hart->mstatus & STATUS_MIE ? STATUS_MPIE : 0) |
                    hart->privilege << STATUS_MPP_SHIFT;
    hart->clic.previous_level = hart->clic.level;
    hart->clic.level = hart->privilege == USER_MODE ? 0 : hart->clic.level;
    change_mode(core, MACHINE_MODE);
}

/* The pc is at the handler. */
static void note_trap(Core *core) {
    Hart *hart = &core->hart;
    uint32_t cause = hart->mcause;
    if (!hart->trap_loop || !hart->trap_depth) {
        hart->trap_origin = hart->mepc;
    }
    hart->trap_depth++;
    core->at_entry_point = true;
    /* Where an interrupt lands is not new coverage. No instruction has an odd address. */
    count_edge(core, edge_source((cause << 2 | cause >> 30) | 1), hart->pc);
    note_branch(hart, hart->mepc, hart->pc);
    if (core->port.is_tracing) {
        trace(core, hart->mepc, (Instruction){.bits = cause});
    }
}

static void count_repeats(Hart *hart, Cause cause) {
    if (cause == CAUSE_USER_ECALL || cause == CAUSE_MACHINE_ECALL) {
        hart->repeated_faults = 0;
        return;
    }
    uint32_t digest = hart->pc ^ cause << 28;
    for (int i = 1; i < 32; i++) {
        digest = (digest ^ digest >> 15) * 0x9e3779b1u + hart->x[i];
    }
    hart->repeated_faults = digest == hart->fault_digest ? hart->repeated_faults + 1 : 1;
    hart->fault_digest = digest;
}

Exit take_exception(Core *core, Cause cause, uint32_t value) {
    Hart *hart = &core->hart;
    bool had_all_rights = data_privilege(hart) == MACHINE_MODE && hart->privilege == MACHINE_MODE;
    count_repeats(hart, cause);
    hart->expects_calls = false;
    save_for_trap(core, cause, value);
    hart->pc = handler_of(hart, cause);
    /* A trigger does not fire again, now that interrupts are masked. */
    hart->trap_loop = hart->pc == hart->mepc && had_all_rights &&
                      !(core->has_armed_trigger && hart->mstatus & STATUS_MPIE);
    note_trap(core);
    return EXIT_TRAP;
}

/* A call is plain unless it is nested, loops, or has just been returned to. One that follows
 * another plain one is routine: it is logged, and the run goes on. */
static Exit take_call(Core *core, Cause cause) {
    Hart *hart = &core->hart;
    Port *port = &core->port;
    Branch last = hart->branches[(hart->branch_count - 1) % RECENT_BRANCHES];
    bool is_retried = last.target == hart->pc && hart->mepc == hart->pc;
    bool was_expected = hart->expects_calls;
    take_exception(core, cause, 0);
    hart->expects_calls = !is_retried && hart->trap_depth == 1 && hart->pc != hart->mepc;
    if (!was_expected || !hart->expects_calls) {
        return EXIT_TRAP;
    }
    if (port->reports_calls) {
        return EXIT_ROUTINE_CALL;
    }
    core->layout.calls[port->call_count++] =
        (RoutineCall){hart->cycle, cause, hart->mepc, hart->mtval, hart->pc};
    return port->call_count == ROUTINE_CAPACITY ? EXIT_PAUSED : EXIT_NONE;
}

static inline bool is_nmi_due(const Core *core) {
    const Hart *hart = &core->hart;
    return (hart->nmi_has_risen || (hart->nmi_is_high && core->layout.features.nmi.is_level)) &&
           !hart->is_in_nmi;
}

static inline bool is_interrupt_pending(const Hart *hart) {
    return is_in_clic_mode(hart) ? is_clic_request_due(hart) : (hart->mie & hart->mip) != 0;
}

EXPORT bool core_is_woken(const Core *core) {
    return is_nmi_due(core) || is_interrupt_pending(&core->hart);
}

static void enter_nmi(Core *core) {
    Hart *hart = &core->hart;
    const Nmi *nmi = &core->layout.features.nmi;
    hart->before_nmi = (TrapState){hart->mepc, hart->mcause, hart->mstatus};
    hart->nmi_has_risen = hart->asleep = hart->trap_loop = false;
    hart->is_in_nmi = true;
    save_for_trap(core, nmi->cause, 0);
    hart->pc = nmi->address + (nmi->is_relative ? hart->mtvec & ~3u : 0);
    note_trap(core);
}

static Exit enter_interrupt(Core *core) {
    Hart *hart = &core->hart;
    Clic *clic = &hart->clic;
    bool is_clic = is_in_clic_mode(hart);
    const uint8_t *line = core->layout.features.interrupt_order;
    while (!is_clic && !((hart->mie & hart->mip) >> *line & 1)) {
        line++;
    }
    save_for_trap(core, INTERRUPT_BIT | (is_clic ? clic->line : *line), 0);
    hart->pc = handler_of(hart, hart->mcause);
    clic->level = is_clic ? clic->requested_level : clic->level;
    if (is_clic && clic->is_vectored) {
        clic->claimed = clic->line + 1;
        if (follow_vector(core, clic->mtvt + 4u * clic->line) != EXIT_NONE) {
            return EXIT_TRAP;
        }
    }
    note_trap(core);
    return EXIT_NONE;
}

static inline bool are_interrupts_enabled(const Hart *hart) {
    return hart->mstatus & STATUS_MIE || hart->privilege == USER_MODE;
}

inline bool is_undisturbed(const Core *core) {
    const Hart *hart = &core->hart;
    return !hart->livelock_armed && !is_nmi_due(core) &&
           !(is_interrupt_pending(hart) && are_interrupts_enabled(hart));
}

Exit poll_interrupts(Core *core) {
    Hart *hart = &core->hart;
    if (hart->held || hart->stalled) {
        return EXIT_IDLE;
    }
    if (is_nmi_due(core)) {
        enter_nmi(core);
        return EXIT_NONE;
    }
    if (hart->trap_loop) {
        return EXIT_IDLE;
    }
    bool enabled = are_interrupts_enabled(hart), spinning = false;
    if (hart->livelock_armed && !hart->trap_depth) {
        hart->livelocked |= enabled;
        spinning = hart->livelocked;
    }
    if (!is_interrupt_pending(hart)) {
        return hart->asleep || spinning ? EXIT_IDLE : EXIT_NONE;
    }
    hart->asleep = false;
    return enabled ? enter_interrupt(core) : EXIT_NONE;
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
    uint32_t kept = STATUS_TW | STATUS_FS | (hart->privilege == MACHINE_MODE ? STATUS_MPRV : 0);
    uint32_t target = hart->mepc;
    hart->mstatus = (hart->mstatus & kept) | (hart->mstatus & STATUS_MPIE ? STATUS_MIE : 0) |
                    STATUS_MPIE | lowest_previous_mode(core);
    hart->clic.level = hart->clic.previous_level;
    hart->clic.threshold = hart->privilege == USER_MODE ? 0 : hart->clic.threshold;
    if (hart->is_in_nmi && core->layout.features.nmi.is_recoverable) {
        hart->mepc = hart->before_nmi.mepc;
        hart->mcause = hart->before_nmi.mcause;
        hart->mstatus ^= (hart->mstatus ^ hart->before_nmi.mstatus) & (STATUS_MPIE | STATUS_MPP);
    }
    hart->is_in_nmi = false;
    hart->trap_depth -= hart->trap_depth > 0;
    note_branch(hart, hart->pc, target);
    Exit exit = retire(core, instruction, target);
    return hart->clic.is_fetching_vector ? follow_vector(core, target) : exit;
}

Exit step_system(Core *core, Instruction instruction) {
    Hart *hart = &core->hart;
    bool is_machine = hart->privilege == MACHINE_MODE;
    owe_steps_unless_in_place(core);
    if (instruction.bits == ECALL) {
        mark_executed(core, hart->pc, instruction.length);
        return take_call(core, is_machine ? CAUSE_MACHINE_ECALL : CAUSE_USER_ECALL);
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
    } else {
        CsrOutcome outcome = access_csr(core, instruction.bits);
        if (outcome != CSR_DONE) {
            return outcome == CSR_MODELLED ? ask_for_instruction(core, instruction)
                                           : take_exception(core, CAUSE_ILLEGAL, instruction.bits);
        }
    }
    return retire(core, instruction, hart->pc + instruction.length);
}
