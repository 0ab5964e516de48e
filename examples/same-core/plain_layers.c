// Convolutions and fully connected layers. The int8 ones are written as a library for a
// microcontroller would write them: several sums at a time, which share their loads.
#include "plain.h"

#define UNROLL _Pragma("GCC unroll 8")

#define PIXELS 4
#define CHANNELS 2
#define WIDE_CHANNELS 8

static int32_t wide(int64_t value, const struct scale *scale) {
    int64_t sum = value + (int64_t)((uint64_t)scale->bias_high << 32 | scale->bias_low);
    int32_t multiplier = clamp((int32_t)(((int64_t)scale->multiplier + (1 << 15)) >> 16), 0, 32767);
    int64_t scaled =
        (sum * multiplier + ((int64_t)1 << (14 - scale->shift))) >> (15 - scale->shift);
    return scaled < INT32_MIN ? INT32_MIN : scaled > INT32_MAX ? INT32_MAX : (int32_t)scaled;
}

// Any convolution, one sum at a time.
static void convolve_simply(const struct rc_window_command *layer, uint8_t *share,
                            bool is_depthwise) {
    const uint8_t *input = share + layer->input_offset;
    const int8_t *weights = (const int8_t *)share + layer->weights_offset;
    const struct scale *scales = (const void *)(share + layer->scales_offset);
    bool is_int16 = layer->precision != RC_PRECISION_INT8;
    int32_t outputs = layer->output_channels, inputs = layer->input_channels;
    int32_t depth = is_depthwise ? 1 : inputs;
    uint32_t index = 0;
    for (int32_t y = 0; y < layer->output_height; y++) {
        for (int32_t x = 0; x < layer->output_width; x++) {
            struct taps rows = rows_of(layer, y), columns = columns_of(layer, x);
            for (int32_t channel = 0; channel < outputs; channel++) {
                int32_t first = is_depthwise ? channel / (outputs / inputs) : 0;
                int64_t sum = 0;
                for (int32_t i = rows.first; i < rows.end; i++) {
                    for (int32_t j = columns.first; j < columns.end; j++) {
                        uint32_t at = under_tap(layer, rows, i, columns, j) + first;
                        int32_t tap = i * layer->kernel_width + j;
                        int32_t taps = layer->kernel_height * layer->kernel_width;
                        const int8_t *weight =
                            weights + (is_depthwise ? tap * outputs + channel
                                                    : (channel * taps + tap) * inputs);
                        for (int32_t k = 0; k < depth; k++) {
                            sum += (load(input, at + k, is_int16) - layer->input_zero_point) *
                                   weight[k];
                        }
                    }
                }
                int32_t value = layer->precision == RC_PRECISION_INT16
                                    ? wide(sum, &scales[channel])
                                    : narrow((int32_t)sum, &scales[channel]);
                store(share + layer->output_offset, index++, is_int16, FINISH(value, layer));
            }
        }
    }
}

// Lays out one window without its zero point, in every PIXELS-th element.
static void gather_window(const struct rc_window_command *layer, const int8_t *input, int32_t y,
                          int32_t x, int16_t *restrict to) {
    struct taps rows = rows_of(layer, y), columns = columns_of(layer, x);
    int32_t channels = layer->input_channels, zero_point = layer->input_zero_point;
    for (int32_t i = 0; i < layer->kernel_height; i++) {
        for (int32_t j = 0; j < layer->kernel_width; j++) {
            int16_t *end = to + channels * PIXELS;
            if (i >= rows.first && i < rows.end && j >= columns.first && j < columns.end) {
                for (const int8_t *from = input + under_tap(layer, rows, i, columns, j); to != end;
                     to += PIXELS) {
                    *to = (int16_t)(*from++ - zero_point);
                }
            }
            for (; to != end; to += PIXELS) {
                *to = 0;
            }
        }
    }
}

