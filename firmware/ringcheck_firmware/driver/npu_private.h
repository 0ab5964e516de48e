// What the driver's own files share.
#ifndef NPU_PRIVATE_H
#define NPU_PRIVATE_H

#include "npu_driver.h"
#include "ringcheck_protocol.h"
#include "ringcheck_registers.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are copied as they are");

#define TRY(call)                                                                                  \
    do {                                                                                           \
        enum npu_result result_ = (call);                                                          \
        if (result_ != NPU_OK) {                                                                   \
            return result_;                                                                        \
        }                                                                                          \
    } while (0)

// The bus address of a register, as in REGISTER(RC_TIMER->now).
#define REGISTER(member) ((uint32_t)(uintptr_t)&member)

// A model's DDR holds its two rings, then its commands, its constants and its arena.
#define RING_ENTRIES RC_MIN_RING_ENTRIES
#define COMPLETIONS_OFFSET (RING_ENTRIES * RC_SIZEOF_DESCRIPTOR)
#define RINGS_BYTES (COMPLETIONS_OFFSET + RING_ENTRIES * RC_SIZEOF_COMPLETION)
#define BUFFER_ALIGNMENT 64u

static inline uint32_t round_up(uint32_t value, uint32_t alignment) {
    return (value + alignment - 1) & ~(alignment - 1);
}

// Whether a span lies within the first `limit` bytes. Nothing wraps.
static inline bool fits(size_t offset, size_t length_bytes, size_t limit) {
    return offset <= limit && length_bytes <= limit - offset;
}

static inline uint32_t read_register(struct npu_device *device, uint32_t address) {
    return device->port.read_register(device->port.user, address);
}

static inline void write_register(struct npu_device *device, uint32_t address, uint32_t value) {
    device->port.write_register(device->port.user, address, value);
}

static inline void read_memory(struct npu_device *device, uint32_t address, void *bytes,
                               uint32_t length_bytes) {
    device->port.read(device->port.user, address, bytes, length_bytes);
}

static inline void write_memory(struct npu_device *device, uint32_t address, const void *bytes,
                                uint32_t length_bytes) {
    device->port.write(device->port.user, address, bytes, length_bytes);
}

// npu_device.c

void npu_zero_memory(struct npu_device *device, uint32_t address, uint32_t length_bytes);

// Whether a range that the caller gave can hold `needed_bytes`, which must also be unused.
bool npu_is_free_memory(struct npu_device *device, uint32_t address, uint32_t length_bytes,
                        uint32_t needed_bytes);

// NPU_OK, unless the device needs npu_recover.
enum npu_result npu_health(struct npu_device *device);

// Lets time pass until `is_done(subject)`, the timeout, or the loss of the device.
enum npu_result npu_await(struct npu_device *device, bool (*is_done)(void *), void *subject,
                          uint32_t timeout_cycles);

enum npu_result npu_request(struct npu_device *device, enum rc_request_code code,
                            const void *payload, uint32_t payload_bytes,
                            struct rc_mailbox_reply *reply);

// npu_model.c

// Creates the model's context, buffers and queue in this epoch.
enum npu_result npu_attach(struct npu_model *model);

// Gives a running inference its result, once its epoch has ended.
void npu_settle(struct npu_model *model);

// Gives up the model's slot and DDR, which the device must have let go.
void npu_forget(struct npu_model *model);

#endif
