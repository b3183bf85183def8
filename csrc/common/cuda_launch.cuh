// Launching a kernel. The tests' host shim defines its own DGM_LAUNCH first.
#pragma once

#if !defined(DGM_LAUNCH)
#include <cuda_runtime.h>

#define DGM_LAUNCH(kernel, blocks, threads, stream, ...) \
  kernel<<<blocks, threads, 0, stream>>>(__VA_ARGS__)
#endif
