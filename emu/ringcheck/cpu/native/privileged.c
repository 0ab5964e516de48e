/* Machine mode: CSRs, traps, interrupts and reset (RISC-V privileged specification).
 * Unicorn's own versions are incomplete, so it never executes a SYSTEM instruction. */
#include <string.h>

#include "core.h"
#include "encoding.h"

enum { ECALL = 0x00000073, MRET = 0x30200073, WFI = 0x10500073 };
enum { STATUS_MIE = 1 << 3, STATUS_MPIE = 1 << 7, STATUS_MPP = 3 << 11 };
enum { SOFTWARE = 3, TIMER = 7, EXTERNAL = 11 };
enum { MISA_RV32IMC = 0x40001104, MTVEC_VECTORED = 1 };
#define INTERRUPT_BIT 0x80000000u

enum {
    CSR_MSTATUS = 0x300,
    CSR_MISA = 0x301,
    CSR_MIE = 0x304,
    CSR_MTVEC = 0x305,
    CSR_MSCRATCH = 0x340,
    CSR_MEPC = 0x341,
    CSR_MCAUSE = 0x342,
    CSR_MTVAL = 0x343,
    CSR_MIP = 0x344,
    CSR_MCYCLE = 0xb00,
    CSR_MINSTRET = 0xb02,
    CSR_CYCLE = 0xc00,
    CSR_INSTRET = 0xc02,
    CSR_HIGH_HALF = 0x80,
};

EXPORT void core_reset(Core *core) {
    Hart *hart = &core->hart;
    memset(hart->x, 0, sizeof hart->x);
    hart->pc = core->layout.boot_address;
    hart->mstatus = hart->mie = hart->mtvec = hart->mscratch = 0;
    hart->mepc = hart->mcause = hart->mtval = hart->trap_depth = 0;
    hart->mcycle_offset = hart->minstret_offset = 0;
    hart->asleep = hart->trap_loop = hart->stack_entered = false;
    hart->retired_at_reset = hart->retired;
    hart->privilege = 3;
    hart->fetch_epoch++;
    shadow_memories(core);
}

static void enter_trap(Core *core, uint32_t cause, uint32_t value) {
    Hart *hart = &core->hart;
    hart->mepc = hart->pc;
    hart->mcause = cause;
    hart->mtval = value;
    hart->mstatus = hart->mstatus & STATUS_MIE ? STATUS_MPIE : 0;
    hart->pc = hart->mtvec & ~3u;
    if (cause & INTERRUPT_BIT && hart->mtvec & MTVEC_VECTORED) {
        hart->pc += 4 * (cause & ~INTERRUPT_BIT);
    }
    hart->trap_loop = !(cause & INTERRUPT_BIT) && hart->pc == hart->mepc;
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

Exit take_exception(Core *core, Cause cause, uint32_t value) {
    enter_trap(core, cause, value);
    return EXIT_TRAP;
}

bool poll_interrupts(Core *core) {
    Hart *hart = &core->hart;
    if (hart->held || hart->stalled || hart->trap_loop) {
        return false;
    }
    bool enabled = hart->mstatus & STATUS_MIE, spinning = false;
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
        uint32_t line = pending >> EXTERNAL & 1   ? EXTERNAL
                        : pending >> SOFTWARE & 1 ? SOFTWARE
                                                  : TIMER;
        enter_trap(core, INTERRUPT_BIT | line, 0);
    }
    return true;
}

/* Registers that the specification lets a core tie to zero. */
static bool reads_as_zero(uint32_t number) {
    uint32_t counter = (number & ~(uint32_t)CSR_HIGH_HALF) - CSR_MCYCLE;
    return number == 0x310 ||                                        /* mstatush */
           number == 0x320 || (number >= 0x323 && number < 0x340) || /* counter set-up */
           (counter >= 3 && counter < 32) ||                         /* mhpmcounter */
           (number >= 0x3a0 && number < 0x3f0) ||                    /* PMP, with no entries */
           (number >= 0xf11 && number <= 0xf15);                     /* identity */
}

static bool read_csr(const Hart *hart, uint32_t number, uint32_t *value) {
    int shift = number & CSR_HIGH_HALF ? 32 : 0;
    switch (number & ~(uint32_t)CSR_HIGH_HALF) {
    case CSR_MCYCLE:
    case CSR_CYCLE:
        *value = (uint32_t)((hart->cycle + hart->mcycle_offset) >> shift);
        return true;
    case CSR_CYCLE + 1:
        *value = (uint32_t)((hart->cycle / hart->cycles_per_tick + hart->time_offset) >> shift);
        return true;
    case CSR_MINSTRET:
    case CSR_INSTRET:
        *value = (uint32_t)((hart->retired + hart->minstret_offset) >> shift);
        return true;
    }
    const struct {
        uint32_t number, value;
    } plain[] = {
        {CSR_MSTATUS, hart->mstatus | STATUS_MPP},
        {CSR_MISA, MISA_RV32IMC},
        {CSR_MIE, hart->mie},
        {CSR_MTVEC, hart->mtvec},
        {CSR_MSCRATCH, hart->mscratch},
        {CSR_MEPC, hart->mepc},
        {CSR_MCAUSE, hart->mcause},
        {CSR_MTVAL, hart->mtval},
        {CSR_MIP, hart->mip},
    };
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++) {
        if (plain[i].number == number) {
            *value = plain[i].value;
            return true;
        }
    }
    *value = 0;
    return reads_as_zero(number);
}

