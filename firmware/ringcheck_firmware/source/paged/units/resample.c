#include "unit.h"

enum rc_status kernel_resample(struct queue *queue, const struct command *command) {
    struct rc_resample *resample = &queue->job.audio.payload;
    copy_words(resample, &command->payload, sizeof *resample);
    if (resample->up == 0 || resample->down == 0 ||
        product(resample->output_frames, (resample->taps + resample->up - 1u) / resample->up) >
            RC_MAX_MULTIPLIES) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    const struct unit_operand operands[] = {
        {&resample->source, &resample->source_offset,
         product(resample->source_frames, resample->channels * 2u), 2},
        {&resample->filter, &resample->filter_offset, resample->taps * 4u, 4},
        {&resample->destination, &resample->destination_offset, product(resample->output_frames, 2),
         2},
    };
    TRY(unit_prepare(queue, operands, COUNT_OF(operands)));
    queue->work.action = ACTION_START_AUDIO;
    return RC_STATUS_OK;
}
