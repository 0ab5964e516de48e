// The three watchdogs: engine deadlines, dependency timeouts and the firmware's own heartbeat.
#ifndef WATCHDOG_H
#define WATCHDOG_H

#include "cpu.h"

// Uses no data, so it can run before anything else.
void watchdog_arm(void);

// NOW may have been written, so the time since the last beat is unknown: one is due.
void watchdog_note_timer(void);

// Beats the heart and feeds the hardware watchdog, if that is due. Only code that is making
// progress may call it: never an interrupt handler.
bool watchdog_beat(uint32_t now);

// Fails whatever is overdue. Returns the cycles until it must be called again, or zero if it
// changed anything.
MUST_CHECK uint32_t watchdog_check(uint32_t now);

#endif
