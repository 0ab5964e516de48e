// One line for each operation: opcode, kernel, feature, payload and traits.
// A file that includes this defines OPERATION first.
OPERATION(NOP, kernel_nop, 0, NO_PAYLOAD, IS_UNORDERED)
OPERATION(BARRIER, kernel_barrier, 0, NO_PAYLOAD, 0)
OPERATION(COPY, kernel_copy, 0, PAYLOAD(copy), MAY_BE_ASYNC | MAY_BE_STEPPED)
OPERATION(FILL, kernel_fill, 0, PAYLOAD(fill), MAY_BE_ASYNC | MAY_BE_STEPPED)
OPERATION(TOKEN_WAIT, kernel_token_wait, RC_FEATURE_TOKENS, PAYLOAD(token_command), 0)
OPERATION(TOKEN_SIGNAL, kernel_token_signal, RC_FEATURE_TOKENS, PAYLOAD(token_command), 0)
OPERATION(READ_COUNTER, kernel_read_counter, RC_FEATURE_COUNTERS, PAYLOAD(read_counter),
          ONLY_IN_DESCRIPTOR)
OPERATION(CANCEL, kernel_cancel, RC_FEATURE_CANCEL, PAYLOAD(cancel), ONLY_IN_DESCRIPTOR)
OPERATION(CALL, kernel_call, RC_FEATURE_COMMAND_BUFFERS, PAYLOAD(call), IS_UNORDERED)
OPERATION(LOOP, kernel_loop, RC_FEATURE_COMMAND_BUFFERS, PAYLOAD(loop),
          IS_UNORDERED | ONLY_AS_RECORD)
OPERATION(CONV_2D, kernel_conv_2d, RC_FEATURE_COMPUTE, PADDED(window_command), MAY_BE_ASYNC)
OPERATION(DEPTHWISE_CONV_2D, kernel_depthwise_conv_2d, RC_FEATURE_COMPUTE, PADDED(window_command),
          MAY_BE_ASYNC)
OPERATION(FULLY_CONNECTED, kernel_fully_connected, RC_FEATURE_COMPUTE, PADDED(fully_connected),
          MAY_BE_ASYNC)
OPERATION(AVERAGE_POOL_2D, kernel_average_pool_2d, RC_FEATURE_COMPUTE, PADDED(window_command),
          MAY_BE_ASYNC)
OPERATION(SOFTMAX, kernel_softmax, RC_FEATURE_COMPUTE, PADDED(softmax), MAY_BE_ASYNC)
