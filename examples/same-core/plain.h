// A converted model in plain C, with no engine: the baseline for the NPU's speed-up.
#ifndef PLAIN_H
#define PLAIN_H

#include "npu_driver.h"
#include "ringcheck_protocol.h"

// A convolution with more weights than this for each channel takes a slower path.
#define PLAIN_MAX_DEPTH 16384
#define PLAIN_SCRATCH_BYTES (PLAIN_MAX_DEPTH * 4 * sizeof(int16_t))

struct plain_memory {
    uint8_t *share; // In place of tensor TCM.
    uint8_t *arena;
    void *scratch;
};

// False for a command that it lacks. `cycles` leaves out the copies, since a program that was
// written for the controller would leave its weights and tensors where they are.
bool plain_run(const struct npu_file *file, const struct plain_memory *memory, uint32_t *cycles);

// plain_layers.c: the commands with weights, where nearly all the time goes.
void plain_conv_2d(const struct rc_window_command *layer, uint8_t *share, int16_t *scratch);
void plain_depthwise_conv_2d(const struct rc_window_command *layer, uint8_t *share);
void plain_fully_connected(const struct rc_fully_connected *layer, uint8_t *share);

// The arithmetic of docs/protocol.md, under its names.

#define INLINE static inline __attribute__((always_inline))

INLINE int32_t clamp(int32_t value, int32_t low, int32_t high) {
    return value < low ? low : value > high ? high : value;
}

INLINE int32_t high(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

INLINE int32_t round_shift(int32_t value, int32_t bits) {
    int32_t mask = (int32_t)((1u << bits) - 1);
    return (value >> bits) + ((value & mask) > (mask >> 1) + (value < 0));
}

// A ChannelScale at any multiple of 4. The converter keeps its shift in range.
struct scale {
    uint32_t bias_low;
    int32_t bias_high;
    int32_t multiplier;
    int8_t shift;
};
_Static_assert(sizeof(struct scale) == sizeof(struct rc_channel_scale), "the same record");

INLINE int32_t narrow(int32_t value, const struct scale *scale) {
    uint32_t sum = (uint32_t)value + scale->bias_low;
    return scale->shift > 0 ? high((int32_t)(sum << scale->shift), scale->multiplier)
                            : round_shift(high((int32_t)sum, scale->multiplier), -scale->shift);
}

// The limits come first, so that nothing overflows.
#define FINISH(value, layer)                                                                       \
    (clamp(value, (layer)->output_min - (layer)->output_zero_point,                                \
           (layer)->output_max - (layer)->output_zero_point) +                                     \
     (layer)->output_zero_point)

INLINE int32_t load(const uint8_t *tensor, uint32_t index, bool is_int16) {
    return is_int16 ? ((const int16_t *)tensor)[index] : (int8_t)tensor[index];
}

INLINE void store(uint8_t *tensor, uint32_t index, bool is_int16, int32_t value) {
    if (is_int16) {
        ((int16_t *)tensor)[index] = (int16_t)value;
    } else {
        tensor[index] = (uint8_t)value;
    }
}

// The taps of a window, along one axis, that are inside the input.
struct taps {
    int32_t origin; // Of tap 0.
    int32_t first;
    int32_t end;
};

INLINE struct taps taps_inside(int32_t origin, int32_t kernel, int32_t dilation, int32_t size) {
    int32_t end = (size - origin + dilation - 1) / dilation;
    return (struct taps){origin, origin < 0 ? (dilation - 1 - origin) / dilation : 0,
                         end < kernel ? end : kernel};
}

INLINE struct taps rows_of(const struct rc_window_command *layer, int32_t y) {
    return taps_inside(y * layer->stride_height - layer->pad_top, layer->kernel_height,
                       layer->dilation_height, layer->input_height);
}

INLINE struct taps columns_of(const struct rc_window_command *layer, int32_t x) {
    return taps_inside(x * layer->stride_width - layer->pad_left, layer->kernel_width,
                       layer->dilation_width, layer->input_width);
}

// The index of the first channel under a tap.
INLINE uint32_t under_tap(const struct rc_window_command *layer, struct taps rows, int32_t i,
                          struct taps columns, int32_t j) {
    int32_t row = rows.origin + i * layer->dilation_height;
    int32_t column = columns.origin + j * layer->dilation_width;
    return (uint32_t)((row * layer->input_width + column) * layer->input_channels);
}

#endif