/* The written value replaces the increment that the writing instruction would make. */
static void write_counter(uint64_t *offset, uint64_t count, uint32_t number, uint32_t value) {
    int shift = number & CSR_HIGH_HALF ? 32 : 0;
    uint64_t other_half = (count + *offset) & ~((uint64_t)UINT32_MAX << shift);
    *offset = (other_half | (uint64_t)value << shift) - (count + 1);
}

static void write_csr(Hart *hart, uint32_t number, uint32_t value) {
    switch (number) {
    case CSR_MSTATUS:
        hart->mstatus = value & (STATUS_MIE | STATUS_MPIE);
        break;
    case CSR_MIE:
        hart->mie = value & (1 << SOFTWARE | 1 << TIMER | 1 << EXTERNAL);
        break;
    case CSR_MTVEC:
        hart->mtvec = (value & 3) <= MTVEC_VECTORED ? value : hart->mtvec;
        break;
    case CSR_MSCRATCH:
        hart->mscratch = value;
        break;
    case CSR_MEPC:
        hart->mepc = value & ~1u;
        break;
    case CSR_MCAUSE:
        hart->mcause = value;
        break;
    case CSR_MTVAL:
        hart->mtval = value;
        break;
    case CSR_MCYCLE:
    case CSR_MCYCLE | CSR_HIGH_HALF:
        write_counter(&hart->mcycle_offset, hart->cycle, number, value);
        break;
    case CSR_MINSTRET:
    case CSR_MINSTRET | CSR_HIGH_HALF:
        write_counter(&hart->minstret_offset, hart->retired, number, value);
        break;
    }
}

/* For a debugger. -1 if there is no such register. */
EXPORT int64_t core_read_csr(const Core *core, uint32_t number) {
    uint32_t value;
    return read_csr(&core->hart, number, &value) ? (int64_t)value : -1;
}

EXPORT void core_write_csr(Core *core, uint32_t number, uint32_t value) {
    write_csr(&core->hart, number, value);
}

/* An `ebreak` between two marker instructions, all uncompressed and in one page. */
static bool is_semihosting_call(const Core *core, Instruction instruction) {
    static const uint32_t call[] = {0x01f01013, EBREAK, 0x40705013};
    uint32_t start = (core->hart.pc & OFFSET_MASK) - 4;
    return core->port.serves_semihosting && instruction.length == 4 &&
           start <= PAGE_BYTES - sizeof call &&
           !memcmp(core->fetch_bytes + start, call, sizeof call);
}

static bool access_csr(Hart *hart, uint32_t bits) {
    enum { SWAP = 1, SET = 2 };
    uint32_t number = bits >> 20, kind = funct3(bits) & 3, old;
    uint32_t operand = funct3(bits) & 4 ? rs1(bits) : hart->x[rs1(bits)];
    bool writes = kind == SWAP || rs1(bits), read_only = number >> 10 == 3;
    if (!kind || !read_csr(hart, number, &old) || (writes && read_only)) {
        return false;
    }
    if (writes) {
        write_csr(hart, number,
                  kind == SWAP  ? operand
                  : kind == SET ? old | operand
                                : old & ~operand);
    }
    hart->x[rd(bits)] = old;
    return true;
}

Exit step_system(Core *core, Instruction instruction) {
    Hart *hart = &core->hart;
    core->steps_owed = ROUND_TRIP_STEPS;
    switch (instruction.bits) {
    case ECALL:
        mark_executed(core, hart->pc, instruction.length);
        return take_exception(core, CAUSE_ECALL, 0);
    case EBREAK:
        if (is_semihosting_call(core, instruction)) {
            core->waiting = instruction;
            return EXIT_SEMIHOSTING;
        }
        mark_executed(core, hart->pc, instruction.length);
        return take_exception(core, CAUSE_BREAKPOINT, hart->pc);
    case MRET:
        hart->mstatus = STATUS_MPIE | (hart->mstatus & STATUS_MPIE ? STATUS_MIE : 0);
        hart->trap_depth -= hart->trap_depth > 0;
        note_branch(hart, hart->pc, hart->mepc, true);
        return retire(core, instruction, hart->mepc);
    case WFI:
        hart->asleep = true;
        break;
    default:
        if (!access_csr(hart, instruction.bits)) {
            return take_exception(core, CAUSE_ILLEGAL, instruction.bits);
        }
    }
    return retire(core, instruction, hart->pc + instruction.length);
}
