// An RPMsg remote with an echo service and an accelerator service. It does not trust its host.
#include <stdbool.h>
#include <stddef.h>

#include "rpmsg.h"

#define MAILBOX ((volatile struct mailbox *)0x40000000)
#define MAX_PAYLOAD (BUFFER_BYTES - sizeof(struct header))
#define POOL_BYTES (4 * ENTRIES * BUFFER_BYTES)

struct mailbox {
    uint32_t status, notify;
};

struct queue {
    volatile struct descriptor *table;
    volatile struct available_ring *available;
    volatile struct used_ring *used;
    uint32_t notify_id;
    uint16_t taken, given;
};

struct message {
    struct header header;
    _Alignas(4) uint8_t payload[MAX_PAYLOAD];
};

static char trace[1024];
static uint32_t trace_length, features;
static struct queue to_host, from_host;

__attribute__((section(".resource_table"), used)) static volatile struct resource_table table = {
    .version = 1,
    .count = 3,
    .offsets = {offsetof(struct resource_table, buffers), offsetof(struct resource_table, trace),
                offsetof(struct resource_table, vdev)},
    .buffers = {.type = 0, .address = ADDRESS_ANY, .length = POOL_BYTES, .name = "vdev0buffer"},
    .trace = {.type = 2, .address = trace, .length = sizeof trace, .name = "log"},
    .vdev = {.type = 3,
             .id = 7,
             .offered = FEATURE_NAME_SERVICE | FEATURE_EVENT_INDEX,
             .vring_count = 2,
             .vrings = {{ADDRESS_ANY, VRING_ALIGN, ENTRIES, 0, 0},
                        {ADDRESS_ANY, VRING_ALIGN, ENTRIES, 0, 0}}},
};

static void fence(void) {
    __asm__ volatile("fence" ::: "memory");
}

static void copy(volatile void *to, const volatile void *from, uint32_t length) {
    uint32_t done = 0;
    if (((uintptr_t)to | (uintptr_t)from) % 4 == 0) {
        for (; length - done >= 4; done += 4) {
            ((volatile uint32_t *)to)[done / 4] = ((const volatile uint32_t *)from)[done / 4];
        }
    }
    for (; done < length; done++) {
        ((volatile uint8_t *)to)[done] = ((const volatile uint8_t *)from)[done];
    }
}

// The log stops when it is full, and its last byte stays zero.
static void log_text(const char *text) {
    for (; *text && trace_length < sizeof trace - 1; text++) {
        trace[trace_length++] = *text;
    }
}

static void sleep(void) {
    __asm__ volatile("wfi");
    MAILBOX->status = 3;
    fence();
}

// For a ring that can no longer be followed. Only a restart ends it.
static _Noreturn void give_up(const char *reason) {
    log_text(reason);
    table.vdev.status |= STATUS_NEEDS_RESET;
    for (;;) {
        sleep();
    }
}

static void open_queue(struct queue *queue, uint32_t number) {
    uint32_t address = table.vdev.vrings[number].address;
    queue->table = (volatile struct descriptor *)address;
    queue->available = (volatile struct available_ring *)(queue->table + ENTRIES);
    queue->used = (volatile struct used_ring *)(address + VRING_ALIGN);
    queue->notify_id = table.vdev.vrings[number].notify_id;
}

static bool has_buffer(struct queue *queue) {
    uint16_t waiting = queue->available->index - queue->taken;
    if (waiting > ENTRIES) {
        give_up("the available index jumped\n");
    }
    return waiting != 0;
}

static void want_kicks(struct queue *queue, bool is_wanted) {
    if (!(features & FEATURE_EVENT_INDEX)) {
        queue->used->flags = !is_wanted;
    } else if (is_wanted) {
        queue->used->available_event = queue->taken;
    }
    fence();
}

static uint32_t take(struct queue *queue) {
    while (!has_buffer(queue)) {
        want_kicks(queue, true);
        // A buffer that came before that got no kick.
        if (!has_buffer(queue)) {
            sleep();
        }
        want_kicks(queue, false);
    }
    fence();
    uint32_t head = queue->available->heads[queue->taken++ % ENTRIES];
    if (head >= ENTRIES) {
        give_up("a head is outside the table\n");
    }
    return head;
}

static bool wants_notification(struct queue *queue) {
    if (features & FEATURE_EVENT_INDEX) {
        return queue->available->used_event == (uint16_t)(queue->given - 1);
    }
    return !(queue->available->flags & 1);
}

static void give_back(struct queue *queue, uint32_t head, uint32_t length) {
    volatile struct used_entry *entry = &queue->used->entries[queue->given % ENTRIES];
    entry->head = head;
    entry->length = length;
    fence();
    queue->used->index = ++queue->given;
    fence();
    if (wants_notification(queue)) {
        MAILBOX->notify = queue->notify_id;
    }
}

