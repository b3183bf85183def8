// Choosing the CPU's instruction set at run time.
//
// Each CPU kernel is written once, against simd.h, and compiled into one namespace per
// instruction set by the isa_*.cpp files.
#pragma once

namespace dgm {

enum class Isa { portable, avx2, avx512 };

// The best that this CPU has, or the lower one that DGM_CORE_ISA names.
Isa active_isa();

}  // namespace dgm

#define DGM_DECLARE_CPU_KERNEL(...) \
  namespace portable {              \
  __VA_ARGS__;                      \
  }                                 \
  namespace avx2 {                  \
  __VA_ARGS__;                      \
  }                                 \
  namespace avx512 {                \
  __VA_ARGS__;                      \
  }

#define DGM_CPU_KERNEL(name)                                 \
  (dgm::active_isa() == dgm::Isa::avx512 ? dgm::avx512::name \
   : dgm::active_isa() == dgm::Isa::avx2 ? dgm::avx2::name   \
                                         : dgm::portable::name)
