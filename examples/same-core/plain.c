// Takes a model's commands in turn. The commands without weights are here too.
#include "plain.h"

#include "ringcheck_registers.h"

static uint8_t *bytes_of(uint32_t handle, const struct npu_file *file,
                         const struct plain_memory *memory) {
    return handle == RC_TENSOR_HANDLE          ? memory->share
           : handle == RC_FIRST_BINDING_HANDLE ? (uint8_t *)file->constants
                                               : memory->arena;
}

static void copy(const struct rc_copy *job, const uint8_t *from, uint8_t *to) {
    for (int32_t plane = 0; plane < job->planes; plane++) {
        for (int32_t row = 0; row < job->rows; row++) {
            __builtin_memcpy(to + job->destination_offset + plane * job->destination_plane_stride +
                                 row * job->destination_row_stride,
                             from + job->source_offset + plane * job->source_plane_stride +
                                 row * job->source_row_stride,
                             job->row_bytes);
        }
    }
}

static void fill(const struct rc_fill *job, uint8_t *to) {
    for (int32_t plane = 0; plane < job->planes; plane++) {
        for (int32_t row = 0; row < job->rows; row++) {
            uint8_t *bytes = to + job->destination_offset + plane * job->destination_plane_stride +
                             row * job->destination_row_stride;
            for (uint32_t index = 0; index < job->row_bytes; index++) {
                bytes[index] = (uint8_t)(job->pattern >> index % 4 * 8);
            }
        }
    }
}

INLINE void pool(const struct rc_window_command *layer, uint8_t *share, bool is_int16,
                 bool is_average) {
    uint32_t index = 0;
    for (int32_t y = 0; y < layer->output_height; y++) {
        for (int32_t x = 0; x < layer->output_width; x++) {
            struct taps rows = rows_of(layer, y), columns = columns_of(layer, x);
            int32_t count = (rows.end - rows.first) * (columns.end - columns.first);
            for (uint32_t channel = 0; channel < layer->input_channels; channel++) {
                int32_t result = is_average ? 0 : INT32_MIN;
                for (int32_t i = rows.first; i < rows.end; i++) {
                    uint32_t at = under_tap(layer, rows, i, columns, columns.first) + channel;
                    for (int32_t j = columns.first; j < columns.end; j++) {
                        int32_t value = load(share + layer->input_offset, at, is_int16);
                        result = is_average ? result + value : value > result ? value : result;
                        at += layer->input_channels;
                    }
                }
                if (is_average) {
                    result = (result + (result < 0 ? -count : count) / 2) / count;
                }
                store(share + layer->output_offset, index++, is_int16, FINISH(result, layer));
            }
        }
    }
}

INLINE void average_pool_2d(const struct rc_window_command *layer, uint8_t *share, bool is_int16) {
    pool(layer, share, is_int16, true);
}

INLINE void max_pool_2d(const struct rc_window_command *layer, uint8_t *share, bool is_int16) {
    pool(layer, share, is_int16, false);
}

INLINE void add(const struct rc_add *layer, uint8_t *share, bool is_int16) {
    const struct scale *given = (const void *)(share + layer->scales_offset);
    const struct scale scales[] = {given[0], given[1], given[2]};
    int32_t headroom = 1 << (is_int16 ? 15 : 20);
    uint32_t index = 0;
    for (uint32_t y = 0; y < layer->height; y++) {
        for (uint32_t x = 0; x < layer->width; x++) {
            uint32_t other =
                (y % layer->addend_height * layer->addend_width + x % layer->addend_width) *
                layer->addend_channels;
            for (uint32_t left = layer->channels; left != 0; left--, index++) {
                int32_t a =
                    load(share + layer->input_offset, index, is_int16) - layer->input_zero_point;
                int32_t b =
                    load(share + layer->addend_offset, other, is_int16) - layer->addend_zero_point;
                int32_t sum = narrow(a * headroom, &scales[0]) + narrow(b * headroom, &scales[1]);
                store(share + layer->output_offset, index, is_int16,
                      FINISH(narrow(sum, &scales[2]), layer));
                other += layer->addend_channels != 1;
            }
        }
    }
}

INLINE void mean(const struct rc_mean *layer, uint8_t *share, bool is_int16) {
    const struct scale *scale = (const void *)(share + layer->scales_offset);
    for (uint32_t row = 0; row < layer->rows; row++) {
        for (uint32_t channel = 0; channel < layer->channels; channel++) {
            int32_t sum = -layer->input_zero_point * layer->terms;
            for (uint32_t term = row * layer->terms; term < (row + 1) * layer->terms; term++) {
                sum +=
                    load(share + layer->input_offset, term * layer->channels + channel, is_int16);
            }
            store(share + layer->output_offset, row * layer->channels + channel, is_int16,
                  FINISH(narrow(sum, scale), layer));
        }
    }
}

INLINE void relu(const struct rc_relu *layer, uint8_t *share, bool is_int16) {
    const struct scale scale = *(const struct scale *)(share + layer->scales_offset);
    for (uint32_t index = 0; index < (uint32_t)layer->rows * layer->channels; index++) {
        int32_t value =
            load(share + layer->input_offset, index, is_int16) - layer->input_zero_point;
        store(share + layer->output_offset, index, is_int16, FINISH(narrow(value, &scale), layer));
    }
}

INLINE void pad(const struct rc_pad *layer, uint8_t *share, bool is_int16) {
    uint32_t from = 0, to = 0;
    for (uint32_t y = 0; y < layer->output_height; y++) {
        for (uint32_t x = 0; x < layer->output_width; x++) {
            bool is_inside = y - layer->rows_before < layer->input_height &&
                             x - layer->columns_before < layer->input_width;
            for (uint32_t channel = 0; channel < layer->output_channels; channel++) {
                store(share + layer->output_offset, to++, is_int16,
                      is_inside && channel - layer->channels_before < layer->input_channels
                          ? load(share + layer->input_offset, from++, is_int16)
                          : layer->value);
            }
        }
    }
}