INLINE void add_products(int32_t sums[CHANNELS][PIXELS], const int16_t *windows, int32_t first,
                         int32_t second) {
    UNROLL for (int32_t pixel = 0; pixel < PIXELS; pixel++) {
        sums[0][pixel] += windows[pixel] * first;
        sums[1][pixel] += windows[pixel] * second;
    }
    // Or else the compiler would load for all the unrolled steps at once, and run out of registers.
    __asm__ volatile(""
                     : "+r"(sums[0][0]), "+r"(sums[0][1]), "+r"(sums[0][2]), "+r"(sums[0][3]),
                       "+r"(sums[1][0]), "+r"(sums[1][1]), "+r"(sums[1][2]), "+r"(sums[1][3]));
}

void plain_conv_2d(const struct rc_window_command *given, uint8_t *share, int16_t *scratch) {
    const struct rc_window_command copy = *given, *layer = &copy; // No store can change this one.
    int32_t depth = layer->kernel_height * layer->kernel_width * layer->input_channels;
    if (layer->precision != RC_PRECISION_INT8 || depth > PLAIN_MAX_DEPTH) {
        convolve_simply(given, share, false);
        return;
    }
    const int8_t *weights = (const int8_t *)share + layer->weights_offset;
    const struct scale *scales = (const void *)(share + layer->scales_offset);
    int32_t channels = layer->output_channels, pixels = layer->output_height * layer->output_width;
    for (int32_t start = 0; start < pixels; start += PIXELS) {
        int32_t count = clamp(pixels - start, 0, PIXELS);
        for (int32_t pixel = 0; pixel < PIXELS; pixel++) {
            int32_t at = clamp(start + pixel, 0, pixels - 1);
            gather_window(given, (const int8_t *)share + layer->input_offset,
                          at / layer->output_width, at % layer->output_width, scratch + pixel);
        }
        for (int32_t channel = 0; channel < channels; channel += CHANNELS) {
            // A last channel with no partner is worked out twice.
            int32_t pair[CHANNELS] = {channel, channel + (channel + 1 < channels)};
            const int8_t *first = weights + pair[0] * depth, *second = weights + pair[1] * depth;
            const int16_t *windows = scratch;
            int32_t sums[CHANNELS][PIXELS] = {0};
            for (const int8_t *end = first + (depth & ~7); first != end;
                 first += 8, second += 8, windows += 8 * PIXELS) {
                UNROLL for (int32_t k = 0; k < 8; k++) {
                    add_products(sums, windows + k * PIXELS, first[k], second[k]);
                }
            }
            for (const int8_t *end = first + (depth & 7); first != end; windows += PIXELS) {
                add_products(sums, windows, *first++, *second++);
            }
            UNROLL for (int32_t half = 0; half < CHANNELS; half++) {
                const struct scale scale = scales[pair[half]];
                uint8_t *output = share + layer->output_offset + start * channels + pair[half];
                UNROLL for (int32_t pixel = 0; pixel < PIXELS; pixel++) {
                    if (pixel < count) {
                        output[pixel * channels] =
                            (uint8_t)FINISH(narrow(sums[half][pixel], &scale), layer);
                    }
                }
            }
        }
    }
}

