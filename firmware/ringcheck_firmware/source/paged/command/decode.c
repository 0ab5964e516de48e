// In the page of the shared checks, since these stand where a network would have a COPY.
#include "operand.h"

static enum rc_status prepare(struct queue *queue, const struct rc_decode *decode,
                              bool is_encrypted) {
    const struct context *context = context_by_id(queue->context_id);
    if (decode->decoded_bytes == 0 || decode->decoded_bytes > RC_MAX_TRANSFER_BYTES) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    // Each block has a mode byte, and then no more bytes than it gives.
    uint32_t blocks = (decode->decoded_bytes + RC_STREAM_BLOCK_BYTES - 1) / RC_STREAM_BLOCK_BYTES;
    uint32_t least_bytes = blocks + is_encrypted * RC_NONCE_BYTES;
    if (decode->encoded_bytes < least_bytes ||
        decode->encoded_bytes > least_bytes + decode->decoded_bytes) {
        return RC_STATUS_BAD_ARGUMENT;
    }
    uint32_t index;
    TRY(operand_find_buffer(queue, decode->source, &index));
    const struct buffer *source = &buffers[index];
    if (!(source->permissions & RC_PERMISSION_READ) || (is_encrypted && !context->has_key)) {
        return RC_STATUS_NO_PERMISSION;
    }
    if (!fits(decode->source_offset, decode->encoded_bytes, source->length_bytes) ||
        !fits(decode->destination_offset, decode->decoded_bytes, context->tensor_bytes)) {
        return RC_STATUS_OUT_OF_RANGE;
    }

    queue->job.dma = (struct rc_dma_job){
        .operation = is_encrypted ? RC_DMA_OPERATION_DECRYPT : RC_DMA_OPERATION_DECODE,
        .source_space = RC_ADDRESS_SPACE_IOMMU,
        .source_address = source->device_address + decode->source_offset,
        .encoded_bytes = decode->encoded_bytes,
        .destination_space = RC_ADDRESS_SPACE_BUS,
        .destination_address = context->tensor_address + decode->destination_offset,
        .row_bytes = decode->decoded_bytes,
        .rows = 1,
        .planes = 1,
        .key_slot = is_encrypted ? context->key_slot : 0,
    };
    queue->work.action = ACTION_START_DMA;
    return RC_STATUS_OK;
}

enum rc_status kernel_decode(struct queue *queue, const struct command *command) {
    return prepare(queue, PAYLOAD_AS(decode, command), false);
}

enum rc_status kernel_decrypt(struct queue *queue, const struct command *command) {
    return prepare(queue, PAYLOAD_AS(decode, command), true);
}