INLINE void concatenation(const struct rc_concatenation *layer, uint8_t *share, bool is_int16) {
    uint32_t first = 0, second = 0, to = 0;
    for (uint32_t row = 0; row < layer->rows; row++) {
        for (uint32_t channel = 0; channel < layer->output_channels; channel++) {
            store(share + layer->output_offset, to++, is_int16,
                  channel < layer->input_channels
                      ? load(share + layer->input_offset, first++, is_int16)
                      : load(share + layer->second_offset, second++, is_int16));
        }
    }
}

INLINE void reshape(const struct rc_reshape *layer, uint8_t *share, bool is_int16) {
    for (uint32_t index = 0; index < (uint32_t)layer->rows * layer->channels; index++) {
        store(share + layer->output_offset, index, is_int16,
              load(share + layer->input_offset, index, is_int16));
    }
}

static int32_t saturate(int64_t value) {
    return value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : (int32_t)value;
}

static void softmax(const struct rc_softmax *layer, uint8_t *share) {
    const int32_t *exponentials = (const void *)(share + layer->table_offset);
    for (uint32_t row = 0; row < layer->rows; row++) {
        const int8_t *input = (const int8_t *)share + layer->input_offset + row * layer->channels;
        uint8_t *output = share + layer->output_offset + row * layer->channels;
        int32_t largest = INT8_MIN;
        uint32_t total = 0;
        for (uint32_t index = 0; index < layer->channels; index++) {
            largest = input[index] > largest ? input[index] : largest;
        }
        for (uint32_t index = 0; index < layer->channels; index++) {
            total += (uint32_t)round_shift(exponentials[largest - input[index]], 12);
        }
        int32_t bits = 35;
        for (; total != 0 && total >> 31 == 0; total <<= 1) {
            bits--;
        }
        int32_t half = (int32_t)(total >> 1);
        int32_t x = 1515870810 + high(half, -1010580540);
        for (int step = 0; step < 3; step++) {
            x += saturate((int64_t)high(x, (1 << 29) - high(half, x)) * 4);
        }
        int32_t reciprocal = saturate((int64_t)x * 2);
        for (uint32_t index = 0; index < layer->channels; index++) {
            int32_t part = high(reciprocal, exponentials[largest - input[index]]);
            output[index] = (uint8_t)(clamp(bits > 31 ? 0 : round_shift(part, bits), 0, 255) - 128);
        }
    }
}

// The compiler makes a version for each precision. It knows that no store changes the copy.
#define BY_PRECISION(opcode, function, type)                                                       \
    case RC_OPCODE_##opcode: {                                                                     \
        const struct rc_##type layer = *(const struct rc_##type *)payload;                         \
        if (layer.precision == RC_PRECISION_INT8) {                                                \
            function(&layer, share, false);                                                        \
        } else {                                                                                   \
            function(&layer, share, true);                                                         \
        }                                                                                          \
        return true;                                                                               \
    }

static bool compute(uint32_t opcode, const void *payload, uint8_t *share, void *scratch) {
    switch (opcode) {
        BY_PRECISION(AVERAGE_POOL_2D, average_pool_2d, window_command)
        BY_PRECISION(MAX_POOL_2D, max_pool_2d, window_command)
        BY_PRECISION(ADD, add, add)
        BY_PRECISION(MEAN, mean, mean)
        BY_PRECISION(RELU, relu, relu)
        BY_PRECISION(PAD, pad, pad)
        BY_PRECISION(CONCATENATION, concatenation, concatenation)
        BY_PRECISION(RESHAPE, reshape, reshape)
    case RC_OPCODE_CONV_2D:
        plain_conv_2d(payload, share, scratch);
        return true;
    case RC_OPCODE_DEPTHWISE_CONV_2D:
        plain_depthwise_conv_2d(payload, share);
        return true;
    case RC_OPCODE_FULLY_CONNECTED:
        plain_fully_connected(payload, share);
        return true;
    case RC_OPCODE_SOFTMAX:
        softmax(payload, share);
        return true;
    default:
        return false;
    }
}

bool plain_run(const struct npu_file *file, const struct plain_memory *memory, uint32_t *cycles) {
    *cycles = 0;
    for (uint32_t at = 0; at < file->commands_bytes;) {
        struct rc_command_header header;
        union {
            uint8_t bytes[RC_COMMAND_BYTES];
            struct rc_copy copy;
            struct rc_fill fill;
        } payload;
        __builtin_memcpy(&header, file->commands + at, sizeof header);
        __builtin_memcpy(&payload, file->commands + at + sizeof header,
                         header.length_bytes - sizeof header);
        at += header.length_bytes;
        if (header.opcode == RC_OPCODE_COPY) {
            copy(&payload.copy, bytes_of(payload.copy.source, file, memory),
                 bytes_of(payload.copy.destination, file, memory));
        } else if (header.opcode == RC_OPCODE_FILL) {
            fill(&payload.fill, bytes_of(payload.fill.destination, file, memory));
        } else if (header.opcode != RC_OPCODE_NOP && header.opcode != RC_OPCODE_BARRIER) {
            uint32_t began_at = RC_TIMER->now;
            if (!compute(header.opcode, &payload, memory->share, memory->scratch)) {
                return false;
            }
            *cycles += RC_TIMER->now - began_at;
        }
    }
    return true;
}
