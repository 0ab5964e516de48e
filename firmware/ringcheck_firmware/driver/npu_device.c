// Booting the chip, its mailbox, waiting, and recovery.
#include "npu_private.h"

#define CONTROL(device, member) ((device)->address + offsetof(struct rc_control_block, member))
#define IMAGE_ADDRESS(device) ((device)->address + NPU_ALIGNMENT)
_Static_assert(sizeof(struct rc_control_block) == NPU_ALIGNMENT, "the image follows it");

// How long a stuck firmware can take to come back by its own watchdog.
#define SILENCE_CYCLES (RC_WATCHDOG_CYCLES + RC_BOOT_CYCLES)
// A stuck engine can take a warm reset and a cold one, and more resets may come from outside.
#define RECOVERY_ATTEMPTS 4

const char *npu_result_text(enum npu_result result) {
    static const char *const texts[] = {
        [NPU_OK] = "success",
        [NPU_ERROR_ARGUMENT] = "a null pointer, or a wrong index or size",
        [NPU_ERROR_STATE] = "the call is out of turn",
        [NPU_ERROR_MEMORY] = "the memory is too small, misaligned, in use, or not in DDR",
        [NPU_ERROR_IMAGE] = "the firmware image is damaged, or too large for the chip",
        [NPU_ERROR_ABI] = "it is for another version of the protocol",
        [NPU_ERROR_NOT_CONVERTED] = "the file is not a converted model, or is cut short",
        [NPU_ERROR_OLD_FORMAT] = "the file's format is old: give it to ringcheck convert",
        [NPU_ERROR_NEW_FORMAT] = "the file's format is newer than this driver",
        [NPU_ERROR_DAMAGED] = "the file is damaged",
        [NPU_ERROR_NEEDS_CPU] = "the model has operators that are not on the NPU",
        [NPU_ERROR_FEATURE] = "the firmware or this driver lacks a feature that the model needs",
        [NPU_ERROR_NO_RESOURCES] = "too little tensor TCM is free, or too many models are loaded",
        [NPU_ERROR_TIMEOUT] = "the inference is still running",
        [NPU_ERROR_REFUSED] = "the firmware refused a command or a request",
        [NPU_ERROR_ENGINE] = "an engine failed or hung",
        [NPU_ERROR_RESET] = "the device was reset",
        [NPU_ERROR_UNRESPONSIVE] = "the device does not respond",
    };
    return (size_t)result < sizeof texts / sizeof texts[0] ? texts[result] : "an unknown result";
}

void npu_zero_memory(struct npu_device *device, uint32_t address, uint32_t length_bytes) {
    static const uint32_t zeros[64];
    while (length_bytes != 0) {
        uint32_t part_bytes = length_bytes < sizeof zeros ? length_bytes : sizeof zeros;
        write_memory(device, address, zeros, part_bytes);
        address += part_bytes;
        length_bytes -= part_bytes;
    }
}

static bool meet(uint32_t first, uint32_t first_bytes, uint32_t second, uint32_t second_bytes) {
    return first - second < second_bytes || second - first < first_bytes;
}

bool npu_is_free_memory(struct npu_device *device, uint32_t address, uint32_t length_bytes,
                        uint32_t needed_bytes) {
    uint32_t base = read_register(device, REGISTER(RC_INFO->ddr_base));
    if (address % NPU_ALIGNMENT != 0 || length_bytes < needed_bytes || address < base ||
        !fits(address - base, needed_bytes, read_register(device, REGISTER(RC_INFO->ddr_bytes)))) {
        return false;
    }
    for (uint32_t slot = 0; slot < NPU_MAX_MODELS; slot++) {
        const struct npu_model *model = device->models[slot];
        if (model != NULL &&
            meet(address, needed_bytes, model->address, model->file.memory_bytes)) {
            return false;
        }
    }
    return !device->is_open ||
           !meet(address, needed_bytes, device->address, NPU_DEVICE_BYTES(device->image_bytes));
}

static uint32_t read_word(struct npu_device *device, uint32_t address) {
    uint32_t word;
    read_memory(device, address, &word, sizeof word);
    return word;
}

static uint16_t announced_epoch(struct npu_device *device) {
    uint16_t epoch;
    read_memory(device, CONTROL(device, status.epoch), &epoch, sizeof epoch);
    return epoch;
}

static uint32_t now(struct npu_device *device) {
    return read_register(device, REGISTER(RC_TIMER->now));
}

static bool is_held(struct npu_device *device) {
    return read_register(device, REGISTER(RC_RESET->status)) & RC_RESET_CONTROLLER_STATUS_HELD;
}

static bool has_epoch_ended(struct npu_device *device) {
    return announced_epoch(device) != device->epoch || is_held(device);
}

enum npu_result npu_health(struct npu_device *device) {
    if (device->health == NPU_OK && has_epoch_ended(device)) {
        device->health = NPU_ERROR_RESET;
    }
    return device->health;
}

