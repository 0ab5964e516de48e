// State that belongs to the whole device, and its control block.
#ifndef DEVICE_H
#define DEVICE_H

#include "cpu.h"

// On any chip. Others need a block that a chip may lack.
#define OFFERED_FEATURES                                                                           \
    (RC_FEATURE_TOKENS | RC_FEATURE_COMMAND_BUFFERS | RC_FEATURE_COMPUTE | RC_FEATURE_CANCEL |     \
     RC_FEATURE_COUNTERS | RC_FEATURE_PRIORITIES | RC_FEATURE_INT16 | RC_FEATURE_TRACE |           \
     RC_FEATURE_SUSPEND | RC_FEATURE_ECC | RC_FEATURE_THROTTLING | RC_FEATURE_DDR_PRIORITY |       \
     RC_FEATURE_NON_COHERENT | RC_FEATURE_ELEMENTWISE)

// Like all state outside `retention`, it is zero after every reset.
struct device {
    volatile struct rc_control_block *control;
    uint32_t image_address;
    uint32_t ddr_base;
    uint32_t ddr_bytes;
    uint32_t tensor_base;
    uint32_t tensor_bytes;
    uint32_t key_slots;
    uint32_t offered_features;
    uint32_t granted_features;
    uint32_t throttle;
    bool has_negotiated;
    bool is_coherent;
    bool is_suspended;
};

// Survives a warm reset, and is zero after a cold one.
struct retention {
    uint32_t epoch;
};

extern struct device device;
extern struct retention retention;

static inline uint16_t next_nonzero(uint32_t counter) {
    return (uint16_t)(counter % 0xffff + 1);
}

// Tells the host to look at what was just published.
static inline void device_interrupt_host(void) {
    cpu_fence();
    RC_MAILBOX->host_interrupt = 1;
}

// Stops the engines of the last epoch, fills in the status page and announces the next.
void boot_announce(void);

// Answers the request in the mailbox, if it is new.
void mailbox_serve(void);

// Appends a line to the log. Takes %u, %x and %s.
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

#endif
