// Generated from the construct definitions. Do not edit.
#ifndef RINGCHECK_PROTOCOL_H
#define RINGCHECK_PROTOCOL_H

#define RC_ABI_MAJOR 1
#define RC_ABI_MINOR 0
#define RC_ITCM_BASE 0
#define RC_DTCM_BASE 262144
#define RC_RETENTION_BASE 524288
#define RC_WINDOW_BASE 1048576
#define RC_REQUEST_LINE 8
#define RC_PAGE_BYTES 4096
#define RC_MAX_CONTEXTS 15
#define RC_MAX_QUEUES 8
#define RC_PRIORITY_LEVELS 4
#define RC_MIN_RING_ENTRIES 2
#define RC_MAX_RING_ENTRIES 256
#define RC_TENSOR_SHARE_ALIGNMENT 64
#define RC_TENSOR_HANDLE 1
#define RC_FIRST_BINDING_HANDLE 256
#define RC_MAX_BINDINGS 8
#define RC_MAX_DEPTH 4
#define RC_MAX_RECORDS 65536
#define RC_MAX_TRANSFER_BYTES 16777216
#define RC_MAX_MULTIPLIES 67108864
#define RC_MAX_SOFTMAX_DEPTH 4095
#define RC_SOFTMAX_TABLE_BYTES 1024
#define RC_LOOKUP_TABLE_BYTES 256
#define RC_CORE_LANES 16
#define RC_MAX_PICTURE_SIDE 4096
#define RC_STREAM_BLOCK_BYTES 128
#define RC_KEY_BYTES 32
#define RC_NONCE_BYTES 16
#define RC_MAX_KEY_SLOTS 16
#define RC_STARVATION_BOUND 64
#define RC_MAX_DEADLINE_CYCLES 1073741824
#define RC_RESPONSE_CYCLES 1000000
#define RC_STALL_CYCLES 1000000
#define RC_WATCHDOG_CYCLES 4000000
#define RC_BOOT_CYCLES 4000000
#define RC_PAGE_FETCH_CYCLES 100000
#define RC_POWER_UP_CYCLES 50000
#define RC_MAX_THROTTLE 256
#define RC_COMMAND_BYTES 52
#define RC_REQUEST_PAYLOAD_BYTES 56
#define RC_STATUS_MAGIC 1414742866
#define RC_LOG_BYTES 2048
#define RC_NO_QUEUE 255
#define RC_IMAGE_MAGIC 1296646994
#define RC_IMAGE_FORMAT_VERSION 1
#define RC_MAX_IMAGE_BYTES 4194304
#define RC_TRACE_MAGIC 1381253970
#define RC_TRACE_VERSION 1
#define RC_MIN_TRACE_ENTRIES 8
#define RC_MAX_TRACE_ENTRIES 65536
#define RC_MAX_SYNC_CYCLES 1073741824
#define RC_SIZEOF_COMMAND_HEADER 4
#define RC_SIZEOF_COPY 40
#define RC_SIZEOF_FILL 28
#define RC_SIZEOF_DECODE 20
#define RC_SIZEOF_TOKEN_COMMAND 8
#define RC_SIZEOF_READ_COUNTER 4
#define RC_SIZEOF_CANCEL 8
#define RC_SIZEOF_CALL 48
#define RC_SIZEOF_LOOP 16
#define RC_SIZEOF_WINDOW_COMMAND 48
#define RC_SIZEOF_FULLY_CONNECTED 32
#define RC_SIZEOF_SOFTMAX 20
#define RC_SIZEOF_ADD 40
#define RC_SIZEOF_MEAN 28
#define RC_SIZEOF_PAD 32
#define RC_SIZEOF_CONCATENATION 20
#define RC_SIZEOF_RESHAPE 16
#define RC_SIZEOF_RELU 28
#define RC_SIZEOF_LOOKUP 20
#define RC_SIZEOF_PICTURE 48
#define RC_SIZEOF_RESAMPLE 40
#define RC_SIZEOF_DESCRIPTOR 64
#define RC_SIZEOF_COMPLETION 32
#define RC_SIZEOF_MAILBOX_REQUEST 64
#define RC_SIZEOF_MAILBOX_REPLY 64
#define RC_SIZEOF_HELLO 8
#define RC_SIZEOF_CREATE_CONTEXT 8
#define RC_SIZEOF_MAP_BUFFER 20
#define RC_SIZEOF_CREATE_QUEUE 24
#define RC_SIZEOF_CREATE_TOKEN 8
#define RC_SIZEOF_OBJECT_REQUEST 4
#define RC_SIZEOF_SET_TRACE 8
#define RC_SIZEOF_LOAD_KEY 4
#define RC_SIZEOF_CAPABILITIES 64
#define RC_SIZEOF_FAULT_RECORD 128
#define RC_SIZEOF_QUEUE_STATUS 32
#define RC_SIZEOF_STATUS_PAGE 512
#define RC_SIZEOF_LOG 2052
#define RC_SIZEOF_CONTROL_BLOCK 4096
#define RC_SIZEOF_JOB 8
#define RC_SIZEOF_DMA_JOB 64
#define RC_SIZEOF_COMPUTE_JOB 64
#define RC_SIZEOF_VISION_JOB 56
#define RC_SIZEOF_AUDIO_JOB 48
#define RC_SIZEOF_CHANNEL_SCALE 16
#define RC_SIZEOF_IMAGE_HEADER 64
#define RC_SIZEOF_PAGE_ENTRY 16
#define RC_SIZEOF_TRACE_HEADER 64
#define RC_SIZEOF_TRACE_RECORD 16
#define RC_SIZEOF_CLOCK_SYNC 16

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>

enum rc_feature {
    RC_FEATURE_TOKENS = 0x01,
    RC_FEATURE_COMMAND_BUFFERS = 0x02,
    RC_FEATURE_COMPUTE = 0x04,
    RC_FEATURE_CANCEL = 0x08,
    RC_FEATURE_COUNTERS = 0x10,
    RC_FEATURE_PRIORITIES = 0x20,
    RC_FEATURE_INT16 = 0x40,
    RC_FEATURE_TRACE = 0x80,
    RC_FEATURE_SUSPEND = 0x100,
    RC_FEATURE_ECC = 0x200,
    RC_FEATURE_THROTTLING = 0x400,
    RC_FEATURE_DDR_PRIORITY = 0x800,
    RC_FEATURE_NON_COHERENT = 0x1000,
    RC_FEATURE_ELEMENTWISE = 0x2000,
    RC_FEATURE_COMPRESSION = 0x4000,
    RC_FEATURE_ENCRYPTION = 0x8000,
    RC_FEATURE_VISION = 0x10000,
    RC_FEATURE_AUDIO = 0x20000,
};

enum rc_permission {
    RC_PERMISSION_READ = 0x01,
    RC_PERMISSION_WRITE = 0x02,
    RC_PERMISSION_EXECUTE = 0x04,
};

enum rc_status {
    RC_STATUS_OK = 0x00,
    RC_STATUS_STALE_EPOCH = 0x01,
    RC_STATUS_STALE_GENERATION = 0x02,
    RC_STATUS_BAD_OPCODE = 0x03,
    RC_STATUS_FEATURE_DISABLED = 0x04,
    RC_STATUS_BAD_LENGTH = 0x05,
    RC_STATUS_RESERVED_BITS = 0x06,
    RC_STATUS_BAD_ARGUMENT = 0x07,
    RC_STATUS_BAD_HANDLE = 0x08,
    RC_STATUS_NO_PERMISSION = 0x09,
    RC_STATUS_MISALIGNED = 0x0a,
    RC_STATUS_OUT_OF_RANGE = 0x0b,
    RC_STATUS_OVERLAP = 0x0c,
    RC_STATUS_LIMIT_EXCEEDED = 0x0d,
    RC_STATUS_ENGINE_ERROR = 0x20,
    RC_STATUS_ENGINE_TIMEOUT = 0x21,
    RC_STATUS_DEPENDENCY_TIMEOUT = 0x22,
    RC_STATUS_CANCELLED = 0x23,
    RC_STATUS_QUARANTINED = 0x24,
    RC_STATUS_ABI_MISMATCH = 0x40,
    RC_STATUS_BAD_STATE = 0x41,
    RC_STATUS_BUSY = 0x42,
    RC_STATUS_NO_RESOURCES = 0x43,
    RC_STATUS_DEVICE_RESET = 0x80,
    RC_STATUS_DISCARDED = 0x81,
};

enum rc_opcode {
    RC_OPCODE_NOP = 0x01,
    RC_OPCODE_COPY = 0x02,
    RC_OPCODE_FILL = 0x03,
    RC_OPCODE_BARRIER = 0x04,
    RC_OPCODE_DECODE = 0x05,
    RC_OPCODE_DECRYPT = 0x06,
    RC_OPCODE_TOKEN_WAIT = 0x10,
    RC_OPCODE_TOKEN_SIGNAL = 0x11,
    RC_OPCODE_READ_COUNTER = 0x12,
    RC_OPCODE_CANCEL = 0x13,
    RC_OPCODE_CALL = 0x20,
    RC_OPCODE_LOOP = 0x21,
    RC_OPCODE_CONV_2D = 0x40,
    RC_OPCODE_DEPTHWISE_CONV_2D = 0x41,
    RC_OPCODE_FULLY_CONNECTED = 0x42,
    RC_OPCODE_AVERAGE_POOL_2D = 0x43,
    RC_OPCODE_SOFTMAX = 0x44,
    RC_OPCODE_MAX_POOL_2D = 0x45,
    RC_OPCODE_ADD = 0x46,
    RC_OPCODE_MEAN = 0x47,
    RC_OPCODE_PAD = 0x48,
    RC_OPCODE_CONCATENATION = 0x49,
    RC_OPCODE_RESHAPE = 0x4a,
    RC_OPCODE_RELU = 0x4b,
    RC_OPCODE_MUL = 0x4c,
    RC_OPCODE_PRELU = 0x4d,
    RC_OPCODE_LOOKUP = 0x4e,
    RC_OPCODE_PICTURE = 0x60,
    RC_OPCODE_RESAMPLE = 0x61,
};

