#define DGM_ISA avx2
#define DGM_LANES 8
#define DGM_TARGET "avx2,fma"
#include "common/isa_kernels.h"
