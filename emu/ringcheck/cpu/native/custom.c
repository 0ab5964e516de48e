/* Instructions and CSRs that Python models.
 *
 * Python changes the hart's registers itself. It then replies REPLY_DONE, with the next pc in
 * port.address, the cycles in port.value and any register that it wrote in port.size. Or it replies
 * REPLY_REFUSED, with a cause in port.value and its mtval in port.address. */
#include "core.h"
#include "encoding.h"

Exit ask_for_instruction(Core *core, Instruction instruction) {
    core->port.value = encoding_of(instruction);
    core->waiting = instruction;
    core->waiting.kind = KIND_CUSTOM;
    core->steps_owed = ROUND_TRIP_STEPS;
    return EXIT_CUSTOM;
}

Exit refuse_instruction(Core *core, Instruction instruction) {
    return core->layout.features.has_custom_instructions
               ? ask_for_instruction(core, instruction)
               : take_exception(core, CAUSE_ILLEGAL, encoding_of(instruction));
}

Exit finish_custom(Core *core) {
    Port *port = &core->port;
    Hart *hart = &core->hart;
    Instruction instruction = core->waiting;
    bool was_refused = port->reply == REPLY_REFUSED;
    port->reply = REPLY_NONE;
    hart->x[0] = 0;
    if (was_refused) {
        return take_exception(core, port->value, port->address);
    }
    if (port->address % 4 && !has(core, EXT_ZCA)) {
        return take_exception(core, CAUSE_FETCH_MISALIGNED, port->address);
    }
    hart->busy_until_cycle = hart->cycle + port->value;
    return retire(core, instruction, port->address);
}
