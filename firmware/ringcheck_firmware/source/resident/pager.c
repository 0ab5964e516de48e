#include "pager.h"

#include "crc.h"
#include "device.h"
#include "fault.h"

#define SLOT_LIMIT COUNT_OF(RC_REMAP->slot)
// An instruction that straddles two pages needs both at once.
#define FEWEST_SLOTS 2
#define FETCH_ATTEMPTS 2
#define FETCH_BYTES_PER_CYCLE 8
#define FETCH_SETUP_CYCLES 64

extern const volatile struct rc_image_header image_header;
extern const struct rc_page_entry page_table[];

struct slot {
    uint32_t window_address;
    uint32_t last_use;
};

static struct slot slots[SLOT_LIMIT];
static uint32_t first_slot;
static uint32_t slot_end;
static uint32_t use_count;

static void reset_code_channel(void) {
    RC_RESET->engine_reset = RC_RESET_CONTROLLER_ENGINE_RESET_CODE_DMA;
}

void pager_init(void) {
    // A warm reset can land in the middle of a page-in, and leaves the channel running.
    reset_code_channel();
    if (RC_CODE_DMA->state == RC_ENGINE_STATE_BUSY) {
        fault_reset(RC_FAULT_CAUSE_ENGINE_STUCK, RC_RECOVERY_ACTION_COLD_RESET, NULL, 0);
    }
    crc_init();
    first_slot = (image_header.resident_bytes + RC_PAGE_BYTES - 1) / RC_PAGE_BYTES;
    slot_end = lower_of(RC_INFO->itcm_bytes / RC_PAGE_BYTES, SLOT_LIMIT);
    if (slot_end < first_slot + FEWEST_SLOTS) {
        log_line("the pager needs %u slots past the resident code: %u KiB of instruction TCM",
                 FEWEST_SLOTS, (unsigned)(first_slot + FEWEST_SLOTS) * RC_PAGE_BYTES / 1024);
        fault_reset(RC_FAULT_CAUSE_PAGE_FETCH_FAILED, RC_RECOVERY_ACTION_COLD_RESET, NULL, 0);
    }
}

static uint32_t page_of(uint32_t address) {
    return address & ~(uint32_t)(RC_PAGE_BYTES - 1);
}

// The hardware keeps no use bits, so a page counts as used when a fault shows it to be the
// caller's. The page of `pc` is never chosen: the instruction there may straddle into the new one.
static uint32_t choose_victim(uint32_t address, uint32_t pc, uint32_t caller) {
    uint32_t victim = first_slot;
    uint32_t victim_age = 0;
    use_count++;
    for (uint32_t index = first_slot; index < slot_end; index++) {
        struct slot *slot = &slots[index];
        // A page that faults although it has a slot was spoiled there by a memory error.
        if (slot->window_address == 0 || slot->window_address == page_of(address)) {
            return index;
        }
        if (slot->window_address == page_of(caller)) {
            slot->last_use = use_count;
        }
        uint32_t age = use_count - slot->last_use;
        if (slot->window_address != page_of(pc) && age >= victim_age) {
            victim = index;
            victim_age = age;
        }
    }
    return victim;
}

static bool fetch(const struct rc_page_entry *page, uint32_t slot_address) {
    static struct rc_dma_job job;
    job.operation = RC_DMA_OPERATION_COPY;
    job.source_address = device.image_address + page->image_offset;
    job.destination_address = slot_address;
    job.row_bytes = page->length_bytes;
    job.rows = 1;
    job.planes = 1;
    cpu_fence();
    RC_CODE_DMA->start = (uint32_t)&job;

    uint32_t state = RC_ENGINE_STATE_BUSY;
    uint32_t waited_cycles = 0;
    while (state == RC_ENGINE_STATE_BUSY && waited_cycles < RC_PAGE_FETCH_CYCLES) {
        uint32_t pause_cycles =
            page->length_bytes / FETCH_BYTES_PER_CYCLE + FETCH_SETUP_CYCLES + waited_cycles / 2;
        cpu_delay(pause_cycles);
        waited_cycles += pause_cycles;
        state = RC_CODE_DMA->state;
    }
    return state == RC_ENGINE_STATE_DONE;
}

bool pager_load(uint32_t address, uint32_t pc, uint32_t caller) {
    const struct rc_page_entry *page = page_table;
    const struct rc_page_entry *end = page + image_header.page_count;
    while (page != end && page->window_address != page_of(address)) {
        page++;
    }
    if (page == end) {
        return false;
    }

    uint32_t victim = choose_victim(address, pc, caller);
    uint32_t slot_address = victim * RC_PAGE_BYTES;
    RC_REMAP->slot[victim] = 0;
    for (int attempt = 1; !fetch(page, slot_address); attempt++) {
        reset_code_channel();
        if (attempt == FETCH_ATTEMPTS || RC_CODE_DMA->state == RC_ENGINE_STATE_BUSY) {
            fault_reset(RC_FAULT_CAUSE_PAGE_FETCH_FAILED, RC_RECOVERY_ACTION_WARM_RESET, NULL,
                        page->window_address);
        }
    }
    cpu_fence();
    if (crc_of((const void *)slot_address, page->length_bytes) != page->crc) {
        fault_reset(RC_FAULT_CAUSE_PAGE_CORRUPT, RC_RECOVERY_ACTION_COLD_RESET, NULL,
                    page->window_address);
    }
    cpu_fence_instructions();
    RC_REMAP->slot[victim] = page->window_address | RC_REMAP_UNIT_SLOT_VALID;
    slots[victim] = (struct slot){page->window_address, use_count};
    return true;
}
