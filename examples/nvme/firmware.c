// A command processor in the style of NVMe: an admin queue, I/O queues, and one DMA channel.
#include <stdbool.h>
#include <stddef.h>

#include "nvme.h"

#define QUEUES 4
#define BUFFERS 8
#define JOBS 128
#define DEFERRED 0xffff
#define TIMEOUT_CYCLES 600

#define DOORBELL ((volatile struct doorbell *)0x40000000)
#define DMA ((volatile struct dma *)0x40001000)
#define WATCHDOG ((volatile struct watchdog *)0x40002000)
#define CONTROL ((volatile struct control *)0x40003000)

enum { DMA_IDLE, DMA_BUSY, DMA_DONE, DMA_FAILED };

struct doorbell {
    uint32_t submit_tail[QUEUES], complete_head[QUEUES], pending, host_interrupt;
};

struct dma {
    uint32_t source, destination, length, start, stop, status;
};

struct watchdog {
    uint32_t load, expired;
};

struct control {
    uint32_t reset, ready;
};

struct queue {
    bool is_live;
    uint32_t handle;
    volatile union command *submit;
    volatile struct completion *complete;
    uint32_t submit_entries, complete_entries, submit_head, posted;
    // Commands that are fetched and not yet completed. Each has a place kept for its completion.
    uint32_t outstanding;
};

struct buffer {
    bool is_live;
    uint32_t handle, address, length;
    struct queue *owner;
};

struct job {
    struct queue *queue; // NULL once it is cancelled.
    struct buffer *source, *target;
    uint32_t source_address, target_address, length;
    uint16_t id;
};

static struct queue queues[QUEUES];
static struct buffer buffers[BUFFERS];
static struct job jobs[JOBS], running;
static uint32_t first_job, next_job, serial;
static bool is_running;
// Start-up clears no memory, so this counts the resets.
static uint8_t generation;

static void fence(void) {
    __asm__ volatile("fence" ::: "memory");
}

static uint32_t new_handle(uint32_t slot) {
    return (uint32_t)generation << 24 | (++serial & 0xfffff) << 4 | slot;
}

static bool is_host_memory(uint32_t address, uint32_t length) {
    uint32_t offset = address - HOST_MEMORY;
    return offset < HOST_MEMORY_BYTES && length <= HOST_MEMORY_BYTES - offset && address % 4 == 0;
}

static void complete(struct queue *queue, uint16_t id, uint16_t status, uint32_t result) {
    volatile struct completion *entry = &queue->complete[queue->posted % queue->complete_entries];
    uint32_t lap = queue->posted / queue->complete_entries;
    entry->result = result;
    entry->id = id;
    fence();
    entry->last_word = status << 1 | (~lap & 1);
    queue->posted++;
    queue->outstanding--;
    fence();
    DOORBELL->host_interrupt = 1;
}

static void open_queue(uint32_t slot, const struct create_queue *command) {
    struct queue *queue = &queues[slot];
    queue->handle = new_handle(slot);
    queue->submit = (volatile union command *)command->submit_address;
    queue->complete = (volatile struct completion *)command->complete_address;
    queue->submit_entries = command->submit_entries;
    queue->complete_entries = command->complete_entries;
    queue->submit_head = queue->posted = queue->outstanding = 0;
    DOORBELL->submit_tail[slot] = 0;
    DOORBELL->complete_head[slot] = 0;
    queue->is_live = true;
}

static struct queue *find_queue(uint32_t handle) {
    uint32_t slot = handle & SLOT_MASK;
    bool is_known = slot >= 1 && slot < QUEUES && queues[slot].handle == handle;
    return is_known && queues[slot].is_live ? &queues[slot] : NULL;
}

static struct buffer *find_buffer(const struct queue *queue, uint32_t handle) {
    struct buffer *buffer = &buffers[handle % BUFFERS];
    return buffer->is_live && buffer->handle == handle && buffer->owner == queue ? buffer : NULL;
}

static void stop_transfer(void) {
    DMA->stop = 1;
    WATCHDOG->load = 0;
}

static void end_running(uint16_t status) {
    stop_transfer();
    is_running = false;
    complete(running.queue, running.id, status, 0);
}

