// Gives the driver whatever file fuzz.py sends, and runs each model that it accepts.
#include "npu_library.h"
#include "ringcheck_registers.h"

#define MAILBOX ((volatile struct mailbox *)0x41000000u)
#define DEVICE_ADDRESS 0x42000000u
#define MODEL_ADDRESS 0x42010000u
#define MODEL_BYTES 0x4000u
#define HEAP_ADDRESS 0x43000000u
#define BLOCK_SPACING 0x20000u
#define MIE_EXTERNAL (1u << 11)
#define TIMEOUT_CYCLES 5000000

enum state { BOOTING, IDLE, HAS_IMAGE, HAS_MODEL, HAS_RESULT };

struct mailbox {
    uint32_t state;
    uint32_t misalignment;
    uint32_t length_bytes;
    uint32_t result;
    uint8_t bytes[];
};

static struct npu_device npu;
static struct npu_model model;
static uint32_t model_bytes, block_count;

// chip.toml declares these two, so that the sanitizers know where each buffer ends. Blocks are
// freed in the reverse of their order.
__attribute__((noinline)) void *take_block(uint32_t length_bytes) {
    __asm__ volatile("" ::"r"(length_bytes));
    return (void *)(HEAP_ADDRESS + block_count++ * BLOCK_SPACING);
}

__attribute__((noinline)) void free_block(void *block) {
    __asm__ volatile("" ::"r"(block));
    block_count--;
}

static void require(bool condition) {
    if (!condition) {
        __builtin_trap();
    }
}

static bool is_within(uint32_t address, uint32_t length_bytes, uint32_t start, uint32_t limit) {
    return address - start <= limit && length_bytes <= limit - (address - start);
}

// The sanitizers cannot know which DDR is the driver's.
static void require_own_ddr(uint32_t address, uint32_t length_bytes) {
    require(is_within(address, length_bytes, DEVICE_ADDRESS, NPU_DEVICE_BYTES(0)) ||
            is_within(address, length_bytes, MODEL_ADDRESS, model_bytes));
}

static void checked_read(void *user, uint32_t address, void *bytes, uint32_t length_bytes) {
    require_own_ddr(address, length_bytes);
    npu_library_port.read(user, address, bytes, length_bytes);
}

static void checked_write(void *user, uint32_t address, const void *bytes, uint32_t length_bytes) {
    require_own_ddr(address, length_bytes);
    npu_library_port.write(user, address, bytes, length_bytes);
}

static enum npu_result infer(const struct npu_file *file) {
    struct npu_tensor tensor;
    for (uint32_t index = 0; npu_input(file, index, &tensor) == NPU_OK; index++) {
        void *bytes = __builtin_memset(take_block(tensor.size_bytes), 1, tensor.size_bytes);
        require(npu_write_input(&model, index, bytes, tensor.size_bytes) == NPU_OK);
        free_block(bytes);
    }
    enum npu_result result = npu_run(&model, TIMEOUT_CYCLES);
    if (result == NPU_ERROR_ENGINE) {
        result = npu_run(&model, TIMEOUT_CYCLES);
    }
    for (uint32_t index = 0; npu_output(file, index, &tensor) == NPU_OK; index++) {
        void *bytes = take_block(tensor.size_bytes);
        require(npu_read_output(&model, index, bytes, tensor.size_bytes) ==
                (result == NPU_OK ? NPU_OK : NPU_ERROR_STATE));
        free_block(bytes);
    }
    return result;
}

static enum npu_result try_model(const uint8_t *bytes, uint32_t length_bytes) {
    struct npu_file file;
    enum npu_result result = npu_read_file(&file, bytes, length_bytes);
    if (result == NPU_OK) {
        model_bytes = file.memory_bytes < MODEL_BYTES ? file.memory_bytes : MODEL_BYTES;
        result = npu_load(&npu, &model, &file, MODEL_ADDRESS, model_bytes);
    }
    if (result == NPU_OK) {
        result = infer(&file);
        require(npu_unload(&model) == NPU_OK);
    }
    return result;
}

int main(void) {
    struct npu_port port = npu_library_port;
    port.read = checked_read;
    port.write = checked_write;
    require(npu_open(&npu, &port, NULL, 0, DEVICE_ADDRESS, NPU_DEVICE_BYTES(0)) == NPU_OK);
    __asm__ volatile("csrw mie, %0" ::"r"(MIE_EXTERNAL));
    MAILBOX->state = IDLE;
    for (;;) {
        RC_INTC->pending = UINT32_MAX;
        uint32_t state = MAILBOX->state;
        if (state != HAS_IMAGE && state != HAS_MODEL) {
            __asm__ volatile("wfi");
            continue;
        }
        uint32_t length_bytes = MAILBOX->length_bytes;
        uint8_t *block = take_block(MAILBOX->misalignment + length_bytes);
        uint8_t *bytes = block + MAILBOX->misalignment;
        npu_library_port.read(NULL, (uintptr_t)MAILBOX->bytes, bytes, length_bytes);
        MAILBOX->result = state == HAS_IMAGE ? npu_check_image(bytes, length_bytes)
                                             : try_model(bytes, length_bytes);
        free_block(block);
        MAILBOX->state = HAS_RESULT;
        RC_MAILBOX->host_interrupt = 1;
    }
}