enum rc_command_flag {
    RC_COMMAND_FLAG_ASYNC = 0x01,
    RC_COMMAND_FLAG_STEPPED = 0x02,
};

enum rc_precision {
    RC_PRECISION_INT8 = 0x00,
    RC_PRECISION_INT16 = 0x01,
    RC_PRECISION_INT16_BIAS32 = 0x02,
};

enum rc_counter {
    RC_COUNTER_TIME = 0x00,
    RC_COUNTER_QUEUE_COMMANDS = 0x01,
    RC_COUNTER_CONTEXT_DMA_JOBS = 0x02,
    RC_COUNTER_CONTEXT_COMPUTE_JOBS = 0x03,
};

enum rc_pixel_format {
    RC_PIXEL_FORMAT_RGB = 0x00,
    RC_PIXEL_FORMAT_BGR = 0x01,
    RC_PIXEL_FORMAT_GRAY = 0x02,
    RC_PIXEL_FORMAT_NV12 = 0x03,
};

enum rc_picture_option {
    RC_PICTURE_OPTION_PLANAR = 0x01,
    RC_PICTURE_OPTION_SIGNED = 0x02,
    RC_PICTURE_OPTION_ANTIALIAS = 0x04,
};

enum rc_request_code {
    RC_REQUEST_CODE_HELLO = 0x01,
    RC_REQUEST_CODE_CREATE_CONTEXT = 0x10,
    RC_REQUEST_CODE_DESTROY_CONTEXT = 0x11,
    RC_REQUEST_CODE_MAP_BUFFER = 0x20,
    RC_REQUEST_CODE_UNMAP_BUFFER = 0x21,
    RC_REQUEST_CODE_CREATE_QUEUE = 0x30,
    RC_REQUEST_CODE_DESTROY_QUEUE = 0x31,
    RC_REQUEST_CODE_RESET_QUEUE = 0x32,
    RC_REQUEST_CODE_CREATE_TOKEN = 0x40,
    RC_REQUEST_CODE_DESTROY_TOKEN = 0x41,
    RC_REQUEST_CODE_READ_TOKEN = 0x42,
    RC_REQUEST_CODE_SET_TRACE = 0x50,
    RC_REQUEST_CODE_SUSPEND = 0x60,
    RC_REQUEST_CODE_RESUME = 0x61,
    RC_REQUEST_CODE_LOAD_KEY = 0x68,
};

enum rc_reset_cause {
    RC_RESET_CAUSE_COLD = 0x00,
    RC_RESET_CAUSE_WARM_REQUEST = 0x01,
    RC_RESET_CAUSE_WATCHDOG = 0x02,
};

enum rc_scheduler_state {
    RC_SCHEDULER_STATE_IDLE = 0x00,
    RC_SCHEDULER_STATE_BUSY = 0x01,
    RC_SCHEDULER_STATE_RECOVERING = 0x02,
    RC_SCHEDULER_STATE_SUSPENDED = 0x03,
};

enum rc_queue_state {
    RC_QUEUE_STATE_UNUSED = 0x00,
    RC_QUEUE_STATE_ACTIVE = 0x01,
    RC_QUEUE_STATE_QUARANTINED = 0x02,
};

enum rc_wait_reason {
    RC_WAIT_REASON_NOTHING = 0x00,
    RC_WAIT_REASON_DMA_CHANNEL = 0x01,
    RC_WAIT_REASON_COMPUTE_CORE = 0x02,
    RC_WAIT_REASON_ENGINE_JOB = 0x03,
    RC_WAIT_REASON_TOKEN = 0x04,
    RC_WAIT_REASON_COMPLETION_SLOT = 0x05,
    RC_WAIT_REASON_RESUME = 0x06,
    RC_WAIT_REASON_VISION_UNIT = 0x07,
    RC_WAIT_REASON_AUDIO_UNIT = 0x08,
};

enum rc_fault_cause {
    RC_FAULT_CAUSE_NONE = 0x00,
    RC_FAULT_CAUSE_COMMAND_REFUSED = 0x01,
    RC_FAULT_CAUSE_BAD_DOORBELL = 0x02,
    RC_FAULT_CAUSE_ENGINE_ERROR = 0x03,
    RC_FAULT_CAUSE_ENGINE_TIMEOUT = 0x04,
    RC_FAULT_CAUSE_DEPENDENCY_TIMEOUT = 0x05,
    RC_FAULT_CAUSE_ENGINE_STUCK = 0x06,
    RC_FAULT_CAUSE_WATCHDOG = 0x07,
    RC_FAULT_CAUSE_PAGE_CORRUPT = 0x08,
    RC_FAULT_CAUSE_PAGE_FETCH_FAILED = 0x09,
    RC_FAULT_CAUSE_FIRMWARE_TRAP = 0x0a,
    RC_FAULT_CAUSE_MEMORY_ERROR = 0x0b,
};

enum rc_recovery_action {
    RC_RECOVERY_ACTION_NONE = 0x00,
    RC_RECOVERY_ACTION_FAIL_COMMAND = 0x01,
    RC_RECOVERY_ACTION_QUARANTINE_QUEUE = 0x02,
    RC_RECOVERY_ACTION_RESET_ENGINE = 0x03,
    RC_RECOVERY_ACTION_WARM_RESET = 0x04,
    RC_RECOVERY_ACTION_COLD_RESET = 0x05,
};

enum rc_engine_state {
    RC_ENGINE_STATE_IDLE = 0x00,
    RC_ENGINE_STATE_BUSY = 0x01,
    RC_ENGINE_STATE_DONE = 0x02,
    RC_ENGINE_STATE_ERROR = 0x03,
    RC_ENGINE_STATE_ABORTED = 0x04,
};

enum rc_dma_operation {
    RC_DMA_OPERATION_COPY = 0x01,
    RC_DMA_OPERATION_FILL = 0x02,
    RC_DMA_OPERATION_DECODE = 0x03,
    RC_DMA_OPERATION_DECRYPT = 0x04,
};

enum rc_block_mode {
    RC_BLOCK_MODE_SPARSE = 0x10,
    RC_BLOCK_MODE_UNARY = 0x20,
};

enum rc_address_space {
    RC_ADDRESS_SPACE_BUS = 0x00,
    RC_ADDRESS_SPACE_IOMMU = 0x01,
};

enum rc_compute_operation {
    RC_COMPUTE_OPERATION_CONVOLVE = 0x01,
    RC_COMPUTE_OPERATION_DEPTHWISE = 0x02,
    RC_COMPUTE_OPERATION_MATRIX = 0x03,
    RC_COMPUTE_OPERATION_AVERAGE = 0x04,
    RC_COMPUTE_OPERATION_SOFTMAX = 0x05,
    RC_COMPUTE_OPERATION_MAXIMUM = 0x06,
    RC_COMPUTE_OPERATION_ADD = 0x07,
    RC_COMPUTE_OPERATION_MEAN = 0x08,
    RC_COMPUTE_OPERATION_PAD = 0x09,
    RC_COMPUTE_OPERATION_CONCATENATE = 0x0a,
    RC_COMPUTE_OPERATION_MOVE = 0x0b,
    RC_COMPUTE_OPERATION_RESCALE = 0x0c,
    RC_COMPUTE_OPERATION_MULTIPLY = 0x0d,
    RC_COMPUTE_OPERATION_RECTIFY = 0x0e,
    RC_COMPUTE_OPERATION_LOOKUP = 0x0f,
};

enum rc_trace_kind {
    RC_TRACE_KIND_CLOCK_SYNC = 0x01,
    RC_TRACE_KIND_COMMAND_STARTED = 0x02,
    RC_TRACE_KIND_COMMAND_ENDED = 0x03,
    RC_TRACE_KIND_JOB_STARTED = 0x04,
    RC_TRACE_KIND_JOB_ENDED = 0x05,
    RC_TRACE_KIND_WAIT = 0x06,
    RC_TRACE_KIND_FAULT = 0x07,
};

struct rc_command_header {
    uint8_t opcode; // What to do.
    uint8_t flags; // Zero in a descriptor.
    uint16_t length_bytes; // The size of this header and the payload after it.
};
_Static_assert(sizeof(struct rc_command_header) == 4, "size");
_Static_assert(offsetof(struct rc_command_header, opcode) == 0, "offset");
_Static_assert(offsetof(struct rc_command_header, flags) == 1, "offset");
_Static_assert(offsetof(struct rc_command_header, length_bytes) == 2, "offset");

struct rc_copy {
    uint32_t source; // A buffer, a binding or `TENSOR_HANDLE`.
    uint32_t source_offset; // Of the first row's first byte.
    int32_t source_row_stride; // Bytes from one row to the next.
    int32_t source_plane_stride; // Bytes from one plane to the next.
    uint32_t destination; // A buffer, a binding or `TENSOR_HANDLE`.
    uint32_t destination_offset; // Of the first row's first byte.
    int32_t destination_row_stride; // Bytes from one row to the next.
    int32_t destination_plane_stride; // Bytes from one plane to the next.
    uint32_t row_bytes; // The length of each row.
    uint16_t rows; // Rows in each plane.
    uint16_t planes; // The number of planes.
};
_Static_assert(sizeof(struct rc_copy) == 40, "size");
_Static_assert(offsetof(struct rc_copy, source) == 0, "offset");
_Static_assert(offsetof(struct rc_copy, source_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_copy, source_row_stride) == 8, "offset");
_Static_assert(offsetof(struct rc_copy, source_plane_stride) == 12, "offset");
_Static_assert(offsetof(struct rc_copy, destination) == 16, "offset");
_Static_assert(offsetof(struct rc_copy, destination_offset) == 20, "offset");
_Static_assert(offsetof(struct rc_copy, destination_row_stride) == 24, "offset");
_Static_assert(offsetof(struct rc_copy, destination_plane_stride) == 28, "offset");
_Static_assert(offsetof(struct rc_copy, row_bytes) == 32, "offset");
_Static_assert(offsetof(struct rc_copy, rows) == 36, "offset");
_Static_assert(offsetof(struct rc_copy, planes) == 38, "offset");