// Cancels one job of a queue, or all of them. Returns whether there was any.
static bool cancel(struct queue *queue, bool all, uint16_t id) {
    bool has_found = false;
    if (is_running && running.queue == queue && (all || running.id == id)) {
        end_running(STATUS_ABORTED);
        has_found = true;
    }
    for (uint32_t index = first_job; index != next_job; index++) {
        struct job *job = &jobs[index % JOBS];
        if (job->queue == queue && (all || job->id == id)) {
            job->queue = NULL;
            complete(queue, job->id, STATUS_ABORTED, 0);
            has_found = true;
        }
    }
    return has_found;
}

static uint16_t create_queue(const struct create_queue *command, uint32_t *result) {
    uint32_t submits = command->submit_entries, completes = command->complete_entries;
    if (submits < 2 || submits > MAX_SUBMIT_ENTRIES || completes < 2 ||
        completes > MAX_COMPLETE_ENTRIES ||
        !is_host_memory(command->submit_address, submits * sizeof(union command)) ||
        !is_host_memory(command->complete_address, completes * sizeof(struct completion))) {
        return STATUS_BAD_FIELD;
    }
    for (uint32_t slot = 1; slot < QUEUES; slot++) {
        if (!queues[slot].is_live) {
            open_queue(slot, command);
            *result = queues[slot].handle;
            return STATUS_OK;
        }
    }
    return STATUS_BUSY;
}

static uint16_t delete_queue(const struct delete_queue *command) {
    struct queue *queue = find_queue(command->queue);
    if (!queue) {
        return STATUS_BAD_HANDLE;
    }
    cancel(queue, true, 0);
    for (uint32_t slot = 0; slot < BUFFERS; slot++) {
        buffers[slot].is_live &= buffers[slot].owner != queue;
    }
    queue->is_live = false;
    return STATUS_OK;
}

static uint16_t abort_job(const struct abort *command) {
    struct queue *queue = find_queue(command->queue);
    if (!queue) {
        return STATUS_BAD_HANDLE;
    }
    return cancel(queue, false, command->victim) ? STATUS_OK : STATUS_NOT_FOUND;
}

static uint16_t map(struct queue *queue, const struct map *command, uint32_t *result) {
    if (command->length < 1 || command->length > MAX_BUFFER_BYTES ||
        !is_host_memory(command->address, command->length)) {
        return STATUS_BAD_FIELD;
    }
    for (uint32_t slot = 0; slot < BUFFERS; slot++) {
        struct buffer *buffer = &buffers[slot];
        if (!buffer->is_live) {
            buffer->is_live = true;
            buffer->address = command->address;
            buffer->length = command->length;
            buffer->owner = queue;
            *result = buffer->handle = new_handle(slot);
            return STATUS_OK;
        }
    }
    return STATUS_BUSY;
}

static bool uses(const struct job *job, const struct buffer *buffer) {
    return job->queue && (job->source == buffer || job->target == buffer);
}

static uint16_t unmap(struct queue *queue, const struct unmap *command) {
    struct buffer *buffer = find_buffer(queue, command->buffer);
    if (!buffer) {
        return STATUS_BAD_HANDLE;
    }
    bool is_used = is_running && uses(&running, buffer);
    for (uint32_t index = first_job; index != next_job; index++) {
        is_used |= uses(&jobs[index % JOBS], buffer);
    }
    if (is_used) {
        return STATUS_BUSY;
    }
    buffer->is_live = false;
    return STATUS_OK;
}

static bool fits(const struct buffer *buffer, uint32_t offset, uint32_t length) {
    return length >= 1 && length <= buffer->length && offset <= buffer->length - length;
}

static uint16_t copy(struct queue *queue, const struct copy *command) {
    struct buffer *source = find_buffer(queue, command->source);
    struct buffer *target = find_buffer(queue, command->target);
    if (!source || !target) {
        return STATUS_BAD_HANDLE;
    }
    if (!fits(source, command->source_offset, command->length) ||
        !fits(target, command->target_offset, command->length)) {
        return STATUS_BAD_FIELD;
    }
    if (next_job - first_job == JOBS) {
        return STATUS_BUSY;
    }
    struct job *job = &jobs[next_job++ % JOBS];
    job->queue = queue;
    job->id = command->id;
    job->source = source;
    job->target = target;
    job->source_address = source->address + command->source_offset;
    job->target_address = target->address + command->target_offset;
    job->length = command->length;
    return DEFERRED;
}

