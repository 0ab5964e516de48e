/* Physical memory protection, in grains of four bytes (privileged specification, and Smepmp). */
#include "core.h"

enum { PMP_MODE_SHIFT = 3, PMP_MODE = 3 << PMP_MODE_SHIFT, PMP_LOCKED = 0x80 };
enum { LOCKDOWN = 1, WHITELIST = 2, LOCK_BYPASS = 4 }; /* MML, MMWP and RLB, in mseccfg */
typedef enum { PMP_OFF, PMP_TOR, PMP_NA4, PMP_NAPOT } PmpMode;

static PmpMode mode_of(uint8_t config) {
    return (config & PMP_MODE) >> PMP_MODE_SHIFT;
}

/* The permissions of a rule, whose range is left empty. */
static PmpRule permissions_of(const Hart *hart, uint8_t config) {
    enum { R = MAY_READ, RW = R | MAY_WRITE, X = MAY_EXECUTE, RX = R | X };
    uint8_t given = config & MAY_ALL;
    bool is_locked = config & PMP_LOCKED;
    if (!(hart->mseccfg & LOCKDOWN)) {
        return (PmpRule){.user = given, .machine = is_locked ? given : MAY_ALL};
    }
    if ((given & RW) == MAY_WRITE) { /* A region that both modes share. */
        return is_locked ? (PmpRule){.user = X, .machine = given & X ? RX : X}
                         : (PmpRule){.user = given & X ? RW : R, .machine = RW};
    }
    if (is_locked && given == MAY_ALL) {
        return (PmpRule){.user = R, .machine = R};
    }
    return is_locked ? (PmpRule){.machine = given} : (PmpRule){.user = given};
}

static bool is_entry_locked(const Hart *hart, uint8_t config) {
    return config & PMP_LOCKED && !(hart->mseccfg & LOCK_BYPASS);
}

static PmpRule decode_entry(const Hart *hart, uint32_t index) {
    uint8_t config = hart->pmp_configs[index];
    uint64_t grain = hart->pmp_addresses[index], first = grain, end = grain + 1;
    if (mode_of(config) == PMP_TOR) {
        first = index ? hart->pmp_addresses[index - 1] : 0;
        end = grain;
    } else if (mode_of(config) == PMP_NAPOT) {
        uint64_t span = grain ^ (grain + 1);
        first = grain & ~span;
        end = first + span + 1;
    }
    PmpRule rule = permissions_of(hart, config);
    return (PmpRule){4 * first, 4 * end, rule.user, rule.machine};
}

/* Call whenever the hart's PMP registers may have changed. */
void decode_pmp(Core *core) {
    core->pmp_rule_count = 0;
    core->pmp_binds_machine = core->hart.mseccfg & (LOCKDOWN | WHITELIST);
    for (uint32_t i = 0; i < core->layout.features.pmp_entries; i++) {
        PmpRule rule = decode_entry(&core->hart, i);
        if (mode_of(core->hart.pmp_configs[i]) != PMP_OFF && rule.first < rule.end) {
            core->pmp_rules[core->pmp_rule_count++] = rule;
            core->pmp_binds_machine |= rule.machine != MAY_ALL;
        }
    }
    core->tlb_is_stale = true;
    core->fetch_page = NO_PAGE;
}

uint32_t search_pmp(const Core *core, uint32_t address, uint32_t length, Privilege privilege) {
    uint32_t common = MAY_ALL, security = core->hart.mseccfg;
    uint32_t unmatched = privilege == USER_MODE || security & WHITELIST ? 0
                         : security & LOCKDOWN                          ? MAY_READ | MAY_WRITE
                                                                        : MAY_ALL;
    for (uint64_t at = address, end = at + length; at < end;) {
        uint32_t allowed = unmatched;
        uint64_t next = end; /* where another rule may take over */
        for (uint32_t i = 0; i < core->pmp_rule_count; i++) {
            const PmpRule *rule = &core->pmp_rules[i];
            if (rule->first > at) {
                next = least(next, rule->first);
            } else if (at < rule->end) {
                allowed = privilege == MACHINE_MODE ? rule->machine : rule->user;
                next = least(next, rule->end);
                break;
            }
        }
        common &= allowed;
        at = next;
    }
    return common;
}

void write_pmp_configs(Core *core, uint32_t first_index, uint32_t value) {
    Hart *hart = &core->hart;
    uint64_t end = least(first_index + 4, core->layout.features.pmp_entries);
    bool is_locked_down = hart->mseccfg & LOCKDOWN;
    for (uint32_t i = first_index; i < end; i++, value >>= 8) {
        uint8_t config = value & (PMP_LOCKED | PMP_MODE | MAY_ALL);
        bool adds_code = is_locked_down && is_entry_locked(hart, config) &&
                         permissions_of(hart, config).machine & MAY_EXECUTE;
        if (!is_entry_locked(hart, hart->pmp_configs[i]) && !adds_code) {
            /* Writing without reading is otherwise reserved. */
            hart->pmp_configs[i] =
                config & MAY_READ || is_locked_down ? config : config & ~MAY_WRITE;
        }
    }
    decode_pmp(core);
}

void write_pmp_address(Core *core, uint32_t index, uint32_t value) {
    const uint8_t *configs = core->hart.pmp_configs;
    uint32_t count = core->layout.features.pmp_entries;
    uint8_t next = index + 1 < count ? configs[index + 1] : 0;
    if (index < count && !is_entry_locked(&core->hart, configs[index]) &&
        !(is_entry_locked(&core->hart, next) && mode_of(next) == PMP_TOR)) {
        core->hart.pmp_addresses[index] = value;
        decode_pmp(core);
    }
}

/* The first two bits cannot be cleared, and the bypass cannot be set once an entry is locked. */
void write_mseccfg(Core *core, uint32_t value) {
    Hart *hart = &core->hart;
    for (uint32_t i = 0; i < core->layout.features.pmp_entries; i++) {
        value &= is_entry_locked(hart, hart->pmp_configs[i]) ? ~(uint32_t)LOCK_BYPASS : UINT32_MAX;
    }
    hart->mseccfg = ((hart->mseccfg | value) & (LOCKDOWN | WHITELIST)) | (value & LOCK_BYPASS);
    decode_pmp(core);
}
