// Generated from the construct definitions. Do not edit.
#ifndef RINGCHECK_MODEL_FILE_H
#define RINGCHECK_MODEL_FILE_H

#include <stddef.h>
#include <stdint.h>

#define RC_MODEL_FORMAT_VERSION 2
#define RC_MODEL_MAX_RANK 16
#define RC_MODEL_MAX_ARENA_BYTES 1073741824

// An input or an output of the model: dense, row-major and little-endian.
struct rc_tensor_entry {
    uint32_t arena_offset; // Where the host writes or reads it.
    uint32_t length_bytes; // The product of `shape` and `element_bytes`.
    uint32_t scale_bits; // A float32. A value q stands for scale * (q - zero_point).
    int32_t zero_point; // Zero if it is not quantized, as is the scale.
    uint8_t kind; // One of the letters i, u, f, c and b, as in NumPy.
    uint8_t element_bytes; // 1, 2, 4, 8 or 16.
    uint16_t rank; // How many of `shape` are used.
    uint32_t shape[16]; // The sizes, then zeros.
};
_Static_assert(sizeof(struct rc_tensor_entry) == 84, "size");
_Static_assert(offsetof(struct rc_tensor_entry, arena_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_tensor_entry, length_bytes) == 4, "offset");
_Static_assert(offsetof(struct rc_tensor_entry, scale_bits) == 8, "offset");
_Static_assert(offsetof(struct rc_tensor_entry, zero_point) == 12, "offset");
_Static_assert(offsetof(struct rc_tensor_entry, kind) == 16, "offset");
_Static_assert(offsetof(struct rc_tensor_entry, element_bytes) == 17, "offset");
_Static_assert(offsetof(struct rc_tensor_entry, rank) == 18, "offset");
_Static_assert(offsetof(struct rc_tensor_entry, shape) == 20, "offset");

// It ends where the manifest begins, and follows the entries of the inputs and outputs.
struct rc_load_table {
    uint16_t abi_major; // Of the commands.
    uint16_t abi_minor; // The oldest minor version that has them all.
    uint32_t needs_runtime; // 1 unless the NPU runs it all. The rest but `crc` is then zero.
    uint32_t features; // What the firmware must grant.
    uint32_t tensor_bytes; // Its share of tensor TCM.
    uint32_t arena_bytes; // The size of binding 1.
    uint32_t commands_offset; // From the start of the file.
    uint32_t commands_bytes; // The body of the CALL.
    uint32_t constants_offset; // From the start of the file.
    uint32_t constants_bytes; // The size of binding 0.
    uint32_t input_count; // Their entries come first.
    uint32_t output_count; // Their entries come next.
    uint32_t crc; // Of the commands, the constants, the entries and the fields above.
};
_Static_assert(sizeof(struct rc_load_table) == 48, "size");
_Static_assert(offsetof(struct rc_load_table, abi_major) == 0, "offset");
_Static_assert(offsetof(struct rc_load_table, abi_minor) == 2, "offset");
_Static_assert(offsetof(struct rc_load_table, needs_runtime) == 4, "offset");
_Static_assert(offsetof(struct rc_load_table, features) == 8, "offset");
_Static_assert(offsetof(struct rc_load_table, tensor_bytes) == 12, "offset");
_Static_assert(offsetof(struct rc_load_table, arena_bytes) == 16, "offset");
_Static_assert(offsetof(struct rc_load_table, commands_offset) == 20, "offset");
_Static_assert(offsetof(struct rc_load_table, commands_bytes) == 24, "offset");
_Static_assert(offsetof(struct rc_load_table, constants_offset) == 28, "offset");
_Static_assert(offsetof(struct rc_load_table, constants_bytes) == 32, "offset");
_Static_assert(offsetof(struct rc_load_table, input_count) == 36, "offset");
_Static_assert(offsetof(struct rc_load_table, output_count) == 40, "offset");
_Static_assert(offsetof(struct rc_load_table, crc) == 44, "offset");

// The end of the file.
struct rc_model_seal {
    uint32_t manifest_bytes; // The length of the JSON before this.
    uint8_t sha256[32]; // Of every byte before this field.
    uint32_t version; // Of the file's format.
    uint8_t magic[8]; // The byte 0x89, "RCEND", CR and LF.
};
_Static_assert(sizeof(struct rc_model_seal) == 48, "size");
_Static_assert(offsetof(struct rc_model_seal, manifest_bytes) == 0, "offset");
_Static_assert(offsetof(struct rc_model_seal, sha256) == 4, "offset");
_Static_assert(offsetof(struct rc_model_seal, version) == 36, "offset");
_Static_assert(offsetof(struct rc_model_seal, magic) == 40, "offset");

#endif
