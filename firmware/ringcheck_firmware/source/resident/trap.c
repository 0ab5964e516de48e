#include "trap.h"

#include "fault.h"
#include "pager.h"

#define CAUSE_FETCH_FAULT 1u
#define CAUSE_TIMER 0x80000007u
#define CAUSE_EXTERNAL 0x8000000bu
#define MIE_TIMER_AND_EXTERNAL (1u << 7 | 1u << 11)

static volatile uint32_t pulsed_lines;

void trap_enable_interrupts(void) {
    RC_INTC->enable = UINT32_MAX;
    __asm__ volatile("csrw mie, %0" ::"r"(MIE_TIMER_AND_EXTERNAL));
    cpu_unmask_interrupts();
}

uint32_t trap_take_lines(void) {
    cpu_mask_interrupts();
    uint32_t lines = pulsed_lines;
    pulsed_lines = 0;
    cpu_unmask_interrupts();
    return lines;
}

void trap_sleep(void) {
    // Masked, so that no interrupt can be handled between the check and the sleep.
    cpu_mask_interrupts();
    if (pulsed_lines == 0) {
        __asm__ volatile("wfi");
    }
    cpu_unmask_interrupts();
}

void trap_handle(uint32_t caller) {
    uint32_t cause = CSR_READ(mcause);
    uint32_t pc = CSR_READ(mepc);
    if (cause == CAUSE_EXTERNAL) {
        // Acknowledge only what was read: another line may pulse in between.
        uint32_t lines = RC_INTC->pending;
        RC_INTC->pending = lines;
        if (lines & LINE_BARK) {
            fault_reset(RC_FAULT_CAUSE_WATCHDOG, RC_RECOVERY_ACTION_WARM_RESET, NULL, pc);
        }
        pulsed_lines |= lines;
    } else if (cause == CAUSE_TIMER) {
        RC_TIMER->alarm = 0;
        pulsed_lines |= LINE_ALARM;
    } else if (cause != CAUSE_FETCH_FAULT || !pager_load(CSR_READ(mtval), pc, caller)) {
        fault_reset(RC_FAULT_CAUSE_FIRMWARE_TRAP, RC_RECOVERY_ACTION_WARM_RESET, NULL, pc);
    }
}
