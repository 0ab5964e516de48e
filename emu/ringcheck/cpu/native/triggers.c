/* Address triggers of the type mcontrol, which raise a breakpoint exception (Sdtrig). */
#include "core.h"

enum { TYPE_MCONTROL = 2 << 28, TYPE_SHIFT = 28, IN_MACHINE = 1 << 6, IN_USER = 1 << 3 };
enum { ANY_ACCESS = TRIGGER_LOAD | TRIGGER_STORE | TRIGGER_EXECUTE };
/* Select, timing, size, action, chain and match, of which only zero is supported. */
enum { OPTIONS = 0x000fff80 };

void decode_triggers(Core *core) {
    core->has_armed_trigger = false;
    for (uint32_t i = 0; i < core->layout.features.trigger_count; i++) {
        uint32_t control = core->hart.trigger_controls[i];
        core->has_armed_trigger |= control & ANY_ACCESS && control & (IN_MACHINE | IN_USER);
    }
}

uint32_t read_trigger_control(const Core *core) {
    const Hart *hart = &core->hart;
    return core->layout.features.trigger_count
               ? TYPE_MCONTROL | hart->trigger_controls[hart->tselect]
               : 0;
}

/* Any setting that is not supported disarms the trigger, so that it never fires in the wrong way.
 */
void write_trigger_control(Core *core, uint32_t value) {
    uint32_t kept = ANY_ACCESS | IN_MACHINE | (core->layout.features.has_user_mode ? IN_USER : 0);
    bool is_supported = value >> TYPE_SHIFT == TYPE_MCONTROL >> TYPE_SHIFT && !(value & OPTIONS);
    core->hart.trigger_controls[core->hart.tselect] = is_supported ? value & kept : 0;
    decode_triggers(core);
}

/* None fires in machine mode while interrupts are masked, or it could wreck a handler's mepc. */
__attribute__((noinline)) bool matches_trigger(const Core *core, uint32_t address, uint32_t size,
                                               uint32_t kinds) {
    const Hart *hart = &core->hart;
    uint32_t mode = hart->privilege == USER_MODE ? IN_USER
                    : hart->mstatus & STATUS_MIE ? IN_MACHINE
                                                 : 0;
    for (uint32_t i = 0; i < core->layout.features.trigger_count; i++) {
        uint32_t control = hart->trigger_controls[i];
        if (control & kinds && control & mode && hart->trigger_addresses[i] - address < size) {
            return true;
        }
    }
    return false;
}
