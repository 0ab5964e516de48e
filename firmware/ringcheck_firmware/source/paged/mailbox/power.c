#include "device.h"
#include "request.h"
#include "scheduler.h"
#include "soc.h"

#define RETAIN RC_POWER_CONTROLLER_CONTROL_RETAIN
#define ISOLATE RC_POWER_CONTROLLER_CONTROL_ISOLATE
#define OFF RC_POWER_CONTROLLER_CONTROL_OFF
#define POLL_CYCLES (RC_POWER_UP_CYCLES / 50)

static void clear_control(uint32_t bit) {
    uint32_t control = RC_POWER->control;
    if (control & bit) {
        RC_POWER->control = control & ~bit;
    }
}

void soc_power_up(void) {
    clear_control(OFF);
    while (!(RC_POWER->status & RC_POWER_CONTROLLER_STATUS_GOOD)) {
        cpu_delay(POLL_CYCLES);
    }
    clear_control(ISOLATE);
    clear_control(RETAIN);
}

enum rc_status request_suspend(const union request *request, struct answer *answer) {
    (void)request, (void)answer;
    for (const struct queue *queue = queues; queue != queues + RC_MAX_QUEUES; queue++) {
        if (!ring_is_empty(queue)) {
            return RC_STATUS_BUSY;
        }
    }
    RC_POWER->control = RETAIN;
    RC_POWER->control = RETAIN | ISOLATE;
    RC_POWER->control = RETAIN | ISOLATE | OFF;
    device.is_suspended = true;
    scheduler_show_state();
    return RC_STATUS_OK;
}

enum rc_status request_resume(const union request *request, struct answer *answer) {
    (void)request, (void)answer;
    soc_power_up();
    device.is_suspended = false;
    scheduler_show_state();
    return RC_STATUS_OK;
}
