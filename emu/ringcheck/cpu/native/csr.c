/* Control and status registers. features.py says which of them exist. */
#include <string.h>

#include "core.h"
#include "encoding.h"

enum {
    CSR_MSTATUS = 0x300,
    CSR_MISA = 0x301,
    CSR_MIE = 0x304,
    CSR_MTVEC = 0x305,
    CSR_MCOUNTEREN = 0x306,
    CSR_MCOUNTINHIBIT = 0x320,
    CSR_MSCRATCH = 0x340,
    CSR_MEPC = 0x341,
    CSR_MCAUSE = 0x342,
    CSR_MTVAL = 0x343,
    CSR_MIP = 0x344,
    CSR_PMPCFG = 0x3a0,
    CSR_PMPADDR = 0x3b0,
    CSR_MCYCLE = 0xb00,
    CSR_MINSTRET = 0xb02,
    CSR_CYCLE = 0xc00,
    CSR_TIME = 0xc01,
    CSR_INSTRET = 0xc02,
    CSR_HIGH_HALF = 0x80,
};
/* As in the low bits of a counter's number, and as its bit in mcounteren and mcountinhibit. */
typedef enum { COUNT_CYCLES, COUNT_TIME, COUNT_RETIRED, COUNTER_MASK = 31 } Counter;

/* What has been counted once `ahead` more instructions retire, less the counter's offset. */
static uint64_t raw_count(const Hart *hart, Counter counter, uint32_t ahead) {
    if (hart->mcountinhibit >> counter & 1) {
        return 0;
    }
    return ahead + (counter == COUNT_CYCLES ? hart->cycle : hart->retired);
}

static uint64_t read_counter(const Hart *hart, Counter counter, uint32_t ahead) {
    if (counter == COUNT_TIME) {
        return hart->cycle / hart->cycles_per_tick + hart->time_offset;
    }
    return raw_count(hart, counter, ahead) +
           (counter == COUNT_CYCLES ? hart->mcycle_offset : hart->minstret_offset);
}

static void set_counter(Hart *hart, Counter counter, uint32_t ahead, uint64_t value) {
    *(counter == COUNT_CYCLES ? &hart->mcycle_offset : &hart->minstret_offset) =
        value - raw_count(hart, counter, ahead);
}

/* The written value replaces the increment that the writing instruction would make. */
static void write_counter_half(Hart *hart, uint32_t number, uint32_t ahead, uint32_t value) {
    Counter counter = number & COUNTER_MASK;
    int shift = number & CSR_HIGH_HALF ? 32 : 0;
    uint64_t other_half = read_counter(hart, counter, 0) & ~((uint64_t)UINT32_MAX << shift);
    set_counter(hart, counter, ahead, other_half | (uint64_t)value << shift);
}

/* The writing instruction is counted, or not, by the old setting. */
static void inhibit_counters(Hart *hart, uint32_t ahead, uint32_t value) {
    uint64_t cycles = read_counter(hart, COUNT_CYCLES, ahead);
    uint64_t retired = read_counter(hart, COUNT_RETIRED, ahead);
    hart->mcountinhibit = value & (1 << COUNT_CYCLES | 1 << COUNT_RETIRED);
    set_counter(hart, COUNT_CYCLES, ahead, cycles);
    set_counter(hart, COUNT_RETIRED, ahead, retired);
}

static void write_status(Core *core, uint32_t value) {
    uint32_t writable = STATUS_MIE | STATUS_MPIE, previous = value & STATUS_MPP;
    if (has_letter(core, 'U')) {
        writable |= STATUS_MPRV | STATUS_TW;
        writable |= previous == 0 || previous == STATUS_MPP ? STATUS_MPP : 0;
    }
    core->hart.mstatus = (core->hart.mstatus & ~writable) | (value & writable);
}

static uint32_t read_csr(const Core *core, uint32_t number) {
    const Hart *hart = &core->hart;
    uint32_t slot = core->layout.features.csr_slots[number], value = 0;
    if (slot >= FIRST_VENDOR_SLOT) {
        return hart->vendor_csrs[slot - FIRST_VENDOR_SLOT];
    }
    switch (number) {
    case CSR_MSTATUS:
        return hart->mstatus;
    case CSR_MISA:
        return core->layout.features.misa;
    case CSR_MIE:
        return hart->mie;
    case CSR_MTVEC:
        return hart->mtvec;
    case CSR_MCOUNTEREN:
        return hart->mcounteren;
    case CSR_MCOUNTINHIBIT:
        return hart->mcountinhibit;
    case CSR_MSCRATCH:
        return hart->mscratch;
    case CSR_MEPC:
        return hart->mepc;
    case CSR_MCAUSE:
        return hart->mcause;
    case CSR_MTVAL:
        return hart->mtval;
    case CSR_MIP:
        return hart->mip;
    }
    switch (number & ~(uint32_t)CSR_HIGH_HALF) {
    case CSR_MCYCLE:
    case CSR_MINSTRET:
    case CSR_CYCLE:
    case CSR_TIME:
    case CSR_INSTRET:
        return (uint32_t)(read_counter(hart, number & COUNTER_MASK, 0) >>
                          (number & CSR_HIGH_HALF ? 32 : 0));
    }
    if (number - CSR_PMPCFG < PMP_CAPACITY / 4) {
        memcpy(&value, hart->pmp_configs + 4 * (number - CSR_PMPCFG), sizeof value);
    } else if (number - CSR_PMPADDR < PMP_CAPACITY) {
        value = hart->pmp_addresses[number - CSR_PMPADDR];
    }
    return value; /* The rest are tied to zero. */
}

