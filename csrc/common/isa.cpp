#include "common/isa.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "common/tensors.h"

namespace dgm {
namespace {

Isa best_supported() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? Isa::avx512 : Isa::avx2;
  }
#endif
  return Isa::portable;
}

Isa highest_allowed() {
  const char* setting = std::getenv("DGM_CORE_ISA");
  const std::string_view name = setting && *setting ? setting : "avx512";
  DGM_CHECK(name == "avx512" || name == "avx2" || name == "portable",
            "DGM_CORE_ISA must be avx512, avx2 or portable, not ", name);
  return name == "avx512" ? Isa::avx512 : name == "avx2" ? Isa::avx2 : Isa::portable;
}

int64_t cpu_isa() { return static_cast<int64_t>(active_isa()); }

}  // namespace

Isa active_isa() {
#if defined(DGM_EMULATE_AVX512)
  return Isa::avx512;
#endif
  static const Isa isa = std::min(best_supported(), highest_allowed());
  return isa;
}

STABLE_TORCH_LIBRARY_FRAGMENT(dgm_core, m) { m.def("cpu_isa() -> int"); }

STABLE_TORCH_LIBRARY_IMPL(dgm_core, CompositeExplicitAutograd, m) {
  m.impl("cpu_isa", TORCH_BOX(&cpu_isa));
}

}  // namespace dgm