struct rc_fill {
    uint32_t destination; // A buffer, a binding or `TENSOR_HANDLE`.
    uint32_t destination_offset; // Of the first row's first byte.
    int32_t destination_row_stride; // Bytes from one row to the next.
    int32_t destination_plane_stride; // Bytes from one plane to the next.
    uint32_t row_bytes; // The length of each row.
    uint16_t rows; // Rows in each plane.
    uint16_t planes; // The number of planes.
    uint32_t pattern; // Byte i of each row becomes byte i mod 4 of this.
};
_Static_assert(sizeof(struct rc_fill) == 28, "size");
_Static_assert(offsetof(struct rc_fill, destination) == 0, "offset");
_Static_assert(offsetof(struct rc_fill, destination_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_fill, destination_row_stride) == 8, "offset");
_Static_assert(offsetof(struct rc_fill, destination_plane_stride) == 12, "offset");
_Static_assert(offsetof(struct rc_fill, row_bytes) == 16, "offset");
_Static_assert(offsetof(struct rc_fill, rows) == 20, "offset");
_Static_assert(offsetof(struct rc_fill, planes) == 22, "offset");
_Static_assert(offsetof(struct rc_fill, pattern) == 24, "offset");

struct rc_decode {
    uint32_t source; // A buffer or a binding.
    uint32_t source_offset; // Of the stream.
    uint32_t encoded_bytes; // The stream's length, with its nonce if it has one.
    uint32_t destination_offset; // In the context's share of tensor TCM.
    uint32_t decoded_bytes; // The length of the result.
};
_Static_assert(sizeof(struct rc_decode) == 20, "size");
_Static_assert(offsetof(struct rc_decode, source) == 0, "offset");
_Static_assert(offsetof(struct rc_decode, source_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_decode, encoded_bytes) == 8, "offset");
_Static_assert(offsetof(struct rc_decode, destination_offset) == 12, "offset");
_Static_assert(offsetof(struct rc_decode, decoded_bytes) == 16, "offset");

struct rc_token_command {
    uint32_t token; // A token of the queue's context.
    uint32_t value; // A point on its timeline.
};
_Static_assert(sizeof(struct rc_token_command) == 8, "size");
_Static_assert(offsetof(struct rc_token_command, token) == 0, "offset");
_Static_assert(offsetof(struct rc_token_command, value) == 4, "offset");

struct rc_read_counter {
    uint32_t counter; // Which counter to return in the completion.
};
_Static_assert(sizeof(struct rc_read_counter) == 4, "size");
_Static_assert(offsetof(struct rc_read_counter, counter) == 0, "offset");

struct rc_cancel {
    uint32_t queue; // A queue of the same context.
    uint16_t queue_generation; // That queue's generation.
    uint16_t sequence; // The command to cancel.
};
_Static_assert(sizeof(struct rc_cancel) == 8, "size");
_Static_assert(offsetof(struct rc_cancel, queue) == 0, "offset");
_Static_assert(offsetof(struct rc_cancel, queue_generation) == 4, "offset");
_Static_assert(offsetof(struct rc_cancel, sequence) == 6, "offset");

struct rc_call {
    uint32_t buffer; // A buffer or a binding, with the EXECUTE permission.
    uint32_t offset; // Of the first record.
    uint32_t body_bytes; // The length of all the records.
    uint32_t binding_count; // How many of `bindings` are used.
    uint32_t bindings[8]; // Buffers or bindings; unused ones are zero.
};
_Static_assert(sizeof(struct rc_call) == 48, "size");
_Static_assert(offsetof(struct rc_call, buffer) == 0, "offset");
_Static_assert(offsetof(struct rc_call, offset) == 4, "offset");
_Static_assert(offsetof(struct rc_call, body_bytes) == 8, "offset");
_Static_assert(offsetof(struct rc_call, binding_count) == 12, "offset");
_Static_assert(offsetof(struct rc_call, bindings) == 16, "offset");

struct rc_loop {
    uint32_t iterations; // How many times the body runs.
    uint32_t body_bytes; // The length of the records that follow and form the body.
    int32_t source_step; // Added to a STEPPED source offset on each iteration.
    int32_t destination_step; // Added to a STEPPED destination offset on each iteration.
};
_Static_assert(sizeof(struct rc_loop) == 16, "size");
_Static_assert(offsetof(struct rc_loop, iterations) == 0, "offset");
_Static_assert(offsetof(struct rc_loop, body_bytes) == 4, "offset");
_Static_assert(offsetof(struct rc_loop, source_step) == 8, "offset");
_Static_assert(offsetof(struct rc_loop, destination_step) == 12, "offset");

struct rc_window_command {
    uint32_t input_offset; // In the context's share of tensor TCM, as are the next three.
    uint32_t output_offset; // Of the result.
    uint32_t weights_offset; // Zero for a pool.
    uint32_t scales_offset; // Of a `ChannelScale` for each output channel; zero for a pool.
    uint16_t input_height; // Rows of the input.
    uint16_t input_width; // Columns of the input.
    uint16_t input_channels; // Channels of the input.
    uint16_t output_height; // Rows of the output.
    uint16_t output_width; // Columns of the output.
    uint16_t output_channels; // Channels of the output.
    uint8_t kernel_height; // Rows of the window.
    uint8_t kernel_width; // Columns of the window.
    uint8_t stride_height; // Input rows between windows.
    uint8_t stride_width; // Input columns between windows.
    uint8_t dilation_height; // Input rows between the window's rows.
    uint8_t dilation_width; // Input columns between the window's columns.
    uint8_t pad_top; // Rows above the input at which the first window starts.
    uint8_t pad_left; // Columns left of the input at which the first window starts.
    int16_t input_zero_point; // Zero for a pool.
    int16_t output_zero_point; // Zero for a pool.
    int16_t output_min; // The lowest result.
    int16_t output_max; // The highest result.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
    uint16_t reserved1; // Zero.
};
_Static_assert(sizeof(struct rc_window_command) == 48, "size");
_Static_assert(offsetof(struct rc_window_command, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_window_command, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_window_command, weights_offset) == 8, "offset");
_Static_assert(offsetof(struct rc_window_command, scales_offset) == 12, "offset");
_Static_assert(offsetof(struct rc_window_command, input_height) == 16, "offset");
_Static_assert(offsetof(struct rc_window_command, input_width) == 18, "offset");
_Static_assert(offsetof(struct rc_window_command, input_channels) == 20, "offset");
_Static_assert(offsetof(struct rc_window_command, output_height) == 22, "offset");
_Static_assert(offsetof(struct rc_window_command, output_width) == 24, "offset");
_Static_assert(offsetof(struct rc_window_command, output_channels) == 26, "offset");
_Static_assert(offsetof(struct rc_window_command, kernel_height) == 28, "offset");
_Static_assert(offsetof(struct rc_window_command, kernel_width) == 29, "offset");
_Static_assert(offsetof(struct rc_window_command, stride_height) == 30, "offset");
_Static_assert(offsetof(struct rc_window_command, stride_width) == 31, "offset");
_Static_assert(offsetof(struct rc_window_command, dilation_height) == 32, "offset");
_Static_assert(offsetof(struct rc_window_command, dilation_width) == 33, "offset");
_Static_assert(offsetof(struct rc_window_command, pad_top) == 34, "offset");
_Static_assert(offsetof(struct rc_window_command, pad_left) == 35, "offset");
_Static_assert(offsetof(struct rc_window_command, input_zero_point) == 36, "offset");
_Static_assert(offsetof(struct rc_window_command, output_zero_point) == 38, "offset");
_Static_assert(offsetof(struct rc_window_command, output_min) == 40, "offset");
_Static_assert(offsetof(struct rc_window_command, output_max) == 42, "offset");
_Static_assert(offsetof(struct rc_window_command, precision) == 44, "offset");
_Static_assert(offsetof(struct rc_window_command, reserved0) == 45, "offset");
_Static_assert(offsetof(struct rc_window_command, reserved1) == 46, "offset");

struct rc_fully_connected {
    uint32_t input_offset; // In the context's share of tensor TCM, as are the next three.
    uint32_t output_offset; // Of the result.
    uint32_t weights_offset; // Of the weights.
    uint32_t scales_offset; // Of a `ChannelScale` for each output channel.
    uint16_t rows; // Independent input vectors.
    uint16_t input_channels; // Elements of each input vector.
    uint16_t output_channels; // Elements of each output vector.
    int16_t input_zero_point; // Subtracted from each input.
    int16_t output_zero_point; // Added to each result.
    int16_t output_min; // The lowest result.
    int16_t output_max; // The highest result.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
};
_Static_assert(sizeof(struct rc_fully_connected) == 32, "size");
_Static_assert(offsetof(struct rc_fully_connected, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_fully_connected, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_fully_connected, weights_offset) == 8, "offset");
_Static_assert(offsetof(struct rc_fully_connected, scales_offset) == 12, "offset");
_Static_assert(offsetof(struct rc_fully_connected, rows) == 16, "offset");
_Static_assert(offsetof(struct rc_fully_connected, input_channels) == 18, "offset");
_Static_assert(offsetof(struct rc_fully_connected, output_channels) == 20, "offset");
_Static_assert(offsetof(struct rc_fully_connected, input_zero_point) == 22, "offset");
_Static_assert(offsetof(struct rc_fully_connected, output_zero_point) == 24, "offset");
_Static_assert(offsetof(struct rc_fully_connected, output_min) == 26, "offset");
_Static_assert(offsetof(struct rc_fully_connected, output_max) == 28, "offset");
_Static_assert(offsetof(struct rc_fully_connected, precision) == 30, "offset");
_Static_assert(offsetof(struct rc_fully_connected, reserved0) == 31, "offset");

struct rc_softmax {
    uint32_t input_offset; // In the context's share of tensor TCM, as are the next two.
    uint32_t output_offset; // Of the result.
    uint32_t table_offset; // Of 256 32-bit exponentials.
    uint16_t rows; // Independent input vectors.
    uint16_t channels; // Elements of each vector.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
    uint16_t reserved1; // Zero.
};
_Static_assert(sizeof(struct rc_softmax) == 20, "size");
_Static_assert(offsetof(struct rc_softmax, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_softmax, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_softmax, table_offset) == 8, "offset");
_Static_assert(offsetof(struct rc_softmax, rows) == 12, "offset");
_Static_assert(offsetof(struct rc_softmax, channels) == 14, "offset");
_Static_assert(offsetof(struct rc_softmax, precision) == 16, "offset");
_Static_assert(offsetof(struct rc_softmax, reserved0) == 17, "offset");
_Static_assert(offsetof(struct rc_softmax, reserved1) == 18, "offset");

