// Chooses which queue takes the next step. A step is one command or one record, so a long call
// is preempted between its records.
#ifndef SCHEDULER_H
#define SCHEDULER_H

#include "queue.h"

// Takes one step. False if no queue is ready.
bool scheduler_step(void);

// Whether none of the context's queues is ready, has a job or waits for an engine.
MUST_CHECK bool scheduler_is_quiet(uint32_t context_id);

// Brings the status page up to date.
void scheduler_show_state(void);

static inline bool scheduler_awaits_token(const struct queue *queue) {
    return queue->work.action == ACTION_WAIT_TOKEN &&
           !has_reached(token_values[queue->work.token], queue->work.token_value);
}

#endif
