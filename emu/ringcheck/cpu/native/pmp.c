/* Physical memory protection, in grains of four bytes (RISC-V privileged specification). */
#include "core.h"

enum { PMP_MODE_SHIFT = 3, PMP_MODE = 3 << PMP_MODE_SHIFT, PMP_LOCKED = 0x80 };
typedef enum { PMP_OFF, PMP_TOR, PMP_NA4, PMP_NAPOT } PmpMode;

static PmpMode mode_of(uint8_t config) {
    return (config & PMP_MODE) >> PMP_MODE_SHIFT;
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
    uint8_t user = config & MAY_ALL;
    return (PmpRule){4 * first, 4 * end, user, config & PMP_LOCKED ? user : MAY_ALL};
}

/* Call whenever the hart's PMP registers may have changed. */
EXPORT void core_decode_pmp(Core *core) {
    core->pmp_rule_count = 0;
    core->pmp_binds_machine = false;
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
    uint32_t common = MAY_ALL;
    for (uint64_t at = address, end = at + length; at < end;) {
        uint32_t allowed = privilege == MACHINE_MODE ? MAY_ALL : 0;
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
    uint64_t end = least(first_index + 4, core->layout.features.pmp_entries);
    for (uint32_t i = first_index; i < end; i++, value >>= 8) {
        uint8_t config = value & (PMP_LOCKED | PMP_MODE | MAY_ALL);
        if (!(core->hart.pmp_configs[i] & PMP_LOCKED)) {
            /* Writing without reading is reserved. */
            core->hart.pmp_configs[i] = config & MAY_READ ? config : config & ~MAY_WRITE;
        }
    }
    core_decode_pmp(core);
}

void write_pmp_address(Core *core, uint32_t index, uint32_t value) {
    const uint8_t *configs = core->hart.pmp_configs;
    uint32_t count = core->layout.features.pmp_entries;
    uint8_t next = index + 1 < count ? configs[index + 1] : 0;
    if (index < count && !(configs[index] & PMP_LOCKED) &&
        !(next & PMP_LOCKED && mode_of(next) == PMP_TOR)) {
        core->hart.pmp_addresses[index] = value;
        core_decode_pmp(core);
    }
}
