/* Control and status registers. features.py says which of them exist. */
#include <string.h>

#include "core.h"
#include "encoding.h"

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

void write_status(Core *core, uint32_t value) {
    uint32_t writable = STATUS_MIE | STATUS_MPIE | (has(core, EXT_F) ? STATUS_FS : 0);
    uint32_t previous = value & STATUS_MPP;
    if (core->layout.features.has_user_mode) {
        writable |= STATUS_MPRV | STATUS_TW;
        writable |= previous == 0 || previous == STATUS_MPP ? STATUS_MPP : 0;
    }
    core->hart.mstatus = (core->hart.mstatus & ~writable) | (value & writable);
}

/* Whether it only holds a value, in a vendor's slot. */
static bool is_plain(const Features *features, uint32_t slot) {
    return slot >= FIRST_VENDOR_SLOT && !features->constrained_csrs[slot - FIRST_VENDOR_SLOT];
}

uint32_t read_csr(const Core *core, uint32_t number) {
    const Hart *hart = &core->hart;
    uint32_t slot = core->layout.features.csr_slots[number], value = 0;
    if (is_plain(&core->layout.features, slot)) {
        return hart->vendor_csrs[slot - FIRST_VENDOR_SLOT];
    }
    switch (number) {
    case CSR_FFLAGS:
        return hart->fflags;
    case CSR_FRM:
        return hart->frm;
    case CSR_FCSR:
        return hart->frm << 5 | hart->fflags;
    case CSR_MTVT:
        return hart->clic.mtvt;
    case CSR_MINTSTATUS:
    case CSR_OLD_MINTSTATUS:
        return (uint32_t)hart->clic.level << 24;
    case CSR_MINTTHRESH:
        return hart->clic.threshold;
    case CSR_MENVCFG:
        return hart->menvcfg;
    case CSR_MSECCFG:
        return hart->mseccfg;
    case CSR_TSELECT:
        return hart->tselect;
    case CSR_TDATA1:
        return read_trigger_control(core);
    case CSR_TDATA2:
        return hart->trigger_addresses[hart->tselect];
    case CSR_TINFO:
        return 1u << (read_trigger_control(core) >> 28);
    case CSR_MSTATUS:
        return hart->mstatus | (uint32_t)((hart->mstatus & STATUS_FS) == STATUS_FS) << 31;
    case CSR_MISA:
        return core->layout.features.misa;
    case CSR_MIE:
        return is_in_clic_mode(hart) ? 0 : hart->mie;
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
        return is_in_clic_mode(hart) ? read_clic_cause(hart) : hart->mcause;
    case CSR_MTVAL:
        /* Many cores have none of its bits. */
        return slot < FIRST_VENDOR_SLOT
                   ? hart->mtval
                   : hart->mtval & core->layout.features.vendor_masks[slot - FIRST_VENDOR_SLOT];
    case CSR_MIP:
        return is_in_clic_mode(hart) ? 0 : hart->mip;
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

static void write_mtvec(Core *core, uint32_t value) {
    Hart *hart = &core->hart;
    if ((value & 3) == MTVEC_CLIC && core->layout.features.has_clic) {
        hart->mtvec = value & ~0x3cu;
    } else if ((value & 3) <= MTVEC_VECTORED) {
        hart->mtvec = value;
        hart->clic.previous_level = hart->clic.is_fetching_vector = 0;
    }
}

static void write_menvcfg(Core *core, uint32_t value) {
    uint32_t kept = (has(core, EXT_ZICBOM) ? ENABLE_INVALIDATE | ENABLE_CLEAN : 0) |
                    (has(core, EXT_ZICBOZ) ? ENABLE_ZERO : 0);
    bool is_reserved = (value & ENABLE_INVALIDATE) == 2 << 4;
    core->hart.menvcfg = value & kept & (is_reserved ? ~(uint32_t)ENABLE_INVALIDATE : UINT32_MAX);
}

/* `ahead` is 1 for an instruction, which has yet to retire, and otherwise 0. */
static void write_standard_csr(Core *core, uint32_t number, uint32_t ahead, uint32_t value) {
    Hart *hart = &core->hart;
    const Features *features = &core->layout.features;
    switch (number) {
    case CSR_FFLAGS:
    case CSR_FRM:
    case CSR_FCSR:
        hart->fflags = number & CSR_FFLAGS ? value & 31 : hart->fflags;
        hart->frm = number & CSR_FRM ? value >> (number == CSR_FCSR ? 5 : 0) & 7 : hart->frm;
        hart->mstatus |= ahead ? STATUS_FS : 0;
        break;
    case CSR_MTVT:
        hart->clic.mtvt = value & ~0x3fu;
        break;
    case CSR_MINTTHRESH:
        hart->clic.threshold = (uint8_t)value;
        break;
    case CSR_MENVCFG:
        write_menvcfg(core, value);
        break;
    case CSR_MSECCFG:
        write_mseccfg(core, value);
        break;
    case CSR_TSELECT:
        hart->tselect = value < features->trigger_count ? value : hart->tselect;
        break;
    case CSR_TDATA1:
        write_trigger_control(core, value);
        break;
    case CSR_TDATA2:
        hart->trigger_addresses[hart->tselect] = features->trigger_count ? value : 0;
        break;
    case CSR_MSTATUS:
        write_status(core, value);
        break;
    case CSR_MIE:
        hart->mie = is_in_clic_mode(hart) ? hart->mie : value & features->interrupt_lines;
        break;
    case CSR_MTVEC:
        write_mtvec(core, value);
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
        hart->mepc = value & (has(core, EXT_ZCA) ? ~1u : ~3u);
        break;
    case CSR_MCAUSE:
        hart->mcause = value;
        if (is_in_clic_mode(hart)) {
            write_clic_cause(core, value);
        }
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

static void write_csr(Core *core, uint32_t number, uint32_t ahead, uint32_t value) {
    const Features *features = &core->layout.features;
    uint32_t slot = features->csr_slots[number];
    if (slot >= FIRST_VENDOR_SLOT) {
        uint32_t old = read_csr(core, number);
        value = old ^ ((old ^ value) & features->vendor_masks[slot - FIRST_VENDOR_SLOT]);
    }
    if (is_plain(features, slot)) {
        core->hart.vendor_csrs[slot - FIRST_VENDOR_SLOT] = value;
    } else {
        write_standard_csr(core, number, ahead, value);
    }
}

void reset_constrained_csrs(Core *core) {
    const Features *features = &core->layout.features;
    for (uint32_t i = 0; i < VENDOR_CSR_CAPACITY; i++) {
        if (features->constrained_csrs[i]) {
            write_standard_csr(core, features->constrained_csrs[i], 0, features->vendor_resets[i]);
        }
    }
}

/* One that Python models is out of a debugger's reach, since a read may have an effect. */
static bool exists(const Core *core, uint32_t number) {
    uint32_t slot = number < CSR_NUMBERS ? core->layout.features.csr_slots[number] : 0;
    return slot && slot != MODELLED_SLOT;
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

CsrOutcome access_csr(Core *core, uint32_t bits) {
    enum { SWAP = 1, SET = 2 };
    Hart *hart = &core->hart;
    uint32_t number = bits >> 20, kind = funct3(bits) & 3;
    uint32_t slot = core->layout.features.csr_slots[number];
    uint32_t operand = funct3(bits) & 4 ? rs1(bits) : hart->x[rs1(bits)];
    bool writes = kind == SWAP || rs1(bits), read_only = number >> 10 == 3;
    bool is_standard = slot < MODELLED_SLOT;
    if (!kind || !slot || (writes && read_only) ||
        (hart->privilege == USER_MODE && !is_open_to_user(hart, number)) ||
        (is_standard && number <= CSR_FCSR && !(hart->mstatus & STATUS_FS))) {
        return CSR_ILLEGAL;
    }
    if (slot == MODELLED_SLOT) {
        return CSR_MODELLED;
    }
    bool is_mnxti = is_standard && number == CSR_MNXTI;
    uint32_t old = read_csr(core, is_mnxti ? CSR_MSTATUS : number);
    uint32_t value = kind == SWAP ? operand : kind == SET ? old | operand : old & ~operand;
    if (is_mnxti) {
        old = access_mnxti(core, old ^ ((old ^ value) & STATUS_MIE), writes);
    } else if (is_standard && (number == CSR_MSCRATCHCSW || number == CSR_MSCRATCHCSWL)) {
        old = swap_scratch(hart, number == CSR_MSCRATCHCSWL, operand);
    } else if (writes) {
        write_csr(core, number, 1, value);
    }
    hart->x[rd(bits)] = old;
    return CSR_DONE;
}