// Returns the cycles that passed: at least one, so that a dead timer cannot make a wait endless.
static uint32_t let_time_pass(struct npu_device *device, uint32_t max_cycles) {
    uint32_t began_at = now(device);
    device->port.wait(device->port.user, max_cycles);
    // Lowered before the caller looks for its cause, so that none is missed.
    write_register(device, REGISTER(RC_MAILBOX->host_interrupt), 0);
    uint32_t passed_cycles = now(device) - began_at;
    return passed_cycles != 0 ? passed_cycles : 1;
}

static uint32_t less(uint32_t cycles, uint32_t passed_cycles) {
    return cycles > passed_cycles ? cycles - passed_cycles : 0;
}

static bool has_heartbeat(struct npu_device *device) {
    uint32_t heartbeat = read_word(device, CONTROL(device, status.heartbeat));
    if (heartbeat != device->heartbeat) {
        device->heartbeat = heartbeat;
        device->heartbeat_at = now(device);
    }
    return now(device) - device->heartbeat_at <= SILENCE_CYCLES;
}

enum npu_result npu_await(struct npu_device *device, bool (*is_done)(void *), void *subject,
                          uint32_t timeout_cycles) {
    uint32_t left_cycles = timeout_cycles;
    for (bool has_waited = false;; has_waited = true) {
        // In this order, since what was published before a reset still counts.
        enum npu_result health = npu_health(device);
        if (is_done(subject)) {
            return NPU_OK;
        }
        TRY(health);
        // Only after a wait: firmware on the caller's own core runs at no other time.
        if (has_waited && !has_heartbeat(device)) {
            return device->health = NPU_ERROR_UNRESPONSIVE;
        }
        if (has_waited && left_cycles == 0) {
            return NPU_ERROR_TIMEOUT;
        }
        uint32_t passed_cycles = let_time_pass(
            device, left_cycles < RC_WATCHDOG_CYCLES ? left_cycles : RC_WATCHDOG_CYCLES);
        if (timeout_cycles != NPU_FOREVER) {
            left_cycles = less(left_cycles, passed_cycles);
        }
    }
}

static bool is_answered(void *subject) {
    struct npu_device *device = subject;
    return read_word(device, CONTROL(device, reply.sequence)) == device->sequence;
}

enum npu_result npu_request(struct npu_device *device, enum rc_request_code code,
                            const void *payload, uint32_t payload_bytes,
                            struct rc_mailbox_reply *reply) {
    TRY(npu_health(device));
    // A count of our own, since a request that a reset overtook may yet be answered.
    do {
        device->sequence++;
    } while (is_answered(device));
    struct rc_mailbox_request request = {device->sequence, device->epoch, (uint16_t)code, {0}};
    __builtin_memcpy(request.payload, payload, payload_bytes);
    // The epoch goes last: a new epoch's firmware may be reading what was sent to the old one.
    write_memory(device, CONTROL(device, request.payload), request.payload, sizeof request.payload);
    write_memory(device, CONTROL(device, request), &request,
                 offsetof(struct rc_mailbox_request, payload));
    write_register(device, REGISTER(RC_MAILBOX->request), 1);

    // Clearing a share may take a cycle for each byte.
    uint32_t clearing_cycles = read_register(device, REGISTER(RC_INFO->tensor_bytes));
    enum npu_result result =
        npu_await(device, is_answered, device, SILENCE_CYCLES + clearing_cycles);
    if (result != NPU_OK) {
        return device->health = result == NPU_ERROR_TIMEOUT ? NPU_ERROR_UNRESPONSIVE : result;
    }
    read_memory(device, CONTROL(device, reply), reply, sizeof *reply);
    device->status = reply->status;
    switch (reply->status) {
    case RC_STATUS_OK:
        return NPU_OK;
    case RC_STATUS_STALE_EPOCH:
        return device->health = NPU_ERROR_RESET;
    case RC_STATUS_ABI_MISMATCH:
        return NPU_ERROR_ABI;
    case RC_STATUS_NO_RESOURCES:
        return NPU_ERROR_NO_RESOURCES;
    default:
        return NPU_ERROR_REFUSED;
    }
}

static void request_reset(struct npu_device *device, uint32_t kind) {
    write_register(device, REGISTER(RC_RESET->request), kind);
}

static void await_end_of_epoch(struct npu_device *device) {
    uint32_t left_cycles = RC_BOOT_CYCLES + RC_RESPONSE_CYCLES;
    while (left_cycles != 0 && !has_epoch_ended(device)) {
        left_cycles = less(left_cycles, let_time_pass(device, left_cycles));
    }
}

// The controller must be held.
static void start(struct npu_device *device) {
    uint16_t announced = announced_epoch(device);
    if (announced != 0) {
        device->last_epoch = announced;
    }
    device->epoch = 0;
    if (device->image != NULL) {
        write_memory(device, IMAGE_ADDRESS(device), device->image, device->image_bytes);
        write_memory(device, RC_ITCM_BASE, device->image, device->resident_bytes);
    }
    write_memory(device, CONTROL(device, status.epoch), &device->epoch, sizeof device->epoch);
    write_register(device, REGISTER(RC_MAILBOX->image_address),
                   device->image != NULL ? IMAGE_ADDRESS(device) : 0);
    write_register(device, REGISTER(RC_MAILBOX->control_address), device->address);
    write_register(device, REGISTER(RC_MAILBOX->boot_epoch), device->last_epoch % 0xffffu + 1);
    request_reset(device, RC_RESET_CONTROLLER_REQUEST_RELEASE);
}