struct rc_add {
    uint32_t input_offset; // In the context's share of tensor TCM, as are the next three.
    uint32_t output_offset; // Of the result.
    uint32_t addend_offset; // Of the second input.
    uint32_t scales_offset; // Of the `ChannelScale` records.
    uint16_t height; // Rows of the input and the output.
    uint16_t width; // Their columns.
    uint16_t channels; // Their channels.
    uint16_t addend_height; // `height`, or 1 to broadcast.
    uint16_t addend_width; // `width`, or 1 to broadcast.
    uint16_t addend_channels; // `channels`, or 1 to broadcast.
    int16_t input_zero_point; // Subtracted from each input.
    int16_t addend_zero_point; // Subtracted from each element of the addend.
    int16_t output_zero_point; // Added to each result.
    int16_t output_min; // The lowest result.
    int16_t output_max; // The highest result.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
};
_Static_assert(sizeof(struct rc_add) == 40, "size");
_Static_assert(offsetof(struct rc_add, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_add, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_add, addend_offset) == 8, "offset");
_Static_assert(offsetof(struct rc_add, scales_offset) == 12, "offset");
_Static_assert(offsetof(struct rc_add, height) == 16, "offset");
_Static_assert(offsetof(struct rc_add, width) == 18, "offset");
_Static_assert(offsetof(struct rc_add, channels) == 20, "offset");
_Static_assert(offsetof(struct rc_add, addend_height) == 22, "offset");
_Static_assert(offsetof(struct rc_add, addend_width) == 24, "offset");
_Static_assert(offsetof(struct rc_add, addend_channels) == 26, "offset");
_Static_assert(offsetof(struct rc_add, input_zero_point) == 28, "offset");
_Static_assert(offsetof(struct rc_add, addend_zero_point) == 30, "offset");
_Static_assert(offsetof(struct rc_add, output_zero_point) == 32, "offset");
_Static_assert(offsetof(struct rc_add, output_min) == 34, "offset");
_Static_assert(offsetof(struct rc_add, output_max) == 36, "offset");
_Static_assert(offsetof(struct rc_add, precision) == 38, "offset");
_Static_assert(offsetof(struct rc_add, reserved0) == 39, "offset");

struct rc_mean {
    uint32_t input_offset; // In the context's share of tensor TCM, as are the next two.
    uint32_t output_offset; // Of the result.
    uint32_t scales_offset; // Of one `ChannelScale`, which also divides by `terms`.
    uint16_t rows; // The size of the axis before the one that is reduced.
    uint16_t terms; // The size of the axis that is reduced.
    uint16_t channels; // The size of the axis after it.
    int16_t input_zero_point; // Subtracted from each input.
    int16_t output_zero_point; // Added to each result.
    int16_t output_min; // The lowest result.
    int16_t output_max; // The highest result.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
};
_Static_assert(sizeof(struct rc_mean) == 28, "size");
_Static_assert(offsetof(struct rc_mean, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_mean, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_mean, scales_offset) == 8, "offset");
_Static_assert(offsetof(struct rc_mean, rows) == 12, "offset");
_Static_assert(offsetof(struct rc_mean, terms) == 14, "offset");
_Static_assert(offsetof(struct rc_mean, channels) == 16, "offset");
_Static_assert(offsetof(struct rc_mean, input_zero_point) == 18, "offset");
_Static_assert(offsetof(struct rc_mean, output_zero_point) == 20, "offset");
_Static_assert(offsetof(struct rc_mean, output_min) == 22, "offset");
_Static_assert(offsetof(struct rc_mean, output_max) == 24, "offset");
_Static_assert(offsetof(struct rc_mean, precision) == 26, "offset");
_Static_assert(offsetof(struct rc_mean, reserved0) == 27, "offset");

struct rc_pad {
    uint32_t input_offset; // In the context's share of tensor TCM, as is the next.
    uint32_t output_offset; // Of the result.
    uint16_t input_height; // Rows of the input.
    uint16_t input_width; // Columns of the input.
    uint16_t input_channels; // Channels of the input.
    uint16_t output_height; // Rows of the output.
    uint16_t output_width; // Columns of the output.
    uint16_t output_channels; // Channels of the output.
    uint16_t rows_before; // Rows of padding above the input.
    uint16_t columns_before; // Columns of padding left of it.
    uint16_t channels_before; // Channels of padding before its first.
    int16_t value; // Of each element of the padding.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
    uint16_t reserved1; // Zero.
};
_Static_assert(sizeof(struct rc_pad) == 32, "size");
_Static_assert(offsetof(struct rc_pad, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_pad, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_pad, input_height) == 8, "offset");
_Static_assert(offsetof(struct rc_pad, input_width) == 10, "offset");
_Static_assert(offsetof(struct rc_pad, input_channels) == 12, "offset");
_Static_assert(offsetof(struct rc_pad, output_height) == 14, "offset");
_Static_assert(offsetof(struct rc_pad, output_width) == 16, "offset");
_Static_assert(offsetof(struct rc_pad, output_channels) == 18, "offset");
_Static_assert(offsetof(struct rc_pad, rows_before) == 20, "offset");
_Static_assert(offsetof(struct rc_pad, columns_before) == 22, "offset");
_Static_assert(offsetof(struct rc_pad, channels_before) == 24, "offset");
_Static_assert(offsetof(struct rc_pad, value) == 26, "offset");
_Static_assert(offsetof(struct rc_pad, precision) == 28, "offset");
_Static_assert(offsetof(struct rc_pad, reserved0) == 29, "offset");
_Static_assert(offsetof(struct rc_pad, reserved1) == 30, "offset");

struct rc_concatenation {
    uint32_t input_offset; // In the context's share of tensor TCM, as are the next two.
    uint32_t output_offset; // Of the result.
    uint32_t second_offset; // Of the second input.
    uint16_t rows; // Rows of both inputs and the output.
    uint16_t input_channels; // Elements of each row of the first input.
    uint16_t output_channels; // Elements of each output row; the second input has the rest.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
};
_Static_assert(sizeof(struct rc_concatenation) == 20, "size");
_Static_assert(offsetof(struct rc_concatenation, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_concatenation, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_concatenation, second_offset) == 8, "offset");
_Static_assert(offsetof(struct rc_concatenation, rows) == 12, "offset");
_Static_assert(offsetof(struct rc_concatenation, input_channels) == 14, "offset");
_Static_assert(offsetof(struct rc_concatenation, output_channels) == 16, "offset");
_Static_assert(offsetof(struct rc_concatenation, precision) == 18, "offset");
_Static_assert(offsetof(struct rc_concatenation, reserved0) == 19, "offset");

struct rc_reshape {
    uint32_t input_offset; // In the context's share of tensor TCM, as is the next.
    uint32_t output_offset; // Of the result.
    uint16_t rows; // Rows of the input and the output.
    uint16_t channels; // Elements of each row.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
    uint16_t reserved1; // Zero.
};
_Static_assert(sizeof(struct rc_reshape) == 16, "size");
_Static_assert(offsetof(struct rc_reshape, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_reshape, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_reshape, rows) == 8, "offset");
_Static_assert(offsetof(struct rc_reshape, channels) == 10, "offset");
_Static_assert(offsetof(struct rc_reshape, precision) == 12, "offset");
_Static_assert(offsetof(struct rc_reshape, reserved0) == 13, "offset");
_Static_assert(offsetof(struct rc_reshape, reserved1) == 14, "offset");

struct rc_relu {
    uint32_t input_offset; // In the context's share of tensor TCM, as are the next two.
    uint32_t output_offset; // Of the result.
    uint32_t scales_offset; // Of one `ChannelScale`.
    uint16_t rows; // Rows of the input and the output.
    uint16_t channels; // Elements of each row.
    int16_t input_zero_point; // Subtracted from each input.
    int16_t output_zero_point; // Added to each result.
    int16_t output_min; // The lowest result.
    int16_t output_max; // The highest result.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
    uint16_t reserved1; // Zero.
};
_Static_assert(sizeof(struct rc_relu) == 28, "size");
_Static_assert(offsetof(struct rc_relu, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_relu, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_relu, scales_offset) == 8, "offset");
_Static_assert(offsetof(struct rc_relu, rows) == 12, "offset");
_Static_assert(offsetof(struct rc_relu, channels) == 14, "offset");
_Static_assert(offsetof(struct rc_relu, input_zero_point) == 16, "offset");
_Static_assert(offsetof(struct rc_relu, output_zero_point) == 18, "offset");
_Static_assert(offsetof(struct rc_relu, output_min) == 20, "offset");
_Static_assert(offsetof(struct rc_relu, output_max) == 22, "offset");
_Static_assert(offsetof(struct rc_relu, precision) == 24, "offset");
_Static_assert(offsetof(struct rc_relu, reserved0) == 25, "offset");
_Static_assert(offsetof(struct rc_relu, reserved1) == 26, "offset");

struct rc_lookup {
    uint32_t input_offset; // In the context's share of tensor TCM, as are the next two.
    uint32_t output_offset; // Of the result.
    uint32_t table_offset; // Of the 256 results, for the inputs from -128 up.
    uint16_t rows; // Rows of the input and the output.
    uint16_t channels; // Elements of each row.
    uint8_t precision; // Of the activations.
    uint8_t reserved0; // Zero.
    uint16_t reserved1; // Zero.
};
_Static_assert(sizeof(struct rc_lookup) == 20, "size");
_Static_assert(offsetof(struct rc_lookup, input_offset) == 0, "offset");
_Static_assert(offsetof(struct rc_lookup, output_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_lookup, table_offset) == 8, "offset");
_Static_assert(offsetof(struct rc_lookup, rows) == 12, "offset");
_Static_assert(offsetof(struct rc_lookup, channels) == 14, "offset");
_Static_assert(offsetof(struct rc_lookup, precision) == 16, "offset");
_Static_assert(offsetof(struct rc_lookup, reserved0) == 17, "offset");
_Static_assert(offsetof(struct rc_lookup, reserved1) == 18, "offset");

