// The data mover's channels, the compute cores, and the vision and audio units. A queue holds an
// engine for one job only, and never while it waits for another, so reservations cannot deadlock.
#ifndef ENGINE_H
#define ENGINE_H

#include "queue.h"

// Engines are numbered as in ENGINE_RESET. Channels and cores have their lines in that order too.
#define FIRST_CORE RC_RESET_CONTROLLER_ENGINE_RESET_CORE_SHIFT
#define FIRST_UNIT RC_RESET_CONTROLLER_ENGINE_RESET_VISION_SHIFT
#define ENGINE_LIMIT (RC_RESET_CONTROLLER_ENGINE_RESET_AUDIO_SHIFT + 1)
#define DMA_ENGINES RC_RESET_CONTROLLER_ENGINE_RESET_DMA
#define CORE_ENGINES RC_RESET_CONTROLLER_ENGINE_RESET_CORE
#define VISION_ENGINE RC_RESET_CONTROLLER_ENGINE_RESET_VISION
#define AUDIO_ENGINE RC_RESET_CONTROLLER_ENGINE_RESET_AUDIO
_Static_assert(RC_CORE_LINE - RC_DMA_LINE == FIRST_CORE, "lines follow the engine numbers");
_Static_assert(RC_AUDIO_LINE - RC_VISION_LINE == 1, "so do those of the units");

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
    if (number >= FIRST_UNIT) {
        return number == FIRST_UNIT ? RC_VISION : RC_AUDIO;
    }
    return number < FIRST_CORE ? RC_DMA(number) : RC_CORE(number - FIRST_CORE);
}

// The engines that own these interrupt lines.
static inline uint32_t engines_of_lines(uint32_t lines) {
    return lines >> RC_DMA_LINE | (lines >> RC_VISION_LINE & 3) << FIRST_UNIT;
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