// Takes up the next epoch, and asks for a reset of this kind unless one has come already.
static enum npu_result begin_epoch(struct npu_device *device, uint32_t reset_kind) {
    if (!has_epoch_ended(device)) {
        request_reset(device, reset_kind);
        await_end_of_epoch(device);
    }
    if (!has_epoch_ended(device)) {
        return NPU_ERROR_UNRESPONSIVE;
    }
    for (uint32_t slot = 0; slot < NPU_MAX_MODELS; slot++) {
        if (device->models[slot] != NULL) {
            npu_settle(device->models[slot]);
        }
    }
    if (is_held(device)) {
        start(device);
        await_end_of_epoch(device);
    }
    uint16_t epoch = announced_epoch(device);
    if (epoch == device->epoch || is_held(device)) {
        return NPU_ERROR_UNRESPONSIVE;
    }
    device->epoch = epoch;
    device->health = NPU_OK;
    device->heartbeat_at = now(device);

    // This driver loads no keys, so it refuses an encrypted model for want of the feature.
    const struct rc_hello hello = {RC_ABI_MAJOR, RC_ABI_MINOR, ~(uint32_t)RC_FEATURE_ENCRYPTION};
    struct rc_mailbox_reply reply;
    TRY(npu_request(device, RC_REQUEST_CODE_HELLO, &hello, sizeof hello, &reply));
    device->features = reply.value;
    struct rc_capabilities offered;
    read_memory(device, CONTROL(device, status.capabilities), &offered, sizeof offered);
    uint32_t room =
        offered.max_queues < offered.max_contexts ? offered.max_queues : offered.max_contexts;
    device->slot_count = room < NPU_MAX_MODELS ? (uint8_t)room : NPU_MAX_MODELS;
    for (uint32_t slot = 0; slot < NPU_MAX_MODELS; slot++) {
        if (device->models[slot] != NULL) {
            TRY(npu_attach(device->models[slot]));
        }
    }
    return NPU_OK;
}

enum npu_result npu_recover(struct npu_device *device) {
    if (device == NULL) {
        return NPU_ERROR_ARGUMENT;
    }
    if (!device->is_open) {
        return NPU_ERROR_STATE;
    }
    enum npu_result result = npu_health(device);
    for (uint32_t attempt = 0; result != NPU_OK && attempt < RECOVERY_ATTEMPTS; attempt++) {
        result = begin_epoch(device, attempt == 0 ? RC_RESET_CONTROLLER_REQUEST_WARM
                                                  : RC_RESET_CONTROLLER_REQUEST_COLD);
        if (result != NPU_OK && device->health == NPU_OK) {
            device->health = NPU_ERROR_UNRESPONSIVE; // Some of its models are missing.
        }
    }
    return result;
}

enum npu_result npu_open(struct npu_device *device, const struct npu_port *port, const void *image,
                         size_t image_bytes, uint32_t address, uint32_t length_bytes) {
    if (device == NULL) {
        return NPU_ERROR_ARGUMENT;
    }
    *device = (struct npu_device){.health = NPU_ERROR_RESET, .image = image, .address = address};
    if (port == NULL || port->read == NULL || port->write == NULL || port->read_register == NULL ||
        port->write_register == NULL || port->wait == NULL || (image == NULL && image_bytes != 0)) {
        return NPU_ERROR_ARGUMENT;
    }
    device->port = *port;
    if (image != NULL) {
        struct rc_image_header header;
        TRY(npu_check_image(image, image_bytes));
        __builtin_memcpy(&header, image, sizeof header);
        if (header.resident_bytes > read_register(device, REGISTER(RC_INFO->itcm_bytes))) {
            return NPU_ERROR_IMAGE;
        }
        device->image_bytes = header.image_bytes;
        device->resident_bytes = header.resident_bytes;
    }
    if (!npu_is_free_memory(device, address, length_bytes, NPU_DEVICE_BYTES(device->image_bytes))) {
        return NPU_ERROR_MEMORY;
    }
    if (!is_held(device)) {
        request_reset(device, RC_RESET_CONTROLLER_REQUEST_COLD);
    }
    // Epochs go on from an earlier use of this memory, whose control block then stays as it is.
    if (read_word(device, CONTROL(device, status.magic)) != RC_STATUS_MAGIC) {
        npu_zero_memory(device, address, sizeof(struct rc_control_block));
    }
    device->is_open = true;
    enum npu_result result = npu_recover(device);
    if (result != NPU_OK) {
        npu_close(device);
    }
    return result;
}

void npu_close(struct npu_device *device) {
    if (device == NULL || !device->is_open) {
        return;
    }
    request_reset(device, RC_RESET_CONTROLLER_REQUEST_COLD);
    for (uint32_t slot = 0; slot < NPU_MAX_MODELS; slot++) {
        if (device->models[slot] != NULL) {
            npu_forget(device->models[slot]);
        }
    }
    device->is_open = false;
}
