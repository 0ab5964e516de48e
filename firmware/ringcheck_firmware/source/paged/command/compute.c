// What the compute commands have in common.
#include "operand.h"

static bool meet(const struct tensor *a, const struct tensor *b) {
    return b->length_bytes != 0 && a->offset < b->offset + b->length_bytes &&
           b->offset < a->offset + a->length_bytes;
}

enum rc_status compute_prepare(struct queue *queue, const struct tensors *tensors,
                               uint32_t output_channels) {
    const struct context *context = context_by_id(queue->context_id);
    const struct tensor *all[] = {&tensors->output, &tensors->input, &tensors->weights,
                                  &tensors->scales};
    if (tensors->scales.offset % 4 != 0) {
        return RC_STATUS_MISALIGNED;
    }
    for (size_t index = 0; index < COUNT_OF(all); index++) {
        if (!fits(all[index]->offset, all[index]->length_bytes, context->tensor_bytes)) {
            return RC_STATUS_OUT_OF_RANGE;
        }
    }
    for (size_t index = 1; index < COUNT_OF(all); index++) {
        if (meet(&tensors->output, all[index])) {
            return RC_STATUS_OVERLAP;
        }
    }
    struct rc_compute_job *job = &queue->job.compute;
    job->input_address = context->tensor_address + tensors->input.offset;
    job->output_address = context->tensor_address + tensors->output.offset;
    job->weights_address = context->tensor_address + tensors->weights.offset;
    job->scales_address = context->tensor_address + tensors->scales.offset;
    job->channel_groups = (uint16_t)((output_channels + RC_CORE_LANES - 1) / RC_CORE_LANES);
    job->last_group_lanes = (uint8_t)((output_channels - 1) % RC_CORE_LANES + 1);
    queue->work.action = ACTION_START_COMPUTE;
    return RC_STATUS_OK;
}

static bool is_int8(int32_t value) {
    return value >= INT8_MIN && value <= INT8_MAX;
}

bool compute_has_valid_numbers(const struct rc_compute_job *job) {
    return job->precision == RC_PRECISION_INT8 && is_int8(job->input_zero_point) &&
           is_int8(job->output_zero_point) && is_int8(job->output_min) &&
           is_int8(job->output_max) && job->output_min <= job->output_max;
}

static bool is_valid_axis(uint32_t input, uint32_t output, uint32_t kernel_size, uint32_t stride,
                          uint32_t dilation, uint32_t pad) {
    return input != 0 && output != 0 && kernel_size != 0 && stride != 0 && dilation != 0 &&
           pad <= (kernel_size - 1) * dilation && (output - 1) * stride < input + pad;
}

enum rc_status compute_begin_window(struct queue *queue, const struct rc_window_command *window,
                                    enum rc_compute_operation operation, uint32_t tap_multiplies,
                                    struct tensors *tensors) {
    struct rc_compute_job *job = memset(&queue->job, 0, sizeof queue->job);
    job->operation = operation;
    job->precision = window->precision;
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

    uint32_t input_pixels = (uint32_t)window->input_height * window->input_width;
    uint32_t output_pixels = (uint32_t)window->output_height * window->output_width;
    uint32_t taps = (uint32_t)window->kernel_height * window->kernel_width;
    tensors->input =
        (struct tensor){window->input_offset, product(input_pixels, window->input_channels)};
    tensors->output =
        (struct tensor){window->output_offset, product(output_pixels, window->output_channels)};
    bool is_valid =
        window->input_channels != 0 && window->output_channels != 0 &&
        compute_has_valid_numbers(job) &&
        is_valid_axis(window->input_height, window->output_height, window->kernel_height,
                      window->stride_height, window->dilation_height, window->pad_top) &&
        is_valid_axis(window->input_width, window->output_width, window->kernel_width,
                      window->stride_width, window->dilation_width, window->pad_left) &&
        product(tensors->output.length_bytes, taps * tap_multiplies) <= RC_MAX_MULTIPLIES;
    return is_valid ? RC_STATUS_OK : RC_STATUS_BAD_ARGUMENT;
}