struct rc_picture {
    uint32_t source; // A buffer, a binding or `TENSOR_HANDLE`.
    uint32_t source_offset; // Of the whole picture.
    uint32_t destination; // A buffer, a binding or `TENSOR_HANDLE`.
    uint32_t destination_offset; // Of the result.
    uint16_t source_width; // Columns of the picture.
    uint16_t source_height; // Its rows.
    uint16_t crop_left; // The first column that is used.
    uint16_t crop_top; // The first row that is used.
    uint16_t crop_width; // How many columns are used.
    uint16_t crop_height; // How many rows are used.
    uint16_t output_width; // Columns of the result.
    uint16_t output_height; // Its rows.
    int16_t gain0; // Of the result's first channel, in 4096ths.
    int16_t gain1; // Of its second.
    int16_t gain2; // Of its third.
    int16_t bias0; // Added to the first channel after its gain, in 16ths.
    int16_t bias1; // To the second.
    int16_t bias2; // To the third.
    uint8_t source_format; // Of the picture.
    uint8_t output_format; // Of the result; not NV12.
    uint8_t options; // The result's layout and type, and the filter.
    uint8_t reserved0; // Zero.
};
_Static_assert(sizeof(struct rc_picture) == 48, "size");
_Static_assert(offsetof(struct rc_picture, source) == 0, "offset");
_Static_assert(offsetof(struct rc_picture, source_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_picture, destination) == 8, "offset");
_Static_assert(offsetof(struct rc_picture, destination_offset) == 12, "offset");
_Static_assert(offsetof(struct rc_picture, source_width) == 16, "offset");
_Static_assert(offsetof(struct rc_picture, source_height) == 18, "offset");
_Static_assert(offsetof(struct rc_picture, crop_left) == 20, "offset");
_Static_assert(offsetof(struct rc_picture, crop_top) == 22, "offset");
_Static_assert(offsetof(struct rc_picture, crop_width) == 24, "offset");
_Static_assert(offsetof(struct rc_picture, crop_height) == 26, "offset");
_Static_assert(offsetof(struct rc_picture, output_width) == 28, "offset");
_Static_assert(offsetof(struct rc_picture, output_height) == 30, "offset");
_Static_assert(offsetof(struct rc_picture, gain0) == 32, "offset");
_Static_assert(offsetof(struct rc_picture, gain1) == 34, "offset");
_Static_assert(offsetof(struct rc_picture, gain2) == 36, "offset");
_Static_assert(offsetof(struct rc_picture, bias0) == 38, "offset");
_Static_assert(offsetof(struct rc_picture, bias1) == 40, "offset");
_Static_assert(offsetof(struct rc_picture, bias2) == 42, "offset");
_Static_assert(offsetof(struct rc_picture, source_format) == 44, "offset");
_Static_assert(offsetof(struct rc_picture, output_format) == 45, "offset");
_Static_assert(offsetof(struct rc_picture, options) == 46, "offset");
_Static_assert(offsetof(struct rc_picture, reserved0) == 47, "offset");

struct rc_resample {
    uint32_t source; // A buffer, a binding or `TENSOR_HANDLE`.
    uint32_t source_offset; // Of the 16-bit samples, with their channels interleaved.
    uint32_t filter; // A buffer, a binding or `TENSOR_HANDLE`.
    uint32_t filter_offset; // Of the 32-bit taps, in which 2 to the 24th stands for 1.
    uint32_t destination; // A buffer, a binding or `TENSOR_HANDLE`.
    uint32_t destination_offset; // Of the result, which has one channel.
    uint32_t source_frames; // Samples in each channel of the source.
    uint32_t output_frames; // Samples in the result.
    uint16_t up; // Multiplies the rate.
    uint16_t down; // Divides the rate.
    uint16_t taps; // The filter's length.
    uint8_t channels; // Channels of the source.
    uint8_t reserved0; // Zero.
};
_Static_assert(sizeof(struct rc_resample) == 40, "size");
_Static_assert(offsetof(struct rc_resample, source) == 0, "offset");
_Static_assert(offsetof(struct rc_resample, source_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_resample, filter) == 8, "offset");
_Static_assert(offsetof(struct rc_resample, filter_offset) == 12, "offset");
_Static_assert(offsetof(struct rc_resample, destination) == 16, "offset");
_Static_assert(offsetof(struct rc_resample, destination_offset) == 20, "offset");
_Static_assert(offsetof(struct rc_resample, source_frames) == 24, "offset");
_Static_assert(offsetof(struct rc_resample, output_frames) == 28, "offset");
_Static_assert(offsetof(struct rc_resample, up) == 32, "offset");
_Static_assert(offsetof(struct rc_resample, down) == 34, "offset");
_Static_assert(offsetof(struct rc_resample, taps) == 36, "offset");
_Static_assert(offsetof(struct rc_resample, channels) == 38, "offset");
_Static_assert(offsetof(struct rc_resample, reserved0) == 39, "offset");

struct rc_descriptor {
    uint16_t epoch; // The epoch in which the host wrote it.
    uint16_t queue_generation; // The generation of its queue.
    uint32_t deadline_cycles; // For each engine job and token wait; zero for the default.
    uint32_t correlation_id; // Any value. The completion and engine jobs carry it.
    uint8_t command[52]; // A command header, its payload, then zeros.
};
_Static_assert(sizeof(struct rc_descriptor) == 64, "size");
_Static_assert(offsetof(struct rc_descriptor, epoch) == 0, "offset");
_Static_assert(offsetof(struct rc_descriptor, queue_generation) == 2, "offset");
_Static_assert(offsetof(struct rc_descriptor, deadline_cycles) == 4, "offset");
_Static_assert(offsetof(struct rc_descriptor, correlation_id) == 8, "offset");
_Static_assert(offsetof(struct rc_descriptor, command) == 12, "offset");

struct rc_completion {
    uint16_t status; // The result.
    uint16_t sequence; // The descriptor's sequence number.
    uint16_t epoch; // The device's epoch.
    uint16_t queue_generation; // The queue's generation.
    uint32_t correlation_id; // From the descriptor.
    uint32_t value; // The answer of READ_COUNTER or CANCEL; otherwise zero.
    uint32_t records; // How many command-buffer records the device read.
    uint32_t started; // The timer's NOW when the device took the descriptor.
    uint32_t finished; // The timer's NOW when the command ended.
    uint8_t opcode; // From the descriptor.
    uint8_t queue; // The queue's index.
    uint8_t reserved0; // Zero.
    uint8_t phase; // 1 on the first lap of the ring, then 0 and 1 in turn. Written last.
};
_Static_assert(sizeof(struct rc_completion) == 32, "size");
_Static_assert(offsetof(struct rc_completion, status) == 0, "offset");
_Static_assert(offsetof(struct rc_completion, sequence) == 2, "offset");
_Static_assert(offsetof(struct rc_completion, epoch) == 4, "offset");
_Static_assert(offsetof(struct rc_completion, queue_generation) == 6, "offset");
_Static_assert(offsetof(struct rc_completion, correlation_id) == 8, "offset");
_Static_assert(offsetof(struct rc_completion, value) == 12, "offset");
_Static_assert(offsetof(struct rc_completion, records) == 16, "offset");
_Static_assert(offsetof(struct rc_completion, started) == 20, "offset");
_Static_assert(offsetof(struct rc_completion, finished) == 24, "offset");
_Static_assert(offsetof(struct rc_completion, opcode) == 28, "offset");
_Static_assert(offsetof(struct rc_completion, queue) == 29, "offset");
_Static_assert(offsetof(struct rc_completion, reserved0) == 30, "offset");
_Static_assert(offsetof(struct rc_completion, phase) == 31, "offset");

struct rc_mailbox_request {
    uint32_t sequence; // Differs from that of the latest reply.
    uint16_t epoch; // The epoch on the status page.
    uint16_t code; // What is asked.
    uint8_t payload[56]; // The request's fields, then zeros.
};
_Static_assert(sizeof(struct rc_mailbox_request) == 64, "size");
_Static_assert(offsetof(struct rc_mailbox_request, sequence) == 0, "offset");
_Static_assert(offsetof(struct rc_mailbox_request, epoch) == 4, "offset");
_Static_assert(offsetof(struct rc_mailbox_request, code) == 6, "offset");
_Static_assert(offsetof(struct rc_mailbox_request, payload) == 8, "offset");

struct rc_mailbox_reply {
    uint32_t sequence; // From the request. Written last.
    uint16_t epoch; // The device's epoch.
    uint16_t status; // The result.
    uint32_t handle; // Of the object created; otherwise zero.
    uint32_t value; // As each request defines; otherwise zero.
    uint32_t reserved0[12]; // Zero.
};
_Static_assert(sizeof(struct rc_mailbox_reply) == 64, "size");
_Static_assert(offsetof(struct rc_mailbox_reply, sequence) == 0, "offset");
_Static_assert(offsetof(struct rc_mailbox_reply, epoch) == 4, "offset");
_Static_assert(offsetof(struct rc_mailbox_reply, status) == 6, "offset");
_Static_assert(offsetof(struct rc_mailbox_reply, handle) == 8, "offset");
_Static_assert(offsetof(struct rc_mailbox_reply, value) == 12, "offset");
_Static_assert(offsetof(struct rc_mailbox_reply, reserved0) == 16, "offset");

struct rc_hello {
    uint16_t abi_major; // The host's major version.
    uint16_t abi_minor; // The host's minor version.
    uint32_t features; // The features that the host wants.
};
_Static_assert(sizeof(struct rc_hello) == 8, "size");
_Static_assert(offsetof(struct rc_hello, abi_major) == 0, "offset");
_Static_assert(offsetof(struct rc_hello, abi_minor) == 2, "offset");
_Static_assert(offsetof(struct rc_hello, features) == 4, "offset");

struct rc_create_context {
    uint32_t context_id; // The ID under which the IOMMU maps its buffers.
    uint32_t tensor_bytes; // The size of its share of tensor TCM; may be zero.
};
_Static_assert(sizeof(struct rc_create_context) == 8, "size");
_Static_assert(offsetof(struct rc_create_context, context_id) == 0, "offset");
_Static_assert(offsetof(struct rc_create_context, tensor_bytes) == 4, "offset");

