#include "trace.h"

#include "device.h"

union record {
    struct rc_trace_record event;
    struct rc_clock_sync sync;
    uint32_t words[4];
};
_Static_assert(sizeof(union record) == sizeof(uint32_t[4]), "append copies four words");

static struct {
    volatile struct rc_trace_header *header;
    uint32_t entries;
    uint32_t written; // The host can change the header's, so they are not read again.
    uint32_t lost;
    uint32_t synced_at;
    bool owes_sync;
} ring;

// False if the ring is full.
static bool append(const union record *record) {
    volatile union record *slots = (volatile void *)(ring.header + 1);
    uint32_t unread = ring.written - ring.header->consumed;
    if (unread >= ring.entries) {
        return false;
    }
    volatile uint32_t *words = slots[ring.written & (ring.entries - 1)].words;
    words[0] = record->words[0];
    words[1] = record->words[1];
    words[2] = record->words[2];
    words[3] = record->words[3];
    cpu_fence();
    ring.header->written = ++ring.written;
    if (unread + 1 == ring.entries / 2) {
        device_interrupt_host();
    }
    return true;
}

static void append_sync(void) {
    struct rc_clock_sync sync = {.kind = RC_TRACE_KIND_CLOCK_SYNC};
    sync.mhz = (uint16_t)RC_CLOCK->mhz;
    sync.timestamp = ring.synced_at = RC_TIMER->now;
    sync.reference_low = RC_CLOCK->reference_low;
    sync.reference_high = RC_CLOCK->reference_high;
    ring.owes_sync = !append(&(union record){.sync = sync});
}

void trace_start(uint32_t address, uint32_t entries) {
    for (struct queue *queue = queues; queue != queues + RC_MAX_QUEUES; queue++) {
        queue->traced_wait = RC_WAIT_REASON_NOTHING; // The new ring has yet to hear of it.
    }
    // A bark must not find half of the old ring and half of the new.
    uint32_t interrupts = cpu_suspend_interrupts();
    ring.header = (void *)address;
    ring.entries = entries;
    if (entries != 0) {
        ring.header->magic = RC_TRACE_MAGIC;
        ring.header->version = RC_TRACE_VERSION;
        ring.written = ring.header->written;
        ring.lost = ring.header->lost;
        append_sync();
    }
    cpu_restore_interrupts(interrupts);
}

// Interrupts are masked around each record, since the watchdog's bark writes one too.
void trace_sync(void) {
    if (ring.entries != 0) {
        uint32_t interrupts = cpu_suspend_interrupts();
        append_sync();
        cpu_restore_interrupts(interrupts);
    }
}

void trace_keep_time(uint32_t now) {
    ring.owes_sync |= now - ring.synced_at > RC_MAX_SYNC_CYCLES / 2;
}

void trace_event(enum rc_trace_kind kind, struct queue *queue, uint32_t detail, uint32_t value) {
    if (ring.entries == 0) {
        return;
    }
    union record record = {
        .event = {.kind = kind, .queue = RC_NO_QUEUE, .detail = (uint16_t)detail, .value = value}};
    if (queue != NULL) {
        record.event.queue = queue->index;
        record.event.correlation_id = queue->work.is_started ? queue->descriptor.correlation_id : 0;
        queue->traced_wait = kind == RC_TRACE_KIND_WAIT ? detail : RC_WAIT_REASON_NOTHING;
    }
    uint32_t interrupts = cpu_suspend_interrupts();
    if (ring.owes_sync) {
        append_sync();
    }
    record.event.timestamp = RC_TIMER->now;
    if (ring.owes_sync || !append(&record)) {
        ring.header->lost = ++ring.lost;
    }
    cpu_restore_interrupts(interrupts);
}
