// The reference firmware as a library, for an application on the controller itself.
#ifndef NPU_LIBRARY_H
#define NPU_LIBRARY_H

#include "npu_driver.h"

#ifdef __cplusplus
extern "C" {
#endif

// Give it to npu_open, with no image. The firmware runs only while the driver waits, on a stack of
// its own and with interrupts masked. Engines go on with their jobs at other times.
extern const struct npu_port npu_library_port;

#ifdef __cplusplus
}
#endif

#endif
