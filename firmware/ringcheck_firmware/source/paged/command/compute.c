// What the compute commands have in common.
#include "device.h"
#include "operand.h"

struct rc_compute_job *compute_begin(struct queue *queue, enum rc_compute_operation operation,
                                     uint8_t precision) {
    struct rc_compute_job *job = memset(&queue->job, 0, sizeof queue->job);
    job->operation = operation;
    job->precision = precision;
    return job;
}

static bool is_int8(int32_t value) {
    return value >= INT8_MIN && value <= INT8_MAX;
}

// The fields are 16 bits wide, so any value suits int16 activations.
static bool has_valid_numbers(const struct rc_compute_job *job) {
    if (job->precision > RC_PRECISION_INT16_BIAS32 || job->output_min > job->output_max) {
        return false;
    }
    return job->precision != RC_PRECISION_INT8 ||
           (is_int8(job->input_zero_point) && is_int8(job->addend_zero_point) &&
            is_int8(job->output_zero_point) && is_int8(job->output_min) &&
            is_int8(job->output_max));
}

static bool meet(const struct span *a, const struct span *b) {
    return b->length_bytes != 0 && a->offset < b->offset + b->length_bytes &&
           b->offset < a->offset + a->length_bytes;
}

static enum rc_status check_operands(const struct tensors *tensors, uint32_t element_bytes,
                                     uint32_t share_bytes) {
    const struct span all[] = {
        {tensors->output.offset, product(tensors->output.elements, element_bytes)},
        {tensors->input.offset, product(tensors->input.elements, element_bytes)},
        {tensors->second_input.offset, product(tensors->second_input.elements, element_bytes)},
        tensors->weights,
        tensors->table,
        tensors->scales,
    };
    uint32_t offsets =
        tensors->input.offset | tensors->second_input.offset | tensors->output.offset;
    if (offsets % element_bytes != 0 || (tensors->table.offset | tensors->scales.offset) % 4 != 0) {
        return RC_STATUS_MISALIGNED;
    }
    for (size_t index = 0; index < COUNT_OF(all); index++) {
        if (!fits(all[index].offset, all[index].length_bytes, share_bytes)) {
            return RC_STATUS_OUT_OF_RANGE;
        }
    }
    for (size_t index = 1; index < COUNT_OF(all); index++) {
        if (meet(&all[0], &all[index])) {
            return RC_STATUS_OVERLAP;
        }
    }
    return RC_STATUS_OK;
}

enum rc_status compute_prepare(struct queue *queue, const struct tensors *tensors) {
    const struct context *context = context_by_id(queue->context_id);
    struct rc_compute_job *job = &queue->job.compute;
    if (tensors->multiplies == 0 || tensors->multiplies > RC_MAX_MULTIPLIES ||
        !has_valid_numbers(job)) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    bool is_int16 = job->precision != RC_PRECISION_INT8;
    if (is_int16 && !(device.granted_features & RC_FEATURE_INT16)) {
        return RC_STATUS_FEATURE_DISABLED;
    }
    TRY(check_operands(tensors, is_int16 ? 2 : 1, context->tensor_bytes));
    job->input_address = context->tensor_address + tensors->input.offset;
    job->output_address = context->tensor_address + tensors->output.offset;
    // No command has more than one of these three.
    job->weights_address = context->tensor_address + tensors->weights.offset +
                           tensors->table.offset + tensors->second_input.offset;
    job->scales_address = context->tensor_address + tensors->scales.offset;
    uint32_t output_channels = tensors->output_channels;
    job->channel_groups = (uint16_t)((output_channels + RC_CORE_LANES - 1) / RC_CORE_LANES);
    job->last_group_lanes = (uint8_t)((output_channels - 1) % RC_CORE_LANES + 1);
    queue->work.action = ACTION_START_COMPUTE;
    return RC_STATUS_OK;
}

static bool is_valid_axis(uint32_t input, uint32_t output, uint32_t kernel_size, uint32_t stride,
                          uint32_t dilation, uint32_t pad) {
    return input != 0 && output != 0 && kernel_size != 0 && stride != 0 && dilation != 0 &&
           pad <= (kernel_size - 1) * dilation && (output - 1) * stride < input + pad;
}

enum rc_status compute_begin_window(struct queue *queue, const struct rc_window_command *window,
                                    enum rc_compute_operation operation, uint32_t tap_multiplies,
                                    struct tensors *tensors) {
    struct rc_compute_job *job = compute_begin(queue, operation, window->precision);
    job->input_height = window->input_height;
    job->input_width = window->input_width;
    job->input_channels = window->input_channels;
    job->output_height = window->output_height;
    job->output_width = window->output_width;
    job->kernel_height = window->kernel_height;
    job->kernel_width = window->kernel_width;
    job->stride_height = window->stride_height;
    job->stride_width = window->stride_width;
    job->dilation_height = window->dilation_height;
    job->dilation_width = window->dilation_width;
    job->pad_top = window->pad_top;
    job->pad_left = window->pad_left;
    job->input_zero_point = window->input_zero_point;
    job->output_zero_point = window->output_zero_point;
    job->output_min = window->output_min;
    job->output_max = window->output_max;

    uint32_t taps = (uint32_t)window->kernel_height * window->kernel_width;
    uint32_t inputs = volume(window->input_height, window->input_width, window->input_channels);
    uint32_t outputs = volume(window->output_height, window->output_width, window->output_channels);
    *tensors = (struct tensors){
        .input = {window->input_offset, inputs},
        .output = {window->output_offset, outputs},
        .output_channels = window->output_channels,
        .multiplies = product(outputs, taps * tap_multiplies),
    };
    bool is_valid =
        window->input_channels != 0 &&
        is_valid_axis(window->input_height, window->output_height, window->kernel_height,
                      window->stride_height, window->dilation_height, window->pad_top) &&
        is_valid_axis(window->input_width, window->output_width, window->kernel_width,
                      window->stride_width, window->dilation_width, window->pad_left);
    return is_valid ? RC_STATUS_OK : RC_STATUS_BAD_ARGUMENT;
}

enum rc_status compute_pool(struct queue *queue, const struct rc_window_command *pool,
                            enum rc_compute_operation operation) {
    struct tensors tensors;
    if (pool->output_channels != pool->input_channels || pool->dilation_height != 1 ||
        pool->dilation_width != 1 || pool->weights_offset != 0 || pool->scales_offset != 0 ||
        pool->input_zero_point != 0 || pool->output_zero_point != 0) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    TRY(compute_begin_window(queue, pool, operation, 1, &tensors));
    return compute_prepare(queue, &tensors);
}
