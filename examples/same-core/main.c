// Runs one model twice on the controller: through the driver and the firmware, and in plain C.
#include "npu_library.h"
#include "plain.h"
#include "ringcheck_registers.h"

#define SEMIHOST_WRITE0 0x04
#define SEMIHOST_EXIT_EXTENDED 0x20
#define APPLICATION_EXIT 0x20026
#define SHOWN_ELEMENTS 16

extern const uint8_t model_start[], model_end[], inputs_start[], expected_start[], expected_end[];
extern uint8_t free_ddr[];
uint32_t semihost(uint32_t operation, const void *argument);

static struct npu_device npu;
static struct npu_model model;
static struct npu_file file;

static void print(const char *text) {
    semihost(SEMIHOST_WRITE0, text);
}

static void print_number(const char *before, uint32_t value) {
    char text[11] = {0};
    char *digit = &text[10];
    do {
        *--digit = (char)('0' + value % 10);
    } while ((value /= 10) != 0);
    print(before);
    print(digit);
}

static _Noreturn void stop(uint32_t code) {
    for (;;) {
        semihost(SEMIHOST_EXIT_EXTENDED, (const uint32_t[]){APPLICATION_EXIT, code});
    }
}

static _Noreturn void fail(const char *what, const char *cause) {
    print(what);
    print(": ");
    print(cause);
    print("\n");
    stop(1);
}

static void require(const char *call, enum npu_result result) {
    if (result != NPU_OK) {
        fail(call, npu_result_text(result));
    }
}

static uint8_t *take_ddr(uint32_t length_bytes) {
    static uint32_t used_bytes;
    uint8_t *start = free_ddr + used_bytes;
    if (length_bytes > RC_INFO->ddr_base + RC_INFO->ddr_bytes - (uintptr_t)start) {
        fail("the model", "needs more DDR than the chip has");
    }
    used_bytes += (length_bytes + NPU_ALIGNMENT - 1) / NPU_ALIGNMENT * NPU_ALIGNMENT;
    return start;
}

static struct npu_tensor input(uint32_t index) {
    struct npu_tensor tensor;
    require("npu_input", npu_input(&file, index, &tensor));
    return tensor;
}

static struct npu_tensor output(uint32_t index) {
    struct npu_tensor tensor;
    require("npu_output", npu_output(&file, index, &tensor));
    return tensor;
}

// Each of these two leaves the outputs one after another, and returns its cycles.
static uint32_t run_on_npu(uint8_t *outputs) {
    uint32_t address = (uintptr_t)take_ddr(NPU_DEVICE_BYTES(0));
    require("npu_open", npu_open(&npu, &npu_library_port, NULL, 0, address, NPU_DEVICE_BYTES(0)));
    address = (uintptr_t)take_ddr(file.memory_bytes);
    require("npu_load", npu_load(&npu, &model, &file, address, file.memory_bytes));

    uint32_t began_at = RC_TIMER->now;
    const uint8_t *inputs = inputs_start;
    for (uint32_t index = 0; index < file.input_count; index++) {
        uint32_t size_bytes = input(index).size_bytes;
        require("npu_write_input", npu_write_input(&model, index, inputs, size_bytes));
        inputs += size_bytes;
    }
    require("npu_run", npu_run(&model, NPU_FOREVER));
    for (uint32_t index = 0; index < file.output_count; index++) {
        uint32_t size_bytes = output(index).size_bytes;
        require("npu_read_output", npu_read_output(&model, index, outputs, size_bytes));
        outputs += size_bytes;
    }
    uint32_t cycles = RC_TIMER->now - began_at;
    npu_close(&npu);
    return cycles;
}

static uint32_t run_in_plain_c(uint8_t *outputs) {
    const struct plain_memory memory = {
        .share = take_ddr(file.tensor_bytes),
        .arena = take_ddr(file.arena_bytes),
        .scratch = take_ddr(PLAIN_SCRATCH_BYTES),
    };
    const uint8_t *inputs = inputs_start;
    for (uint32_t index = 0; index < file.input_count; index++) {
        struct npu_tensor tensor = input(index);
        __builtin_memcpy(memory.arena + tensor.arena_offset, inputs, tensor.size_bytes);
        inputs += tensor.size_bytes;
    }
    uint32_t cycles;
    if (!plain_run(&file, &memory, &cycles)) {
        fail("plain C", "the model has a command that plain.c lacks");
    }
    for (uint32_t index = 0; index < file.output_count; index++) {
        struct npu_tensor tensor = output(index);
        __builtin_memcpy(outputs, memory.arena + tensor.arena_offset, tensor.size_bytes);
        outputs += tensor.size_bytes;
    }
    return cycles;
}

static void report(const char *name, uint32_t cycles, const uint8_t *outputs) {
    struct npu_tensor tensor = output(0);
    uint32_t count = tensor.size_bytes / tensor.element_bytes;
    print_number(name, cycles);
    print(" cycles, output");
    for (uint32_t index = 0; index < count && index < SHOWN_ELEMENTS; index++) {
        int32_t value = tensor.element_bytes == 2 ? ((const int16_t *)outputs)[index]
                        : tensor.kind == 'i'      ? (int8_t)outputs[index]
                                                  : outputs[index];
        print_number(value < 0 ? " -" : " ", (uint32_t)(value < 0 ? -value : value));
    }
    print(count > SHOWN_ELEMENTS ? " ...\n" : "\n");
}

static void compare(const char *what, const uint8_t *found, const uint8_t *wanted, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) {
        if (found[index] != wanted[index]) {
            print(what);
            print_number(" at byte ", index);
            print("\n");
            stop(1);
        }
    }
}

int main(void) {
    require("npu_read_file", npu_read_file(&file, model_start, (size_t)(model_end - model_start)));
    uint32_t output_bytes = 0;
    for (uint32_t index = 0; index < file.output_count; index++) {
        output_bytes += output(index).size_bytes;
    }
    uint8_t *from_npu = take_ddr(output_bytes);
    uint8_t *from_plain_c = take_ddr(output_bytes);

    // The NPU goes first: plain.c trusts the commands, since the firmware has then accepted them.
    uint32_t npu_cycles = run_on_npu(from_npu);
    report("NPU      ", npu_cycles, from_npu);
    uint32_t plain_cycles = run_in_plain_c(from_plain_c);
    report("plain C  ", plain_cycles, from_plain_c);
    uint32_t tenths = (plain_cycles + npu_cycles / 20) / (npu_cycles / 10);
    print_number("speed-up ", tenths / 10);
    print_number(".", tenths % 10);
    print(" times, as modelled\n");

    compare("The two outputs differ", from_plain_c, from_npu, output_bytes);
    uint32_t expected_bytes = (uint32_t)(expected_end - expected_start);
    compare("The outputs differ from the expected one", from_npu, expected_start, expected_bytes);
    print(expected_bytes != 0 ? "Both outputs are the expected one.\n"
                              : "The outputs are equal.\n");
    stop(0);
}