struct rc_map_buffer {
    uint32_t context; // The owner.
    uint32_t device_address; // Where the data mover finds it, through the IOMMU.
    uint32_t physical_address; // Where the controller finds it, in DDR.
    uint32_t length_bytes; // Its size.
    uint32_t permissions; // What commands may do with it.
};
_Static_assert(sizeof(struct rc_map_buffer) == 20, "size");
_Static_assert(offsetof(struct rc_map_buffer, context) == 0, "offset");
_Static_assert(offsetof(struct rc_map_buffer, device_address) == 4, "offset");
_Static_assert(offsetof(struct rc_map_buffer, physical_address) == 8, "offset");
_Static_assert(offsetof(struct rc_map_buffer, length_bytes) == 12, "offset");
_Static_assert(offsetof(struct rc_map_buffer, permissions) == 16, "offset");

struct rc_create_queue {
    uint32_t context; // The owner.
    uint32_t descriptor_address; // Of the descriptor ring, in DDR.
    uint32_t completion_address; // Of the completion ring, in DDR.
    uint16_t descriptor_entries; // A power of two.
    uint16_t completion_entries; // A power of two.
    uint16_t first_sequence; // The sequence number of the first descriptor.
    uint16_t generation; // The queue's first generation; not zero.
    uint8_t index; // Which doorbells it uses.
    uint8_t priority; // From 0, the lowest, to 3.
    uint16_t reserved0; // Zero.
};
_Static_assert(sizeof(struct rc_create_queue) == 24, "size");
_Static_assert(offsetof(struct rc_create_queue, context) == 0, "offset");
_Static_assert(offsetof(struct rc_create_queue, descriptor_address) == 4, "offset");
_Static_assert(offsetof(struct rc_create_queue, completion_address) == 8, "offset");
_Static_assert(offsetof(struct rc_create_queue, descriptor_entries) == 12, "offset");
_Static_assert(offsetof(struct rc_create_queue, completion_entries) == 14, "offset");
_Static_assert(offsetof(struct rc_create_queue, first_sequence) == 16, "offset");
_Static_assert(offsetof(struct rc_create_queue, generation) == 18, "offset");
_Static_assert(offsetof(struct rc_create_queue, index) == 20, "offset");
_Static_assert(offsetof(struct rc_create_queue, priority) == 21, "offset");
_Static_assert(offsetof(struct rc_create_queue, reserved0) == 22, "offset");

struct rc_create_token {
    uint32_t context; // The owner.
    uint32_t value; // Where its timeline starts.
};
_Static_assert(sizeof(struct rc_create_token) == 8, "size");
_Static_assert(offsetof(struct rc_create_token, context) == 0, "offset");
_Static_assert(offsetof(struct rc_create_token, value) == 4, "offset");

struct rc_object_request {
    uint32_t handle; // The object.
};
_Static_assert(sizeof(struct rc_object_request) == 4, "size");
_Static_assert(offsetof(struct rc_object_request, handle) == 0, "offset");

struct rc_set_trace {
    uint32_t address; // Of the `TraceHeader`, in DDR. The records follow it.
    uint32_t entries; // A power of two; or zero, with an address of zero, to stop.
};
_Static_assert(sizeof(struct rc_set_trace) == 8, "size");
_Static_assert(offsetof(struct rc_set_trace, address) == 0, "offset");
_Static_assert(offsetof(struct rc_set_trace, entries) == 4, "offset");

struct rc_load_key {
    uint32_t context; // Who gets the key that is in the key store's KEY.
};
_Static_assert(sizeof(struct rc_load_key) == 4, "size");
_Static_assert(offsetof(struct rc_load_key, context) == 0, "offset");

struct rc_capabilities {
    uint32_t features; // The features that the device offers.
    uint32_t tensor_bytes; // Tensor TCM that contexts can share.
    uint16_t max_contexts; // Context IDs run from 1 to this.
    uint16_t max_queues; // Queue indices are below this.
    uint16_t max_buffers; // Buffers at one time, over all contexts.
    uint16_t max_tokens; // Tokens at one time, over all contexts; may be zero without TOKENS.
    uint16_t dma_channels; // How many channels commands can use; any of the chip's.
    uint16_t compute_cores; // How many cores they can use; may be zero without COMPUTE.
    uint16_t vision_units; // 1 with VISION; otherwise zero.
    uint16_t audio_units; // 1 with AUDIO; otherwise zero.
    uint32_t key_slots; // Contexts that can have a key at one time; zero without ENCRYPTION.
    uint32_t reserved0[9]; // Zero.
};
_Static_assert(sizeof(struct rc_capabilities) == 64, "size");
_Static_assert(offsetof(struct rc_capabilities, features) == 0, "offset");
_Static_assert(offsetof(struct rc_capabilities, tensor_bytes) == 4, "offset");
_Static_assert(offsetof(struct rc_capabilities, max_contexts) == 8, "offset");
_Static_assert(offsetof(struct rc_capabilities, max_queues) == 10, "offset");
_Static_assert(offsetof(struct rc_capabilities, max_buffers) == 12, "offset");
_Static_assert(offsetof(struct rc_capabilities, max_tokens) == 14, "offset");
_Static_assert(offsetof(struct rc_capabilities, dma_channels) == 16, "offset");
_Static_assert(offsetof(struct rc_capabilities, compute_cores) == 18, "offset");
_Static_assert(offsetof(struct rc_capabilities, vision_units) == 20, "offset");
_Static_assert(offsetof(struct rc_capabilities, audio_units) == 22, "offset");
_Static_assert(offsetof(struct rc_capabilities, key_slots) == 24, "offset");
_Static_assert(offsetof(struct rc_capabilities, reserved0) == 28, "offset");

struct rc_fault_record {
    uint32_t count; // Goes up by one with each fault. Written last.
    uint8_t cause; // What went wrong.
    uint8_t action; // The highest rung taken.
    uint8_t context_id; // The guilty context; zero if all are innocent.
    uint8_t queue; // The guilty queue's index, or `NO_QUEUE`.
    uint16_t epoch; // The latest epoch; may be zero if none has followed a cold reset.
    uint16_t sequence; // Of the guilty command; zero if there is none.
    uint16_t status; // What that command completes with; zero if it does not.
    uint16_t reserved0; // Zero.
    uint32_t detail; // For people: a doorbell value, an engine, or an address.
    uint32_t reserved1[11]; // Zero.
    struct rc_descriptor descriptor; // The guilty descriptor; zeros if there is none.
};
_Static_assert(sizeof(struct rc_fault_record) == 128, "size");
_Static_assert(offsetof(struct rc_fault_record, count) == 0, "offset");
_Static_assert(offsetof(struct rc_fault_record, cause) == 4, "offset");
_Static_assert(offsetof(struct rc_fault_record, action) == 5, "offset");
_Static_assert(offsetof(struct rc_fault_record, context_id) == 6, "offset");
_Static_assert(offsetof(struct rc_fault_record, queue) == 7, "offset");
_Static_assert(offsetof(struct rc_fault_record, epoch) == 8, "offset");
_Static_assert(offsetof(struct rc_fault_record, sequence) == 10, "offset");
_Static_assert(offsetof(struct rc_fault_record, status) == 12, "offset");
_Static_assert(offsetof(struct rc_fault_record, reserved0) == 14, "offset");
_Static_assert(offsetof(struct rc_fault_record, detail) == 16, "offset");
_Static_assert(offsetof(struct rc_fault_record, reserved1) == 20, "offset");
_Static_assert(offsetof(struct rc_fault_record, descriptor) == 64, "offset");

struct rc_queue_status {
    uint8_t state; // Whether it takes commands.
    uint8_t context_id; // Its owner.
    uint16_t generation; // Its generation.
    uint8_t opcode; // Of the command or record in hand; zero if none.
    uint8_t wait_reason; // What it waits for.
    uint16_t last_completed; // The latest completion's sequence number; zero before one.
    uint32_t retired; // Completions written in this generation.
    uint32_t reserved0[5]; // Zero.
};
_Static_assert(sizeof(struct rc_queue_status) == 32, "size");
_Static_assert(offsetof(struct rc_queue_status, state) == 0, "offset");
_Static_assert(offsetof(struct rc_queue_status, context_id) == 1, "offset");
_Static_assert(offsetof(struct rc_queue_status, generation) == 2, "offset");
_Static_assert(offsetof(struct rc_queue_status, opcode) == 4, "offset");
_Static_assert(offsetof(struct rc_queue_status, wait_reason) == 5, "offset");
_Static_assert(offsetof(struct rc_queue_status, last_completed) == 6, "offset");
_Static_assert(offsetof(struct rc_queue_status, retired) == 8, "offset");
_Static_assert(offsetof(struct rc_queue_status, reserved0) == 12, "offset");

