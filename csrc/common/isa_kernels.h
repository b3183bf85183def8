// Compiles every CPU kernel for one instruction set.
// The including file defines DGM_ISA, DGM_LANES and, beyond the baseline, DGM_TARGET.

// Shared headers come before the target changes, so that their inline functions, which the
// linker merges across files, stay runnable on any CPU.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(DGM_TARGET) && defined(__x86_64__)
#define DGM_MASKED_MOVES
#include <immintrin.h>
#endif

#include "common/numbers.h"
#include "convolution/problem.h"
#include "damsm_scores/problem.h"
#include "gated_norm/problem.h"
#include "gradient_penalty/problem.h"
#include "image_head/problem.h"
#include "int16_linear/problem.h"
#include "kernel_sums/problem.h"
#include "thin_convolution/problem.h"
#include "word_attention/problem.h"

#define DGM_STRINGIFY(...) #__VA_ARGS__
#define DGM_PRAGMA(...) _Pragma(DGM_STRINGIFY(__VA_ARGS__))

#if defined(DGM_TARGET) && defined(__x86_64__)
#if defined(__clang__)
DGM_PRAGMA(clang attribute push(__attribute__((target(DGM_TARGET))), apply_to = function))
#else
DGM_PRAGMA(GCC target(DGM_TARGET))
#endif
#endif

namespace dgm::DGM_ISA {
#include "common/simd.h"
#include "common/prefetch.h"
#include "common/gemm.h"
#include "common/softmax.h"
#include "convolution/cpu_kernel.h"
#include "damsm_scores/cpu_kernel.h"
#include "gated_norm/cpu_kernel.h"
#include "gradient_penalty/cpu_kernel.h"
#include "image_head/cpu_kernel.h"
#include "int16_linear/cpu_kernel.h"
#include "kernel_sums/cpu_kernel.h"
#include "thin_convolution/cpu_kernel.h"
#include "word_attention/cpu_kernel.h"
}  // namespace dgm::DGM_ISA

#if defined(DGM_TARGET) && defined(__x86_64__) && defined(__clang__)
#pragma clang attribute pop
#endif
