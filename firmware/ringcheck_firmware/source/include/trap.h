// Interrupts only note that they came. The main loop does the work.
#ifndef TRAP_H
#define TRAP_H

#include "cpu.h"

#define LINE_MAILBOX (1u << RC_REQUEST_LINE)
#define LINE_BARK (1u << RC_RESET_LINE)
#define LINES_OF_TIME (1u << RC_CLOCK_LINE | 1u << RC_TIMER_LINE)
#define LINE_ECC (1u << RC_ECC_LINE)
// No block has this line: it stands for the machine timer interrupt.
#define LINE_ALARM (1u << 15)

void trap_enable_interrupts(void);

// The lines that have pulsed since the last call.
MUST_CHECK uint32_t trap_take_lines(void);

// Sleeps unless a line is already waiting to be taken.
void trap_sleep(void);

// Called by start.S with the return address of the code that trapped.
void trap_handle(uint32_t caller);

#endif