struct rc_status_page {
    uint32_t magic; // "RCST".
    uint16_t abi_major; // The firmware's major version.
    uint16_t abi_minor; // The firmware's minor version.
    uint16_t epoch; // Zero until the first boot ends. Written last at each boot.
    uint8_t reset_cause; // What began this epoch.
    uint8_t scheduler_state; // What the firmware is doing.
    uint32_t heartbeat; // Goes up while the firmware makes progress.
    uint8_t busy_dma_channels; // A bit for each channel that has a job.
    uint8_t busy_compute_cores; // A bit for each core that has a job.
    uint8_t busy_vision_units; // 1 while the vision unit has a job.
    uint8_t busy_audio_units; // 1 while the audio unit has a job.
    uint32_t free_tensor_bytes; // Tensor TCM in no context's share.
    uint32_t stale_doorbells; // Doorbells ignored for their epoch, in this epoch.
    uint16_t clock_mhz; // The clock's MHZ; may be zero without THROTTLING.
    uint16_t throttle; // The clock's THROTTLE; may be zero without THROTTLING.
    uint32_t correctable_errors; // The ECC unit's CORRECTABLE; may be zero without ECC.
    uint32_t uncorrectable_errors; // Its UNCORRECTABLE; may be zero without ECC.
    uint32_t reserved1[6]; // Zero.
    struct rc_capabilities capabilities; // What the device offers.
    struct rc_fault_record fault; // The latest fault. It outlives resets.
    struct rc_queue_status queues[8]; // By index.
};
_Static_assert(sizeof(struct rc_status_page) == 512, "size");
_Static_assert(offsetof(struct rc_status_page, magic) == 0, "offset");
_Static_assert(offsetof(struct rc_status_page, abi_major) == 4, "offset");
_Static_assert(offsetof(struct rc_status_page, abi_minor) == 6, "offset");
_Static_assert(offsetof(struct rc_status_page, epoch) == 8, "offset");
_Static_assert(offsetof(struct rc_status_page, reset_cause) == 10, "offset");
_Static_assert(offsetof(struct rc_status_page, scheduler_state) == 11, "offset");
_Static_assert(offsetof(struct rc_status_page, heartbeat) == 12, "offset");
_Static_assert(offsetof(struct rc_status_page, busy_dma_channels) == 16, "offset");
_Static_assert(offsetof(struct rc_status_page, busy_compute_cores) == 17, "offset");
_Static_assert(offsetof(struct rc_status_page, busy_vision_units) == 18, "offset");
_Static_assert(offsetof(struct rc_status_page, busy_audio_units) == 19, "offset");
_Static_assert(offsetof(struct rc_status_page, free_tensor_bytes) == 20, "offset");
_Static_assert(offsetof(struct rc_status_page, stale_doorbells) == 24, "offset");
_Static_assert(offsetof(struct rc_status_page, clock_mhz) == 28, "offset");
_Static_assert(offsetof(struct rc_status_page, throttle) == 30, "offset");
_Static_assert(offsetof(struct rc_status_page, correctable_errors) == 32, "offset");
_Static_assert(offsetof(struct rc_status_page, uncorrectable_errors) == 36, "offset");
_Static_assert(offsetof(struct rc_status_page, reserved1) == 40, "offset");
_Static_assert(offsetof(struct rc_status_page, capabilities) == 64, "offset");
_Static_assert(offsetof(struct rc_status_page, fault) == 128, "offset");
_Static_assert(offsetof(struct rc_status_page, queues) == 256, "offset");

struct rc_log {
    uint32_t written_bytes; // How much text was ever written. It outlives resets.
    uint8_t text[2048]; // Lines; byte n of the log is at n mod `LOG_BYTES`.
};
_Static_assert(sizeof(struct rc_log) == 2052, "size");
_Static_assert(offsetof(struct rc_log, written_bytes) == 0, "offset");
_Static_assert(offsetof(struct rc_log, text) == 4, "offset");

struct rc_control_block {
    struct rc_status_page status; // The device writes it.
    uint8_t reserved0[512]; // Zero.
    struct rc_mailbox_request request; // The host writes it.
    struct rc_mailbox_reply reply; // The device writes it.
    struct rc_log log; // The device writes it.
    uint8_t reserved1[892]; // Zero.
};
_Static_assert(sizeof(struct rc_control_block) == 4096, "size");
_Static_assert(offsetof(struct rc_control_block, status) == 0, "offset");
_Static_assert(offsetof(struct rc_control_block, reserved0) == 512, "offset");
_Static_assert(offsetof(struct rc_control_block, request) == 1024, "offset");
_Static_assert(offsetof(struct rc_control_block, reply) == 1088, "offset");
_Static_assert(offsetof(struct rc_control_block, log) == 1152, "offset");
_Static_assert(offsetof(struct rc_control_block, reserved1) == 3204, "offset");

struct rc_job {
    uint8_t context_id; // The command's context; zero for the firmware's own work.
    uint8_t queue; // The command's queue index.
    uint16_t sequence; // The command's sequence number.
    uint32_t correlation_id; // From the command's descriptor.
};
_Static_assert(sizeof(struct rc_job) == 8, "size");
_Static_assert(offsetof(struct rc_job, context_id) == 0, "offset");
_Static_assert(offsetof(struct rc_job, queue) == 1, "offset");
_Static_assert(offsetof(struct rc_job, sequence) == 2, "offset");
_Static_assert(offsetof(struct rc_job, correlation_id) == 4, "offset");

struct rc_dma_job {
    uint8_t context_id; // The command's context; zero for the firmware's own work.
    uint8_t queue; // The command's queue index.
    uint16_t sequence; // The command's sequence number.
    uint32_t correlation_id; // From the command's descriptor.
    uint8_t operation; // What to do.
    uint8_t source_space; // How to read `source_address`.
    uint8_t destination_space; // How to read `destination_address`.
    uint8_t reserved0; // Zero.
    uint32_t source_address; // Of the first row. A fill ignores the source fields.
    int32_t source_row_stride; // Bytes from one row to the next.
    int32_t source_plane_stride; // Bytes from one plane to the next.
    uint32_t destination_address; // Of the first row.
    int32_t destination_row_stride; // Bytes from one row to the next.
    int32_t destination_plane_stride; // Bytes from one plane to the next.
    uint32_t row_bytes; // The length of each row.
    uint16_t rows; // Rows in each plane.
    uint16_t planes; // The number of planes.
    uint32_t pattern; // What a fill writes. A copy ignores it.
    uint32_t encoded_bytes; // The source's length for DECODE and DECRYPT; otherwise zero.
    uint32_t key_slot; // For DECRYPT; otherwise zero.
    uint32_t reserved3; // Zero.
    uint32_t reserved4; // Zero.
};
_Static_assert(sizeof(struct rc_dma_job) == 64, "size");
_Static_assert(offsetof(struct rc_dma_job, context_id) == 0, "offset");
_Static_assert(offsetof(struct rc_dma_job, queue) == 1, "offset");
_Static_assert(offsetof(struct rc_dma_job, sequence) == 2, "offset");
_Static_assert(offsetof(struct rc_dma_job, correlation_id) == 4, "offset");
_Static_assert(offsetof(struct rc_dma_job, operation) == 8, "offset");
_Static_assert(offsetof(struct rc_dma_job, source_space) == 9, "offset");
_Static_assert(offsetof(struct rc_dma_job, destination_space) == 10, "offset");
_Static_assert(offsetof(struct rc_dma_job, reserved0) == 11, "offset");
_Static_assert(offsetof(struct rc_dma_job, source_address) == 12, "offset");
_Static_assert(offsetof(struct rc_dma_job, source_row_stride) == 16, "offset");
_Static_assert(offsetof(struct rc_dma_job, source_plane_stride) == 20, "offset");
_Static_assert(offsetof(struct rc_dma_job, destination_address) == 24, "offset");
_Static_assert(offsetof(struct rc_dma_job, destination_row_stride) == 28, "offset");
_Static_assert(offsetof(struct rc_dma_job, destination_plane_stride) == 32, "offset");
_Static_assert(offsetof(struct rc_dma_job, row_bytes) == 36, "offset");
_Static_assert(offsetof(struct rc_dma_job, rows) == 40, "offset");
_Static_assert(offsetof(struct rc_dma_job, planes) == 42, "offset");
_Static_assert(offsetof(struct rc_dma_job, pattern) == 44, "offset");
_Static_assert(offsetof(struct rc_dma_job, encoded_bytes) == 48, "offset");
_Static_assert(offsetof(struct rc_dma_job, key_slot) == 52, "offset");
_Static_assert(offsetof(struct rc_dma_job, reserved3) == 56, "offset");
_Static_assert(offsetof(struct rc_dma_job, reserved4) == 60, "offset");

struct rc_compute_job {
    uint8_t context_id; // The command's context; zero for the firmware's own work.
    uint8_t queue; // The command's queue index.
    uint16_t sequence; // The command's sequence number.
    uint32_t correlation_id; // From the command's descriptor.
    uint8_t operation; // What to do.
    uint8_t precision; // Of the activations.
    uint8_t last_group_lanes; // Output channels in the last group: 1 to `CORE_LANES`.
    uint8_t reserved0; // Zero.
    uint32_t input_address; // A bus address in tensor TCM, as are the next three.
    uint32_t output_address; // Of the result.
    uint32_t weights_address; // Of the weights, a table or a second input.
    uint32_t scales_address; // Of the `ChannelScale` records.
    uint16_t input_height; // Rows of the input.
    uint16_t input_width; // Columns of the input.
    uint16_t input_channels; // Channels of the input.
    uint16_t output_height; // Rows of the output.
    uint16_t output_width; // Columns of the output.
    uint16_t channel_groups; // Groups of `CORE_LANES` output channels, the last included.
    uint8_t kernel_height; // As in the command, as are all that follow.
    uint8_t kernel_width;
    uint8_t stride_height;
    uint8_t stride_width;
    uint8_t dilation_height;
    uint8_t dilation_width;
    uint8_t pad_top;
    uint8_t pad_left;
    int16_t input_zero_point;
    int16_t output_zero_point;
    int16_t output_min;
    int16_t output_max;
    int16_t addend_zero_point;
    uint16_t rows_before;
    uint16_t columns_before;
    uint16_t channels_before;
};
_Static_assert(sizeof(struct rc_compute_job) == 64, "size");
_Static_assert(offsetof(struct rc_compute_job, context_id) == 0, "offset");
_Static_assert(offsetof(struct rc_compute_job, queue) == 1, "offset");
_Static_assert(offsetof(struct rc_compute_job, sequence) == 2, "offset");
_Static_assert(offsetof(struct rc_compute_job, correlation_id) == 4, "offset");
_Static_assert(offsetof(struct rc_compute_job, operation) == 8, "offset");
_Static_assert(offsetof(struct rc_compute_job, precision) == 9, "offset");
_Static_assert(offsetof(struct rc_compute_job, last_group_lanes) == 10, "offset");
_Static_assert(offsetof(struct rc_compute_job, reserved0) == 11, "offset");
_Static_assert(offsetof(struct rc_compute_job, input_address) == 12, "offset");
_Static_assert(offsetof(struct rc_compute_job, output_address) == 16, "offset");
_Static_assert(offsetof(struct rc_compute_job, weights_address) == 20, "offset");
_Static_assert(offsetof(struct rc_compute_job, scales_address) == 24, "offset");
_Static_assert(offsetof(struct rc_compute_job, input_height) == 28, "offset");
_Static_assert(offsetof(struct rc_compute_job, input_width) == 30, "offset");
_Static_assert(offsetof(struct rc_compute_job, input_channels) == 32, "offset");
_Static_assert(offsetof(struct rc_compute_job, output_height) == 34, "offset");
_Static_assert(offsetof(struct rc_compute_job, output_width) == 36, "offset");
_Static_assert(offsetof(struct rc_compute_job, channel_groups) == 38, "offset");
_Static_assert(offsetof(struct rc_compute_job, kernel_height) == 40, "offset");
_Static_assert(offsetof(struct rc_compute_job, kernel_width) == 41, "offset");
_Static_assert(offsetof(struct rc_compute_job, stride_height) == 42, "offset");
_Static_assert(offsetof(struct rc_compute_job, stride_width) == 43, "offset");
_Static_assert(offsetof(struct rc_compute_job, dilation_height) == 44, "offset");
_Static_assert(offsetof(struct rc_compute_job, dilation_width) == 45, "offset");
_Static_assert(offsetof(struct rc_compute_job, pad_top) == 46, "offset");
_Static_assert(offsetof(struct rc_compute_job, pad_left) == 47, "offset");
_Static_assert(offsetof(struct rc_compute_job, input_zero_point) == 48, "offset");
_Static_assert(offsetof(struct rc_compute_job, output_zero_point) == 50, "offset");
_Static_assert(offsetof(struct rc_compute_job, output_min) == 52, "offset");
_Static_assert(offsetof(struct rc_compute_job, output_max) == 54, "offset");
_Static_assert(offsetof(struct rc_compute_job, addend_zero_point) == 56, "offset");
_Static_assert(offsetof(struct rc_compute_job, rows_before) == 58, "offset");
_Static_assert(offsetof(struct rc_compute_job, columns_before) == 60, "offset");
_Static_assert(offsetof(struct rc_compute_job, channels_before) == 62, "offset");

