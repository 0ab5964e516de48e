/* What a debugger or a report asks of the core. None of it changes how a run goes. */
#include "core.h"
#include "encoding.h"

EXPORT void core_set_breakpoints(Core *core, const uint32_t *addresses, uint32_t count) {
    core->breakpoints = addresses;
    core->breakpoint_count = count;
    forget_blocks(core);
}

bool has_breakpoint(const Core *core, uint32_t address) {
    for (uint32_t i = 0; i < core->breakpoint_count; i++) {
        if (core->breakpoints[i] == address) {
            return true;
        }
    }
    return false;
}

/* Where an address lies in the arena, whatever the controller may do there, or NO_PAGE. */
EXPORT uint32_t core_page_behind(const Core *core, uint32_t address) {
    return resolve_page(core, address, MAY_ALL);
}

/* Whether the last branch went to itself, and is the next instruction too. */
EXPORT bool core_spins_in_place(const Core *core) {
    const Hart *hart = &core->hart;
    Branch last = hart->branches[(hart->branch_count - 1) % RECENT_BRANCHES];
    return hart->retired != hart->retired_at_reset && hart->branch_count && !hart->trap_loop &&
           last.source == hart->pc && last.target == hart->pc;
}

void trace(Core *core, uint32_t pc, Instruction instruction) {
    const Hart *hart = &core->hart;
    uint32_t written = instruction.kind == KIND_CUSTOM ? core->port.size
                       : instruction.length            ? destination(instruction.bits)
                                                       : 0;
    uint64_t result = !instruction.length     ? hart->mtval
                      : written < REGISTER_F0 ? hart->x[written ? written : rd(instruction.bits)]
                                              : hart->f[written - REGISTER_F0];
    core->layout.trace[core->port.trace_count++] = (TraceEntry){
        .cycle = hart->cycle - (instruction.length != 0),
        .pc = pc,
        .next_pc = hart->pc,
        .bits = instruction.bits,
        .encoding = encoding_of(instruction),
        .length = instruction.length,
        .result = (uint32_t)result,
        .result_high = (uint32_t)(result >> 32),
        .destination = (uint8_t)written,
        .is_custom = instruction.kind == KIND_CUSTOM,
        .is_multiple = instruction.kind == KIND_MULTIPLE,
        .sp = hart->x[REGISTER_SP],
        .left = hart->x[rs1(instruction.bits)],
        .right = hart->x[rs2(instruction.bits)],
    };
}

void note_register_access(Core *core, bool is_write, bool was_refused) {
    Hart *hart = &core->hart;
    const Port *port = &core->port;
    hart->accesses[hart->access_count++ % RECENT_ACCESSES] = (RegisterAccess){
        .cycle = hart->cycle,
        .pc = hart->pc,
        .address = port->address,
        .value = was_refused && !is_write ? 0 : port->value,
        .size = (uint8_t)port->size,
        .is_write = is_write,
        .was_refused = was_refused,
    };
}
