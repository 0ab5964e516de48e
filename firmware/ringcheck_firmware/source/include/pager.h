// The demand pager. Every slot of instruction TCM past the resident code can hold a page.
#ifndef PAGER_H
#define PAGER_H

#include "cpu.h"

void pager_init(void);

// Maps the page that holds `address`, for the instruction at `pc` in a function that `caller`
// called. False if the image has no such page.
MUST_CHECK bool pager_load(uint32_t address, uint32_t pc, uint32_t caller);

#endif