struct rc_vision_job {
    uint8_t context_id; // The command's context; zero for the firmware's own work.
    uint8_t queue; // The command's queue index.
    uint16_t sequence; // The command's sequence number.
    uint32_t correlation_id; // From the command's descriptor.
    struct rc_picture payload; // The command's, with an `AddressSpace` for each handle and an address for each offset.
};
_Static_assert(sizeof(struct rc_vision_job) == 56, "size");
_Static_assert(offsetof(struct rc_vision_job, context_id) == 0, "offset");
_Static_assert(offsetof(struct rc_vision_job, queue) == 1, "offset");
_Static_assert(offsetof(struct rc_vision_job, sequence) == 2, "offset");
_Static_assert(offsetof(struct rc_vision_job, correlation_id) == 4, "offset");
_Static_assert(offsetof(struct rc_vision_job, payload) == 8, "offset");

struct rc_audio_job {
    uint8_t context_id; // The command's context; zero for the firmware's own work.
    uint8_t queue; // The command's queue index.
    uint16_t sequence; // The command's sequence number.
    uint32_t correlation_id; // From the command's descriptor.
    struct rc_resample payload; // The command's, with an `AddressSpace` for each handle and an address for each offset.
};
_Static_assert(sizeof(struct rc_audio_job) == 48, "size");
_Static_assert(offsetof(struct rc_audio_job, context_id) == 0, "offset");
_Static_assert(offsetof(struct rc_audio_job, queue) == 1, "offset");
_Static_assert(offsetof(struct rc_audio_job, sequence) == 2, "offset");
_Static_assert(offsetof(struct rc_audio_job, correlation_id) == 4, "offset");
_Static_assert(offsetof(struct rc_audio_job, payload) == 8, "offset");

struct rc_channel_scale {
    int64_t bias; // Added before scaling. Only its low 32 bits count, or 48 in `wide`.
    int32_t multiplier; // The scale's fraction, times 2 to the 31st.
    int8_t shift; // The scale's power of two.
    uint8_t unused0; // Ignored.
    uint16_t unused1; // Ignored.
};
_Static_assert(sizeof(struct rc_channel_scale) == 16, "size");
_Static_assert(offsetof(struct rc_channel_scale, bias) == 0, "offset");
_Static_assert(offsetof(struct rc_channel_scale, multiplier) == 8, "offset");
_Static_assert(offsetof(struct rc_channel_scale, shift) == 12, "offset");
_Static_assert(offsetof(struct rc_channel_scale, unused0) == 13, "offset");
_Static_assert(offsetof(struct rc_channel_scale, unused1) == 14, "offset");

struct rc_image_header {
    uint32_t jump; // The first instruction: a jump over this header.
    uint32_t magic; // "RCIM".
    uint16_t abi_major; // The firmware's major version.
    uint16_t abi_minor; // The firmware's minor version.
    uint16_t format_version; // Of this header; zero until the image is packed.
    uint16_t page_count; // Entries in the page table; zero without paging.
    uint32_t image_bytes; // The size of the whole image.
    uint32_t resident_bytes; // How much of its start the host copies to instruction TCM.
    uint32_t stack_low; // The lowest address of the stack.
    uint32_t stack_high; // The address just past the stack.
    uint32_t read_only_address; // Where read-only data lives while the firmware runs.
    uint32_t read_only_bytes; // Its size.
    uint32_t page_table_offset; // Of the page table, in the image.
    uint32_t reserved0[4]; // Zero.
    uint32_t crc; // Of every byte of the image but this field and the pages.
};
_Static_assert(sizeof(struct rc_image_header) == 64, "size");
_Static_assert(offsetof(struct rc_image_header, jump) == 0, "offset");
_Static_assert(offsetof(struct rc_image_header, magic) == 4, "offset");
_Static_assert(offsetof(struct rc_image_header, abi_major) == 8, "offset");
_Static_assert(offsetof(struct rc_image_header, abi_minor) == 10, "offset");
_Static_assert(offsetof(struct rc_image_header, format_version) == 12, "offset");
_Static_assert(offsetof(struct rc_image_header, page_count) == 14, "offset");
_Static_assert(offsetof(struct rc_image_header, image_bytes) == 16, "offset");
_Static_assert(offsetof(struct rc_image_header, resident_bytes) == 20, "offset");
_Static_assert(offsetof(struct rc_image_header, stack_low) == 24, "offset");
_Static_assert(offsetof(struct rc_image_header, stack_high) == 28, "offset");
_Static_assert(offsetof(struct rc_image_header, read_only_address) == 32, "offset");
_Static_assert(offsetof(struct rc_image_header, read_only_bytes) == 36, "offset");
_Static_assert(offsetof(struct rc_image_header, page_table_offset) == 40, "offset");
_Static_assert(offsetof(struct rc_image_header, reserved0) == 44, "offset");
_Static_assert(offsetof(struct rc_image_header, crc) == 60, "offset");

struct rc_page_entry {
    uint32_t window_address; // Where the page runs: a multiple of `PAGE_BYTES`.
    uint32_t image_offset; // Where the page is stored.
    uint32_t length_bytes; // From 1 to `PAGE_BYTES`.
    uint32_t crc; // Of those bytes.
};
_Static_assert(sizeof(struct rc_page_entry) == 16, "size");
_Static_assert(offsetof(struct rc_page_entry, window_address) == 0, "offset");
_Static_assert(offsetof(struct rc_page_entry, image_offset) == 4, "offset");
_Static_assert(offsetof(struct rc_page_entry, length_bytes) == 8, "offset");
_Static_assert(offsetof(struct rc_page_entry, crc) == 12, "offset");

struct rc_trace_header {
    uint32_t magic; // "RCTR".
    uint32_t version; // `TRACE_VERSION`.
    uint32_t written; // How many records the device has written. Written after each.
    uint32_t lost; // How many events it has dropped.
    uint32_t consumed; // How many records the host has read. The host writes it.
    uint32_t reserved0[11]; // Zero.
};
_Static_assert(sizeof(struct rc_trace_header) == 64, "size");
_Static_assert(offsetof(struct rc_trace_header, magic) == 0, "offset");
_Static_assert(offsetof(struct rc_trace_header, version) == 4, "offset");
_Static_assert(offsetof(struct rc_trace_header, written) == 8, "offset");
_Static_assert(offsetof(struct rc_trace_header, lost) == 12, "offset");
_Static_assert(offsetof(struct rc_trace_header, consumed) == 16, "offset");
_Static_assert(offsetof(struct rc_trace_header, reserved0) == 20, "offset");

struct rc_trace_record {
    uint32_t timestamp; // The timer's NOW.
    uint8_t kind; // What happened.
    uint8_t queue; // The queue's index, or `NO_QUEUE`.
    uint16_t detail; // As the kind defines.
    uint32_t correlation_id; // Of the queue's command in hand; zero if there is none.
    uint32_t value; // As the kind defines.
};
_Static_assert(sizeof(struct rc_trace_record) == 16, "size");
_Static_assert(offsetof(struct rc_trace_record, timestamp) == 0, "offset");
_Static_assert(offsetof(struct rc_trace_record, kind) == 4, "offset");
_Static_assert(offsetof(struct rc_trace_record, queue) == 5, "offset");
_Static_assert(offsetof(struct rc_trace_record, detail) == 6, "offset");
_Static_assert(offsetof(struct rc_trace_record, correlation_id) == 8, "offset");
_Static_assert(offsetof(struct rc_trace_record, value) == 12, "offset");

struct rc_clock_sync {
    uint32_t timestamp; // The timer's NOW.
    uint8_t kind; // CLOCK_SYNC.
    uint8_t reserved0; // Zero.
    uint16_t mhz; // The clock's MHZ.
    uint32_t reference_low; // The clock's REFERENCE_LOW.
    uint32_t reference_high; // The clock's REFERENCE_HIGH.
};
_Static_assert(sizeof(struct rc_clock_sync) == 16, "size");
_Static_assert(offsetof(struct rc_clock_sync, timestamp) == 0, "offset");
_Static_assert(offsetof(struct rc_clock_sync, kind) == 4, "offset");
_Static_assert(offsetof(struct rc_clock_sync, reserved0) == 5, "offset");
_Static_assert(offsetof(struct rc_clock_sync, mhz) == 6, "offset");
_Static_assert(offsetof(struct rc_clock_sync, reference_low) == 8, "offset");
_Static_assert(offsetof(struct rc_clock_sync, reference_high) == 12, "offset");

#endif
#endif