// `step` is 0 if all the channels read one input channel, and otherwise 1.
INLINE void convolve_depthwise(const struct rc_window_command *given, uint8_t *share,
                               int32_t step) {
    const struct rc_window_command copy = *given, *layer = &copy;
    const struct scale *scales = (const void *)(share + layer->scales_offset);
    int32_t channels = layer->output_channels, zero_point = layer->input_zero_point;
    int32_t column_step = layer->dilation_width * layer->input_channels;
    int32_t row_step = layer->dilation_height * layer->input_width * layer->input_channels;
    uint8_t *output = share + layer->output_offset;
    for (int32_t y = 0; y < layer->output_height; y++) {
        for (int32_t x = 0; x < layer->output_width; x++, output += channels) {
            struct taps rows = rows_of(layer, y), columns = columns_of(layer, x);
            const int8_t *corner = (const int8_t *)share + layer->input_offset +
                                   under_tap(layer, rows, rows.first, columns, columns.first);
            const int8_t *weights = (const int8_t *)share + layer->weights_offset +
                                    (rows.first * layer->kernel_width + columns.first) * channels;
            for (int32_t next = 0; next < channels; next += WIDE_CHANNELS) {
                // The last group overlaps the one before, so that it too is whole.
                int32_t channel = clamp(next, 0, channels - WIDE_CHANNELS);
                int32_t sums[WIDE_CHANNELS] = {0};
                for (int32_t i = 0; i < rows.end - rows.first; i++) {
                    const int8_t *input = corner + i * row_step + channel * step;
                    const int8_t *weight = weights + i * layer->kernel_width * channels + channel;
                    for (int32_t left = columns.end - columns.first; left > 0; left--) {
                        UNROLL for (int32_t k = 0; k < WIDE_CHANNELS; k++) {
                            sums[k] += (input[k * step] - zero_point) * weight[k];
                        }
                        input += column_step;
                        weight += channels;
                    }
                }
                UNROLL for (int32_t k = 0; k < WIDE_CHANNELS; k++) {
                    output[channel + k] =
                        (uint8_t)FINISH(narrow(sums[k], &scales[channel + k]), layer);
                }
            }
        }
    }
}

void plain_depthwise_conv_2d(const struct rc_window_command *layer, uint8_t *share) {
    bool is_quick =
        layer->precision == RC_PRECISION_INT8 && layer->output_channels >= WIDE_CHANNELS;
    if (is_quick && layer->input_channels == layer->output_channels) {
        convolve_depthwise(layer, share, 1);
    } else if (is_quick && layer->input_channels == 1) {
        convolve_depthwise(layer, share, 0);
    } else {
        convolve_simply(layer, share, true);
    }
}

void plain_fully_connected(const struct rc_fully_connected *given, uint8_t *share) {
    const struct rc_fully_connected copy = *given, *layer = &copy;
    const struct scale *scales = (const void *)(share + layer->scales_offset);
    int32_t depth = layer->input_channels, channels = layer->output_channels;
    if (layer->precision != RC_PRECISION_INT8) {
        const struct rc_window_command as_window = {
            .input_offset = layer->input_offset,
            .output_offset = layer->output_offset,
            .weights_offset = layer->weights_offset,
            .scales_offset = layer->scales_offset,
            .input_height = layer->rows,
            .input_width = 1,
            .input_channels = layer->input_channels,
            .output_height = layer->rows,
            .output_width = 1,
            .output_channels = layer->output_channels,
            .kernel_height = 1,
            .kernel_width = 1,
            .stride_height = 1,
            .stride_width = 1,
            .dilation_height = 1,
            .dilation_width = 1,
            .input_zero_point = layer->input_zero_point,
            .output_zero_point = layer->output_zero_point,
            .output_min = layer->output_min,
            .output_max = layer->output_max,
            .precision = layer->precision,
        };
        convolve_simply(&as_window, share, false);
        return;
    }
    for (int32_t row = 0; row < layer->rows; row++) {
        for (int32_t channel = 0; channel < channels; channel += 4) {
            const int8_t *input = (const int8_t *)share + layer->input_offset + row * depth;
            const int8_t *weights[4];
            int32_t sums[4] = {0};
            UNROLL for (int32_t n = 0; n < 4; n++) {
                weights[n] = (const int8_t *)share + layer->weights_offset +
                             clamp(channel + n, 0, channels - 1) * depth;
            }
            _Pragma("GCC unroll 4") for (int32_t k = 0; k < depth; k++) {
                int32_t value = input[k] - layer->input_zero_point;
                UNROLL for (int32_t n = 0; n < 4; n++) {
                    sums[n] += value * weights[n][k];
                }
            }
            UNROLL for (int32_t n = 0; n < 4; n++) {
                if (channel + n < channels) {
                    share[layer->output_offset + row * channels + channel + n] =
                        (uint8_t)FINISH(narrow(sums[n], &scales[channel + n]), layer);
                }
            }
        }
    }
}
