// A model on the device: a context, three buffers, and a queue that holds one CALL at a time.
#include "npu_private.h"

// The last two are the CALL's bindings, in their order.
enum buffer { COMMANDS, CONSTANTS, ARENA, BUFFER_COUNT };

static uint32_t buffer_bytes(const struct npu_model *model, enum buffer buffer) {
    const struct npu_file *file = &model->file;
    return buffer == COMMANDS    ? file->commands_bytes
           : buffer == CONSTANTS ? file->constants_bytes
                                 : file->arena_bytes;
}

static uint32_t buffer_address(const struct npu_model *model, enum buffer buffer) {
    uint32_t address = model->address + RINGS_BYTES;
    for (enum buffer before = COMMANDS; before != buffer; before++) {
        address += round_up(buffer_bytes(model, before), BUFFER_ALIGNMENT);
    }
    return address;
}

static uint32_t context_id(const struct npu_model *model) {
    return model->slot + 1u;
}

// The data mover sees each buffer at its own address. No `access` removes the mapping.
static void update_iommu(struct npu_model *model, enum buffer buffer, uint32_t access) {
    struct npu_device *device = model->device;
    write_register(device, REGISTER(RC_IOMMU->device_address), buffer_address(model, buffer));
    write_register(device, REGISTER(RC_IOMMU->physical_address), buffer_address(model, buffer));
    write_register(device, REGISTER(RC_IOMMU->length_bytes), buffer_bytes(model, buffer));
    write_register(device, REGISTER(RC_IOMMU->update), context_id(model) | access);
}

static void start_generation(struct npu_model *model, uint16_t generation) {
    npu_zero_memory(model->device, model->address, RINGS_BYTES);
    model->generation = generation;
    model->sequence = 0;
    model->is_quarantined = false;
}

enum npu_result npu_attach(struct npu_model *model) {
    static const uint32_t permissions[] = {RC_PERMISSION_EXECUTE, RC_PERMISSION_READ,
                                           RC_PERMISSION_READ | RC_PERMISSION_WRITE};
    struct npu_device *device = model->device;
    struct rc_mailbox_reply reply;
    const struct rc_create_context context = {context_id(model), model->file.tensor_bytes};
    TRY(npu_request(device, RC_REQUEST_CODE_CREATE_CONTEXT, &context, sizeof context, &reply));
    model->context = reply.handle;

    update_iommu(model, CONSTANTS, RC_IOMMU_UPDATE_READ);
    update_iommu(model, ARENA, RC_IOMMU_UPDATE_READ | RC_IOMMU_UPDATE_WRITE);
    for (enum buffer buffer = COMMANDS; buffer != BUFFER_COUNT; buffer++) {
        const struct rc_map_buffer map = {
            .context = model->context,
            .device_address = buffer_address(model, buffer),
            .physical_address = buffer_address(model, buffer),
            .length_bytes = buffer_bytes(model, buffer),
            .permissions = permissions[buffer],
        };
        TRY(npu_request(device, RC_REQUEST_CODE_MAP_BUFFER, &map, sizeof map, &reply));
        model->buffers[buffer] = reply.handle;
    }

    start_generation(model, 1);
    const struct rc_create_queue queue = {
        .context = model->context,
        .descriptor_address = model->address,
        .completion_address = model->address + COMPLETIONS_OFFSET,
        .descriptor_entries = RING_ENTRIES,
        .completion_entries = RING_ENTRIES,
        .generation = model->generation,
        .index = model->slot,
    };
    TRY(npu_request(device, RC_REQUEST_CODE_CREATE_QUEUE, &queue, sizeof queue, &reply));
    model->queue = reply.handle;
    return NPU_OK;
}

void npu_forget(struct npu_model *model) {
    update_iommu(model, CONSTANTS, 0);
    update_iommu(model, ARENA, 0);
    model->device->models[model->slot] = NULL;
    model->device = NULL;
}

static enum npu_result request_on(struct npu_model *model, enum rc_request_code code,
                                  uint32_t handle, struct rc_mailbox_reply *reply) {
    const struct rc_object_request request = {handle};
    return npu_request(model->device, code, &request, sizeof request, reply);
}