/* `ahead` is 1 for an instruction, which has yet to retire, and 0 for a debugger. */
static void write_csr(Core *core, uint32_t number, uint32_t ahead, uint32_t value) {
    Hart *hart = &core->hart;
    uint32_t slot = core->layout.features.csr_slots[number];
    if (slot >= FIRST_VENDOR_SLOT) {
        uint32_t *held = &hart->vendor_csrs[slot - FIRST_VENDOR_SLOT];
        *held ^= (*held ^ value) & core->layout.features.vendor_masks[slot - FIRST_VENDOR_SLOT];
        return;
    }
    switch (number) {
    case CSR_MSTATUS:
        write_status(core, value);
        break;
    case CSR_MIE:
        hart->mie = value & (1 << LINE_SOFTWARE | 1 << LINE_TIMER | 1 << LINE_EXTERNAL);
        break;
    case CSR_MTVEC:
        hart->mtvec = (value & 3) <= MTVEC_VECTORED ? value : hart->mtvec;
        break;
    case CSR_MCOUNTEREN:
        hart->mcounteren = value & (1 << COUNT_CYCLES | 1 << COUNT_TIME | 1 << COUNT_RETIRED);
        break;
    case CSR_MCOUNTINHIBIT:
        inhibit_counters(hart, ahead, value);
        break;
    case CSR_MSCRATCH:
        hart->mscratch = value;
        break;
    case CSR_MEPC:
        hart->mepc = value & (has_letter(core, 'C') ? ~1u : ~3u);
        break;
    case CSR_MCAUSE:
        hart->mcause = value;
        break;
    case CSR_MTVAL:
        hart->mtval = value;
        break;
    case CSR_MCYCLE:
    case CSR_MCYCLE | CSR_HIGH_HALF:
    case CSR_MINSTRET:
    case CSR_MINSTRET | CSR_HIGH_HALF:
        write_counter_half(hart, number, ahead, value);
        break;
    default:
        if (number - CSR_PMPCFG < PMP_CAPACITY / 4) {
            write_pmp_configs(core, 4 * (number - CSR_PMPCFG), value);
        } else if (number - CSR_PMPADDR < PMP_CAPACITY) {
            write_pmp_address(core, number - CSR_PMPADDR, value);
        }
    }
}

static bool exists(const Core *core, uint32_t number) {
    return number < CSR_NUMBERS && core->layout.features.csr_slots[number];
}

/* For a debugger. -1 if there is no such register. */
EXPORT int64_t core_read_csr(const Core *core, uint32_t number) {
    return exists(core, number) ? (int64_t)read_csr(core, number) : -1;
}

EXPORT void core_write_csr(Core *core, uint32_t number, uint32_t value) {
    if (exists(core, number)) {
        write_csr(core, number, 0, value);
    }
}

static bool is_open_to_user(const Hart *hart, uint32_t number) {
    if ((number & ~(uint32_t)(CSR_HIGH_HALF | COUNTER_MASK)) == CSR_CYCLE) {
        return hart->mcounteren >> (number & COUNTER_MASK) & 1;
    }
    return field(number, 9, 8) == USER_MODE;
}

bool access_csr(Core *core, uint32_t bits) {
    enum { SWAP = 1, SET = 2 };
    Hart *hart = &core->hart;
    uint32_t number = bits >> 20, kind = funct3(bits) & 3;
    uint32_t operand = funct3(bits) & 4 ? rs1(bits) : hart->x[rs1(bits)];
    bool writes = kind == SWAP || rs1(bits), read_only = number >> 10 == 3;
    if (!kind || !exists(core, number) || (writes && read_only) ||
        (hart->privilege == USER_MODE && !is_open_to_user(hart, number))) {
        return false;
    }
    uint32_t old = read_csr(core, number);
    if (writes) {
        write_csr(core, number, 1,
                  kind == SWAP  ? operand
                  : kind == SET ? old | operand
                                : old & ~operand);
    }
    hart->x[rd(bits)] = old;
    return true;
}
