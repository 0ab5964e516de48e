#include "unit.h"

#define ALL_OPTIONS                                                                                \
    (RC_PICTURE_OPTION_PLANAR | RC_PICTURE_OPTION_SIGNED | RC_PICTURE_OPTION_ANTIALIAS)

static bool is_valid_axis(uint32_t whole, uint32_t start, uint32_t used, uint32_t output) {
    return whole <= RC_MAX_PICTURE_SIDE && output <= RC_MAX_PICTURE_SIDE && used != 0 &&
           fits(start, used, whole);
}

// The sides are too short for this to wrap.
static uint32_t picture_bytes(uint32_t width, uint32_t height, uint32_t format) {
    if (format == RC_PIXEL_FORMAT_NV12) {
        return width * height / 2 * 3;
    }
    return width * height * (format == RC_PIXEL_FORMAT_GRAY ? 1 : 3);
}

enum rc_status kernel_picture(struct queue *queue, const struct command *command) {
    struct rc_picture *picture = &queue->job.vision.payload;
    copy_words(picture, &command->payload, sizeof *picture);
    uint32_t width = picture->source_width;
    uint32_t height = picture->source_height;
    if (picture->source_format > RC_PIXEL_FORMAT_NV12 ||
        picture->output_format > RC_PIXEL_FORMAT_GRAY || picture->options & ~ALL_OPTIONS ||
        !is_valid_axis(width, picture->crop_left, picture->crop_width, picture->output_width) ||
        !is_valid_axis(height, picture->crop_top, picture->crop_height, picture->output_height) ||
        (picture->source_format == RC_PIXEL_FORMAT_NV12 && (width | height) % 2 != 0)) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    const struct unit_operand operands[] = {
        {&picture->source, &picture->source_offset,
         picture_bytes(width, height, picture->source_format), 1},
        {&picture->destination, &picture->destination_offset,
         picture_bytes(picture->output_width, picture->output_height, picture->output_format), 1},
    };
    TRY(unit_prepare(queue, operands, COUNT_OF(operands)));
    queue->work.action = ACTION_START_VISION;
    return RC_STATUS_OK;
}
