/* The core's side of a CLIC in machine mode, by the draft specification of March 2023. */
#include <string.h>

#include "core.h"
#include "encoding.h"

enum { CODE_MASK = 0xfff, MPIL_SHIFT = 16, MPIE_SHIFT = 27, MPP_SHIFT = 28, MINHV_SHIFT = 30 };

uint32_t read_clic_cause(const Hart *hart) {
    return (hart->mcause & (INTERRUPT_BIT | CODE_MASK)) |
           (uint32_t)hart->clic.previous_level << MPIL_SHIFT |
           (uint32_t)((hart->mstatus & STATUS_MPIE) != 0) << MPIE_SHIFT |
           (hart->mstatus & STATUS_MPP) >> STATUS_MPP_SHIFT << MPP_SHIFT |
           (uint32_t)hart->clic.is_fetching_vector << MINHV_SHIFT;
}

void write_clic_cause(Core *core, uint32_t value) {
    Hart *hart = &core->hart;
    hart->mcause = value & (INTERRUPT_BIT | CODE_MASK);
    hart->clic.previous_level = (uint8_t)(value >> MPIL_SHIFT);
    hart->clic.is_fetching_vector = value >> MINHV_SHIFT & 1;
    write_status(core, (hart->mstatus & ~(uint32_t)(STATUS_MPP | STATUS_MPIE)) |
                           (value >> MPIE_SHIFT & 1 ? STATUS_MPIE : 0) |
                           (value >> MPP_SHIFT & 3) << STATUS_MPP_SHIFT);
}

bool is_clic_request_due(const Hart *hart) {
    const Clic *clic = &hart->clic;
    return hart->privilege == USER_MODE
               ? clic->requested_level != 0
               : clic->requested_level > clic->level && clic->requested_level > clic->threshold;
}

uint32_t access_mnxti(Core *core, uint32_t status, bool writes) {
    Hart *hart = &core->hart;
    Clic *clic = &hart->clic;
    write_status(core, status);
    if (!is_in_clic_mode(hart) || clic->is_vectored ||
        clic->requested_level <= clic->previous_level || clic->requested_level <= clic->threshold) {
        return 0;
    }
    if (writes) {
        clic->level = clic->requested_level;
        clic->claimed = clic->line + 1;
        hart->mcause = INTERRUPT_BIT | clic->line;
    }
    return clic->mtvt + 4u * clic->line;
}

uint32_t swap_scratch(Hart *hart, bool on_level, uint32_t value) {
    uint32_t old = hart->mscratch;
    bool swaps = on_level ? !hart->clic.previous_level != !hart->clic.level
                          : (hart->mstatus & STATUS_MPP) != STATUS_MPP;
    hart->mscratch = swaps ? value : old;
    return swaps ? old : value;
}

Exit follow_vector(Core *core, uint32_t entry) {
    Hart *hart = &core->hart;
    uint32_t page = entry % 4 ? NO_PAGE : resolve_page(core, entry, MAY_EXECUTE), handler;
    bool fails =
        page == NO_PAGE || !(pmp_permissions(core, entry, 4, hart->privilege) & MAY_EXECUTE);
    hart->clic.is_fetching_vector = fails;
    if (fails) {
        hart->pc = entry;
        return take_exception(core, CAUSE_FETCH_FAULT, entry);
    }
    memcpy(&handler, page_bytes(core, page) + (entry & OFFSET_MASK), sizeof handler);
    hart->pc = handler & ~1u;
    return EXIT_NONE;
}
