// A freestanding driver that runs converted models on the reference NPU.
//
// It allocates nothing, has no global state, and needs only memcpy and memset from outside. The
// host must be little-endian. One thread at a time may use a device and its models.
#ifndef NPU_DRIVER_H
#define NPU_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NPU_MAX_MODELS 8
#define NPU_MAX_RANK 16
// Of each range of DDR that the driver is given.
#define NPU_ALIGNMENT 4096u
// The DDR that npu_open needs.
#define NPU_DEVICE_BYTES(image_bytes) (NPU_ALIGNMENT + (image_bytes))
#define NPU_FOREVER UINT32_MAX

// A number never changes its meaning. Later releases may add more.
enum npu_result {
    NPU_OK = 0,
    NPU_ERROR_ARGUMENT = 1,      // A null pointer, or a wrong index or size.
    NPU_ERROR_STATE = 2,         // The call is out of turn.
    NPU_ERROR_MEMORY = 3,        // The range is too small, misaligned, in use, or not in DDR.
    NPU_ERROR_IMAGE = 4,         // The firmware is damaged, or too large for the chip.
    NPU_ERROR_ABI = 5,           // The firmware or the model is for another protocol version.
    NPU_ERROR_NOT_CONVERTED = 6, // The file does not end as a converted model does.
    NPU_ERROR_OLD_FORMAT = 7,    // `ringcheck convert OLD -o NEW` brings it up to date.
    NPU_ERROR_NEW_FORMAT = 8,    // It needs a later driver.
    NPU_ERROR_DAMAGED = 9,       // A field is out of bounds, or the CRC is wrong.
    NPU_ERROR_NEEDS_CPU = 10,    // Some of its operators are not on the NPU.
    NPU_ERROR_FEATURE = 11,      // The firmware lacks a feature, or the model is encrypted.
    NPU_ERROR_NO_RESOURCES = 12, // Too little tensor TCM is free, or too many models are loaded.
    NPU_ERROR_TIMEOUT = 13,      // The inference is still running.
    NPU_ERROR_REFUSED = 14,      // The firmware refused a command or a request.
    NPU_ERROR_ENGINE = 15,       // An engine failed or hung. The inference can be submitted again.
    NPU_ERROR_RESET = 16,        // The device was reset: call npu_recover.
    NPU_ERROR_UNRESPONSIVE = 17, // The device is silent, or answers nonsense: call npu_recover.
};

// How to reach the chip. Addresses are those of its own bus. Accesses must take effect in the order
// of the calls, and bypass the host's cache.
struct npu_port {
    void *user;
    void (*read)(void *user, uint32_t address, void *bytes, uint32_t length_bytes);
    void (*write)(void *user, uint32_t address, const void *bytes, uint32_t length_bytes);
    uint32_t (*read_register)(void *user, uint32_t address);
    void (*write_register)(void *user, uint32_t address, uint32_t value);
    // Waits for the host interrupt, or this many of the chip's cycles. It may return sooner.
    void (*wait)(void *user, uint32_t max_cycles);
};

// Dense, row-major and little-endian. A value q stands for scale * (q - zero_point).
struct npu_tensor {
    uint32_t size_bytes;
    uint32_t arena_offset;
    float scale;
    int32_t zero_point;
    char kind; // 'i' signed, 'u' unsigned, 'f' float, 'c' complex, or 'b' bool.
    uint8_t element_bytes;
    uint16_t rank;
    uint32_t shape[NPU_MAX_RANK];
};

// A converted model whose fields have been checked. It points into the file's bytes.
struct npu_file {
    uint32_t memory_bytes; // The DDR that npu_load needs.
    uint32_t tensor_bytes; // Its share of tensor TCM.
    uint32_t input_count;
    uint32_t output_count;
    uint32_t features;
    uint32_t arena_bytes;
    uint32_t commands_bytes;
    uint32_t constants_bytes;
    const uint8_t *commands;
    const uint8_t *constants;
    const uint8_t *entries;
};

// The caller provides the next two, which must not move while they are in use. Their members are
// the driver's own, but for `status`.
struct npu_model {
    struct npu_device *device;
    struct npu_file file;
    uint32_t address;
    uint32_t context;
    uint32_t queue;
    uint32_t buffers[3];
    uint16_t sequence;
    uint16_t generation;
    uint8_t slot;
    bool is_running;
    bool is_quarantined;
    enum npu_result outcome;
};

struct npu_device {
    uint16_t status; // The protocol's Status in the latest reply or completion.
    uint16_t epoch;
    uint16_t last_epoch;
    uint8_t slot_count;
    bool is_open;
    enum npu_result health;
    struct npu_port port;
    const uint8_t *image;
    uint32_t image_bytes;
    uint32_t resident_bytes;
    uint32_t address;
    uint32_t features;
    uint32_t sequence;
    uint32_t heartbeat;
    uint32_t heartbeat_at;
    struct npu_model *models[NPU_MAX_MODELS];
};

// A short phrase, for any number.
const char *npu_result_text(enum npu_result result);

// These need no device. The bytes may be anything, at any alignment.
enum npu_result npu_check_image(const void *image, size_t length_bytes);
enum npu_result npu_read_file(struct npu_file *file, const void *bytes, size_t length_bytes);
enum npu_result npu_input(const struct npu_file *file, uint32_t index, struct npu_tensor *tensor);
enum npu_result npu_output(const struct npu_file *file, uint32_t index, struct npu_tensor *tensor);

// Resets the chip, and boots a raw firmware image, which must stay in place until npu_close. The
// image is null if the port has the firmware. The range is of DDR.
enum npu_result npu_open(struct npu_device *device, const struct npu_port *port, const void *image,
                         size_t image_bytes, uint32_t address, uint32_t length_bytes);

// Stops the chip and unloads every model. All of their DDR is the caller's again.
void npu_close(struct npu_device *device);

// Copies the model to this range of DDR. The file's bytes must stay in place until it is unloaded.
enum npu_result npu_load(struct npu_device *device, struct npu_model *model,
                         const struct npu_file *file, uint32_t address, uint32_t length_bytes);

// Drops any inference that is running. On an error the model is still loaded.
enum npu_result npu_unload(struct npu_model *model);

// An input starts as zeros, and keeps its value through inferences and resets.
enum npu_result npu_write_input(struct npu_model *model, uint32_t index, const void *bytes,
                                size_t length_bytes);

// Only after an inference that succeeded, and before the next input is written.
enum npu_result npu_read_output(struct npu_model *model, uint32_t index, void *bytes,
                                size_t length_bytes);

// Starts an inference. Each model runs one at a time, and different models run concurrently.
enum npu_result npu_submit(struct npu_model *model);

// Gives the result of the latest inference, as often as it is asked. A timeout of 0 polls.
enum npu_result npu_wait(struct npu_model *model, uint32_t timeout_cycles);

// npu_submit, then npu_wait.
enum npu_result npu_run(struct npu_model *model, uint32_t timeout_cycles);

// Stops the inference, if one is running. It then has no result.
enum npu_result npu_cancel(struct npu_model *model);

// Brings the device back, with every model and its inputs. An inference that was cut short gets
// NPU_ERROR_RESET, and is not run again. On a healthy device this does nothing.
enum npu_result npu_recover(struct npu_device *device);

#ifdef __cplusplus
}
#endif

#endif