static enum npu_result require_loaded(const struct npu_model *model) {
    if (model == NULL) {
        return NPU_ERROR_ARGUMENT;
    }
    return model->device != NULL ? NPU_OK : NPU_ERROR_STATE;
}

enum npu_result npu_load(struct npu_device *device, struct npu_model *model,
                         const struct npu_file *file, uint32_t address, uint32_t length_bytes) {
    if (device == NULL || model == NULL || file == NULL) {
        return NPU_ERROR_ARGUMENT;
    }
    uint8_t slot = NPU_MAX_MODELS;
    for (uint8_t index = NPU_MAX_MODELS; index-- != 0;) {
        if (device->models[index] == model) {
            return NPU_ERROR_STATE;
        }
        slot = device->models[index] == NULL ? index : slot;
    }
    *model = (struct npu_model){
        .file = *file, .address = address, .slot = slot, .outcome = NPU_ERROR_STATE};
    if (model->file.commands == NULL) {
        return NPU_ERROR_ARGUMENT;
    }
    if (!device->is_open) {
        return NPU_ERROR_STATE;
    }
    TRY(npu_health(device));
    if (file->features & ~device->features) {
        return NPU_ERROR_FEATURE;
    }
    if (!npu_is_free_memory(device, address, length_bytes, file->memory_bytes)) {
        return NPU_ERROR_MEMORY;
    }
    if (slot >= device->slot_count) {
        return NPU_ERROR_NO_RESOURCES;
    }
    model->device = device;
    device->models[slot] = model;
    write_memory(device, buffer_address(model, COMMANDS), file->commands, file->commands_bytes);
    write_memory(device, buffer_address(model, CONSTANTS), file->constants, file->constants_bytes);
    npu_zero_memory(device, buffer_address(model, ARENA), file->arena_bytes);
    enum npu_result result = npu_attach(model);
    if (result != NPU_OK) {
        uint16_t status = device->status;
        struct rc_mailbox_reply reply;
        if (model->context != 0) { // If this fails too, the next epoch removes it.
            request_on(model, RC_REQUEST_CODE_DESTROY_CONTEXT, model->context, &reply);
        }
        device->status = status;
        npu_forget(model);
    }
    return result;
}

enum npu_result npu_unload(struct npu_model *model) {
    struct rc_mailbox_reply reply;
    TRY(require_loaded(model));
    TRY(request_on(model, RC_REQUEST_CODE_DESTROY_CONTEXT, model->context, &reply));
    npu_forget(model);
    return NPU_OK;
}

enum npu_result npu_write_input(struct npu_model *model, uint32_t index, const void *bytes,
                                size_t length_bytes) {
    struct npu_tensor tensor;
    TRY(require_loaded(model));
    TRY(npu_input(&model->file, index, &tensor));
    if (bytes == NULL || length_bytes != tensor.size_bytes) {
        return NPU_ERROR_ARGUMENT;
    }
    if (model->is_running) {
        return NPU_ERROR_STATE;
    }
    model->outcome = NPU_ERROR_STATE; // An output may share the input's bytes.
    write_memory(model->device, buffer_address(model, ARENA) + tensor.arena_offset, bytes,
                 tensor.size_bytes);
    return NPU_OK;
}

enum npu_result npu_read_output(struct npu_model *model, uint32_t index, void *bytes,
                                size_t length_bytes) {
    struct npu_tensor tensor;
    TRY(require_loaded(model));
    TRY(npu_output(&model->file, index, &tensor));
    if (bytes == NULL || length_bytes != tensor.size_bytes) {
        return NPU_ERROR_ARGUMENT;
    }
    if (model->outcome != NPU_OK) {
        return NPU_ERROR_STATE;
    }
    read_memory(model->device, buffer_address(model, ARENA) + tensor.arena_offset, bytes,
                tensor.size_bytes);
    return NPU_OK;
}