// The host may change a descriptor at any time, so only the copy is checked and used.
static bool fetch(struct queue *queue, uint32_t index, struct descriptor *own) {
    copy(own, &queue->table[index], sizeof *own);
    uint64_t offset = own->address - table.buffers.address;
    return offset <= POOL_BYTES && own->length <= POOL_BYTES - offset;
}

static void send(uint32_t source, uint32_t destination, const void *payload, uint32_t length) {
    struct header header = {source, destination, 0, length, 0};
    struct descriptor own;
    uint32_t head = take(&to_host), total = sizeof header + length;
    if (!fetch(&to_host, head, &own) || !(own.flags & DESCRIPTOR_WRITE) || own.length < total) {
        give_up("a buffer cannot take a message\n");
    }
    volatile uint8_t *buffer = (volatile uint8_t *)(uintptr_t)own.address;
    copy(buffer, &header, sizeof header);
    copy(buffer + sizeof header, payload, length);
    give_back(&to_host, head, total);
}

// Copies a chain's bytes, and returns how many there are, or 0 if it is unsound.
static uint32_t gather(uint32_t index, struct message *message) {
    uint32_t length = 0;
    for (uint32_t links = 0; links < ENTRIES && index < ENTRIES; links++) {
        struct descriptor own;
        if (!fetch(&from_host, index, &own) || own.length > sizeof *message - length) {
            return 0;
        }
        copy((uint8_t *)message + length, (volatile void *)(uintptr_t)own.address, own.length);
        length += own.length;
        if (!(own.flags & DESCRIPTOR_NEXT)) {
            return length;
        }
        index = own.next;
    }
    return 0;
}

static void announce(const char *name, uint32_t address) {
    struct announcement announcement;
    for (uint32_t at = 0; at < sizeof announcement.name; at++) {
        announcement.name[at] = *name ? *name++ : 0;
    }
    announcement.address = address;
    announcement.flags = 0;
    send(address, NAME_SERVICE_ADDRESS, &announcement, sizeof announcement);
}

static void note_host_service(struct announcement *announcement) {
    announcement->name[sizeof announcement->name - 1] = 0;
    log_text(announcement->flags & 1 ? "the host has dropped " : "the host has ");
    log_text(announcement->name);
    log_text("\n");
}

// Returns the reply's length.
static uint32_t accelerate(const struct request *request, uint32_t length, struct reply *reply) {
    uint32_t short_reply = offsetof(struct reply, values);
    reply->outcome = BAD_LENGTH;
    reply->sum = 0;
    if (length < sizeof *request) {
        return short_reply;
    }
    uint32_t operation = request->operation, count = request->count;
    if (operation != SUM && operation != DOT && operation != RELU) {
        reply->outcome = BAD_OPERATION;
        return short_reply;
    }
    uint32_t vectors = operation == DOT ? 2 : 1;
    if (count > MAX_VALUES || count * vectors > length - sizeof *request) {
        return short_reply;
    }
    for (uint32_t at = 0; at < count; at++) {
        int8_t value = request->values[at];
        reply->sum += operation == DOT ? value * request->values[count + at] : value;
        reply->values[at] = value < 0 ? 0 : value;
    }
    reply->outcome = DONE;
    return short_reply + (operation == RELU ? count : 0);
}

static void serve(void) {
    struct message message;
    struct reply reply;
    uint32_t head = take(&from_host), length = gather(head, &message);
    struct header *header = &message.header;
    if (length < sizeof *header || header->length > length - sizeof *header) {
        log_text("dropped a malformed message\n");
    } else if (header->destination == ECHO_ADDRESS) {
        send(ECHO_ADDRESS, header->source, message.payload, header->length);
    } else if (header->destination == ACCELERATOR_ADDRESS) {
        length = accelerate((struct request *)message.payload, header->length, &reply);
        send(ACCELERATOR_ADDRESS, header->source, &reply, length);
    } else if (header->destination == NAME_SERVICE_ADDRESS &&
               header->length == sizeof(struct announcement)) {
        note_host_service((struct announcement *)message.payload);
    } else {
        log_text("dropped a message for no endpoint\n");
    }
    give_back(&from_host, head, 0);
}

__attribute__((used)) static void run(void) {
    // The mailbox ends a wfi, and no handler runs.
    __asm__ volatile("csrs mie, %0" ::"r"(1 << 11));
    while (!(table.vdev.status & STATUS_DRIVER_OK)) {
        sleep();
    }
    fence();
    features = table.vdev.accepted;
    open_queue(&to_host, 0);
    open_queue(&from_host, 1);
    log_text("ready\n");
    if (features & FEATURE_NAME_SERVICE) {
        announce("echo", ECHO_ADDRESS);
        announce("accelerator", ACCELERATOR_ADDRESS);
    }
    for (;;) {
        serve();
    }
}

// remoteproc clears .bss when it loads the image.
__attribute__((naked, section(".start"))) void _start(void) {
    __asm__ volatile("la sp, stack_top\n j run");
}
