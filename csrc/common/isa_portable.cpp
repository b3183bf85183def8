#define DGM_ISA portable
#define DGM_LANES 4
#include "common/isa_kernels.h"
