// The data mover's channels and the compute cores. A queue holds an engine for one job only, and
// never while it waits for another, so reservations cannot deadlock.
#ifndef ENGINE_H
#define ENGINE_H

#include "queue.h"

// Engines are numbered as in ENGINE_RESET, and as their interrupt lines are.
#define FIRST_CORE RC_RESET_CONTROLLER_ENGINE_RESET_CORE_SHIFT
#define ENGINE_LIMIT (2 * FIRST_CORE)
#define DMA_ENGINES RC_RESET_CONTROLLER_ENGINE_RESET_DMA
#define CORE_ENGINES RC_RESET_CONTROLLER_ENGINE_RESET_CORE
_Static_assert(RC_CORE_LINE - RC_DMA_LINE == FIRST_CORE, "lines follow the engine numbers");

struct engine {
    struct queue *queue;    // Whose job it runs.
    uint32_t watched_since; // In engine cycles.
    uint32_t progress;
    bool has_progress; // Whether `progress` has been read during this job.
};

extern struct engine engines[ENGINE_LIMIT];
extern uint32_t engines_present;
extern uint32_t engines_busy;

static inline volatile struct rc_engine_registers *engine_registers(uint32_t number) {
    return number < FIRST_CORE ? RC_DMA(number) : RC_CORE(number - FIRST_CORE);
}

static inline uint32_t engines_free(uint32_t kind) {
    return engines_present & ~engines_busy & kind;
}

// Starts the queue's job on an engine of this kind, one of which must be free.
void engine_start(struct queue *queue, uint32_t kind);

// Deals with the engine's job if it is over. False if it is still running.
bool engine_collect(uint32_t number);

void engine_release(uint32_t number);

#endif
