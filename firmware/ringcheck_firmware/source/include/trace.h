// The trace ring. Nothing here waits for the host: an event that finds no room is only counted.
#ifndef TRACE_H
#define TRACE_H

#include "queue.h"

// Makes this ring the live one. With no entries, there is none.
void trace_start(uint32_t address, uint32_t entries);

// `queue` may be null. Any record ends the wait that the queue had traced.
void trace_event(enum rc_trace_kind kind, struct queue *queue, uint32_t detail, uint32_t value);

// For when the timer or the clock has changed.
void trace_sync(void);

// Must be called more often than the timer wraps.
void trace_keep_time(uint32_t now);

#endif
