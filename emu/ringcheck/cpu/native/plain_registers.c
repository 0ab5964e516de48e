/* Serves the registers that a model has declared plain, as plain_register.py describes them. */
#include "core.h"

static PlainRegister *find_plain_slot(Core *core, uint32_t address) {
    uint32_t index = edge_source(address) % PLAIN_CAPACITY;
    while (core->plain_registers[index].cell && core->plain_registers[index].address != address) {
        index = (index + 1) % PLAIN_CAPACITY;
    }
    return &core->plain_registers[index];
}

/* Half of the table stays empty, so that searches are short. Python serves any that do not fit. */
EXPORT void core_add_plain_register(Core *core, const PlainRegister *added) {
    if (core->plain_count < PLAIN_CAPACITY / 2) {
        core->plain_count++;
        *find_plain_slot(core, added->address) = *added;
    }
}

bool serve_plain_register(Core *core, bool is_write) {
    Port *port = &core->port;
    const PlainRegister *plain = find_plain_slot(core, port->address);
    /* Monitors hear of watched accesses at the next register access, whoever could serve it. */
    if (!plain->cell || port->log_count) {
        return false;
    }
    uint64_t ticks = plain->cycles_per_tick ? core->hart.cycle / plain->cycles_per_tick : 0;
    uint32_t shown = (uint32_t)((*plain->cell + ticks) >> plain->shift);
    if (!is_write) {
        port->value = shown;
        return true;
    }
    if (plain->writes_seen != WRITES_SEEN_NONE) {
        return plain->writes_seen == WRITES_SEEN_CHANGES && port->value == shown;
    }
    uint32_t stored = shown ^ ((shown ^ port->value) & plain->stored_bits);
    *plain->cell += ((uint64_t)(stored & ~(port->value & plain->cleared_bits)) - shown)
                    << plain->shift;
    return true;
}