static uint16_t carry_out(struct queue *queue, const union command *command, uint32_t *result) {
    if ((queue == queues) != (command->opcode <= OP_ABORT)) {
        return STATUS_BAD_OPCODE;
    }
    switch (command->opcode) {
    case OP_CREATE_QUEUE:
        return create_queue(&command->create_queue, result);
    case OP_DELETE_QUEUE:
        return delete_queue(&command->delete_queue);
    case OP_ABORT:
        return abort_job(&command->abort);
    case OP_MAP:
        return map(queue, &command->map, result);
    case OP_UNMAP:
        return unmap(queue, &command->unmap);
    case OP_COPY:
        return copy(queue, &command->copy);
    default:
        return STATUS_BAD_OPCODE;
    }
}

static bool has_room(const struct queue *queue, uint32_t slot) {
    uint32_t entries = queue->complete_entries, head = DOORBELL->complete_head[slot] % entries;
    uint32_t uncollected = (queue->posted + entries - head) % entries;
    return uncollected + queue->outstanding < entries - 1;
}

static void drain(uint32_t slot) {
    struct queue *queue = &queues[slot];
    while (queue->is_live &&
           queue->submit_head != DOORBELL->submit_tail[slot] % queue->submit_entries &&
           has_room(queue, slot)) {
        // The host can change the ring at any time, so only a copy is looked at.
        union command command;
        for (size_t index = 0; index < sizeof command / 4; index++) {
            command.words[index] = queue->submit[queue->submit_head].words[index];
        }
        queue->outstanding++;
        uint32_t result = 0;
        uint16_t status = carry_out(queue, &command, &result);
        queue->submit_head = (queue->submit_head + 1) % queue->submit_entries;
        if (status != DEFERRED) {
            complete(queue, command.id, status, result);
        }
    }
}

static void finish_transfer(void) {
    bool has_expired = WATCHDOG->expired;
    uint32_t status = DMA->status;
    if (status == DMA_DONE || status == DMA_FAILED) {
        end_running(status == DMA_DONE ? STATUS_OK : STATUS_DMA_ERROR);
    } else if (has_expired) {
        end_running(STATUS_TIMEOUT);
    }
}

static void start_transfer(void) {
    while (!is_running && first_job != next_job) {
        const struct job *job = &jobs[first_job++ % JOBS];
        if (job->queue) {
            running.queue = job->queue;
            running.id = job->id;
            running.source = job->source;
            running.target = job->target;
            is_running = true;
            DMA->source = job->source_address;
            DMA->destination = job->target_address;
            DMA->length = job->length;
            DMA->start = 1;
            WATCHDOG->load = TIMEOUT_CYCLES + job->length;
        }
    }
}

// A reset restarts only the controller, so the last generation's work may still be there.
static void boot(void) {
    static const struct create_queue admin = {
        .submit_address = ADMIN_SUBMIT,
        .complete_address = ADMIN_COMPLETE,
        .submit_entries = ADMIN_SUBMIT_ENTRIES,
        .complete_entries = ADMIN_COMPLETE_ENTRIES,
    };
    stop_transfer();
    is_running = false;
    first_job = next_job = serial = 0;
    generation++;
    for (uint32_t slot = 0; slot < BUFFERS; slot++) {
        buffers[slot].is_live = queues[slot % QUEUES].is_live = false;
    }
    open_queue(0, &admin);
    DOORBELL->host_interrupt = 0;
    CONTROL->ready = 1;
}

_Noreturn void firmware_main(void) {
    // Interrupts stay masked: the external one only ends a wfi.
    __asm__ volatile("csrw mie, %0" ::"r"(1 << 11));
    boot();
    for (;;) {
        __asm__ volatile("wfi" ::: "memory");
        // Cleared first, so that a doorbell during the draining brings another round.
        DOORBELL->pending = 1;
        finish_transfer();
        for (uint32_t slot = 0; slot < QUEUES; slot++) {
            drain(slot);
        }
        start_transfer();
    }
}

__attribute__((naked, section(".start"))) void _start(void) {
    __asm__("la sp, stack_top\n j firmware_main");
}
