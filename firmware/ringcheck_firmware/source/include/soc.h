// What the rest of the SoC does to the chip: its clock, its memory errors and its power.
#ifndef SOC_H
#define SOC_H

#include "cpu.h"

// Both also bring the status page up to date.
void soc_note_clock(void);
void soc_scrub_memory(void);

// Undoes a suspend, from any of its steps.
void soc_power_up(void);

#endif
