#define DGM_ISA avx512
#define DGM_LANES 16
// With DGM_EMULATE_AVX512 the compiler splits each vector, so any CPU can test this width.
#if !defined(DGM_EMULATE_AVX512)
#define DGM_TARGET "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl"
#endif
#include "common/isa_kernels.h"
