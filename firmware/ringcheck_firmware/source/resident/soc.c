#include "soc.h"

#include "device.h"
#include "trace.h"

void soc_note_clock(void) {
    device.throttle = RC_CLOCK->throttle;
    device.control->status.throttle = (uint16_t)device.throttle;
    device.control->status.clock_mhz = (uint16_t)RC_CLOCK->mhz;
    trace_sync();
}

// A spoiled slot needs nothing here: its page faults, and the pager fetches it again.
void soc_scrub_memory(void) {
    RC_ECC->scrub = 1;
    device.control->status.correctable_errors = RC_ECC->correctable;
    device.control->status.uncorrectable_errors = RC_ECC->uncorrectable;
}
