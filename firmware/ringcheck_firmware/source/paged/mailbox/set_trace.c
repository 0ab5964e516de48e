#include "request.h"
#include "trace.h"

enum rc_status request_set_trace(const union request *request, struct answer *answer) {
    (void)answer;
    uint32_t address = request->set_trace.address;
    uint32_t entries = request->set_trace.entries;
    if (address != 0 || entries != 0) {
        if (!request_is_ring_size(entries, RC_MIN_TRACE_ENTRIES, RC_MAX_TRACE_ENTRIES)) {
            return RC_STATUS_BAD_ARGUMENT;
        }
        if (address % sizeof(struct rc_trace_header) != 0) {
            return RC_STATUS_MISALIGNED;
        }
        if (!request_is_in_ddr(address, sizeof(struct rc_trace_header) +
                                            entries * sizeof(struct rc_trace_record))) {
            return RC_STATUS_OUT_OF_RANGE;
        }
    }
    trace_start(address, entries);
    return RC_STATUS_OK;
}
