// The fault record and the recovery ladder. The resets are resident; the lower rungs are paged.
#ifndef FAULT_H
#define FAULT_H

#include "queue.h"

// Writes the fault record. `guilty` may be null; `status` is OK if no command completes with it.
void fault_record(enum rc_fault_cause cause, enum rc_recovery_action action, struct queue *guilty,
                  enum rc_status status, uint32_t detail);

// Records the fault, then asks for the warm or cold reset that `action` names.
_Noreturn void fault_reset(enum rc_fault_cause cause, enum rc_recovery_action action,
                           struct queue *guilty, uint32_t detail);

// Stops every job of the queue, and says whether that took an engine reset. It does not return
// if an engine is stuck.
bool recovery_stop_jobs(struct queue *queue);

// Stops the command in hand, quarantines its queue, and completes it.
void recovery_fail_command(struct queue *queue, enum rc_status status, enum rc_fault_cause cause,
                           uint32_t detail);

// The same, for a job that has ended in ERROR on this engine.
void recovery_fail_job(struct queue *queue, uint32_t number);

void recovery_refuse_doorbell(struct queue *queue, uint32_t doorbell);

#endif