static enum npu_result reset_queue(struct npu_model *model) {
    struct rc_mailbox_reply reply;
    TRY(request_on(model, RC_REQUEST_CODE_RESET_QUEUE, model->queue, &reply));
    start_generation(model, (uint16_t)reply.value);
    model->is_running = false;
    return NPU_OK;
}

static uint32_t doorbell_value(const struct npu_model *model, uint16_t sequence) {
    return (uint32_t)model->device->epoch << RC_MAILBOX_SUBMITTED_EPOCH_SHIFT | sequence;
}

enum npu_result npu_submit(struct npu_model *model) {
    TRY(require_loaded(model));
    struct npu_device *device = model->device;
    if (!model->is_running) {
        model->outcome = NPU_ERROR_STATE;
    }
    TRY(npu_health(device));
    if (model->is_running) {
        return NPU_ERROR_STATE;
    }
    if (model->is_quarantined) {
        TRY(reset_queue(model));
    }
    const struct {
        struct rc_command_header header;
        struct rc_call call;
    } command = {
        .header = {.opcode = RC_OPCODE_CALL, .length_bytes = sizeof command},
        .call = {.buffer = model->buffers[COMMANDS],
                 .body_bytes = model->file.commands_bytes,
                 .binding_count = 2,
                 .bindings = {model->buffers[CONSTANTS], model->buffers[ARENA]}},
    };
    struct rc_descriptor descriptor = {
        .epoch = device->epoch,
        .queue_generation = model->generation,
        .correlation_id = model->sequence,
    };
    __builtin_memcpy(descriptor.command, &command, sizeof command);
    write_memory(device, model->address + model->sequence % RING_ENTRIES * RC_SIZEOF_DESCRIPTOR,
                 &descriptor, sizeof descriptor);
    write_register(device, REGISTER(RC_MAILBOX->submitted[model->slot]),
                   doorbell_value(model, (uint16_t)(model->sequence + 1)));
    model->is_running = true;
    return NPU_OK;
}

// Takes the completion of the running inference, if it has been published.
static bool collect(void *subject) {
    struct npu_model *model = subject;
    struct npu_device *device = model->device;
    struct rc_completion completion;
    uint32_t address =
        model->address + COMPLETIONS_OFFSET + model->sequence % RING_ENTRIES * RC_SIZEOF_COMPLETION;
    // By itself, since the device writes it last.
    read_memory(device, address + offsetof(struct rc_completion, phase), &completion.phase, 1);
    if (completion.phase != ((model->sequence & RING_ENTRIES) == 0)) {
        return false;
    }
    read_memory(device, address, &completion, sizeof completion);
    if (completion.sequence != model->sequence || completion.epoch != device->epoch ||
        completion.queue_generation != model->generation) {
        device->health = NPU_ERROR_UNRESPONSIVE;
        return false;
    }
    model->sequence++;
    write_register(device, REGISTER(RC_MAILBOX->consumed[model->slot]),
                   doorbell_value(model, model->sequence));
    device->status = completion.status;
    model->is_running = false;
    model->is_quarantined =
        completion.status >= RC_STATUS_ENGINE_ERROR && completion.status <= RC_STATUS_QUARANTINED;
    model->outcome = completion.status == RC_STATUS_OK ? NPU_OK
                     : model->is_quarantined           ? NPU_ERROR_ENGINE
                                                       : NPU_ERROR_REFUSED;
    return true;
}

void npu_settle(struct npu_model *model) {
    if (model->is_running && !collect(model)) {
        model->is_running = false;
        model->outcome = NPU_ERROR_RESET;
    }
}

enum npu_result npu_wait(struct npu_model *model, uint32_t timeout_cycles) {
    TRY(require_loaded(model));
    if (model->is_running) {
        TRY(npu_await(model->device, collect, model, timeout_cycles));
    }
    return model->outcome;
}

enum npu_result npu_run(struct npu_model *model, uint32_t timeout_cycles) {
    TRY(npu_submit(model));
    return npu_wait(model, timeout_cycles);
}

enum npu_result npu_cancel(struct npu_model *model) {
    TRY(require_loaded(model));
    return model->is_running ? reset_queue(model) : NPU_OK;
}
